//! Where sole replicas go, and what their absence holds up.

use ballast_control::GroupId;

use super::*;
use crate::disruption::{Presence, Runner, fragile, standings};
use crate::forecast::forecast;
use crate::tests::placing::{Cluster, MIB};

fn nodes(count: u32) -> String {
    format!("StorageCluster demo nodes: {count}, shards: 4")
}

impl Cluster {
    fn copies(&self, shard: &Shard) -> Vec<u32> {
        let groups = shard.groups().map(|id| self.world.catalog.group(id).unwrap());
        groups.flat_map(|group| &group.replicas).map(|node| node.0).collect()
    }

    #[track_caller]
    fn assert_apart(&self, zones: usize) {
        for shard in self.world.catalog.shards().filter(|shard| shard.kind == ShardKind::AnyReplica) {
            let copies = self.copies(shard);
            let distinct = |of: fn(&u32) -> u32| copies.iter().map(of).collect::<BTreeSet<_>>().len();
            assert_eq!((copies.len(), distinct(|it| *it), distinct(|it| it % 3)), (3, 3, zones), "{copies:?}");
        }
    }

    fn sole_replicas_on(&self, node: u32) -> usize {
        self.world.catalog.groups().filter(|it| it.is_sole() && it.replicas.contains(&NodeId(node))).count()
    }
}

#[test]
fn copies_stay_apart_while_nodes_come_and_go() {
    for seed in 0..8 {
        let (mut random, mut cluster) = (fastrand::Rng::with_seed(seed), Cluster::new(&[&nodes(3), KEPT, CARTS, PAID]));
        for shard in cluster.world.catalog.shards() {
            let reading = GroupReading { bytes: random.u64(1..100) * MIB, ..GroupReading::default() };
            cluster.readings.extend(shard.groups().map(|id| (id, reading.clone())));
        }
        for count in [6, random.u32(4..9), 3] {
            cluster.world.apply(&[&nodes(count)]);
            while cluster.vote() | cluster.begin() {
                cluster.assert_apart(3);
            }
            assert_eq!((cluster.rest(), cluster.nodes().len()), (vec![], count as usize), "seed {seed}");
            assert!(count != 6 || (3..6).any(|node| cluster.sole_replicas_on(node) > 0), "seed {seed}");
        }
    }
}

#[test]
fn a_lost_nodes_sole_replicas_start_afresh_elsewhere_unless_they_may_hold_the_last_of_a_write() {
    let mut cluster = Cluster::new(&[&nodes(4), KEPT, CARTS, PAID]);
    cluster.rest();
    let held = cluster.sole_replicas_on(1);
    cluster.down.insert(NodeId(1), 299);
    cluster.rest();
    assert_eq!(cluster.sole_replicas_on(1), held);

    let mut worse = cluster.clone();
    worse.down.extend([(NodeId(1), 300), (NodeId(2), 1)]);
    worse.rest();
    let copies = worse.world.catalog.shards().filter(|shard| shard.kind == ShardKind::AnyReplica).count();
    assert_eq!(worse.sole_replicas_on(1), copies, "only the Replay shard has left");

    cluster.down.insert(NodeId(1), 300);
    cluster.rest();
    assert_eq!(cluster.sole_replicas_on(1), 0);
    cluster.assert_apart(2);
}

#[test]
fn copies_that_a_recovery_put_together_part() {
    let mut cluster = Cluster::new(&[&nodes(3), CARTS]);
    let shard = cluster.world.named_shard("shard-0-any3").clone();
    for id in shard.groups() {
        let group = catalog::Group { replicas: vec![NodeId(0)], ..cluster.world.catalog.group(id).unwrap().clone() };
        cluster.world.catalog.apply(Edit::PutGroup(group));
    }
    cluster.rest();
    cluster.assert_apart(3);
}

#[test]
fn a_draining_shard_with_too_few_nodes_doubles_up_only_for_a_lost_copy() {
    let mut cluster = Cluster::new(&[&nodes(3), CARTS]);
    cluster.apply(&["StorageCluster demo nodes: 2, shards: 4, replication: {replicas: 2}"]);
    assert_eq!(cluster.sole_replicas_on(2), 4);
    cluster.down.insert(NodeId(2), 300);
    cluster.rest();
    assert_eq!(cluster.nodes(), [0, 1]);
}

#[test]
fn chunks_drain_to_shards_of_their_own_kind() {
    let mut world = world_of(&[KEPT, CARTS, PAID]);
    let before = world.whole();
    world.declare(&["StorageCluster demo nodes: 3, shards: 1, replication: {replicas: 2}"]);
    let forecast = forecast(&world.declared, &before, 0, || false);
    let left = forecast.shards.iter().filter_map(|it| Some((it.name.as_str(), it.after?.count > 0)));
    assert_eq!(Vec::from_iter(left), [("shard-0", false), ("shard-0-replay", true), ("shard-0-any2", true)]);
    assert_eq!(forecast.obstacles, [""; 0]);
}

#[test]
fn a_refilling_copy_holds_up_restarts_and_a_replay_shard_does_not() {
    let world = world_of(&[KEPT, CARTS, PAID]);
    let judged = |refilling: &[GroupId]| {
        let (mut observation, reading) = (world.whole(), GroupReading { is_refilling: true, ..Default::default() });
        let groups = refilling.iter().map(|&id| (id, reading.clone())).collect();
        observation.gauges.record(Readings { groups, surveys: Vec::new() });
        let runner = |node| Runner {
            slot: Slot::of(node),
            name: String::new(),
            presence: Presence::Rested,
            is_cordoned: false,
            is_outdated: false,
            is_unproven: false,
            awaits_remount: false,
            is_volume_going: false,
            fault: None,
        };
        let nodes = standings(world.catalog.nodes().map(runner).collect(), &observation);
        let free = nodes.iter().filter(|it| it.may_stop.is_ok() && it.may_lose.is_ok()).map(|it| it.runner.slot.id);
        (Vec::from_iter(free), conditions::objections(&world.declared, &observation))
    };
    let all = [0, 1, 2].map(NodeId).to_vec();
    let [replay, copies] = ["shard-0-replay", "shard-0-any3"].map(|it| Vec::from_iter(world.named_shard(it).groups()));
    assert_eq!(judged(&[]), (all.clone(), String::new()));
    assert_eq!(judged(&replay), (all, "demo:Ready=Rebuilding paid:Ready=Rebuilding".to_owned()));
    let (free, complaints) = judged(&copies[..1]);
    assert_eq!(free, world.catalog.group(copies[0]).unwrap().replicas);
    assert!(!complaints.contains("Ready") && complaints.contains("Balanced=ReplicasBehind"), "{complaints}");
    let (free, complaints) = judged(&copies[..2]);
    assert!(free.is_empty() && complaints.contains("carts:Ready=Rebuilding"), "{complaints}");
    assert!(fragile(&world.catalog).is_empty());
}
