//! A seeded simulation of replication and elections.
//!
//! It runs the agents' own replica state machine and the operator's own coordinator on simulated disks, links and an
//! API server, under faults. After every event it checks safety, and once the faults stop it checks progress.
//! `BALLAST_SEEDS=A..B cargo test -p ballast-simulation` runs other seeds.

#![cfg(test)]

mod access;
mod agent;
mod checker;
mod cleaner;
mod copies;
mod disk;
mod entries;
mod faults;
mod losses;
mod network;
mod operator;
mod rebalancing;
mod scenarios;
mod store;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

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
