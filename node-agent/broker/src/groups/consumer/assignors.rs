//! The two ways to share partitions among the members of a consumer group.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::GroupId as Partition;
use kafka_protocol::ResponseError::UnsupportedAssignor;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::subscription::Classes;
use crate::error::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Assignor {
    /// Evens out the members' loads, and moves as little as it can.
    Uniform,
    /// Gives each member one run of every topic, so that topics of equal size can be joined.
    Range,
}

pub(super) struct Candidate<'a> {
    pub(super) instance: Option<&'a str>,
    pub(super) class: usize,
    pub(super) target: &'a BTreeSet<Partition>,
}

impl Assignor {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    pub(super) fn named(name: &str) -> Result<Self, Failure> {
        let unknown =
            || Failure::new(UnsupportedAssignor, format!("the assignors are uniform and range, not {name:.100}"));
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name).ok_or_else(unknown)
    }

    /// The new target of each member.
    pub(super) fn assign(self, members: &[Candidate<'_>], classes: &Classes) -> Vec<BTreeSet<Partition>> {
        match self {
            Self::Uniform => uniform(members, classes),
            Self::Range => range(members, classes),
        }
    }
}

/// Static members come first, by instance id, so that their runs outlast restarts.
fn range(members: &[Candidate<'_>], classes: &Classes) -> Vec<BTreeSet<Partition>> {
    let mut order: Vec<_> = (0..members.len()).collect();
    order.sort_by_key(|&member| (members[member].instance.is_none(), members[member].instance));
    let mut targets = vec![BTreeSet::new(); members.len()];
    let mut subscribers = BTreeMap::new();
    for (&(owner, count), of_topic) in classes.topics.iter().zip(&classes.of_topic) {
        let subscribers: &Vec<usize> = subscribers.entry(of_topic).or_insert_with(|| {
            order.iter().copied().filter(|&member| of_topic.binary_search(&members[member].class).is_ok()).collect()
        });
        let (share, extra) = (count as usize / subscribers.len(), count as usize % subscribers.len());
        let mut partitions = (0..count).map(|index| Partition { owner, index });
        for (rank, &member) in subscribers.iter().take(count as usize).enumerate() {
            targets[member].extend(partitions.by_ref().take(share + usize::from(rank < extra)));
        }
    }
    targets
}

/// Members keep what they can, the rest goes to the least loaded, and then the most loaded give until no partition
/// could go to a subscriber with two fewer.
fn uniform(members: &[Candidate<'_>], classes: &Classes) -> Vec<BTreeSet<Partition>> {
    // Topics with the same subscribers form a pool. Pools with few classes have little choice, so they go first.
    let mut pools: Vec<&[usize]> = classes.of_topic.iter().map(Vec::as_slice).collect();
    pools.sort_by_key(|pool| (pool.len(), *pool));
    pools.dedup();
    let pool_of: Vec<_> = classes
        .of_topic
        .iter()
        .map(|of_topic| pools.partition_point(|pool| (pool.len(), *pool) < (of_topic.len(), of_topic)))
        .collect();
    let mut loads = Loads::new(members, classes.count);

    let mut kept = FxHashSet::default();
    for (member, candidate) in members.iter().enumerate() {
        // The last are given away first, and in this order they come from all topics alike.
        let mut had: Vec<_> = candidate.target.iter().copied().collect();
        had.sort_by_key(|partition| partition.index);
        for partition in had {
            if let Ok(topic) = classes.topics.binary_search_by_key(&partition.owner, |&(owner, _)| owner)
                && partition.index < classes.topics[topic].1
                && classes.of_topic[topic].binary_search(&candidate.class).is_ok()
                && kept.insert(partition)
            {
                loads.give(member, pool_of[topic], partition);
            }
        }
    }

    let mut topics: Vec<_> = pool_of.iter().zip(&classes.topics).collect();
    topics.sort();
    for (&pool, &(owner, count)) in topics {
        for partition in (0..count).map(|index| Partition { owner, index }).filter(|free| !kept.contains(free)) {
            if let Some((_, member)) = loads.lightest(pools[pool]) {
                loads.give(member, pool, partition);
            }
        }
    }

    while loads.even_out(&pools) {}
    loads.held.into_iter().map(|pools| pools.into_values().flatten().collect()).collect()
}

/// A member's load, and the member.
type Ranked = (usize, usize);

struct Loads<'a> {
    members: &'a [Candidate<'a>],
    /// For each member, by pool. No list is empty.
    held: Vec<BTreeMap<usize, Vec<Partition>>>,
    counts: Vec<usize>,
    by_class: Vec<BTreeSet<Ranked>>,
}

impl<'a> Loads<'a> {
    fn new(members: &'a [Candidate<'a>], classes: usize) -> Self {
        let mut by_class = vec![BTreeSet::new(); classes];
        for (member, candidate) in members.iter().enumerate() {
            by_class[candidate.class].insert((0, member));
        }
        Self { members, held: vec![BTreeMap::new(); members.len()], counts: vec![0; members.len()], by_class }
    }

    fn lightest(&self, classes: &[usize]) -> Option<Ranked> {
        classes.iter().flat_map(|&class| self.by_class[class].first().copied()).min()
    }

    fn recount(&mut self, member: usize, count: usize) {
        let ranks = &mut self.by_class[self.members[member].class];
        ranks.remove(&(std::mem::replace(&mut self.counts[member], count), member));
        ranks.insert((count, member));
    }

    fn give(&mut self, member: usize, pool: usize, partition: Partition) {
        self.held[member].entry(pool).or_default().push(partition);
        self.recount(member, self.counts[member] + 1);
    }

    fn take(&mut self, member: usize, pool: usize) -> Option<Partition> {
        let partitions = self.held[member].get_mut(&pool)?;
        let partition = partitions.pop()?;
        if partitions.is_empty() {
            self.held[member].remove(&pool);
        }
        self.recount(member, self.counts[member] - 1);
        Some(partition)
    }

    /// Lets the members give, the most loaded first. Tells whether any did, which may have made room for more.
    fn even_out(&mut self, pools: &[&[usize]]) -> bool {
        let mut givers: BTreeSet<Ranked> = self.counts.iter().copied().zip(0..).collect();
        let mut has_moved = false;
        while let Some((load, giver)) = givers.pop_last() {
            let takers = self.held[giver].keys().flat_map(|&pool| Some((self.lightest(pools[pool])?, pool)));
            if let Some(((lower, taker), pool)) = takers.min().filter(|((lower, _), _)| lower + 1 < load)
                && let Some(partition) = self.take(giver, pool)
            {
                self.give(taker, pool, partition);
                givers.remove(&(lower, taker));
                givers.extend([(load - 1, giver), (lower + 1, taker)]);
                has_moved = true;
            }
        }
        has_moved
    }
}
