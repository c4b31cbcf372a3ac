//! One cluster's figures for Prometheus. No label is per partition or chunk, and the names that clients choose are capped.

use std::cmp::Reverse;

use ballast_control::catalog::{Group, GroupKind, ShardKind};
use ballast_control::metrics::Sheet;
use ballast_crds::Kind;

use super::{MoveKind, READY, Status, TopicStatus, is_under_replicated};
use crate::coordinator::{GroupHealth, Observation};

/// The most topics, and the most collections, that have series of their own.
const NAMED: usize = 1000;

/// The sheet's scope says which cluster this is.
pub fn measure(sheet: &mut Sheet, status: &Status, observation: &Observation) {
    conditions(sheet, status);
    for node in &status.nodes {
        let labels = [("node", node.name.as_str()), ("zone", &node.zone)];
        sheet.gauge("node_up", "1 while the operator reaches the node").put(&labels, node.up.into());
        sheet.gauge("node_data_bytes", "Size of the replicas that vote on the node").put(&labels, node.bytes);
    }
    replication(sheet, observation);
    topics(sheet, status, observation);
    collections(sheet, status);
    consumers(sheet, status);
    super::derivations::measure(sheet, status);
    changes(sheet, status, observation);
}

fn conditions(sheet: &mut Sheet, status: &Status) {
    sheet.gauge("cluster_halted", "1 while the operator refuses to act").put(&[], status.halted.is_some().into());
    let of_kind = |kind| status.resources.iter().filter(move |report| report.key.kind == kind);
    for finding in of_kind(Kind::StorageCluster).flat_map(|report| &report.conditions) {
        let series = sheet.gauge("cluster_condition", "1 while a condition of the StorageCluster is true");
        series.put(&[("type", &finding.type_)], finding.status.into());
    }
    for kind in [Kind::Topic, Kind::Collection, Kind::ShardZone, Kind::StorageUser] {
        let count = of_kind(kind).filter(|report| !report.is(READY)).count() as u64;
        sheet.gauge("resources_not_ready", "Resources that are not Ready").put(&[("kind", &kind.to_string())], count);
    }
}

fn replication(sheet: &mut Sheet, observation: &Observation) {
    type Test = fn(&Group, &GroupHealth) -> bool;
    let counts: [(_, _, Test); 5] = [
        ("groups", "Partitions or shards", |_, _| true),
        ("groups_without_leader", "Groups that have no leader that can commit", |_, health| health.leader.is_none()),
        ("groups_under_replicated", "Groups with fewer replicas in sync than they should have", is_under_replicated),
        ("groups_at_min_in_sync", "Under-replicated groups that one more loss would stop", |group, health| {
            is_under_replicated(group, health) && health.in_sync.len() == usize::from(group.min_in_sync)
        }),
        ("groups_below_min_in_sync", "Groups with fewer replicas in sync than a write needs", |group, health| {
            health.in_sync.len() < usize::from(group.min_in_sync)
        }),
    ];
    let siblings = observation.catalog.shards().filter(|shard| shard.kind != ShardKind::Leader);
    let siblings: Vec<_> = siblings.filter_map(|shard| observation.as_one_group(shard)).collect();
    for (kind, name) in [(GroupKind::Partition, "partition"), (GroupKind::Shard, "shard")] {
        let of_kind = observation.catalog.groups().filter(|group| group.kind == kind && !group.is_sole());
        let mut groups: Vec<_> =
            of_kind.filter_map(|group| Some((group, observation.groups.get(&group.id)?))).collect();
        groups.extend(siblings.iter().filter(|(group, _)| group.kind == kind).map(|(group, health)| (group, health)));
        let labels = [("kind", name)];
        for (metric, help, test) in counts {
            sheet
                .gauge(metric, help)
                .put(&labels, groups.iter().filter(|(group, health)| test(group, health)).count() as u64);
        }
        let lag = groups.iter().map(|(_, health)| health.lag).max().unwrap_or(0);
        sheet.gauge("replica_lag_entries", "Entries that the furthest follower lacks").put(&labels, lag);
    }
}

