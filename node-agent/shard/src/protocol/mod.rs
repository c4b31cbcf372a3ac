//! What a router asks of a shard's leader, and its answers.

mod commit;
mod consistency;
mod feed;
mod read;
mod selection;
mod write;

use std::io;

use ballast_control::key::KeyRange;
use ballast_control::{NodeId, OwnerId};
use ballast_query::{Code, Error};
use ballast_replication::Refusal;
use serde::{Deserialize, Serialize};

pub use commit::*;
pub use consistency::*;
pub use feed::*;
pub use read::*;
pub use selection::*;
pub use write::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Failure {
    /// Nothing was done: this node does not lead the shard, or cannot serve now.
    Unavailable,
    /// Nothing was done: the shard's disks are too far behind.
    Overloaded,
    /// Nothing was done: this node's disk has no room for it.
    Full(NodeId),
    /// Nothing was done: the shard does not own all that was asked for.
    NotOwned,
    /// Nothing was done: the shard has handed some of those ranges over. Each comes with the shard that it went to,
    /// which may not own it just yet.
    Moved(Vec<(KeyRange, OwnerId)>),
    /// Nothing was done: a range is being copied here. The shard waits a moment for it, and then answers as for any
    /// range that it does not own.
    Arriving,
    /// Nothing was done: a commit across shards holds what the request needs.
    Blocked,
    /// Any part of the write may or may not have happened.
    Unknown,
    /// Trying again will not help.
    Error(Error),
    /// Nothing was done: the shard is still computing these keys of a derived collection.
    Rebuilding,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        if let Refusal::Full(node) = refusal { Self::Full(node) } else { Self::Unavailable }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        tracing::error!(%error, "cannot read a shard's store");
        Self::Error(Error::new(Code::INTERNAL_ERROR, format!("cannot read the shard's store: {error}")))
    }
}
