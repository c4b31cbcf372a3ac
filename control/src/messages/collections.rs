//! Changes to collections and databases. A router has applied MongoDB's rules to the version that it names.

use serde::{Deserialize, Serialize};

use crate::OwnerId;
use crate::catalog::{Collection, Fault, KeyField, Namespace};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CollectionChange {
    Create(Blueprint),
    Revise(Seen, Revision),
    /// With an id, it spares a newer collection of the same name.
    Drop(Option<OwnerId>),
    /// `replaces` is what has the new name now. It is dropped in the same step.
    Rename {
        seen: Seen,
        to: Namespace,
        replaces: Option<Seen>,
    },
    /// From a shard's leader, which repeats it until the catalog no longer waits for it.
    IndexBuilt {
        id: OwnerId,
        index: u32,
        shard: OwnerId,
        failure: Option<Fault>,
    },
    /// Likewise.
    ShardingDecided {
        id: OwnerId,
        proposal: u64,
        verdict: Verdict,
    },
}

/// The state of a collection that a change was checked against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    pub id: OwnerId,
    pub version: u64,
}

impl From<&Collection> for Seen {
    fn from(collection: &Collection) -> Self {
        Self { id: collection.id, version: collection.version }
    }
}

/// A new collection. The default is what a first insert makes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blueprint {
    pub options: Vec<u8>,
    pub is_view: bool,
    /// With no documents to look at, they count as built.
    pub indexes: Vec<NewIndex>,
    pub shard_key: Vec<KeyField>,
    pub is_key_unique: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewIndex {
    pub name: String,
    pub spec: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Revision {
    AddIndexes(Vec<NewIndex>),
    DropIndexes(Vec<u32>),
    /// New options, and for one index a new spec that needs no build.
    Modify {
        options: Vec<u8>,
        index: Option<(u32, Vec<u8>)>,
    },
    /// Proposes a shard key. The index that it needs is built.
    Shard {
        shard_key: Vec<KeyField>,
        is_unique: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Empty,
    Filled,
    Refused(i32, String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DatabaseChange {
    /// Names its primary shard.
    Pin(OwnerId),
    /// With all its collections.
    Drop,
}
