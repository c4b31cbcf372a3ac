//! What the catalog says about MongoDB's databases, collections and indexes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Catalog, Chunk, Chunks, Deletion, ShardKind, Tag};
use crate::OwnerId;

/// Besides `_id_`.
pub const MAX_INDEXES: usize = 63;
/// How `$out` names the collection that it fills before it takes the target's place.
pub const TEMPORARY_PREFIX: &str = "tmp.agg_out.";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Namespace {
    pub database: String,
    pub collection: String,
}

impl Namespace {
    pub fn is_temporary(&self) -> bool {
        self.collection.starts_with(TEMPORARY_PREFIX)
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.collection)
    }
}

/// A database whose primary shard a client has named. Any other is only the first part of its collections' names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Database {
    pub name: String,
    /// Where its new collections start.
    pub primary: OwnerId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collection {
    /// Stays through a rename.
    pub id: OwnerId,
    pub namespace: Namespace,
    /// Empty for an unsharded collection, which has one chunk.
    pub shard_key: Vec<KeyField>,
    pub is_key_unique: bool,
    pub chunks: Chunks,
    /// Ascending, and none overlaps another.
    pub tags: Vec<Tag>,
    /// `None` for the cluster's.
    pub chunk_size: Option<u64>,
    /// False once a client has told the balancer to leave it where it is.
    pub is_balanced: bool,
    /// Rises with each change that shards must follow. A shard serves no request of a version that it has not logged.
    pub version: u64,
    /// All but `_id_`, oldest first.
    pub indexes: Vec<Index>,
    pub next_index: u32,
    /// A BSON document as `listCollections` shows it, with `validator` and its like. Empty for none.
    pub options: Vec<u8>,
    /// A shard key that waits for the verdict of the collection's one shard.
    pub sharding: Option<Sharding>,
    /// The latest proposals that a shard has refused, for the clients that wait for them.
    pub refusals: BTreeMap<u64, Fault>,
    pub declaration: Declaration,
    /// Set while it is in the bin, where `namespace` is a hidden one.
    pub deletion: Option<Deletion>,
    pub kind: ShardKind,
    /// The topic that gets a record for each change.
    pub change_topic: Option<String>,
    pub source: Option<Source>,
}

/// What a derived collection is computed from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub topic: OwnerId,
    /// A BSON array of stages.
    pub pipeline: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    /// From 2 up, and never used again in its collection.
    pub id: u32,
    pub name: String,
    /// A BSON document as `listIndexes` shows it.
    pub spec: Vec<u8>,
    /// The version that added it. Indexes that were added together fail together.
    pub proposal: u64,
    /// The shards that have yet to report it built.
    pub unbuilt: BTreeSet<OwnerId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sharding {
    /// The version that proposed it.
    pub proposal: u64,
    pub shard_key: Vec<KeyField>,
    pub is_unique: bool,
    /// The chunks to start with if there is no document yet. Otherwise one chunk stays where the documents are.
    pub chunks_if_empty: Vec<Chunk>,
}

/// An error as a MongoDB client gets it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub code: i32,
    pub message: String,
    /// A BSON document with further fields for the reply.
    pub details: Option<Box<[u8]>>,
}

/// The resource that was last applied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declaration {
    pub resource: String,
    pub generation: i64,
    /// It made the collection, or all of its spec has once been in effect. Until then, deleting it erases nothing.
    pub is_owner: bool,
    /// The indexes that it listed. One that it no longer lists is dropped, and the rest are left to clients.
    pub indexes: BTreeSet<String>,
    /// Why some of them could not be built. They are not tried again in this generation, and nor is the shard key.
    pub failed_indexes: BTreeMap<String, String>,
    pub failed_shard_key: Option<String>,
    /// It set the chunk size, which returns to the cluster's when it no longer does.
    pub has_chunk_size: bool,
}

impl Collection {
    pub fn new(id: OwnerId, namespace: Namespace, shard_key: Vec<KeyField>, chunks: Vec<Chunk>) -> Self {
        Self {
            id,
            namespace,
            shard_key,
            is_key_unique: false,
            chunks: chunks.into(),
            tags: Vec::new(),
            chunk_size: None,
            is_balanced: true,
            version: 1,
            indexes: Vec::new(),
            next_index: 2,
            options: Vec::new(),
            sharding: None,
            refusals: BTreeMap::new(),
            declaration: Declaration::default(),
            deletion: None,
            kind: ShardKind::Leader,
            change_topic: None,
            source: None,
        }
    }

    pub fn is_view(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn is_binned(&self) -> bool {
        self.deletion.is_some()
    }

    pub fn index(&self, name: &str) -> Option<&Index> {
        self.indexes.iter().find(|index| index.name == name)
    }

    /// Adds an index to the present version, for every shard to build.
    pub fn add_index(&mut self, name: String, spec: Vec<u8>, catalog: &Catalog) {
        let unbuilt = catalog.chunks(self).shards_and_recipients();
        self.indexes.push(Index { id: self.next_index, name, spec, proposal: self.version, unbuilt });
        self.next_index += 1;
    }

    /// The shard key that it has, or is about to get.
    pub fn coming_shard_key(&self) -> &[KeyField] {
        self.sharding.as_ref().map_or(&self.shard_key, |sharding| &sharding.shard_key)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyField {
    /// A dotted path.
    pub path: String,
    pub hashed: bool,
}
