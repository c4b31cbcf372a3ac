//! What the catalog says about each thing in a cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Balancing, ChunkEdit, Collection, Database, Deletion, Namespace};
use crate::access::User;
use crate::settings::{Config, INTERNAL_TOPICS};
use crate::{ClusterId, Durability, Epoch, GroupId, Membership, NodeId, OwnerId};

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
    /// For clients outside Kubernetes.
    pub external: Option<Endpoint>,
}

/// Where clients reach a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub kafka_port: u16,
    pub mongo_port: u16,
}

impl Node {
    pub fn endpoint(&self) -> Endpoint {
        Endpoint { host: self.client_host.clone(), kafka_port: self.kafka_port, mongo_port: self.mongo_port }
    }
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
    pub kind: ShardKind,
}

/// How a shard keeps its documents. A collection's chunks lie only on shards of its own kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ShardKind {
    /// One group, whose leader takes the writes.
    #[default]
    Leader,
    /// One group with one replica. What is lost is recomputed from a topic.
    Replay,
    /// One group with one replica for each copy. Each takes writes, and merges those of the others.
    AnyReplica,
}

impl Shard {
    /// The group of the shard with this id.
    pub fn group(id: OwnerId) -> GroupId {
        GroupId { owner: id, index: 0 }
    }

    /// What a change topic knows the shard with this id by. No two shards of a cluster ever have the same.
    pub fn tag(id: OwnerId) -> u32 {
        id.0 as u32
    }

    /// All its groups. Only [`ShardKind::AnyReplica`] has several.
    pub fn groups(&self) -> impl Iterator<Item = GroupId> + use<> {
        let (owner, count) = (self.id, if self.kind == ShardKind::AnyReplica { self.replication.replicas } else { 1 });
        (0..count.into()).map(move |index| GroupId { owner, index })
    }

    /// That of each of its groups.
    pub fn group_replication(&self) -> Replication {
        match self.kind {
            ShardKind::Leader => self.replication,
            ShardKind::Replay | ShardKind::AnyReplica => {
                Replication { replicas: 1, min_in_sync: 1, ..self.replication }
            }
        }
    }

    /// Of its replicas or copies.
    pub fn majority(&self) -> usize {
        usize::from(self.replication.replicas) / 2 + 1
    }

    /// The keys of a ShardZone stay on its own shards, even if clients had a zone of that name before.
    pub fn may_hold(&self, tag: &super::Tag) -> bool {
        if tag.is_declared { self.zone.as_ref() == Some(&tag.zone) } else { self.is_in(&tag.zone) }
    }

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
    /// What `replicas` was before the running move. Empty once they alone vote, and the first has taken over.
    pub moved_from: Vec<NodeId>,
    pub placer: Placer,
    /// The value that `membership` should come to have.
    pub min_in_sync: u8,
    /// `None` until the first replicas have reported their ids. Only the coordinator sets it.
    pub membership: Option<Membership>,
    /// The latest. Only the coordinator sets it.
    pub recovery: Option<Recovery>,
    /// That of its shard, whose page may come later. `Leader` for a partition.
    pub shard_kind: ShardKind,
}

/// A person has ordered a group to go on without its quorum, or the operator has replaced its sole replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    /// Nothing from before it may lead any more. No leader has this epoch.
    pub epoch: Epoch,
    /// The lowest that a leader may have from now on.
    pub kafka_epoch: i32,
    /// The order's seal and this group's part of it, from which a new operator can tell what is left to do.
    pub order: u64,
    pub seal: u64,
}

impl Recovery {
    /// Of a sole replica, which nobody had to order.
    pub fn replacement(epoch: Epoch) -> Self {
        Self { epoch, kafka_epoch: 0, order: 0, seal: 0 }
    }

    pub fn was_ordered(&self) -> bool {
        *self != Self::replacement(self.epoch)
    }
}

/// Who chose a group's nodes and their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placer {
    Balancer,
    /// The balancer, and it chose the leader for its load.
    Load,
    /// A client. The balancer leaves it alone.
    Hand,
}

