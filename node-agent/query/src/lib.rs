//! MongoDB's rules for documents, filters, updates, projections, sorts and aggregation, on raw BSON and free of I/O.
//!
//! Everything here expects BSON that has passed [`validate`].

pub mod document;
mod error;
pub mod expression;
pub mod filter;
pub mod index;
pub mod number;
mod owned;
pub mod path;
pub mod pipeline;
pub mod projection;
mod raw;
pub mod regex;
pub mod sort;
#[cfg(test)]
mod testing;
pub mod update;
mod validate;

pub use ballast_control::key::compare;
pub use ballast_control::value::{Field, Value, fields, find};
pub use document::{MAX_DOCUMENT_BYTES, MAX_DOCUMENT_DEPTH, encode_key_field, key_value, prepare_insert, shard_key};
pub use error::{Code, Error, Result};
pub use expression::Variables;
pub use filter::{Filter, Interval};
pub use owned::OwnedValue;
pub use projection::Projection;
pub use raw::{ArrayWriter, Writer, document, is_truthy};
pub use sort::Sort;
pub use update::{Update, Updated};
pub use validate::validate;
