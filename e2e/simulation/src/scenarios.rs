//! Stories that random faults tell too seldom.

use std::time::Duration;

use ballast_control::{Durability, NodeId};

use crate::network::Process;
use crate::world::{PARTITION, World, serves};

#[test]
fn a_leader_that_is_cut_off_as_its_group_grows_serves_no_stale_read() {
    for seed in 0..20 {
        let mut world = World::new(seed);
        let shard = &mut world.setting.groups[1];
        let (id, replicas) = (shard.id, shard.replicas.split_off(1));
        shard.min_in_sync = 1;
        world.recover();

        world.setting.groups[1].replicas.extend(replicas);
        world.write_rate = 500;
        let (mut is_cut_off, end) = (false, world.network.now + Duration::from_secs(5));
        while world.network.now < end {
            world.beat(|world, _| {
                let mut intended = world.operators.values().filter_map(|operator| operator.coordinator.intended());
                let voters = intended.find_map(|catalog| Some(catalog.group(id)?.membership.as_ref()?.voters.len()));
                if voters == Some(3) && !std::mem::replace(&mut is_cut_off, true) {
                    world.eclipse(id, end);
                }
            });
        }
        assert!(is_cut_off, "seed {seed}: the group never grew");
        world.recover();
    }
}

#[test]
fn a_restored_catalog_is_recovered() {
    for seed in 0..20 {
        let mut world = World::new(seed);
        world.recover();
        let backup = world.store.clone();
        world.move_every_group();
        world.recover();

        world.restore(&backup, &world.store.pages());
        if seed % 2 == 0 {
            world.operators.clear();
        }
        world.write_rate = 500;
        world.run_for(Duration::from_secs(5));
        let has_recovered = world.operators.values().all(|it| it.coordinator.observe().recovered.is_some());
        world.checker.require(has_recovered, "a restored catalog was trusted");
        world.recover();
    }
}

/// Node 0 becomes the only voter on a slow disk, commits alone, and then everything stops at once.
#[test]
fn voters_that_only_the_lost_catalog_named_have_committed_nothing() {
    for seed in 0..20 {
        let mut world = World::new(seed);
        world.setting.groups.iter_mut().for_each(|group| group.durability = Durability::Disk);
        world.recover();
        let back_at = world.network.now + Duration::from_secs(6);
        [1, 2].into_iter().for_each(|node| world.crash(NodeId(node), back_at));
        world.setting.groups.iter_mut().for_each(|group| group.min_in_sync = 1);
        (world.network.catalog_lag, world.write_rate) = (20_000, 500);
        world.run_for(Duration::from_secs(5));

        (0..world.agents.len() as u32)
            .filter(|node| ![1, 2].contains(node))
            .for_each(|node| world.crash(NodeId(node), back_at));
        world.restore(&Default::default(), &world.store.pages());
        world.operators.clear();
        world.network.catalog_lag = 4;
        // The two that were away get their chance to elect each other.
        while world.operators.values().all(|it| it.coordinator.intended().is_none()) {
            world.beat(|_, _| {});
        }
        world.crash(NodeId(0), world.network.now + Duration::from_secs(5));
        world.run_for(Duration::from_secs(5));
        world.recover();
    }
}

/// Two replicas catch up and stand still. The lone voter then settles a floor, is told to count them, and dies.
#[test]
fn a_floor_that_settles_as_its_group_grows_survives_the_leader() {
    for seed in 0..20 {
        let mut world = World::new(seed);
        let partition = &mut world.setting.groups[0];
        let newcomers = partition.replicas.split_off(1);
        (partition.durability, partition.min_in_sync) = (Durability::Disk, 1);
        world.recover();

        world.setting.groups[0].replicas.extend(newcomers);
        let (end, deadline) = (world.checker.committed(PARTITION), world.network.now + Duration::from_secs(5));
        while world.pauses.is_empty() {
            world.checker.require(world.network.now < deadline, "the new replicas never caught up");
            world.beat(|world, _| {
                if world.pauses.is_empty() && world.agents[0].replica(PARTITION).unwrap().copies(end) == 3 {
                    let until = world.network.now + Duration::from_secs(1);
                    world.pauses.extend([1, 2].map(|node| (world.agents[node].machine.process(), until)));
                    let (leader, mut outside) = world.agent(NodeId(0));
                    leader.drive(PARTITION, &mut outside, |replica, io| replica.raise_floor(end, io).unwrap());
                }
            });
        }
        world.run_for(Duration::from_millis(800));
        world.crash(NodeId(0), world.network.now + Duration::from_secs(3));
        world.recover();
    }
}

/// Node 2 is about to return, and lacks tombstones that the others have purged. They go on purging.
fn with_a_follower_below_the_horizon(seed: u64) -> World {
    let mut world = World::new(seed);
    let partition = &mut world.setting.groups[0];
    (partition.durability, partition.min_in_sync) = (Durability::Disk, 2);
    world.recover();
    world.write_rate = 1000;
    world.run_for(Duration::from_secs(8));
    world.crash(NodeId(2), world.network.now + Duration::from_secs(2));
    (world.compaction_rate, world.network.congestion) = (1000, 1000);
    world.run_for(Duration::from_millis(1900));
    world
}

