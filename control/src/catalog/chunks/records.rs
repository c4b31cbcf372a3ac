//! What the catalog says about chunks, their zones and their moves.

use serde::{Deserialize, Serialize};

use crate::catalog::Namespace;
use crate::key::KeyRange;
use crate::{Epoch, OwnerId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    /// The inclusive lower bound: its values in the encoding of [`crate::key`], one after the other.
    pub min: Vec<u8>,
    /// The same bound as a BSON document, since the encoding forgets number types.
    pub min_document: Vec<u8>,
    pub shard: OwnerId,
    /// It is too large, and holds a single key value.
    pub is_jumbo: bool,
    /// Its latest split, merge or move.
    pub changed: Deed,
}

impl Chunk {
    pub fn new(start: Cut, shard: OwnerId) -> Self {
        Self { min: start.key, min_document: start.document, shard, is_jumbo: false, changed: Deed::default() }
    }
}

/// A place in a shard key's space, in both forms of [`Chunk::min`]. The key is empty at the very start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    pub key: Vec<u8>,
    pub document: Vec<u8>,
}

impl Cut {
    /// Of both forms together. No chunk can start at a longer one.
    pub const MAX_BYTES: usize = 16 << 10;

    pub fn bytes(&self) -> usize {
        self.key.len() + self.document.len()
    }

    /// Says why no chunk could start here.
    pub fn check_length(&self) -> Result<(), String> {
        match self.bytes() <= Self::MAX_BYTES {
            true => Ok(()),
            false => {
                Err(format!("a bound takes at most {} bytes, as a document and as a key together", Self::MAX_BYTES))
            }
        }
    }
}

/// When and why a chunk was changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deed {
    /// The operator's wall clock, in milliseconds.
    pub at: i64,
    pub motive: Motive,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Motive {
    /// Its bytes, or those of its shard.
    #[default]
    Size,
    Heat,
    Zone,
    /// Its shard is being removed.
    Drain,
    /// A client's command.
    Hand,
}

impl Motive {
    /// As the changelog gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Size => "size",
            Self::Heat => "load",
            Self::Zone => "zone",
            Self::Drain => "drain",
            Self::Hand => "command",
        }
    }
}

/// Keys that belong on the shards of one zone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tag {
    pub min: Cut,
    /// `None` at the end of the key space.
    pub max: Option<Cut>,
    pub zone: String,
    /// It is from a ShardZone, and clients cannot change it.
    pub is_declared: bool,
}

impl Tag {
    pub fn range(&self) -> KeyRange {
        KeyRange { min: self.min.key.clone(), max: self.max.as_ref().map(|max| max.key.clone()) }
    }
}

/// The intent to move one chunk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Migration {
    /// Later migrations have higher ones.
    pub id: Epoch,
    pub collection: OwnerId,
    pub range: KeyRange,
    pub donor: OwnerId,
    pub recipient: OwnerId,
    /// The latest that a shard has reported.
    pub phase: Phase,
    /// The donor is to abort it, unless it has handed the range over.
    pub is_recalled: bool,
    pub began: Deed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    Clone,
    CatchUp,
    /// The donor has logged the hand-over.
    Commit,
    /// The recipient has logged that it owns the range.
    Done,
    /// The donor has logged the abort.
    Fail,
}

/// An entry of the changelog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Happening {
    pub deed: Deed,
    pub collection: OwnerId,
    pub namespace: Namespace,
    /// The bounds as BSON documents: of the chunk that was split or moved, or that a merge made.
    pub min: Vec<u8>,
    /// `None` at the end of the key space.
    pub max: Option<Vec<u8>>,
    /// The chunk's shard, or a move's donor.
    pub shard: OwnerId,
    pub what: What,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum What {
    /// At these bounds.
    Split(Vec<Vec<u8>>),
    /// Of this many chunks.
    Merge(u32),
    Move {
        id: Epoch,
        recipient: OwnerId,
        phase: Phase,
        failure: Option<String>,
    },
}

/// The settings of the balancer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Balancing {
    /// As the StorageCluster says.
    pub is_enabled: bool,
    /// By a client's `balancerStop`, which concerns only chunks.
    pub is_stopped: bool,
    /// The bytes a second that one node copies for moves.
    pub bandwidth: u64,
    /// For collections that have none of their own.
    pub chunk_size: u64,
}

impl Balancing {
    pub const DEFAULT: Self = Self { is_enabled: true, is_stopped: false, bandwidth: 200 << 20, chunk_size: 64 << 20 };
}

impl Default for Balancing {
    fn default() -> Self {
        Self::DEFAULT
    }
}
