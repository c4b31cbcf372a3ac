//! Groups whose quorum is gone, and a person's order to go on with what is left of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use ballast_control::catalog::{Edit, Group, Recovery, ShardKind};
use ballast_control::messages::Report;
use ballast_control::{Epoch, GroupId, Member, Membership, Moment, NodeId, Offset, Quorum, Rank};
use serde::{Deserialize, Serialize};

use super::view::{self, Contact, GroupView};
use super::{Blocker, Coordinator};
use crate::Declared;

pub const RECOVER_ANNOTATION: &str = "ballast.dev/recover";
/// A node that has been missed for less may be restarting, or a new operator may have yet to reach it.
const ABSENCE: Duration = Duration::from_secs(5);
/// The lost voters may have had leaders that no survivor has heard of. Kafka's epoch leaps past this many.
const KAFKA_EPOCH_LEAP: i32 = 1_000_000;

/// A group that cannot elect a leader, and what is left of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stranding {
    /// The nodes of its voters that are down, or have come back without their replica.
    pub absent: Vec<NodeId>,
    /// The nodes that hold some of it. A recovery keeps the copy of the first.
    pub survivors: Vec<NodeId>,
    /// Where that copy ends.
    pub end: Option<Offset>,
    /// A digest of its voters, that copy and its last recovery.
    pub seal: u64,
}

impl Stranding {
    /// A voter that may yet come back may hold more than all survivors.
    pub fn is_explained_by(&self, lost: &BTreeSet<NodeId>) -> bool {
        self.absent.iter().all(|node| lost.contains(node))
    }
}

/// The value of [`RECOVER_ANNOTATION`], as JSON. It is for all stranded groups that lack only lost nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecoveryOrder {
    pub lost: BTreeSet<NodeId>,
    /// Of those groups' seals together. If one of them has changed, the order does nothing.
    pub seal: u64,
    /// When it lapses, on the wall clock. A group with no survivor could look the same in a later outage.
    pub until: i64,
}

impl RecoveryOrder {
    pub fn seal_of(seals: impl IntoIterator<Item = u64>) -> u64 {
        seals.into_iter().fold(0, u64::wrapping_add)
    }

    /// The order that stands at `now` on the wall clock.
    pub fn of(declared: &Declared, now: i64) -> Option<Self> {
        serde_json::from_str(declared.annotation(RECOVER_ANNOTATION)?).ok().filter(|order: &Self| now < order.until)
    }
}

/// The replicas that hold some of the log, best first.
fn survivors(view: &GroupView) -> Vec<(Member, Rank)> {
    let copy = |(&node, report): (&NodeId, &Report)| {
        Some((Member { node, replica: report.replica }, report.rank.filter(|&rank| rank != Rank::default())?))
    };
    let mut copies: Vec<_> = view.reports.iter().filter_map(copy).collect();
    copies.sort_by_key(|&(member, rank)| (Reverse(rank), view.reports[&member.node].suspect, !view.is_placed(member)));
    copies
}

/// For a group that cannot elect. `None` while one of its voters may be merely out of the operator's reach.
pub(super) fn stranding(view: &GroupView) -> Option<Stranding> {
    let absent: Vec<_> = view.quorum.voters().filter(|&voter| view.report(voter).is_none()).map(|it| it.node).collect();
    let reaches = |contact: &Contact, node| matches!(contact, Contact::Up(agent) if agent.peers.contains(&node));
    let is_gone = |&node: &NodeId| match view.nodes.get(&node) {
        Some(Contact::Down { .. }) => {
            view.down_for(node) >= ABSENCE && !view.nodes.values().any(|it| reaches(it, node))
        }
        Some(Contact::Up(_)) | None => true,
    };
    if !absent.iter().all(is_gone) {
        return None;
    }
    let (survivors, mut hasher) = (survivors(view), DefaultHasher::new());
    let kept = survivors.first().map(|(member, rank)| (member.replica, rank.synced, rank.end));
    (view.group.id, kept, view.group.recovery.map(|recovery| recovery.epoch)).hash(&mut hasher);
    view.quorum.voters().for_each(|voter| (voter.node, voter.replica).hash(&mut hasher));
    Some(Stranding {
        absent,
        end: survivors.first().map(|(_, rank)| rank.end),
        survivors: survivors.iter().map(|(member, _)| member.node).collect(),
        seal: hasher.finish(),
    })
}