fn require_one_rebuild(world: &mut World) {
    let deadline = world.network.now + Duration::from_secs(120);
    while !world.agents[2].replica(PARTITION).is_some_and(serves) {
        world.checker.require(world.network.now < deadline, "a rebuild did not end");
        world.beat(|_, _| {});
    }
    let rebuilds = world.agents[2].copies[&PARTITION].disk.rebuilds;
    world.checker.require(rebuilds > 0, "a follower below the horizon was not rebuilt");
    world.checker.require(rebuilds == 1, "a rebuild had to begin again");
}

#[test]
fn purging_waits_for_a_rebuild() {
    for seed in 0..5 {
        require_one_rebuild(&mut with_a_follower_below_the_horizon(seed));
    }
}

/// The new leader commits nothing until the slow copy ends, so the operator keeps electing, and needs both votes.
#[test]
fn a_rebuild_keeps_its_vote_and_its_progress_through_elections() {
    for seed in 0..5 {
        let mut world = with_a_follower_below_the_horizon(seed);
        world.crash(NodeId(0), world.network.now + Duration::from_secs(600));
        world.network.slowness = 1000;
        require_one_rebuild(&mut world);
    }
}

#[test]
fn only_a_follower_with_a_waiting_consumer_hears_of_a_commit_before_the_tick() {
    for seed in 0..20 {
        let mut world = World::new(seed);
        world.recover();
        let (awaited, mut outside) = world.agent(NodeId(1));
        awaited.drive(PARTITION, &mut outside, |replica, io| replica.await_commit(io));
        let (leader, mut outside) = world.agent(NodeId(0));
        let end = leader.write(PARTITION, u64::MAX, &mut outside).unwrap();
        world.beat(|_, _| {});
        let knows = [0, 1, 2].map(|node| world.agents[node].replica(PARTITION).unwrap().commit() == end);
        assert_eq!(knows, [true, true, false], "seed {seed}");
    }
}

#[test]
fn a_stopping_node_is_dismissed_only_once_others_lead() {
    for seed in 0..20 {
        let mut world = World::new(seed);
        world.recover();
        world.write_rate = 500;
        let deadline = world.network.now + Duration::from_secs(20);
        let (agent, mut outside) = world.agent(NodeId(0));
        agent.begin_long_write(PARTITION, outside.network.now + Duration::from_secs(2), &mut outside);
        agent.begin_stop(deadline, outside.network);
        world.run_for(Duration::from_millis(1500));
        let leads = |world: &World, node: usize, group| {
            world.agents[node].replica(group).is_some_and(|it| it.serving().is_some())
        };
        world.checker.require(leads(&world, 0, PARTITION), "a hand-over cut a long write");
        while world.agents[0].machine.stops_at == Some(deadline) {
            world.beat(|_, _| {});
        }
        let has_heir = |id| leads(&world, 1, id) || leads(&world, 2, id);
        let is_done = world.setting.groups.iter().all(|group| has_heir(group.id));
        world.checker.require(is_done && world.network.now < deadline, "a node stopped before its heirs served");
    }
}

/// Nodes 0 and 1 are cut off together and go on committing. The operator is replaced at some moment of the recovery.
#[test]
fn voters_that_were_given_up_return_to_the_recovered_history() {
    for seed in 0..40 {
        let mut world = World::new(seed);
        world.setting.groups.iter_mut().for_each(|group| group.min_in_sync = 2);
        world.recover();
        world.write_rate = 500;
        let cut_off = |world: &mut World| {
            let until = world.network.now + Duration::from_secs(600);
            let others: Vec<_> = world.agents[2..]
                .iter()
                .map(|agent| agent.machine.process())
                .chain(world.operators.keys().copied())
                .collect();
            for (node, other) in others.into_iter().flat_map(|other| [(0, other), (1, other)]) {
                world.cut([world.agents[node].machine.process(), other], until);
            }
        };
        cut_off(&mut world);
        world.run_for(Duration::from_secs(9));
        assert!(world.order_recovery(), "seed {seed}: no group was stranded");
        world.run_for(Duration::from_millis(40 * seed));
        world.operators.clear();
        world.network.sever(|_, ends| ends.iter().any(|end| matches!(end, Process::Operator(_))));
        world.start_operator();
        cut_off(&mut world);
        world.run_for(Duration::from_secs(12));

        let log = |world: &World, node: usize| world.agents[node].copies[&PARTITION].disk.cached.entries.clone();
        let term = world.agents[2].replica(PARTITION).and_then(|replica| replica.serving());
        assert!(term.is_some_and(|term| term.kafka_epoch >= 1_000_000), "seed {seed}: the survivor does not lead");
        let recovered = log(&world, 2);
        world.cuts.clear();
        world.recover();
        assert!((0..3).all(|node| log(&world, node).starts_with(&recovered)), "seed {seed}: the old history won");
    }
}
