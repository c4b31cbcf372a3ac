//! What users are told of balancing, before and while it happens, and how a node leaves.

use ballast_control::catalog::{Deed, Shard};
use ballast_control::messages::{ChunkReading, GroupReading, Progress, Readings, Survey};
use ballast_control::{Epoch, GroupId};

use super::*;
use crate::balance::{self, Remark, Round, Scene, Weight};
use crate::forecast::{Forecast, Shift, forecast};
use crate::status::{MoveKind, MovePhase};
use crate::{events, status};

const CLUSTER: &str = "StorageCluster demo nodes: 3";
const HASHED: &str = "Collection c database: shop, shardKey: [{field: k, hashed: true}]";
const MIB: u64 = 1 << 20;

/// With `bytes` in each chunk and each partition of topic `t`.
fn measured(world: &World, bytes: u64) -> Observation {
    let (mut observation, catalog) = (world.healthy(), &world.catalog);
    let mut readings = Readings::default();
    let chunks = || catalog.collections().flat_map(|it| catalog.chunks(it).iter().map(|extent| (it.id, extent)));
    for (collection, extent) in chunks() {
        let middle = catalog::Cut { key: [&extent.chunk.min[..], &[1]].concat(), document: Vec::new() };
        let reading = ChunkReading { range: extent.range(), bytes, documents: bytes / 1024, ..Default::default() };
        let chunks = vec![ChunkReading { middle: Some(middle), ..reading }];
        readings.surveys.push(Survey { collection, shard: extent.chunk.shard, chunks });
    }
    for GroupId { owner, index } in catalog.groups().map(|group| group.id) {
        let is_filled = catalog.topic("t").is_some_and(|topic| topic.id == owner);
        let count = chunks().filter(|(_, it)| it.chunk.shard == owner).count() + usize::from(is_filled);
        readings
            .groups
            .push((GroupId { owner, index }, GroupReading { bytes: bytes * count as u64, ..Default::default() }));
    }
    observation.gauges.record(readings);
    for (id, health) in &mut observation.nodes {
        health.replicas = catalog.groups().filter(|group| group.replicas.contains(id)).count();
    }
    observation
}

#[test]
fn remarks_reach_the_conditions_of_what_they_concern() {
    let remark = |weight, reason, about: &[&str]| {
        let about = about.iter().map(|name| key(Kind::Topic, name)).collect();
        Remark { about, weight, reason, message: "why".to_owned() }
    };
    let cases = [
        (vec![remark(Weight::Due, "Due", &["t"])], "demo:Balanced=Due t:Applied=Due", "Due"),
        (
            vec![remark(Weight::Due, "Due", &[]), remark(Weight::Impossible, "Never", &[])],
            "demo:Applied=Never demo:Balanced=Never",
            "Never!",
        ),
        (vec![remark(Weight::Impossible, "Never", &["t"])], "demo:Balanced=Never t:Applied=Never", "Never!"),
        (vec![remark(Weight::Advice, "Hot", &["t"]); 5], "demo:Hot=Hot t:Hot=Hot", "Hot!"),
    ];
    let world = World::settled(&[CLUSTER, "Topic t partitions: 2"]);
    let calm = status(&world.declared, &world.healthy());
    let stored = calm.resources[0].to_status(None, Default::default());
    for (remarks, expected, expected_events) in cases {
        let mut status = calm.clone();
        status.heed(&Round { edits: Vec::new(), remarks });
        let shown = status.resources.iter().flat_map(|report| {
            let findings = report.conditions.iter().filter(|it| !it.status || it.is_notice());
            findings.map(|it| format!("{}:{}={}", report.key.name, it.type_, it.reason))
        });
        assert_eq!(shown.collect::<Vec<_>>().join(" "), expected);
        assert_eq!(status.balanced, !expected.contains("Balanced"));
        let told = events(Some(&stored), &status.resources[0]).into_iter();
        assert_eq!(told.map(|it| it.reason + if it.warning { "!" } else { "" }).collect::<String>(), expected_events);
    }

    let mut status = calm;
    status.heed(&Round { edits: vec![Edit::ForgetNode(NodeId(9))], remarks: Vec::new() });
    assert!(!status.balanced);
}

#[test]
fn a_running_migration_shows_its_progress_and_time_left() {
    let mut world = World::settled(&[CLUSTER, HASHED]);
    let chunks = world.catalog.chunks(world.collection("c").unwrap());
    let recipient = chunks.iter().last().unwrap().chunk.shard;
    let edit = chunks.begin_move(&[], recipient, Deed::default()).unwrap();
    world.catalog.apply(edit);
    let mut observation = measured(&world, 8 * MIB);
    let shown = |observation: &Observation| {
        let running = status(&world.declared, observation).moves.remove(0);
        (running.kind, running.phase, running.bytes_done, running.bytes, running.seconds_left)
    };
    assert_eq!(shown(&observation), (MoveKind::Chunk, MovePhase::Clone, 0, 8 * MIB, None));

    let progress = Progress { done: 2 * MIB, total: 9 * MIB, per_second: 2 * MIB };
    let reading = GroupReading { migration: Some((Epoch::default(), progress)), ..GroupReading::default() };
    observation.gauges.record(Readings { groups: vec![(Shard::group(recipient), reading)], surveys: Vec::new() });
    assert_eq!(shown(&observation), (MoveKind::Chunk, MovePhase::Clone, 2 * MIB, 9 * MIB, Some(4)));
}

