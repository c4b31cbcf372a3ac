//! The stages that need nothing but their input, apart from groups and windows.

mod count;
mod densify;
mod distinct;
mod fill;
mod filter;
mod order;
mod slice;
mod transform;
mod unwind;

pub(super) use count::Tally;
pub(super) use densify::Densify;
pub(super) use distinct::{Distinct, DistinctValues};
pub(super) use fill::expand as expand_fill;
pub(super) use filter::Match;
pub(super) use order::Order;
pub(super) use slice::Slice;
pub use transform::Reshape;
pub(super) use transform::Transform;
pub(super) use unwind::Unwind;
