//! Change streams. One reads the logs of all shards, and merges their events by cluster time and then by shard.
//!
//! An event goes out once every other shard has committed an entry at its time or later, so the order is the same
//! through any agent and under any leader. A resume token is a place in that order, and all that a stream needs.

mod merge;
mod names;
mod options;
mod shaper;
mod sources;
mod stream;

pub(crate) use self::options::{Options, split_pipeline};
pub(crate) use self::stream::{Batch, ChangeStream};
