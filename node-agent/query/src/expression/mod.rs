//! Aggregation expressions.

mod variables;

pub use variables::Variables;
