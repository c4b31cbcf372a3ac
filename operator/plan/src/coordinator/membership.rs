//! Who should vote in a group.

use std::collections::BTreeMap;
use std::time::Duration;

use ballast_control::catalog::Group;
use ballast_control::messages::Report;
use ballast_control::{Epoch, Member, Membership, Moment, NodeId};

use super::view::{Contact, GroupView, Leader};
use super::{Blocker, Patience};

/// How long a new group waits for a node that this operator has yet to reach.
const FOUNDING_PATIENCE: Duration = Duration::from_secs(10);
/// How long commits may stand still before the voters that hold them up are dropped.
const STALL_PATIENCE: Duration = Duration::from_secs(1);

/// The first voters. Any will do, because no replica has had a leader yet.
pub(super) fn found(
    group: &Group,
    reports: &BTreeMap<NodeId, Report>,
    nodes: &BTreeMap<NodeId, Contact>,
    now: Moment,
) -> Result<Membership, Blocker> {
    if reports.values().any(|report| report.promised != Epoch::default()) {
        return Err(Blocker::UnknownData);
    }
    let member = |&node: &NodeId| Some(Member { node, replica: reports.get(&node)?.replica });
    let voters: Vec<_> = group.replicas.iter().filter_map(member).collect();
    let is_given_up = |node| match nodes.get(node) {
        Some(&Contact::Down { since, was_up, .. }) => was_up || now.since(since) >= FOUNDING_PATIENCE,
        _ => false,
    };
    let is_complete = group.replicas.iter().all(|node| reports.contains_key(node) || is_given_up(node));
    match is_complete && voters.len() >= usize::from(group.min_in_sync.max(1)) {
        true => Ok(Membership::new(voters, group.min_in_sync)),
        false => Err(Blocker::Founding),
    }
}

/// The membership to change to, if it differs from the stored one.
pub(super) fn wanted(
    view: &GroupView,
    leader: Leader,
    stalled_for: Duration,
    patience: Patience,
) -> Option<Membership> {
    let (current, caught_up) = (&view.quorum.current, &leader.leadership.caught_up);
    let is_in_place = |node: &NodeId| caught_up.iter().any(|member| member.node == *node);
    let has_moved = view.group.replicas.iter().all(is_in_place);
    let stays = |voter: &Member| {
        *voter == leader.member || (!view.is_replaced(*voter) && (view.is_placed(*voter) || !has_moved))
    };
    let is_present = |voter: &Member| {
        caught_up.contains(voter) || (stalled_for < STALL_PATIENCE && view.down_for(voter.node) < patience.drop_voter)
    };
    // One that lagged would stall commits as a voter.
    let joins =
        |member: &Member| view.is_placed(*member) && !view.is_replaced(*member) && !current.voters.contains(member);

    let joining = caught_up.iter().copied().filter(joins);
    let all: Vec<_> = current.voters.iter().copied().filter(stays).chain(joining).collect();
    let present: Vec<_> = all.iter().copied().filter(is_present).collect();
    let voters =
        [present, all].into_iter().find(|voters| voters.len() >= usize::from(view.group.min_in_sync.max(1)))?;
    Some(Membership::new(voters, view.group.min_in_sync)).filter(|wanted| wanted != current)
}

/// The replicas that neither vote nor belong where they are.
pub(super) fn surplus(view: &GroupView) -> impl Iterator<Item = Member> {
    let members = view.reports.iter().map(|(&node, report)| Member { node, replica: report.replica });
    members.filter(|&member| !view.is_placed(member) && !view.quorum.voters().any(|voter| voter == member))
}
