//! The shard is a copy: a sole voter that leads again by itself after a restart.

use std::time::Duration;

use ballast_control::catalog::ShardKind;
use ballast_control::{Durability, Epoch, NodeId};
use ballast_replication::protocol::{Replica, Term};

use crate::world::{SHARD, World};

const MOMENT: Duration = Duration::from_millis(400);

fn with_a_copy(seed: u64) -> World {
    let mut world = World::new(seed);
    let shard = &mut world.setting.groups[1];
    (shard.shard_kind, shard.replicas, shard.min_in_sync) = (ShardKind::AnyReplica, vec![NodeId(0)], 1);
    world
}

fn term(world: &World, node: usize) -> Option<Term> {
    world.agents[node].replica(SHARD).and_then(Replica::serving)
}

fn stop_operators(world: &mut World, time: Duration) {
    let until = world.network.now + time;
    world.pauses.extend(world.operators.keys().map(|&operator| (operator, until)));
}

fn restart(world: &mut World, node: u32) {
    world.crash(NodeId(node), world.network.now);
    world.run_for(MOMENT);
}

#[test]
fn a_copy_loses_no_committed_entry_without_noting_it() {
    let seeds = if crate::seeds() == crate::SEEDS { 0..200 } else { crate::seeds() };
    for seed in seeds {
        let mut world = with_a_copy(seed);
        world.suffer(Duration::from_secs(30));
        world.recover();
    }
}

#[test]
fn a_copy_leads_again_without_the_operator_even_while_a_learner_follows_it() {
    for seed in 0..40 {
        let mut world = with_a_copy(seed);
        world.recover();
        world.write_rate = 800;
        if seed % 2 == 1 {
            world.setting.groups[1].replicas = vec![NodeId(1)];
            while world.agents[1].replica(SHARD).is_none() {
                world.beat(|world, _| {
                    if world.agents[1].replica(SHARD).is_some() {
                        stop_operators(world, 5 * MOMENT);
                    }
                });
            }
        }
        stop_operators(&mut world, 5 * MOMENT);
        world.run_for(MOMENT);
        for _ in 0..3 {
            let before = term(&world, 0).map(|term| term.epoch);
            restart(&mut world, 0);
            world.checker.require(term(&world, 0).map(|term| term.epoch) > before, "a copy did not lead again");
        }
        let has_noted = world.agents[0].replica(SHARD).unwrap().history().last_loss() != Epoch::default();
        let may_lose = world.setting.groups[1].durability == Durability::Replicated;
        world.checker.require(has_noted == may_lose, "a copy was wrong about its loss");
        world.recover();
        let is_trusted = world.operators.values().all(|it| it.coordinator.observe().recovered.is_none());
        world.checker.require(is_trusted, "a spare epoch made the operator distrust its catalog");
    }
}

#[test]
fn a_replica_that_has_handed_over_does_not_lead_again_under_an_old_catalog() {
    for seed in 0..20 {
        let mut world = with_a_copy(seed);
        world.recover();
        let (old, deadline) = (world.agents[0].written.clone(), world.network.now + Duration::from_secs(20));
        (world.setting.groups[1].replicas, world.write_rate) = (vec![NodeId(1)], 500);
        while world.pauses.is_empty() {
            world.checker.require(world.network.now < deadline, "the copy never moved");
            world.beat(|world, _| {
                if term(world, 1).is_some() {
                    stop_operators(world, 3 * MOMENT);
                }
            });
        }
        world.agents[0].written = old;
        restart(&mut world, 0);
        world.checker.require(term(&world, 0).is_none(), "a replica that had handed over led again");
        world.recover();
    }
}
