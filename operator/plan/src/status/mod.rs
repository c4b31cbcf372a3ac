//! What users are told about a cluster: the document of `ballast status`, conditions and events.

mod changelog;
mod collections;
mod conditions;
mod consumers;
mod deleted;
mod derivations;
mod metrics;
mod moves;
mod remarks;
mod report;
mod stranded;

use std::collections::BTreeMap;

use ballast_control::catalog::{self, Group, Shard, ShardKind};
use ballast_control::settings::INTERNAL_TOPICS;
use ballast_control::{GroupId, NodeId};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

pub use changelog::ChangeStatus;
pub use collections::{ChunkStatus, CollectionStatus};
pub use consumers::{ConsumerGroupStatus, TopicLag};
pub use deleted::DeletedStatus;
pub(crate) use derivations::derivation_of;
pub use derivations::{SkipStatus, SourceStatus};
pub use metrics::measure;
pub(crate) use moves::moves;
pub use moves::{MoveKind, MovePhase, MoveStatus};
pub use report::{APPLIED, BALANCED, Event, Finding, POSSIBLE_LOSS, READY, ResourceReport, events};
pub(crate) use report::{
    BUILDING_INDEXES, CREATING, DELETING, NEEDED_FOR_REPLAY, REBUILDING, SHARDING, UPDATING, WAITING_FOR_TOPIC,
};
pub use stranded::{StrandedStatus, Subject};

use crate::balance::{self, Scene};
use crate::coordinator::{GroupHealth, Observation};
use crate::layout::{namespace_of, precedence};
use crate::{Declared, Slot};

/// The reason of every condition while a lost catalog is recovered.
pub const RECOVERING: &str = "RecoveringCatalog";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub cluster: String,
    /// Every resource is Ready, but those that are being deleted.
    pub ready: bool,
    pub balanced: bool,
    /// Why the operator refuses to act at all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub halted: Option<String>,
    /// The active operator's Pod. Filled in on Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    pub nodes: Vec<NodeStatus>,
    pub shards: Vec<ShardStatus>,
    /// The internal ones last.
    pub topics: Vec<TopicStatus>,
    pub collections: Vec<CollectionStatus>,
    /// Those that are furthest behind.
    pub consumer_groups: Vec<ConsumerGroupStatus>,
    pub consumer_group_count: usize,
    pub moves: Vec<MoveStatus>,
    /// The latest changes of chunks, the newest first.
    pub changelog: Vec<ChangeStatus>,
    /// The latest first.
    pub deleted: Vec<DeletedStatus>,
    /// The partitions and shards that only `ballast recover` can bring back.
    pub stranded: Vec<StrandedStatus>,
    /// The StorageCluster first.
    pub resources: Vec<ResourceReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub id: NodeId,
    /// Its Pod's name.
    pub name: String,
    pub pool: String,
    pub zone: String,
    pub up: bool,
    /// It serves clients from the latest catalog.
    pub current: bool,
    /// It is no longer declared, and goes once it is empty.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leaving: bool,
    /// The groups that it votes in, and their bytes.
    pub replicas: u64,
    pub bytes: u64,
    /// The groups that it leads.
    pub leaders: u64,
    /// `None` while it is down.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk: Option<DiskStatus>,
    /// `host:port` for Kafka clients.
    pub kafka: String,
    /// `host:port` for MongoDB drivers.
    pub mongo: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// Filled in by `ballast dev`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// Filled in by `ballast dev`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data_dir: Option<String>,
}

/// The file system that holds a node's data.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskStatus {
    pub bytes: u64,
    pub free: u64,
    /// The node refuses writes for lack of room.
    pub full: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupStatus {
    pub leader: Option<NodeId>,
    /// The preferred leader first.
    pub replicas: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub under_replicated: bool,
    /// How many entries the furthest follower lacks.
    pub lag: u64,
    /// Of one copy.
    pub bytes: u64,
    /// Why it has no leader.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShardStatus {
    pub name: String,
    /// For AnyReplica, `replicas` are the nodes of its copies, `inSync` those of the whole ones, and `leader` is the
    /// first of those while they are a majority.
    #[serde(default)]
    pub kind: ShardKind,
    /// Its ShardZone.
    pub zone: Option<String>,
    /// It is no longer declared, and goes once it is empty.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub draining: bool,
    pub chunks: u64,
    #[serde(flatten)]
    pub group: GroupStatus,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicStatus {
    pub name: String,
    /// The Topic resource that declares or mirrors it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    pub partitions: Vec<PartitionStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionStatus {
    pub partition: u32,
    #[serde(flatten)]
    pub group: GroupStatus,
}

/// [`status`] with what the balancer has to say at `now` on the wall clock. It runs a round of its own on the stored
/// catalog, so that no verdict is older than the spec or the readings that it is shown with.
pub fn assess(declared: &Declared, observation: &Observation, now: i64) -> Status {
    let mut status = status(declared, observation);
    status.heed(&balance::round(&Scene { declared, catalog: &observation.catalog, observation, now }));
    status
}

pub(crate) fn status(declared: &Declared, observation: &Observation) -> Status {
    let catalog = &observation.catalog;
    let cluster = declared.cluster_name().to_owned();
    let mut resources = conditions::reports(declared, observation);
    derivations::judge(&mut resources, declared, observation);
    let names = resource_names(declared.topics.iter().map(|topic| (topic.topic_name(), &topic.metadata)));
    let collection_names = resource_names(declared.collections.iter().map(|it| (namespace_of(it), &it.metadata)));
    let (collections, chunk_counts) = collections::survey(&collection_names, observation);
    let (consumer_groups, consumer_group_count) = consumers::survey(observation);
    let shares = shares(observation);
    let node = |node: &catalog::Node| {
        node_status(declared, node, shares.get(&node.id).copied().unwrap_or_default(), observation)
    };
    let shard = |shard: &Shard| shard_status(shard, chunk_counts.get(&shard.id).copied().unwrap_or(0), observation);
    let mut status = Status {
        ready: resources.iter().all(|report| report.is(READY) || declared.deletions.contains(&report.key)),
        balanced: resources.iter().any(|report| report.is(BALANCED)),
        halted: observation.halted.clone(),
        operator: None,
        nodes: catalog.nodes().map(node).collect(),
        shards: catalog.shards().map(shard).collect(),
        topics: catalog
            .topics()
            .map(|topic| topic_status(topic, names.get(topic.name.as_str()).copied(), observation))
            .collect(),
        collections,
        consumer_groups,
        consumer_group_count,
        moves: moves(&cluster, observation),
        changelog: changelog::latest(catalog),
        deleted: deleted::list(declared, observation),
        stranded: stranded::list(observation),
        cluster,
        resources,
    };
    status.shards.sort_by_cached_key(|shard| (shard.zone.clone(), shard.kind, shard.name.len(), shard.name.clone()));
    status.topics.sort_by_cached_key(|topic| (INTERNAL_TOPICS.contains(&topic.name.as_str()), topic.name.clone()));
    status
}

/// The resource that has the first claim to each data name.
fn resource_names<'a, Name: Ord>(claims: impl Iterator<Item = (Name, &'a ObjectMeta)>) -> BTreeMap<Name, &'a str> {
    let mut claims: Vec<_> = claims.collect();
    claims.sort_by_key(|&(_, metadata)| precedence(metadata));
    claims.into_iter().rev().filter_map(|(name, metadata)| Some((name, metadata.name.as_deref()?))).collect()
}

