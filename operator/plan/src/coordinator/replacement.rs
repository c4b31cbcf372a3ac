//! Gives a Replay shard or a copy an empty replica in the place of one that is lost. The agents refill it.
//!
//! It is a recovery that nobody has to order, so the old replica is fenced and erased if it returns. Where the new one
//! goes is the balancer's decision.

use std::time::Duration;

use ballast_control::catalog::{Edit, Group, Recovery, ShardKind};
use ballast_control::{Epoch, GroupId, Member, Membership, Moment, NodeId, OwnerId, Quorum};

use super::copies::can_spare;
use super::view::{self, Contact, GroupView};
use super::{Blocker, Coordinator};

/// What has become of a sole replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Whole,
    /// It is being elected or measured, so its fate is about to show.
    Unclear,
    Refilling,
    /// Its node is down, and may come back with it.
    Away,
    /// Its node has been down for too long, also to every other node.
    Lost,
    /// Its node is back without it, or with a damaged log.
    Wiped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Remedy {
    Wait,
    Replace,
    /// A majority of the copies have lost their data, so a write may have been on those alone.
    ReplaceAtALoss,
}

pub(super) fn fate(view: &GroupView, waiting: Option<Blocker>, is_filled: Option<bool>, patience: Duration) -> Fate {
    let voters = || view.quorum.voters();
    let is_seen = |node| view.nodes.values().any(|it| matches!(it, Contact::Up(agent) if agent.peers.contains(&node)));
    let is_lost = |node| !view.nodes.contains_key(&node) || (view.down_for(node) >= patience && !is_seen(node));
    if let Some(report) = voters().find_map(|voter| view.report(voter)) {
        let is_past_recovery = view.group.recovery.is_none_or(|recovery| recovery.epoch < report.promised);
        match is_filled {
            _ if waiting == Some(Blocker::Suspects) && is_past_recovery => Fate::Wiped,
            Some(false) => Fate::Refilling,
            Some(true) if waiting.is_none() && view::leader(view.reports).is_some() => Fate::Whole,
            _ => Fate::Unclear,
        }
    } else if voters().all(|voter| view.is_up(voter.node)) {
        Fate::Wiped
    } else if voters().all(|voter| view.is_up(voter.node) || is_lost(voter.node)) {
        Fate::Lost
    } else {
        Fate::Away
    }
}

/// For one copy of an AnyReplica shard. `can_spare` is whether the whole ones among `others` overlap every majority.
pub(super) fn remedy(own: Fate, others: &[Fate], can_spare: bool) -> Remedy {
    let emptied = 1 + others.iter().filter(|fate| matches!(fate, Fate::Wiped | Fate::Refilling)).count();
    let copies = others.len() + 1;
    match own {
        Fate::Lost | Fate::Wiped if can_spare => Remedy::Replace,
        // With no data left anywhere, a person decides that the shard starts empty.
        Fate::Wiped if emptied == copies || others.contains(&Fate::Unclear) => Remedy::Wait,
        Fate::Wiped if emptied > copies / 2 => Remedy::ReplaceAtALoss,
        Fate::Wiped => Remedy::Replace,
        _ => Remedy::Wait,
    }
}

impl Coordinator {
    /// Until it is told, no node counts as lost.
    pub fn give_up_nodes_after(&mut self, patience: Duration) {
        self.lost_node_patience = patience;
    }

