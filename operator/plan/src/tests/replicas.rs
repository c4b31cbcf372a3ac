use ballast_control::catalog::Placer;
use ballast_control::messages::{Ground, PartitionChange};

use super::placing::{Cluster, MIB};
use super::*;
use crate::balance::{Remark, Weight};
use crate::coordinator::Blocker;

const NONE: [&str; 0] = [];
const LOST: u64 = 300;

/// With three shards, since the chunk planner is not there to remove any.
fn nodes(count: u32) -> String {
    format!("StorageCluster demo nodes: {count}, shards: 3")
}

fn filled(count: u32, topic: &str) -> Cluster {
    let mut cluster = Cluster::new(&[&nodes(count), &format!("Topic t {topic}")]);
    cluster.fill("t", |_| (20 * MIB, 0));
    cluster
}

fn reassign(cluster: &mut Cluster, topic: &str, index: u32, nodes: &[u32]) -> Result<(), Ground> {
    let replicas = nodes.iter().copied().map(NodeId).collect();
    ask(cluster, topic, index, PartitionChange::Reassign { replicas, may_resize: true })
}

fn ask(cluster: &mut Cluster, topic: &str, index: u32, change: PartitionChange) -> Result<(), Ground> {
    let outcome = cluster.world.decide(&request(vec![Change::Partition(topic.to_owned(), index, change)])).remove(0);
    outcome.map(drop).map_err(|denial| denial.ground)
}

#[test]
fn a_new_cluster_moves_nothing() {
    for (count, replicas) in [(1, 1), (2, 2), (3, 1), (3, 2), (3, 3), (4, 3), (5, 3), (6, 3), (9, 3)] {
        let topic = |name, size| format!("Topic {name} partitions: {size}, replication: {{replicas: {replicas}}}");
        let cluster = Cluster::new(&[
            &format!("StorageCluster demo nodes: {count}"),
            &topic("a", 12),
            &topic("b", 1),
            &topic("c", 5),
        ]);
        assert_eq!(cluster.plan(), Default::default(), "{count} nodes, {replicas} replicas");
    }
}

#[test]
fn scaling_ends_even_copies_little_and_then_stays_still() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let narrowest = random.u8(1..=3);
        let topics = [("a", 3), ("b", 3), ("c", narrowest)].map(|(name, replicas)| {
            format!("Topic {name} partitions: {}, replication: {{replicas: {replicas}}}", random.u32(12..40))
        });
        let mut cluster = Cluster::new(&[&nodes(3), &topics[0], &topics[1], &topics[2]]);
        for name in ["a", "b", "c"] {
            let typical = random.u64(1..30) * MIB;
            cluster.fill(name, |_| (random.u64(typical / 2..typical * 2), 0));
        }
        cluster.rest();
        for count in [6, random.u32(7..=9), 4, 3] {
            let (given, before) = (format!("seed {seed}, {count} nodes"), cluster.node_bytes());
            cluster.copied = 0;
            assert_eq!(cluster.apply(&[&nodes(count)]), NONE, "{given}");
            assert_eq!(cluster.nodes(), Vec::from_iter(0..count), "{given}");
            cluster.assert_even(&given);
            for name in ["a", "b"] {
                assert!(cluster.leader_spread(name) <= 1, "{given}: {name} is on {:?}", cluster.replicas(name));
            }
            let after = cluster.node_bytes();
            let gained: u64 = after.iter().map(|(node, now)| now.saturating_sub(*before.get(node).unwrap_or(&0))).sum();
            // A node that takes a narrow topic from another zone also gives, which its net gain does not show.
            let limit = if narrowest < 3 { 2 * gained } else { gained + gained / 3 };
            assert!(cluster.copied <= limit, "{given}: copied {} for {gained}", cluster.copied);
            for _ in 0..3 {
                cluster.readings.values_mut().for_each(|reading| reading.bytes += reading.bytes / 8);
                assert_eq!(cluster.plan(), Default::default(), "{given}: steady writes");
            }
        }
    }
}

#[test]
fn equal_partitions_cost_exactly_the_new_nodes_share() {
    let mut cluster = filled(3, "partitions: 12");
    cluster.apply(&[&nodes(6)]);
    assert_eq!((cluster.copied, cluster.leader_spread("t")), (18 * 20 * MIB, 0));
}

