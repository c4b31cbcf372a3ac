//! What the sole replicas of a Replay or AnyReplica shard amount to.

use ballast_control::catalog::{Catalog, Group, Shard, ShardKind};
use ballast_control::{GroupId, Membership};

use super::{Blocker, GroupHealth, Observation};

/// Whether a topic, or copies that overlap every majority, can give back all that a sole replica has confirmed.
pub(super) fn can_spare(group: &Group, catalog: &Catalog, is_whole: impl Fn(GroupId) -> bool) -> bool {
    match group.shard_kind {
        ShardKind::Leader => false,
        ShardKind::Replay => true,
        ShardKind::AnyReplica => catalog.shard(group.id.owner).is_some_and(|shard| {
            let others = shard.groups().filter(|&id| id != group.id && is_whole(id));
            others.count() + shard.majority() > shard.groups().count()
        }),
    }
}

impl Observation {
    /// It has a leader. A sole replica must also have said that it lacks nothing.
    pub fn is_whole(&self, id: GroupId) -> bool {
        let is_filled = self.gauges.group(id).is_some_and(|reading| !reading.is_refilling);
        self.groups.get(&id).is_some_and(|health| health.leader.is_some())
            && (is_filled || !self.catalog.group(id).is_some_and(Group::is_sole))
    }

    pub(crate) fn can_spare(&self, group: &Group) -> bool {
        can_spare(group, &self.catalog, |id| self.is_whole(id))
    }

    /// A shard as one group, so that one set of rules judges every kind. Its whole copies are the replicas in sync, and
    /// the first of them stands for a leader while they are a majority. `None` until all its groups are placed.
    pub(crate) fn as_one_group(&self, shard: &Shard) -> Option<(Group, GroupHealth)> {
        let groups: Vec<_> = shard.groups().map(|id| self.catalog.group(id)).collect::<Option<_>>()?;
        let healths = || shard.groups().filter_map(|id| self.groups.get(&id));
        let first = (*groups.first()?).clone();
        if shard.kind == ShardKind::Leader {
            return Some((first, healths().next().cloned().unwrap_or_default()));
        }
        let (needed, min_in_sync) = (shard.majority(), shard.replication.min_in_sync);
        let founded = || groups.iter().filter_map(|group| group.membership.as_ref());
        let voters = founded().flat_map(|membership| membership.voters.iter().copied()).collect();
        let is_moving = groups.iter().any(|group| group.is_moving());
        let group = Group {
            replicas: groups.iter().flat_map(|group| group.replicas.iter().copied()).collect(),
            moved_from: groups.iter().filter(|_| is_moving).flat_map(|it| it.settled_replicas()).copied().collect(),
            min_in_sync,
            membership: (founded().count() >= needed).then_some(Membership { voters, min_in_sync }),
            ..first
        };
        let whole: Vec<_> = shard.groups().filter(|&id| self.is_whole(id)).map(|id| &self.groups[&id]).collect();
        let leader = whole.first().and_then(|health| health.leader).filter(|_| whole.len() >= needed);
        let blocker = match healths().find_map(|health| health.waiting) {
            None if healths().any(|health| health.leader.is_some()) => Some(Blocker::Refilling),
            Some(_) if groups.len() > 1 && group.membership.is_some() => {
                Some(Blocker::TooFewCopies { whole: whole.len(), needed })
            }
            other => other,
        };
        let health = GroupHealth {
            leader,
            in_sync: whole.iter().flat_map(|health| health.in_sync.iter().copied()).collect(),
            lag: healths().map(|health| health.lag).max().unwrap_or(0),
            waiting: blocker.filter(|_| leader.is_none()),
            possible_loss: healths().any(|health| health.possible_loss),
            ..GroupHealth::default()
        };
        Some((group, health))
    }
}
