//! Takes writes to their shards.

mod batch;
mod keyless;
mod operation;
mod options;
mod ordered;
mod pins;
mod queue;
mod refusals;
mod route;
mod run;
mod tally;

pub(crate) use keyless::Turnstiles;
pub(crate) use operation::{Operation, Wanted};
pub(crate) use options::Options;
pub(crate) use tally::{Effect, Tally};