#[test]
fn a_node_takes_four_large_copies_at_a_time() {
    let mut cluster = filled(3, "partitions: 40");
    cluster.world.apply(&[&nodes(4)]);
    while cluster.begin() {}
    let joining = cluster.world.partitions("t").iter().flat_map(|group| group.joining()).count();
    assert!((1..=4).contains(&joining), "{joining}");
    assert_eq!(cluster.plan().remarks[0].reason, "MovingReplicas");
}

#[test]
fn a_gap_that_no_single_move_closes_takes_a_swap_and_one_that_nothing_closes_stays() {
    for (sizes, expected) in [([60, 60, 45, 45], [105, 105]), ([50, 50, 50, 0], [100, 50])] {
        let mut cluster = filled(4, "partitions: 4");
        let (replicas, mut next) = (cluster.replicas("t"), [0, 2]);
        cluster.fill("t", |index| {
            let next = &mut next[usize::from(replicas[index as usize].contains(&3))];
            *next += 1;
            (sizes[*next - 1] * MIB, 0)
        });
        cluster.rest();
        assert_eq!([0, 3].map(|node| cluster.node_bytes()[&node] / MIB), expected);
    }
}

#[test]
fn shards_stay_while_their_chunks_even_out_the_nodes() {
    let mut cluster = Cluster::new(&["StorageCluster demo nodes: 3"]);
    cluster.fill_shards(|_| 100 * MIB);
    let due = Remark { about: Vec::new(), weight: Weight::Due, reason: "MovingChunks", message: String::new() };
    cluster.of_chunks.remarks.push(due);
    cluster.apply(&["StorageCluster demo nodes: 6"]);
    cluster.fill_shards(|_| 50 * MIB);
    cluster.rest();
    cluster.assert_even("six nodes");
    assert_eq!(cluster.copied, 0);

    assert_eq!(cluster.apply(&["StorageCluster demo nodes: 4"]), ["RemovingNodes"]);
    assert_eq!(cluster.copied, 2 * 50 * MIB, "only the shard that stays is copied");
    cluster.fill_shards(|shard| if shard.is_draining { 0 } else { 75 * MIB });
    cluster.of_chunks.remarks.clear();
    assert_eq!(cluster.rest(), NONE);
    cluster.assert_even("four nodes");
}

#[test]
fn leaders_follow_load_and_each_topic_stays_even() {
    let mut cluster = filled(3, "partitions: 9");
    let before = cluster.replicas("t");
    cluster.fill("t", |index| (20 * MIB, if before[index as usize][0] == 0 { 5 * MIB } else { 0 }));
    let mut unsettled = cluster.observe();
    unsettled.groups.values_mut().for_each(|health| health.has_settled_leader = false);
    assert_eq!(cluster.plan_on(&unsettled), Default::default());

    cluster.rest();
    let after = cluster.replicas("t");
    let busy: BTreeSet<_> = (0..9).filter(|&index| before[index][0] == 0).map(|index| after[index][0]).collect();
    assert_eq!((busy.len(), cluster.leader_spread("t"), cluster.copied), (3, 0, 0));
}

#[test]
fn a_lost_node_is_replaced_after_its_time_and_filled_again_when_it_returns() {
    let mut cluster = filled(4, "partitions: 12");
    cluster.down.insert(NodeId(2), LOST - 1);
    assert_eq!(cluster.plan().edits, []);
    cluster.down.insert(NodeId(2), LOST);
    assert_eq!((cluster.rest(), cluster.node_bytes()[&2]), (Vec::new(), 0));
    assert!(cluster.world.catalog.groups().all(|group| group.voters().count() == 3));
    cluster.down.clear();
    cluster.rest();
    cluster.assert_even("after its return");
    assert!(cluster.leader_spread("t") <= 1);
}

#[test]
fn groups_with_the_fewest_copies_are_rebuilt_first() {
    let mut cluster = filled(6, "partitions: 60");
    cluster.down.extend([(NodeId(0), LOST), (NodeId(1), LOST)]);
    let before = cluster.replicas("t");
    cluster.begin();
    let (after, lost) = (cluster.replicas("t"), |nodes: &[u32]| nodes.iter().filter(|&&node| node < 2).count());
    let begun: Vec<_> = before.iter().zip(&after).filter(|(old, new)| old != new).map(|(old, _)| lost(old)).collect();
    assert!(!begun.is_empty() && begun.iter().all(|&lost| lost == 2), "{begun:?}");
}

