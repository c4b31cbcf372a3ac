//! What the catalog says about each thing in a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::settings::{Config, INTERNAL_TOPICS};
use crate::{ClusterId, Durability, GroupId, Membership, NodeId, OwnerId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    pub pool: String,
    /// The failure zone, and Kafka's rack. Empty where Kubernetes names none.
    pub zone: String,
    /// What a ShardZone's `nodeSelector` matches.
    pub labels: BTreeMap<String, String>,
    /// `host:port` for the operator and other agents.
    pub peer_address: String,
    /// The name that clients are given.
    pub client_host: String,
    pub kafka_port: u16,
    pub mongo_port: u16,
}

/// How a topic's partitions or a shard are copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replication {
    pub replicas: u8,
    pub min_in_sync: u8,
    pub durability: Durability,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: OwnerId,
    pub name: String,
    pub partitions: u32,
    pub replication: Replication,
    /// Kafka's topic settings that a resource or a client has set.
    pub config: Config,
    pub origin: Origin,
}

/// The resource that was last applied, and the settings that it listed. One that it drops is reset, and the rest are
/// left to clients.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub resource: String,
    pub settings: BTreeSet<String>,
}

pub fn is_valid_topic_name(name: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    !["", ".", ".."].contains(&name) && name.len() <= 249 && name.bytes().all(is_legal)
}

impl Topic {
    pub fn group(&self, partition: u32) -> GroupId {
        GroupId { owner: self.id, index: partition }
    }

    pub fn groups(&self) -> impl Iterator<Item = GroupId> {
        (0..self.partitions).map(|partition| self.group(partition))
    }

    pub fn is_internal(&self) -> bool {
        INTERNAL_TOPICS.contains(&self.name.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub id: OwnerId,
    pub name: String,
    /// The ShardZone that it belongs to.
    pub zone: Option<String>,
    pub replication: Replication,
}

impl Shard {
    /// The group of the shard with this id.
    pub fn group(id: OwnerId) -> GroupId {
        GroupId { owner: id, index: 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Namespace {
    pub database: String,
    pub collection: String,
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.collection)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collection {
    pub id: OwnerId,
    pub namespace: Namespace,
    /// Empty for an unsharded collection, which has one chunk.
    pub shard_key: Vec<KeyField>,
    /// Sorted by `min`. Each chunk ends where the next begins, and the first has an empty `min`.
    pub chunks: Vec<Chunk>,
    /// Rises with each change that shards must follow. A shard serves no request of a version that it has not logged.
    pub version: u64,
    /// All but `_id_`, oldest first.
    pub indexes: Vec<Index>,
    /// A BSON document as `listCollections` shows it, with `validator` and its like. Empty for none.
    pub options: Vec<u8>,
    /// A shard key that waits for the verdict of the collection's one shard.
    pub sharding: Option<Sharding>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    /// From 2 up, and never used again in its collection.
    pub id: u32,
    pub name: String,
    /// A BSON document as `listIndexes` shows it.
    pub spec: Vec<u8>,
    /// The shards that have yet to report it built.
    pub unbuilt: BTreeSet<OwnerId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sharding {
    /// The version that proposed it.
    pub proposal: u64,
    pub shard_key: Vec<KeyField>,
    /// The chunks to start with if there is no document yet. Otherwise one chunk stays where the documents are.
    pub chunks_if_empty: Vec<Chunk>,
}

impl Collection {
    pub fn new(id: OwnerId, namespace: Namespace, shard_key: Vec<KeyField>, chunks: Vec<Chunk>) -> Self {
        Self { id, namespace, shard_key, chunks, version: 1, indexes: Vec::new(), options: Vec::new(), sharding: None }
    }

    /// The position in `chunks` of the one that holds an encoded shard key.
    pub fn chunk_index(&self, key: &[u8]) -> usize {
        self.chunks.partition_point(|chunk| chunk.min.as_slice() <= key) - 1
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyField {
    /// A dotted path.
    pub path: String,
    pub hashed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    /// The inclusive lower bound: its values in the encoding of [`crate::key`], one after the other.
    pub min: Vec<u8>,
    /// The same bound as a BSON document, since the encoding forgets number types.
    pub min_document: Vec<u8>,
    pub shard: OwnerId,
}

/// Which state machine a group's log feeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupKind {
    Partition,
    /// A shard's documents, written through one leader.
    Shard,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub id: GroupId,
    pub kind: GroupKind,
    pub durability: Durability,
    /// The nodes that should hold a copy. The first is the preferred leader.
    pub replicas: Vec<NodeId>,
    /// The value that `membership` should come to have.
    pub min_in_sync: u8,
    /// `None` until the first replicas have reported their ids. Only the coordinator sets it.
    pub membership: Option<Membership>,
}

/// One change to one page.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    Identify(ClusterId),
    /// Replaces the brokers' settings.
    ConfigureBrokers(Config),
    PutNode(Node),
    PutShard(Shard),
    PutTopic(Topic),
    PutCollection(Collection),
    /// Adds a group, or changes everything about one but its membership.
    PutGroup(Group),
    SetMembership(GroupId, Membership),
    /// Replaces the topic with a tombstone, which orders agents to erase its partitions.
    DeleteTopic(String, OwnerId),
    /// Replaces the collection with a tombstone, which orders shards to erase its documents.
    DeleteCollection(Namespace, OwnerId),
    /// Forgets a group whose owner has a tombstone.
    ForgetGroup(GroupId),
}
