//! What leaders measure for the balancer. It never goes into the catalog.

use serde::{Deserialize, Serialize};

use super::Derivation;
use crate::catalog::Cut;
use crate::key::KeyRange;
use crate::{Epoch, GroupId, NodeId, OwnerId};

/// What has changed since an agent's last message. A new connection, and a new leader, start with all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Readings {
    pub groups: Vec<(GroupId, GroupReading)>,
    pub surveys: Vec<Survey>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupReading {
    /// What one copy holds: a partition's log, or a shard's documents and indexes.
    pub bytes: u64,
    /// The bytes a second that clients write and read, smoothed.
    pub load: u64,
    /// The replicas that are not caught up.
    pub copies: Vec<(NodeId, Progress)>,
    /// From a shard that is receiving a chunk.
    pub migration: Option<(Epoch, Progress)>,
    /// A shard that knows that it drains, owns no keys, and holds nothing that another shard or a retry may still ask for.
    pub is_vacant: bool,
    /// A Replay shard or a copy that has lost data, and has yet to get all of it back.
    pub is_refilling: bool,
    /// From a copy: how many losing versions of each collection it has kept.
    pub conflicts: Vec<(OwnerId, u64)>,
    pub derivations: Vec<Derivation>,
    /// The change topics that a shard cannot publish to.
    pub stalls: Vec<Stall>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stall {
    pub topic: String,
    pub cause: String,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
    pub per_second: u64,
}

/// Some chunks of one collection on one shard. An unsharded collection has one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survey {
    pub collection: OwnerId,
    pub shard: OwnerId,
    pub chunks: Vec<ChunkReading>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChunkReading {
    /// It counts only for a chunk with just these bounds.
    pub range: KeyRange,
    /// Of its documents as BSON.
    pub bytes: u64,
    pub documents: u64,
    /// By how much `bytes` has risen or fallen in the last two seconds, if that is more than 1%.
    pub drift: u64,
    /// The collection had no shard key, so the lack of a middle says nothing.
    pub is_keyless: bool,
    /// Clients' operations a second, once they have gone on for some seconds.
    pub load: u64,
    /// The key that halves its bytes best, above its lowest. `None` if it holds fewer than two key values.
    pub middle: Option<Cut>,
    /// The key that halves its load, if that is spread over several.
    pub hot_middle: Option<Cut>,
    /// Nearly every insert has a key above all earlier ones, or below, so no split would share the load.
    pub is_rising: bool,
}
