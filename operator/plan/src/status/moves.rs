//! The moves that are running.

use ballast_control::NodeId;
use ballast_control::catalog::{Group, Migration, Phase};
use ballast_control::messages::Progress;
use serde::{Deserialize, Serialize};

use super::bytes_of;
use super::collections::{lower_bound, shard_name};
use crate::Slot;
use crate::coordinator::Observation;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MoveStatus {
    pub kind: MoveKind,
    /// The collection, topic or shard.
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<u32>,
    /// A chunk's lower bound in Extended JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min: Option<serde_json::Value>,
    /// Shards for a chunk, and nodes for a replica. A change of the replica count has only one of the two.
    pub from: Option<String>,
    pub to: Option<String>,
    pub phase: MovePhase,
    pub bytes: u64,
    pub bytes_done: u64,
    /// At the present rate, if there is one.
    pub seconds_left: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MoveKind {
    Chunk,
    Replica,
}

impl MoveKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Chunk => "chunk",
            Self::Replica => "replica",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum MovePhase {
    Clone,
    CatchUp,
    Commit,
    /// The new replica does not vote yet.
    Copy,
    /// The old replica gives up its lead and its vote.
    Retire,
}

pub(crate) fn moves(cluster: &str, observation: &Observation) -> Vec<MoveStatus> {
    let catalog = &observation.catalog;
    let shards = catalog.shards().flat_map(|shard| shard.groups().map(|id| (id, &shard.name, None)));
    let partitions = catalog.topics().flat_map(|topic| topic.groups().map(|id| (id, &topic.name, Some(id.index))));
    let mut moves: Vec<_> = catalog.migrations().filter_map(|migration| of_chunk(migration, observation)).collect();
    for (id, name, partition) in shards.chain(partitions) {
        if let Some(group) = catalog.group(id).filter(|group| group.is_moving()) {
            moves.extend(of_replicas(cluster, group, name, partition, observation));
        }
    }
    moves
}

fn of_chunk(migration: &Migration, observation: &Observation) -> Option<MoveStatus> {
    let Observation { catalog, gauges, .. } = observation;
    let collection = catalog.collection_with_id(migration.collection)?;
    let extent = catalog.chunks(collection).containing(&migration.range.min);
    let copies = catalog.shard(migration.recipient).into_iter().flat_map(|shard| shard.groups());
    let reported = copies.filter_map(|id| gauges.group(id)?.migration).filter(|&(id, _)| id == migration.id);
    let reported = reported.map(|(_, progress)| progress).min_by_key(|progress| progress.done);
    let phase = match migration.phase {
        Phase::Clone => MovePhase::Clone,
        Phase::CatchUp => MovePhase::CatchUp,
        Phase::Commit | Phase::Done | Phase::Fail => MovePhase::Commit,
    };
    let size = gauges.chunk(collection.id, extent).map_or(0, |reading| reading.bytes);
    let (bytes, bytes_done, seconds_left) = figures(reported, size, phase != MovePhase::Clone);
    Some(MoveStatus {
        kind: MoveKind::Chunk,
        name: collection.namespace.to_string(),
        partition: None,
        min: Some(lower_bound(extent.chunk)),
        from: Some(shard_name(migration.donor, catalog)),
        to: Some(shard_name(migration.recipient, catalog)),
        phase,
        bytes,
        bytes_done,
        seconds_left,
    })
}

fn of_replicas(
    cluster: &str,
    group: &Group,
    name: &str,
    partition: Option<u32>,
    observation: &Observation,
) -> Vec<MoveStatus> {
    let node_name =
        |id: NodeId| observation.catalog.node(id).map_or_else(|| id.to_string(), |it| Slot::of(it).name(cluster));
    let votes = |id| group.voters().any(|voter| voter == id);
    let copies = observation.gauges.group(group.id).map_or(&[][..], |reading| &reading.copies);
    let (mut leaving, mut joining) = (group.leaving(), group.joining());
    let pairs = std::iter::from_fn(|| Some((leaving.next(), joining.next())).filter(|&pair| pair != (None, None)));
    let status = |(from, to): (Option<NodeId>, Option<NodeId>)| {
        let is_copied = to.is_none_or(votes);
        let reported = copies.iter().find(|&&(node, _)| Some(node) == to).map(|&(_, progress)| progress);
        let (bytes, bytes_done, seconds_left) = figures(reported, bytes_of(group.id, observation), is_copied);
        MoveStatus {
            kind: MoveKind::Replica,
            name: name.to_owned(),
            partition,
            min: None,
            from: from.map(node_name),
            to: to.map(node_name),
            phase: if is_copied { MovePhase::Retire } else { MovePhase::Copy },
            bytes,
            bytes_done,
            seconds_left,
        }
    };
    pairs.map(status).collect()
}

/// The bytes in all, those done, and the seconds left.
fn figures(reported: Option<Progress>, size: u64, is_copied: bool) -> (u64, u64, Option<u64>) {
    let Progress { done, total, per_second } = reported.unwrap_or_default();
    let total = if total == 0 { size } else { total }.max(done);
    match is_copied {
        true => (total, total, Some(0)),
        false => (total, done, (per_second > 0).then(|| (total - done).div_ceil(per_second))),
    }
}
