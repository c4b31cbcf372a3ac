//! What the catalog says about each thing in a cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Balancing, ChunkEdit, Collection, Database, Namespace};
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
    /// The zones that clients have added it to.
    pub tags: BTreeSet<String>,
    /// It is no longer declared, so it gives up its chunks and gets none.
    pub is_draining: bool,
    pub replication: Replication,
}

impl Shard {
    /// The group of the shard with this id.
    pub fn group(id: OwnerId) -> GroupId {
        GroupId { owner: id, index: 0 }
    }

    /// Whether it may hold keys that are tagged with this zone.
    pub fn is_in(&self, zone: &str) -> bool {
        self.zone.as_deref() == Some(zone) || self.tags.contains(zone)
    }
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
    /// Replaces the settings of routers and shards.
    ConfigureMongo(Config),
    ConfigureBalancer(Balancing),
    PutNode(Node),
    /// Marks a node that is about to be forgotten, with the wall clock's time, or lifts the mark.
    SetLeaving(NodeId, Option<i64>),
    /// Of a node that no group names any more.
    ForgetNode(NodeId),
    PutShard(Shard),
    /// Replaces a vacant shard with a tombstone, which orders agents to erase its replicas.
    DeleteShard(OwnerId),
    Chunks(Box<ChunkEdit>),
    PutTopic(Topic),
    PutCollection(Collection),
    PutDatabase(Database),
    ForgetDatabase(String),
    /// A rename's first step, and the one that decides it: puts the collection that had this name under its new one, and
    /// deletes any that was there.
    BeginRename(Namespace, Collection),
    /// The second step, once the first is stored: takes the record under the old name away, and leaves the documents.
    ForgetName(Namespace),
    /// The last step, once the second is stored. It has the new name.
    EndRename(Namespace),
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
