//! Takes writes to their shards.

pub(crate) mod batch;
mod queue;
pub(crate) mod route;
mod tally;
