//! A seeded simulation of replication and elections.
//!
//! It runs the agents' own replica state machine and the operator's own coordinator on simulated disks, links and an
//! API server, under faults. After every event it checks safety, and once the faults stop it checks progress.
//! `BALLAST_SEEDS=A..B cargo test -p ballast-simulation` runs other seeds.

#![cfg(test)]

mod access;
mod agent;
mod checker;
mod disk;
mod faults;
mod network;
mod operator;
mod store;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use ballast_plan::coordinator::Stop;
use world::World;

const SEEDS: Range<u64> = 0..1000;

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("BALLAST_SEEDS") else { return SEEDS };
    let (first, end) = range.split_once("..").expect("BALLAST_SEEDS is a range such as 0..500");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_committed_entry_is_lost_and_every_group_recovers() {
    let mut reached = BTreeMap::<_, u64>::new();
    for seed in seeds() {
        let mut world = World::new(seed);
        world.suffer(Duration::from_secs(30));
        world.recover();
        world.checker.reached.iter().for_each(|(&state, count)| *reached.entry(state).or_default() += count);
    }
    println!("seeds {:?} reached {reached:#?}", seeds());
    if seeds() == SEEDS {
        let missed: Vec<_> = checker::STATES.iter().filter(|state| !reached.contains_key(*state)).collect();
        assert!(missed.is_empty(), "no seed reached {missed:?}");
    }
}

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
fn an_operator_refuses_a_restored_catalog() {
    for seed in 0..20 {
        let mut world = World::new(seed);
        world.recover();
        let backup = world.store.clone();
        world.move_every_group();
        world.recover();

        world.restore_catalog(backup);
        world.run_for(Duration::from_secs(5));
        let stops: Vec<_> = world.operators.values().map(|operator| operator.coordinator.stop()).collect();
        assert!(matches!(stops[..], [Some(Stop::RolledBack(_))]), "seed {seed}: a restored catalog was trusted");
    }
}