impl Coordinator {
    pub fn order_recovery(&mut self, order: Option<RecoveryOrder>) {
        self.recovery_order = order;
    }

    pub(super) fn stranded(&self, now: Moment) -> BTreeMap<GroupId, Stranding> {
        let stranding = |id: GroupId| {
            let (tracked, group) = (&self.groups[&id], self.ledger.stored().group(id)?);
            let quorum = Quorum::settled(group.membership.clone()?);
            let view =
                GroupView { group, quorum, reports: &tracked.reports, nodes: &self.nodes, shunned: &self.shunned, now };
            // Such a leader replaces its lost voters with no election.
            let heals = view::leader(view.reports).is_some_and(|leader| tracked.steward.has_elected(leader))
                && view.reports.len() >= usize::from(group.min_in_sync);
            let is_changing = self.ledger.intended().group(id)?.membership != group.membership;
            if heals || is_changing || self.heals_itself(group, now) { None } else { Some((id, stranding(&view)?)) }
        };
        let stuck = self.groups.iter().filter(|(_, tracked)| {
            matches!(tracked.waiting, Some(Blocker::NoElectionQuorum { .. } | Blocker::Suspects))
        });
        stuck.filter_map(|(&id, _)| stranding(id)).collect()
    }

    /// For a copy: a node with no other copy of its shard. If there is none, the balancer parts them later.
    fn host_apart<'a>(&self, id: GroupId, up: &'a [NodeId]) -> Option<&'a NodeId> {
        let catalog = self.ledger.intended();
        let shard = catalog.shard(id.owner).filter(|shard| shard.kind == ShardKind::AnyReplica)?;
        let taken: Vec<_> = shard.groups().filter_map(|id| catalog.group(id)).flat_map(Group::holders).collect();
        up.iter().find(|node| !taken.contains(node))
    }

    /// Carries out what is left to do of the standing order. Pages land one by one, so that may be a part.
    pub(super) fn recover(&mut self, now: Moment) {
        let Some(order) = self.recovery_order.clone() else { return };
        let Some((catalog, generation)) = self.intended().cloned().zip(self.ledger.generation()) else { return };
        let mut due = self.stranded(now);
        due.retain(|_, stranding| stranding.is_explained_by(&order.lost));
        let done = catalog.groups().filter_map(|group| group.recovery.filter(|it| it.order == order.seal));
        if RecoveryOrder::seal_of(due.values().map(|it| it.seal).chain(done.map(|it| it.seal))) != order.seal {
            return;
        }
        let up: Vec<_> = self.nodes.iter().filter(|(_, it)| matches!(it, Contact::Up(_))).map(|(&id, _)| id).collect();
        let mut hosts = up.iter().cycle();
        for (id, stranding) in due {
            let (Some(group), reports) = (catalog.group(id), &self.groups[&id].reports) else { continue };
            let mut nodes = stranding.survivors.iter().chain(&group.replicas);
            if let Some(keeper) = nodes.find_map(|&node| Some(Member { node, replica: reports.get(&node)?.replica })) {
                // Every earlier election and chunk move has a lower epoch, and every later one a higher.
                self.epoch = Epoch { generation, counter: self.epoch.counter + 1 };
                let kafka_epoch = group.recovery.map_or(0, |last| last.kafka_epoch).saturating_add(KAFKA_EPOCH_LEAP);
                let recovery = Recovery { epoch: self.epoch, kafka_epoch, order: order.seal, seal: stranding.seal };
                // With a second voter, an election could go by a copy that holds less.
                self.ledger.edit(Edit::Recover(id, Membership::new([keeper], 1), recovery));
                if group.is_sole() {
                    self.gauges.forget(id);
                }
            } else if !group.replicas.iter().any(|node| up.contains(node))
                && let Some(&host) = self.host_apart(id, &up).or_else(|| hosts.next())
            {
                let replicas = [host].into_iter().chain(group.replicas.iter().copied().skip(1)).collect();
                self.ledger.edit(Edit::PutGroup(Group { replicas, ..group.clone() }));
            }
        }
    }
}