fn topics(sheet: &mut Sheet, status: &Status, observation: &Observation) {
    let bytes = |topic: &TopicStatus| topic.partitions.iter().map(|partition| partition.group.bytes).sum();
    for topic in largest(sheet, "topic", &status.topics, bytes) {
        let labels = [("topic", topic.name.as_str())];
        sheet.gauge("topic_bytes", "Size of one copy of the topic").put(&labels, bytes(topic));
        sheet.gauge("topic_partitions", "Partitions of the topic").put(&labels, topic.partitions.len() as u64);
        let partitions = observation.catalog.topic(&topic.name).into_iter().flat_map(|topic| topic.groups());
        // A partial sum would look like a burst of writes once it is whole. And it is no counter, since a failover can
        // cut an unacknowledged tail off, which Prometheus would take for a reset.
        if let Some(records) = partitions.map(|id| Some(observation.groups.get(&id)?.end?.0)).sum() {
            sheet.gauge("topic_written_records", "Sum of the end offsets of its partitions").put(&labels, records);
        }
    }
}

fn collections(sheet: &mut Sheet, status: &Status) {
    for shard in &status.shards {
        let labels = [("shard", shard.name.as_str())];
        sheet.gauge("shard_bytes", "Size of one copy of the shard").put(&labels, shard.group.bytes);
        sheet.gauge("shard_chunks", "Chunks on the shard").put(&labels, shard.chunks);
    }
    for collection in largest(sheet, "collection", &status.collections, |collection| collection.bytes) {
        let labels = [("collection", collection.name.as_str())];
        sheet.gauge("collection_bytes", "Size of its documents as BSON").put(&labels, collection.bytes);
        sheet.gauge("collection_chunks", "Chunks of the collection").put(&labels, collection.chunk_count as u64);
        let jumbo = collection.jumbo_count as u64;
        sheet.gauge("collection_jumbo_chunks", "Chunks that are too large and cannot be split").put(&labels, jumbo);
        if let Some(conflicts) = collection.conflicts {
            sheet.gauge("collection_conflicts", "Versions that lost to a concurrent one").put(&labels, conflicts);
        }
    }
}

fn consumers(sheet: &mut Sheet, status: &Status) {
    omit(sheet, "consumer_group", status.consumer_group_count - status.consumer_groups.len());
    for group in &status.consumer_groups {
        let name = ("group", group.name.as_str());
        sheet.gauge("consumer_members", "Members of the consumer group").put(&[name], group.members.into());
        for topic in &group.topics {
            let series = sheet.gauge("consumer_lag_records", "Records after the group's committed offsets");
            series.put(&[name, ("topic", &topic.name)], topic.lag);
        }
    }
}

fn changes(sheet: &mut Sheet, status: &Status, observation: &Observation) {
    let tally = observation.tally;
    sheet.counter("elections", "Elections begun, with first ones and hand-overs").put(&[], tally.elections);
    sheet.counter("failed_chunk_moves", "Chunk moves that were given up").put(&[], tally.failed_chunk_moves);
    for (kind, begun) in [(MoveKind::Chunk, tally.chunk_moves), (MoveKind::Replica, tally.replica_moves)] {
        let (labels, running) = ([("kind", kind.name())], || status.moves.iter().filter(|it| it.kind == kind));
        sheet.counter("moves", "Moves begun").put(&labels, begun);
        sheet.gauge("running_moves", "Moves that have not ended").put(&labels, running().count() as u64);
        let left = running().map(|it| it.bytes - it.bytes_done).sum();
        sheet.gauge("running_moves_remaining_bytes", "What they have yet to copy").put(&labels, left);
    }
}

fn largest<'a, T>(sheet: &mut Sheet, kind: &str, all: &'a [T], bytes: impl Fn(&T) -> u64) -> Vec<&'a T> {
    let mut named: Vec<_> = all.iter().collect();
    named.sort_by_cached_key(|one| Reverse(bytes(one)));
    named.truncate(NAMED);
    omit(sheet, kind, all.len() - named.len());
    named
}

fn omit(sheet: &mut Sheet, kind: &str, count: usize) {
    sheet.gauge("omitted_names", "Those beyond the cap, which have no series").put(&[("kind", kind)], count as u64);
}