impl Group {
    /// With no voters yet.
    pub fn new(id: GroupId, kind: GroupKind, replication: Replication, replicas: Vec<NodeId>) -> Self {
        let Replication { min_in_sync, durability, .. } = replication;
        let (moved_from, placer, shard_kind) = (Vec::new(), Placer::Balancer, ShardKind::Leader);
        let (membership, recovery) = (None, None);
        Self { id, kind, durability, replicas, moved_from, placer, min_in_sync, membership, recovery, shard_kind }
    }

    /// It has one replica but while it moves, and what that loses comes back from a topic or from other groups.
    pub fn is_sole(&self) -> bool {
        self.shard_kind != ShardKind::Leader
    }

    /// Begins a move, or gives the running one another end. `min_in_sync` is that of its topic or shard.
    pub fn moved_to(&self, replicas: Vec<NodeId>, min_in_sync: u8, placer: Placer) -> Self {
        let moved = Self { replicas, moved_from: self.settled_replicas().to_vec(), placer, ..self.clone() };
        Self { min_in_sync: moved.capped(min_in_sync), ..moved }
    }

    /// Its owner's `min_in_sync`, as far as its own replicas allow.
    pub fn capped(&self, min_in_sync: u8) -> u8 {
        min_in_sync.min(u8::try_from(self.replicas.len()).unwrap_or(u8::MAX))
    }

    /// Whether it has voters, and they have taken up its owner's `min_in_sync`.
    pub fn commits_by(&self, min_in_sync: u8) -> bool {
        self.membership.as_ref().is_some_and(|membership| membership.min_in_sync == self.capped(min_in_sync))
    }

    pub fn is_moving(&self) -> bool {
        !self.moved_from.is_empty()
    }

    /// Whether more than its leader is moving.
    pub fn is_reassigning(&self) -> bool {
        self.joining().chain(self.leaving()).next().is_some()
    }

    /// Its nodes when it was last at rest.
    pub fn settled_replicas(&self) -> &[NodeId] {
        if self.is_moving() { &self.moved_from } else { &self.replicas }
    }

    /// The nodes that the running move adds.
    pub fn joining(&self) -> impl Iterator<Item = NodeId> {
        self.replicas.iter().copied().filter(|node| self.is_moving() && !self.moved_from.contains(node))
    }

    /// The nodes that the running move takes away.
    pub fn leaving(&self) -> impl Iterator<Item = NodeId> {
        self.moved_from.iter().copied().filter(|node| !self.replicas.contains(node))
    }

    pub fn voters(&self) -> impl Iterator<Item = NodeId> {
        self.membership.iter().flat_map(|membership| &membership.voters).map(|voter| voter.node)
    }

    /// Each node that it names, once: `replicas`, and then those that it has yet to leave.
    pub fn holders(&self) -> impl Iterator<Item = NodeId> {
        let others = self.voters().filter(|node| !self.replicas.contains(node) && !self.moved_from.contains(node));
        self.replicas.iter().copied().chain(self.leaving()).chain(others)
    }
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
    /// The same, of a node that has reported that it holds no replica, so that its disk may go too.
    ForgetEmptyNode(NodeId),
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
    Recover(GroupId, Membership, Recovery),
    /// Frees the topic's name, and keeps its record and partitions in the bin.
    BinTopic(String, OwnerId, Deletion),
    /// Likewise for a collection.
    BinCollection(Namespace, OwnerId, Deletion),
    /// Takes a topic's record out of the bin, once a later one is stored on another page.
    ForgetBinnedTopic(String, OwnerId),
    /// The wall clock's time at which something left the bin to make room on a disk.
    NoteRelief(i64),
    /// Replaces the topic, in the bin or not, with a tombstone, which orders agents to erase its partitions.
    DeleteTopic(String, OwnerId),
    /// Replaces the collection with a tombstone, which orders shards to erase its documents.
    DeleteCollection(Namespace, OwnerId),
    /// Forgets a group whose owner has a tombstone.
    ForgetGroup(GroupId),
    PutUser(User),
    ForgetUser(String),
}
