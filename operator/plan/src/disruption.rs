//! Decides whether a node may be stopped, and whether its volume may be given up. Rollouts, drains and replacements all
//! go by these verdicts.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::NodeId;
use ballast_control::catalog::{Catalog, Group, Shard, ShardKind, Topic};

use crate::Slot;
use crate::coordinator::{Blocker, GroupHealth, Observation};

/// How far a node's Pod has come. Kubernetes and the operator's own connection must agree, since either may be late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    /// There is no Pod, or it is on its way out.
    Gone,
    /// The Pod is not ready, and its agent does not answer.
    Down,
    /// The Pod is ready, so it may be serving, but its agent does not answer this operator.
    Unreached,
    /// The agent answers, but what leaders say of the node may still be about an earlier process.
    Arriving,
    Steady,
    /// Clients have had the time to find it again.
    Rested,
}

/// What Kubernetes knows of one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Runner {
    pub slot: Slot,
    /// Its Pod's.
    pub name: String,
    pub presence: Presence,
    pub is_cordoned: bool,
    /// Its Pod was made from another template than the spec's.
    pub is_outdated: bool,
    /// It has run under an earlier template, and has yet to catch up under the spec's.
    pub is_unproven: bool,
    /// Its volume takes its new size only when it is mounted again.
    pub awaits_remount: bool,
    /// Its claim has been deleted, so its data goes with its Pod.
    pub is_volume_going: bool,
    /// Why its Pod does not run, as the rest of a sentence about it.
    pub fault: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Risk {
    #[error("the operator does not know the state of the data")]
    Unknown,
    #[error("the copy of {owner} on {node} is down or catching up")]
    Behind { owner: String, node: String },
    #[error("{owner} has no working quorum without it")]
    Needed { owner: String },
}

/// A node and the verdicts on it. They hold no lag or time, so they stay the same while clients write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub runner: Runner,
    /// It is steady, and in sync in each of its groups.
    pub is_caught_up: bool,
    /// Whether its Pod may be stopped: it is down already, or all other copies of its groups are in sync.
    pub may_stop: Result<(), Risk>,
    /// Whether its volume may be destroyed: each of its groups commits without it.
    pub may_lose: Result<(), Risk>,
}

pub fn standings(runners: Vec<Runner>, observation: &Observation) -> Vec<Standing> {
    let known = |is_known: bool| if is_known && observation.is_trusted() { Ok(()) } else { Err(Risk::Unknown) };
    let start = |runner: Runner| Standing {
        is_caught_up: runner.presence >= Presence::Steady && observation.is_trusted(),
        may_stop: known(true),
        // The volume of a node that the catalog lacks may hold anything.
        may_lose: known(observation.catalog.node(runner.slot.id).is_some()),
        runner,
    };
    let mut nodes: BTreeMap<_, _> = runners.into_iter().map(|runner| (runner.slot.id, start(runner))).collect();
    let catalog = &observation.catalog;
    // Deleting a topic is how a user gives up its last copy, so one in the bin counts only while it has a leader.
    let is_led = |group: &Group| observation.groups.get(&group.id).is_some_and(|health| health.leader.is_some());
    let binned = catalog.binned_topics().into_iter().flat_map(|it| partitions(catalog, &it.topic));
    for shard in replicated_shards(catalog) {
        if let Some((group, health)) = observation.as_one_group(shard) {
            weigh(&shard.name, &group, Some(&health), &mut nodes);
        }
    }
    let live = catalog.topics().flat_map(|topic| partitions(catalog, topic));
    for (owner, group) in live.chain(binned.filter(|(_, group)| is_led(group))) {
        weigh(owner, group, observation.groups.get(&group.id), &mut nodes);
    }
    let conclude = |mut node: Standing| {
        if node.runner.presence <= Presence::Down {
            node.may_stop = Ok(());
        }
        if node.runner.is_volume_going {
            node.may_stop = node.may_stop.and(node.may_lose.clone());
        }
        node
    };
    nodes.into_values().map(conclude).collect()
}

fn weigh(owner: &str, group: &Group, health: Option<&GroupHealth>, nodes: &mut BTreeMap<NodeId, Standing>) {
    if group.membership.is_none() && health.is_none_or(|it| it.waiting != Some(Blocker::UnknownData)) {
        return;
    }
    let is_steady = |id: &NodeId| nodes.get(id).is_some_and(|node| node.runner.presence >= Presence::Steady);
    let in_sync: Vec<_> = health.iter().flat_map(|it| &it.in_sync).copied().filter(is_steady).collect();
    let copies = || group.replicas.iter().copied().chain(group.voters().filter(|id| !group.replicas.contains(id)));
    let quorum = group.membership.as_ref().filter(|_| health.is_some_and(|it| it.leader.is_some()));
    for id in copies() {
        let Some(node) = nodes.get(&id) else { continue };
        let behind = copies().find(|other| *other != id && !in_sync.contains(other)).filter(|_| node.may_stop.is_ok());
        let behind = behind.map(|id| nodes.get(&id).map_or_else(|| format!("node {id}"), |it| it.runner.name.clone()));
        let others = in_sync.iter().filter(|&&other| other != id).count();
        nodes.entry(id).and_modify(|node| {
            node.is_caught_up &= in_sync.contains(&id);
            if let Some(behind) = behind {
                node.may_stop = Err(Risk::Behind { owner: owner.to_owned(), node: behind });
            }
            if node.may_lose.is_ok() && quorum.is_none_or(|quorum| others < quorum.write_quorum()) {
                node.may_lose = Err(Risk::Needed { owner: owner.to_owned() });
            }
        });
    }
}

/// The topics and shards that take no writes while one of their nodes restarts. No wait would change that.
pub fn fragile(catalog: &Catalog) -> BTreeSet<&str> {
    let needs_all = |group: &Group| group.replicas.len() <= usize::from(group.min_in_sync).max(2);
    let shards = replicated_shards(catalog).filter(|shard| match shard.kind {
        ShardKind::AnyReplica => shard.majority() == shard.groups().count(),
        _ => catalog.group(Shard::group(shard.id)).is_some_and(needs_all),
    });
    let topics = catalog.topics().flat_map(|topic| partitions(catalog, topic)).filter(|(_, group)| needs_all(group));
    shards.map(|shard| shard.name.as_str()).chain(topics.map(|(owner, _)| owner)).collect()
}

/// A Replay shard holds nothing that its topic lacks, and no wait would keep it readable while its node restarts.
fn replicated_shards(catalog: &Catalog) -> impl Iterator<Item = &Shard> {
    catalog.shards().filter(|shard| shard.kind != ShardKind::Replay)
}

fn partitions<'a>(catalog: &'a Catalog, topic: &'a Topic) -> impl Iterator<Item = (&'a str, &'a Group)> {
    topic.groups().filter_map(|id| Some((topic.name.as_str(), catalog.group(id)?)))
}