#[test]
fn groups_that_cannot_elect_a_leader_keep_no_other_from_being_rebuilt() {
    for have_begun in [false, true] {
        let mut cluster = filled(6, "partitions: 60");
        cluster.down.extend([(NodeId(0), LOST), (NodeId(1), LOST)]);
        while have_begun && cluster.begin() {}
        let mut observation = cluster.observe();
        let waiting = Some(Blocker::NoElectionQuorum { reached: 1, needed: 2 });
        for health in observation.groups.values_mut().filter(|health| health.in_sync.len() < 2) {
            *health = GroupHealth { waiting, ..GroupHealth::default() };
        }
        let round = cluster.plan_on(&observation);
        let moved = round.edits.iter().filter_map(|edit| if let Edit::PutGroup(it) = edit { Some(it) } else { None });
        let moved: Vec<_> = moved.collect();
        assert!(moved.iter().any(|group| cluster.bytes(group) > 0), "{have_begun}");
        assert!(moved.iter().all(|group| observation.groups[&group.id].leader.is_some()), "{have_begun}");
        assert_eq!(round.remarks[0].reason, "ReplicasLost");
    }
}

#[test]
fn what_cannot_be_done_is_explained_and_moves_none_of_it() {
    let small = "StorageCluster demo nodes: 3, shards: 3, storage: {size: 130Mi}";
    let cases: [(u32, &str, &[u32], &[&str]); 4] = [
        (3, &nodes(2), &[], &["NotEnoughNodes", "RemovingNodes"]),
        (6, small, &[], &["NotEnoughSpace", "RemovingNodes"]),
        (3, &nodes(3), &[2], &["NoSpareNode"]),
        (3, &nodes(3), &[0, 1, 2], &["ReplicasLost"]),
    ];
    for (count, spec, lost, expected) in cases {
        let mut cluster = filled(count, "partitions: 12");
        let before = cluster.replicas("t");
        cluster.down.extend(lost.iter().map(|&node| (NodeId(node), LOST)));
        assert_eq!(cluster.apply(&[spec]), expected);
        assert_eq!((cluster.replicas("t"), cluster.nodes().len()), (before, count as usize), "given {spec}");
    }
}

#[test]
fn the_storage_size_stops_no_move_where_nodes_have_no_volumes() {
    let mut cluster = filled(6, "partitions: 12");
    cluster.world.apply(&["StorageCluster demo nodes: 3, shards: 3, storage: {size: 130Mi}"]);
    cluster.world.declared.has_volumes = false;
    assert_eq!((cluster.rest(), cluster.nodes()), (Vec::new(), vec![0, 1, 2]));
}

#[test]
fn a_move_to_a_lost_node_falls_back_on_the_old_copy_however_full_its_node_is() {
    let mut cluster = filled(4, "partitions: 1");
    cluster.apply(&["StorageCluster demo nodes: 4, shards: 3, storage: {size: 10Mi}"]);
    reassign(&mut cluster, "t", 0, &[0, 1, 2]).unwrap();
    cluster.rest();
    reassign(&mut cluster, "t", 0, &[0, 1, 3]).unwrap();
    cluster.down.insert(NodeId(3), LOST);
    assert_eq!((cluster.rest(), cluster.replicas("t")), (Vec::new(), vec![vec![0, 1, 2]]));
}

#[test]
fn a_removed_node_is_forgotten_only_once_it_is_known_to_be_empty_or_lost() {
    let mut cluster = filled(4, "partitions: 4");
    cluster.world.apply(&[&nodes(3)]);
    let stored = cluster.world.catalog.clone();
    cluster.down.insert(NodeId(3), 1);
    assert_eq!(cluster.rest(), ["RemovingNodes"]);
    cluster.down.clear();
    let edits = |change: &dyn Fn(&mut Observation)| {
        let mut observation = cluster.observe();
        change(&mut observation);
        cluster.plan_on(&observation).edits
    };
    assert_eq!(edits(&|it| it.nodes.get_mut(&NodeId(3)).unwrap().replicas = 1), []);
    assert_eq!(edits(&|it| it.catalog = stored.clone()), []);
    assert_eq!(edits(&|_| ()), [Edit::ForgetNode(NodeId(3))]);
    cluster.down.insert(NodeId(3), LOST);
    assert_eq!((cluster.rest(), cluster.nodes()), (Vec::new(), vec![0, 1, 2]));
}

