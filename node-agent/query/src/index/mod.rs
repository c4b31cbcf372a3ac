//! MongoDB's rules for indexes: what one may be like, and which keys it holds for a document.

mod duplicate;
mod keys;
mod options;
mod pattern;
mod shown_bounds;
mod spec;

pub use keys::{Keys, MAX_KEY_BYTES, Marks};
pub use pattern::{Column, Order, default_name};
pub use shown_bounds::Edges;
pub use spec::IndexSpec;
