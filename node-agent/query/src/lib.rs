//! MongoDB's rules for documents, filters, updates, projections and sorts, on raw BSON and free of I/O.
//!
//! Everything here expects BSON that has passed [`validate`].

mod document;
mod error;
mod filter;
mod path;
mod projection;
mod raw;
mod sort;
#[cfg(test)]
mod testing;
mod update;
mod validate;

pub use ballast_control::key::compare;
pub use document::{MAX_DOCUMENT_BYTES, MAX_DOCUMENT_DEPTH, prepare_insert, shard_key};
pub use error::{Code, Error, Result};
pub use filter::{Filter, Interval};
pub use projection::Projection;
pub use sort::Sort;
pub use update::{Update, Updated};
pub use validate::validate;