#[test]
fn replica_counts_change_and_the_resource_is_told_meanwhile() {
    let mut cluster = filled(6, "partitions: 12, replication: {replicas: 1}");
    for (replicas, min_in_sync) in [(3, 2), (5, 4), (2, 1)] {
        let replication = format!("replication: {{replicas: {replicas}, minInSync: {min_in_sync}}}");
        cluster.world.apply(&[&format!("Topic t partitions: 12, {replication}")]);
        assert_eq!(cluster.plan().remarks[0].about, [key(Kind::Topic, "t")]);
        assert_eq!(cluster.rest(), NONE);
        let groups = cluster.world.partitions("t");
        assert!(groups.iter().all(|group| (group.voters().count(), group.min_in_sync) == (replicas, min_in_sync)));
        cluster.assert_even(&replication);
    }
}

#[test]
fn inherited_counts_rise_with_the_nodes() {
    let mut cluster = filled(1, "partitions: 3");
    cluster.apply(&[&nodes(3)]);
    assert!(cluster.world.catalog.groups().all(|group| (group.voters().count(), group.min_in_sync) == (3, 2)));
    assert_eq!(cluster.leader_spread("t"), 0);
}

#[test]
fn with_the_balancer_off_only_selectors_and_removals_move_replicas() {
    let off = |count| format!("{}, pools: [{{name: eu, nodes: 3}}], balancer: {{enabled: false}}", nodes(count));
    let mut cluster = Cluster::new(&[&nodes(3), "Topic t partitions: 12", "ShardZone z shards: 2"]);
    let before = cluster.replicas("t");
    cluster.apply(&[&off(3), "ShardZone z shards: 2, nodeSelector: {ballast.dev/pool: eu}"]);
    assert_eq!(cluster.replicas("t"), before);
    let catalog = &cluster.world.catalog;
    for shard in catalog.shards() {
        let group = catalog.group(catalog::Shard::group(shard.id)).unwrap();
        assert!(group.voters().all(|node| (node.0 >= 3) == shard.zone.is_some()), "{group:?}");
    }
    assert_eq!((cluster.apply(&[&off(2)]), cluster.nodes()), (Vec::new(), vec![0, 1, 3, 4, 5]));
}

#[test]
fn a_clients_assignment_outlasts_the_balancer_but_not_its_nodes() {
    let mut cluster = filled(4, "partitions: 3");
    (0..3).for_each(|index| reassign(&mut cluster, "t", index, &[3, 0, 1]).unwrap());
    cluster.rest();
    assert_eq!(cluster.replicas("t"), [[3, 0, 1]; 3]);
    assert_eq!(ask(&mut cluster, "t", 0, PartitionChange::Cancel), Err(Ground::Idle));
    reassign(&mut cluster, "t", 0, &[2, 0, 1]).unwrap();
    reassign(&mut cluster, "t", 0, &[2, 0, 3]).unwrap();
    ask(&mut cluster, "t", 0, PartitionChange::Cancel).unwrap();
    assert_eq!(cluster.replicas("t")[0], [3, 0, 1]);

    cluster.world.apply(&[&nodes(3)]);
    assert_eq!(reassign(&mut cluster, "t", 0, &[3, 1, 2]), Err(Ground::BadAssignment));
    cluster.rest();
    assert_eq!(cluster.replicas("t"), [[2, 0, 1]; 3]);
    assert_eq!(cluster.world.partitions("t")[0].placer, Placer::Hand);
}

#[test]
fn clients_change_the_replica_count_of_their_own_topics_only() {
    let mut cluster = filled(3, "partitions: 1");
    cluster.world.change("own", create(&[])).unwrap();
    let fixed = PartitionChange::Reassign { replicas: vec![NodeId(1)], may_resize: false };
    assert_eq!(ask(&mut cluster, "own", 0, fixed), Err(Ground::BadReplicas));
    let cases: [(&str, u32, &[u32], _); 6] = [
        ("t", 0, &[1], Err(Ground::Forbidden)),
        ("__consumer_offsets", 0, &[1], Err(Ground::Forbidden)),
        ("own", 1, &[1], Err(Ground::Missing)),
        ("own", 0, &[1, 1], Err(Ground::BadAssignment)),
        ("own", 0, &[9], Err(Ground::BadAssignment)),
        ("own", 0, &[1], Ok(())),
    ];
    for (topic, index, nodes, expected) in cases {
        assert_eq!(reassign(&mut cluster, topic, index, nodes), expected, "{topic}-{index} to {nodes:?}");
    }
    cluster.rest();
    let replication = cluster.world.catalog.topic("own").unwrap().replication;
    assert_eq!((cluster.replicas("own"), replication.replicas, replication.min_in_sync), (vec![vec![1]], 1, 1));
}
