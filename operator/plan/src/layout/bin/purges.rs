//! Decides what leaves the bin for good.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::NodeId;
use ballast_control::catalog::{Binned, BinnedData, Edit, Topic};
use ballast_control::messages::Vitals;

use super::expiry;
use super::holdings::{bytes_by_node, bytes_of};
use crate::Slot;
use crate::balance::{Round, Scene};
use crate::coordinator::{Blocker, NodeHealth};
use crate::layout::room::Room;
use crate::reception::has_stored_migrations;

/// Shards look at every record whenever the catalog changes, and status lists them all.
const MAX_BINNED: usize = 2000;
/// After this time, a reading is surely later than the last write.
const MEASURING_MS: i64 = 10_000;
/// The bin gives way while less than a fifth of a disk is free, within these bounds. Writes are refused much later.
const MIN_SPARE_BYTES: u64 = 48 << 20;
const MAX_SPARE_BYTES: u64 = 16 << 30;
/// How long erased bytes get to show in a node's vitals before more are erased, and the same while writes are refused.
const RELIEF_MS: i64 = 5000;
const URGENT_RELIEF_MS: i64 = 1000;

/// Oldest first.
fn purgeable<'a>(scene: &Scene<'a>) -> Vec<Binned<'a>> {
    let mut bin = if scene.observation.is_unconfirmed { Vec::new() } else { scene.catalog.bin() };
    bin.retain(|binned| match binned.data {
        BinnedData::Topic(_) => true,
        BinnedData::Collection(it) => has_stored_migrations(it, &scene.observation.catalog, scene.catalog),
    });
    bin
}

/// What has had its time, or is beyond a limit.
pub(super) fn due(scene: &Scene) -> Vec<Edit> {
    let (mut room, mut replaced) = (None, BTreeSet::new());
    let mut stays = |binned: &Binned| match binned.data {
        _ if expiry(scene.declared, binned.deletion) <= scene.now => false,
        BinnedData::Topic(topic) => {
            let room = room.get_or_insert_with(|| Room::of(&scene.declared.cluster.spec, scene.catalog));
            room.take(topic.partitions, topic.replication.replicas).is_ok() && !strands_a_node(scene, topic)
        }
        // A pipeline may replace its output every minute.
        BinnedData::Collection(_) => !binned.deletion.is_replacement || replaced.insert(binned.name()),
    };
    let (mut kept, mut gone): (Vec<_>, Vec<_>) = purgeable(scene).into_iter().rev().partition(|binned| stays(binned));
    if kept.len() > MAX_BINNED {
        kept.sort_by_cached_key(|binned| is_empty(scene, binned));
        gone.extend(kept.drain(MAX_BINNED..));
    }
    gone.iter().map(Binned::purge).collect()
}

fn is_empty(scene: &Scene, binned: &Binned) -> bool {
    scene.now.saturating_sub(binned.deletion.at) >= MEASURING_MS
        && bytes_of(binned, scene.catalog, &scene.observation.gauges) == Some(0)
}

/// Whether a partition without a leader to copy from names a lost node that the user has taken out of the spec.
fn strands_a_node(scene: &Scene, topic: &Topic) -> bool {
    let Scene { declared, catalog, observation, .. } = *scene;
    let is_lost = |health: &NodeHealth| !health.up && health.down_for >= declared.cluster.spec.lost_node_patience();
    let is_given_up = |id| {
        observation.nodes.get(&id).is_some_and(is_lost)
            && catalog.node(id).is_some_and(|node| !Slot::of(node).is_declared(&declared.cluster.spec))
    };
    let is_stranded = |id: &_| {
        observation.groups.get(id).is_some_and(|it| matches!(it.waiting, Some(Blocker::NoElectionQuorum { .. })))
    };
    topic.groups().filter(is_stranded).filter_map(|id| catalog.group(id)).any(|it| it.holders().any(is_given_up))
}

/// The oldest data on each node that is short of room, as much as it lacks.
pub(super) fn for_disks(scene: &Scene) -> Vec<Edit> {
    let nodes = scene.observation.nodes.iter();
    let mut lacks: BTreeMap<_, _> = nodes.filter_map(|(&id, node)| Some((id, shortage(&node.vitals)?))).collect();
    let is_urgent = scene.observation.nodes.values().any(|node| node.vitals.is_full);
    if lacks.is_empty() || awaits_relief(scene, if is_urgent { URGENT_RELIEF_MS } else { RELIEF_MS }) {
        return Vec::new();
    }
    let mut purges = Vec::new();
    for binned in purgeable(scene) {
        let mut held = bytes_by_node(&binned, scene.catalog, &scene.observation.gauges);
        // On a full disk, the last writes may never have been measured.
        let is_full = |node: NodeId| scene.observation.nodes[&node].vitals.is_full;
        held.retain(|node, bytes| lacks.contains_key(node) && (*bytes != Some(0) || is_full(*node)));
        for (node, bytes) in &held {
            // What is not measured may be enough. The next vitals tell.
            let left = bytes.map_or(0, |bytes| lacks[node].saturating_sub(bytes));
            _ = if left == 0 { lacks.remove(node) } else { lacks.insert(*node, left) };
        }
        purges.extend((!held.is_empty()).then(|| binned.purge()));
    }
    noted(scene, purges)
}

fn shortage(vitals: &Vitals) -> Option<u64> {
    let spare = (vitals.disk_bytes / 5).clamp(MIN_SPARE_BYTES, MAX_SPARE_BYTES).min(vitals.disk_bytes / 2);
    let lacking = spare.checked_sub(vitals.free_bytes).filter(|&bytes| bytes > 0);
    lacking.or(vitals.is_full.then_some(spare.max(1)))
}

/// The oldest data, while replicas that must move fit nowhere.
pub(super) fn for_moves(scene: &Scene, balancing: &Round) -> Vec<Edit> {
    if !balancing.remarks.iter().any(|remark| remark.reason == "NotEnoughSpace") || awaits_relief(scene, RELIEF_MS) {
        return Vec::new();
    }
    let has_bytes = |binned: &Binned| bytes_of(binned, scene.catalog, &scene.observation.gauges) > Some(0);
    noted(scene, purgeable(scene).into_iter().find(has_bytes).iter().map(Binned::purge).collect())
}

/// A clock that has been set back ends the wait.
fn awaits_relief(scene: &Scene, millis: i64) -> bool {
    scene.catalog.relieved_at().is_some_and(|at| (0..millis).contains(&(scene.now - at)))
}

fn noted(scene: &Scene, mut purges: Vec<Edit>) -> Vec<Edit> {
    purges.extend((!purges.is_empty()).then_some(Edit::NoteRelief(scene.now)));
    purges
}
