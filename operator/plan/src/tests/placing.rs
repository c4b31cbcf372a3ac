//! A cluster in which the replica planner's moves end at once, and what its placements must satisfy.

use std::collections::BTreeMap;

use ballast_control::GroupId;
use ballast_control::catalog::Group;
use ballast_control::messages::{GroupReading, Readings};

use super::*;
use crate::balance::{Round, Scene, replicas};

pub(super) const MIB: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Cluster {
    pub(super) world: World,
    pub(super) readings: BTreeMap<GroupId, GroupReading>,
    /// For how many seconds.
    pub(super) down: BTreeMap<NodeId, u64>,
    pub(super) of_chunks: Round,
    pub(super) copied: u64,
}

impl Cluster {
    pub(super) fn new(lines: &[&str]) -> Self {
        let (readings, down) = Default::default();
        let mut cluster = Self { world: World::settled(lines), readings, down, of_chunks: Round::default(), copied: 0 };
        cluster.vote();
        cluster
    }

    pub(super) fn fill(&mut self, topic: &str, mut reading: impl FnMut(u32) -> (u64, u64)) {
        for id in self.world.catalog.topic(topic).unwrap().groups() {
            let (bytes, load) = reading(id.index);
            self.readings.insert(id, GroupReading { bytes, load, ..GroupReading::default() });
        }
    }

    pub(super) fn fill_shards(&mut self, bytes: impl Fn(&catalog::Shard) -> u64) {
        for shard in self.world.catalog.shards() {
            let reading = GroupReading { bytes: bytes(shard), ..GroupReading::default() };
            self.readings.insert(catalog::Shard::group(shard.id), reading);
        }
    }

    pub(super) fn observe(&self) -> Observation {
        let mut observation = Observation { catalog: self.world.catalog.clone(), ..Observation::default() };
        for id in self.world.catalog.nodes().map(|node| node.id) {
            let down_for = Duration::from_secs(self.down.get(&id).copied().unwrap_or(0));
            let up = !self.down.contains_key(&id);
            observation.nodes.insert(id, NodeHealth { up, current: up, down_for, ..NodeHealth::default() });
        }
        let mut groups = Vec::new();
        for group in self.world.catalog.groups() {
            let in_sync: Vec<_> = group.voters().filter(|node| !self.down.contains_key(node)).collect();
            in_sync.iter().for_each(|node| observation.nodes.get_mut(node).unwrap().replicas += 1);
            let leader = group.holders().find(|node| in_sync.contains(node));
            let health = GroupHealth { leader, has_settled_leader: true, in_sync, ..GroupHealth::default() };
            observation.groups.insert(group.id, health);
            groups.push((group.id, self.readings.get(&group.id).cloned().unwrap_or_default()));
        }
        observation.gauges.record(Readings { groups, ..Readings::default() });
        observation
    }

    pub(super) fn plan(&self) -> Round {
        self.plan_on(&self.observe())
    }

    pub(super) fn plan_on(&self, observation: &Observation) -> Round {
        let World { declared, catalog, .. } = &self.world;
        replicas::plan(&Scene { declared, catalog, observation, now: 0 }, &self.of_chunks)
    }

    /// Stores one round's edits, and ends no move. Returns whether there were any.
    pub(super) fn begin(&mut self) -> bool {
        let edits = self.plan().edits;
        edits.iter().cloned().for_each(|edit| self.world.catalog.apply(edit));
        self.world.settle();
        !edits.is_empty()
    }

    /// Gives the votes to the replicas, wherever the new ones are up. Returns whether any changed.
    pub(super) fn vote(&mut self) -> bool {
        let before = self.world.catalog.clone();
        for group in before.groups() {
            let new: Vec<_> = group.replicas.iter().filter(|&&node| group.voters().all(|it| it != node)).collect();
            if group.membership.is_none() || new.iter().all(|node| !self.down.contains_key(node)) {
                self.copied += self.bytes(group) * new.len() as u64;
                let voters = group.replicas.iter().map(|&node| Member { node, replica: ReplicaId(1) });
                self.world.catalog.apply(Edit::SetMembership(group.id, Membership::new(voters, group.min_in_sync)));
            }
        }
        self.world.catalog != before
    }

    /// Returns the reasons of the remarks that remain.
    pub(super) fn rest(&mut self) -> Vec<&'static str> {
        assert!((0..200).any(|_| !(self.vote() | self.begin())), "the planner never rests");
        self.plan().remarks.iter().map(|remark| remark.reason).collect()
    }

    pub(super) fn apply(&mut self, lines: &[&str]) -> Vec<&'static str> {
        self.world.apply(lines);
        self.rest()
    }

    pub(super) fn bytes(&self, group: &Group) -> u64 {
        self.readings.get(&group.id).map_or(0, |reading| reading.bytes)
    }

    pub(super) fn nodes(&self) -> Vec<u32> {
        self.world.catalog.nodes().map(|node| node.id.0).collect()
    }

    pub(super) fn replicas(&self, topic: &str) -> Vec<Vec<u32>> {
        self.world.partitions(topic).iter().map(|group| group.replicas.iter().map(|node| node.0).collect()).collect()
    }

    pub(super) fn node_bytes(&self) -> BTreeMap<u32, u64> {
        let mut totals: BTreeMap<_, _> = self.nodes().into_iter().map(|node| (node, 0)).collect();
        for group in self.world.catalog.groups() {
            group.replicas.iter().for_each(|node| *totals.get_mut(&node.0).unwrap() += self.bytes(group));
        }
        totals
    }

    /// The most that a node leads of the topic, less the fewest.
    pub(super) fn leader_spread(&self, topic: &str) -> usize {
        let replicas = self.replicas(topic);
        let led = |&node: &u32| replicas.iter().filter(|nodes| nodes[0] == node).count();
        let counts: Vec<_> = self.nodes().iter().map(led).collect();
        counts.iter().max().unwrap() - counts.iter().min().unwrap()
    }

    #[track_caller]
    pub(super) fn assert_even(&self, given: &str) {
        let totals = self.node_bytes();
        for (one, bytes) in &totals {
            let is_near = |(other, fewer): (&u32, &u64)| one % 3 != other % 3 || *bytes <= fewer + fewer / 10;
            assert!(totals.iter().all(is_near), "{given}: {totals:?}");
        }
        for group in self.world.catalog.groups() {
            let zones: BTreeSet<_> = group.replicas.iter().map(|node| node.0 % 3).collect();
            assert_eq!(zones.len(), group.replicas.len().min(3), "{given}: {group:?}");
        }
    }
}
