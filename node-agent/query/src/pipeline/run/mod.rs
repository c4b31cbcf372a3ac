//! Runs a plan: on a shard, where the rows of shards meet, and from there on.

mod chain;
mod collector;
mod gather;
mod ranking;
mod rows;
mod sorter;
mod workspace;

pub(super) use chain::{Blocking, Operator, Stream};
pub use chain::{Chain, Next};
pub(super) use collector::Output;
pub use collector::{Bounds, Collector, ShardPart};
pub use gather::Gather;
pub use rows::{Row, Rows};
pub(super) use sorter::{Sorted, Sorter};
pub(super) use workspace::Claim;
pub use workspace::{SpillFile, Workspace};