    pub(super) fn replace_sole_replicas(&mut self, now: Moment) {
        let Some((catalog, generation)) = self.intended().cloned().zip(self.ledger.generation()) else { return };
        let shards = catalog.shards().filter(|shard| shard.kind != ShardKind::Leader);
        let mut due = Vec::new();
        for group in shards.flat_map(|shard| shard.groups()).filter_map(|id| catalog.group(id)) {
            let Some(own) = self.fate(group.id, now).filter(|fate| matches!(fate, Fate::Lost | Fate::Wiped)) else {
                continue;
            };
            let reports = &self.groups[&group.id].reports;
            let mut nodes =
                group.voters().chain(group.replicas.iter().copied()).filter(|it| group.replicas.contains(it));
            let heir = nodes.find_map(|node| Some(Member { node, replica: reports.get(&node)?.replica }));
            let remedy = self.remedy(group, own, now);
            due.extend(heir.filter(|_| remedy != Remedy::Wait).map(|heir| (group.id, heir, remedy)));
        }
        for (id, heir, remedy) in due {
            self.epoch = Epoch { generation, counter: self.epoch.counter + 1 };
            self.ledger.edit(Edit::Recover(id, Membership::new([heir], 1), Recovery::replacement(self.epoch)));
            self.gauges.forget(id);
            self.groups.entry(id).or_default().steward.possible_loss |= remedy == Remedy::ReplaceAtALoss;
        }
    }

    /// Whether a group without a leader will get one with no order from a person, if need be by a replacement.
    pub(super) fn heals_itself(&self, group: &Group, now: Moment) -> bool {
        let own = |fate| if fate == Fate::Away { Fate::Lost } else { fate };
        group.is_sole() && self.fate(group.id, now).is_none_or(|it| self.remedy(group, own(it), now) != Remedy::Wait)
    }

    fn remedy(&self, group: &Group, own: Fate, now: Moment) -> Remedy {
        let catalog = self.ledger.stored();
        if group.shard_kind == ShardKind::Replay {
            return Remedy::Replace;
        }
        let others = catalog.shard(group.id.owner).into_iter().flat_map(|shard| shard.groups());
        // One that is not founded has confirmed nothing, and has nothing to give.
        let is_founded = |&id: &GroupId| id != group.id && catalog.group(id).is_some_and(|it| it.membership.is_some());
        let others: Vec<_> = others.filter(is_founded).map(|id| self.fate(id, now).unwrap_or(Fate::Unclear)).collect();
        remedy(own, &others, can_spare(group, catalog, |id| self.fate(id, now) == Some(Fate::Whole)))
    }

    /// `None` before it has voters, and while a change of them is being stored.
    fn fate(&self, id: GroupId, now: Moment) -> Option<Fate> {
        let (group, intended, tracked) =
            (self.ledger.stored().group(id)?, self.ledger.intended().group(id)?, self.groups.get(&id)?);
        let is_settled = (&group.membership, group.recovery) == (&intended.membership, intended.recovery);
        let quorum = Quorum::settled(group.membership.clone().filter(|_| is_settled)?);
        let view =
            GroupView { group, quorum, reports: &tracked.reports, nodes: &self.nodes, shunned: &self.shunned, now };
        let is_filled = self.gauges.group(id).map(|reading| !reading.is_refilling);
        Some(fate(&view, tracked.waiting, is_filled, self.lost_node_patience))
    }

    /// Whether a reading from `node` is about the group as it is now. A deposed leader's may arrive after its heir's,
    /// which is not sent again, and a replaced replica may return and lead by itself.
    pub(super) fn speaks_for(&self, node: NodeId, id: GroupId) -> bool {
        let Some(tracked) = self.groups.get(&id) else { return true };
        let Some(group) = self.ledger.intended().group(id).filter(|group| group.is_sole()) else {
            return !tracked.has_deposed(node);
        };
        let member = tracked.reports.get(&node).map(|report| Member { node, replica: report.replica });
        let votes = group.membership.as_ref().zip(member).is_some_and(|(members, it)| members.voters.contains(&it));
        votes && !tracked.has_deposed(node)
    }

    pub(super) fn speaks_for_shard(&self, node: NodeId, shard: OwnerId) -> bool {
        match self.ledger.stored().shard(shard) {
            Some(shard) => shard.groups().any(|id| self.speaks_for(node, id)),
            None => self.speaks_for(node, GroupId { owner: shard, index: 0 }),
        }
    }
}
