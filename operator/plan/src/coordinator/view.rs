//! One group as the operator sees it at one moment. The election and membership planners decide from this alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::{Group, PageId, ShardKind};
use ballast_control::messages::{Commits, Dismissal, Leadership, Refusal, Report, Standing, Vitals};
use ballast_control::{Epoch, Generation, Member, Moment, NodeId, Quorum};

/// What is known of a node.
pub(super) enum Contact {
    Up(Agent),
    Down {
        since: Moment,
        /// This operator has had it and lost it, so it is not merely yet to be dialed.
        was_up: bool,
        refusal: Option<Refusal>,
    },
}

pub(super) struct Agent {
    pub(super) peers: BTreeSet<NodeId>,
    /// The stamp and version of each page that it has or has been sent.
    pub(super) pages: BTreeMap<PageId, (Generation, u64)>,
    pub(super) applied: BTreeMap<PageId, u64>,
    /// How many it reports.
    pub(super) replicas: usize,
    pub(super) vitals: Vitals,
    pub(super) commits: Arc<Vec<Commits>>,
    pub(super) told: Option<Dismissal>,
}

/// How well a node suits leaders, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fitness {
    Stopping,
    /// Its disk takes no new data.
    Full,
    Shunned,
    Fit,
}

pub(super) struct GroupView<'a> {
    pub(super) group: &'a Group,
    /// The stored membership and, until its write is settled, the next.
    pub(super) quorum: Quorum,
    /// From the nodes that are up.
    pub(super) reports: &'a BTreeMap<NodeId, Report>,
    pub(super) nodes: &'a BTreeMap<NodeId, Contact>,
    pub(super) shunned: &'a BTreeSet<NodeId>,
    pub(super) now: Moment,
}

/// A replica that says that it leads.
#[derive(Clone, Copy)]
pub(super) struct Leader<'a> {
    pub(super) member: Member,
    pub(super) epoch: Epoch,
    pub(super) leadership: &'a Leadership,
}

/// The one in the latest epoch.
pub(super) fn leader(reports: &BTreeMap<NodeId, Report>) -> Option<Leader<'_>> {
    let leaders = reports.iter().filter_map(|(&node, report)| match &report.standing {
        Standing::Leading(leadership) => {
            Some(Leader { member: Member { node, replica: report.replica }, epoch: report.promised, leadership })
        }
        _ => None,
    });
    leaders.max_by_key(|leader| leader.epoch)
}

impl GroupView<'_> {
    /// How many epochs an election leaves to its winner. A copy of a shard without a leader restarts with no operator.
    pub(super) fn spare_epochs(&self) -> u32 {
        if self.group.shard_kind == ShardKind::AnyReplica { 1 << 20 } else { 0 }
    }

    pub(super) fn report(&self, member: Member) -> Option<&Report> {
        self.reports.get(&member.node).filter(|report| report.replica == member.replica)
    }

    /// Its node now holds another replica of the group, so it will never be back.
    pub(super) fn is_replaced(&self, member: Member) -> bool {
        self.reports.get(&member.node).is_some_and(|report| report.replica != member.replica)
    }

    pub(super) fn is_placed(&self, member: Member) -> bool {
        self.group.replicas.contains(&member.node)
    }

    pub(super) fn is_up(&self, node: NodeId) -> bool {
        matches!(self.nodes.get(&node), Some(Contact::Up(_)))
    }

    pub(super) fn fitness(&self, node: NodeId) -> Fitness {
        match self.nodes.get(&node) {
            Some(Contact::Up(agent)) if agent.vitals.is_stopping => Fitness::Stopping,
            Some(Contact::Up(agent)) if agent.vitals.is_full => Fitness::Full,
            _ if self.shunned.contains(&node) => Fitness::Shunned,
            _ => Fitness::Fit,
        }
    }

    pub(super) fn down_for(&self, node: NodeId) -> Duration {
        match self.nodes.get(&node) {
            Some(Contact::Down { since, .. }) => self.now.since(*since),
            _ => Duration::ZERO,
        }
    }

    /// Whether `member` is up and connected to W voters, itself included.
    pub(super) fn could_commit(&self, member: Member) -> bool {
        let Some(Contact::Up(agent)) = self.nodes.get(&member.node) else { return false };
        self.report(member).is_some()
            && self
                .quorum
                .reached(|voter| voter == member || (agent.peers.contains(&voter.node) && !self.is_replaced(voter)))
    }
}