#[test]
fn a_large_map_is_counted_whole_and_listed_in_part() {
    let mut world = World::settled(&[CLUSTER, "Collection c database: shop, shardKey: [{field: k}]"]);
    let cuts = (1..=1200_u16).map(|n| catalog::Cut { key: n.to_be_bytes().to_vec(), document: Vec::new() });
    let edit = world.catalog.chunks(world.collection("c").unwrap()).split(cuts.collect(), Deed::default()).unwrap();
    world.catalog.apply(edit);
    let shown = status(&world.declared, &measured(&world, 10)).collections.remove(0);
    assert_eq!((shown.chunk_count, shown.bytes, shown.chunks.len()), (1201, 12_010, 1000));
}

#[test]
fn an_empty_node_waits_for_its_clients_but_not_for_ever_and_stays_if_it_is_declared_again() {
    const LAST: NodeId = NodeId(3);
    let mut world = World::settled(&["StorageCluster demo nodes: 3, shards: 3"]);
    world.apply(&["StorageCluster demo nodes: 4, shards: 3"]);
    world.apply(&["StorageCluster demo nodes: 3, shards: 3"]);
    let edits = |world: &World, now, is_deserted| {
        let mut observation = measured(world, 0);
        observation.nodes.get_mut(&LAST).unwrap().vitals.is_deserted = is_deserted;
        let scene = Scene { declared: &world.declared, catalog: &world.catalog, observation: &observation, now };
        balance::round(&scene).edits.into_iter().filter(|edit| !matches!(edit, Edit::PutGroup(_))).collect::<Vec<_>>()
    };
    assert_eq!(edits(&world, 5, false), [Edit::SetLeaving(LAST, Some(5))]);
    world.catalog.apply(Edit::SetLeaving(LAST, Some(5)));
    assert_eq!(edits(&world, 30_000, false), []);
    assert_eq!(edits(&world, 30_005, false), [Edit::ForgetEmptyNode(LAST)]);
    assert_eq!(edits(&world, 6, true), [Edit::ForgetEmptyNode(LAST)]);

    world.apply(&["StorageCluster demo nodes: 4, shards: 3"]);
    assert_eq!(edits(&world, 6, true), [Edit::SetLeaving(LAST, None)]);
    world.catalog.apply(Edit::ForgetEmptyNode(LAST));
    assert_eq!(world.catalog.emptied_nodes(), [LAST].into());
    world.settle();
    assert_eq!(world.catalog.emptied_nodes(), [].into());
}

fn foresee(nodes: u32, change: &str) -> Forecast {
    let mut world = World::settled(&[&format!("StorageCluster demo nodes: {nodes}"), "Topic t partitions: 12", HASHED]);
    let observation = measured(&world, 32 * MIB);
    world.declare(&[change]);
    let rounds = std::cell::Cell::new(0);
    forecast(&world.declared, &observation, 0, || rounds.replace(rounds.get() + 1) > 500)
}

fn bytes_after(shifts: &[Shift]) -> Vec<u64> {
    shifts.iter().filter_map(|shift| Some(shift.after?.bytes)).collect()
}

#[test]
fn a_forecast_fills_new_nodes_and_empties_old_ones() {
    for (from, to) in [(3, 6), (6, 4)] {
        let forecast = foresee(from, &format!("StorageCluster demo nodes: {to}"));
        assert!(forecast.complete && forecast.obstacles.is_empty(), "{forecast:?}");
        let (nodes, shards) = (bytes_after(&forecast.nodes), bytes_after(&forecast.shards));
        assert_eq!((nodes.len(), shards.len()), (to, to));
        assert!(shards.iter().min().unwrap() * 11 >= shards.iter().max().unwrap() * 10, "{shards:?}");
        let before: u64 = forecast.nodes.iter().filter_map(|shift| Some(shift.before?.bytes)).sum();
        assert!(nodes.iter().sum::<u64>().abs_diff(before) < MIB && !nodes.contains(&0), "{nodes:?}");
        for kind in [MoveKind::Chunk, MoveKind::Replica] {
            assert!(forecast.moves.iter().any(|flow| flow.kind == kind && flow.amount.bytes > 0), "{forecast:?}");
        }
    }
}

#[test]
fn a_forecast_of_no_change_or_an_impossible_one_moves_no_replica() {
    let still = foresee(3, CLUSTER);
    assert_eq!((still.moves, still.leaders, still.obstacles, still.complete), (Vec::new(), 0, Vec::new(), true));

    let impossible = foresee(3, "Topic t partitions: 12, replication: {replicas: 5}");
    assert!(impossible.moves.is_empty() && impossible.obstacles.iter().any(|it| it.starts_with("Topic t")));
}