#[derive(Clone, Copy, Default)]
struct Share {
    replicas: u64,
    bytes: u64,
    leaders: u64,
}

/// What each node holds and leads. A copy counts from when it votes.
fn shares(observation: &Observation) -> BTreeMap<NodeId, Share> {
    let mut shares = BTreeMap::<_, Share>::new();
    for group in observation.catalog.groups() {
        let bytes = bytes_of(group.id, observation);
        for voter in group.voters() {
            let share = shares.entry(voter).or_default();
            (share.replicas, share.bytes) = (share.replicas + 1, share.bytes + bytes);
        }
    }
    for leader in observation.groups.values().filter_map(|health| health.leader) {
        shares.entry(leader).or_default().leaders += 1;
    }
    shares
}

fn bytes_of(group: GroupId, observation: &Observation) -> u64 {
    observation.gauges.group(group).map_or(0, |reading| reading.bytes)
}

fn node_status(
    declared: &Declared,
    node: &catalog::Node,
    Share { replicas, bytes, leaders }: Share,
    observation: &Observation,
) -> NodeStatus {
    let slot = Slot::of(node);
    let health = observation.nodes.get(&node.id).cloned().unwrap_or_default();
    let vitals = &health.vitals;
    let disk = DiskStatus { bytes: vitals.disk_bytes, free: vitals.free_bytes, full: vitals.is_full };
    NodeStatus {
        id: node.id,
        name: slot.name(declared.cluster_name()),
        pool: node.pool.clone(),
        zone: node.zone.clone(),
        up: health.up,
        current: health.current,
        leaving: !slot.is_declared(&declared.cluster.spec),
        replicas,
        bytes,
        leaders,
        disk: (disk.bytes > 0).then_some(disk),
        kafka: format!("{}:{}", node.client_host, node.kafka_port),
        mongo: format!("{}:{}", node.client_host, node.mongo_port),
        problem: health.problem,
        pid: None,
        data_dir: None,
    }
}

/// A move adds a replica that is behind, or takes one away, and neither is a loss of safety.
fn is_under_replicated(group: &Group, health: &GroupHealth) -> bool {
    health.in_sync.len() < group.replicas.len().min(group.settled_replicas().len())
}

fn group_status(id: GroupId, observation: &Observation) -> GroupStatus {
    let health = observation.groups.get(&id).cloned().unwrap_or_default();
    described(observation.catalog.group(id), health, bytes_of(id, observation))
}

fn described(group: Option<&Group>, health: GroupHealth, bytes: u64) -> GroupStatus {
    GroupStatus {
        leader: health.leader,
        under_replicated: group.is_some_and(|group| is_under_replicated(group, &health)),
        replicas: group.map(|group| group.replicas.clone()).unwrap_or_default(),
        in_sync: health.in_sync,
        lag: health.lag,
        bytes,
        waiting: health.waiting.map(|blocker| blocker.to_string()),
    }
}

fn shard_status(shard: &Shard, chunks: u64, observation: &Observation) -> ShardStatus {
    let (group, health) = observation.as_one_group(shard).unzip();
    let bytes = observation.gauges.shard_bytes(shard).unwrap_or(0);
    let group = described(group.as_ref(), health.unwrap_or_default(), bytes);
    ShardStatus {
        name: shard.name.clone(),
        kind: shard.kind,
        zone: shard.zone.clone(),
        draining: shard.is_draining,
        chunks,
        group,
    }
}

fn topic_status(topic: &catalog::Topic, resource: Option<&str>, observation: &Observation) -> TopicStatus {
    let partition = |partition| PartitionStatus { partition, group: group_status(topic.group(partition), observation) };
    TopicStatus {
        name: topic.name.clone(),
        resource: resource.map(str::to_owned),
        partitions: (0..topic.partitions).map(partition).collect(),
    }
}
