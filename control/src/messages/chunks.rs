//! Changes to chunks, zones and the balancer that clients and shards ask for.

use serde::{Deserialize, Serialize};

use crate::catalog::{Cut, Phase};
use crate::key::KeyRange;
use crate::{Epoch, OwnerId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChunkChange {
    /// Of one chunk, at ascending places.
    Split(Vec<Cut>),
    /// The operator chooses the median of the chunk that holds this key.
    Halve(Vec<u8>),
    Merge(KeyRange),
    /// Every run of neighbours on this shard.
    MergeAll(OwnerId),
    /// Part or all of one chunk, which is split as needed. With no `max`, it goes up to the end of the key space.
    /// It is answered once the intent is stored, and the changelog tells how it ends.
    Move {
        min: Cut,
        max: Option<Cut>,
        to: OwnerId,
    },
    ClearJumbo(Vec<u8>),
    /// With no zone, it removes the tag of just this range.
    Tag {
        min: Cut,
        max: Option<Cut>,
        zone: Option<String>,
    },
    /// What is `None` stays. A chunk size of zero returns to the cluster's.
    Configure {
        chunk_size: Option<u64>,
        is_balanced: Option<bool>,
    },
    /// From a shard's leader, which repeats it until the catalog shows it or has lost the intent.
    Migrated {
        id: Epoch,
        phase: Phase,
        failure: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BalancerChange {
    Start,
    Stop,
    ChunkSize(u64),
    JoinZone { shard: OwnerId, zone: String },
    LeaveZone { shard: OwnerId, zone: String },
}
