//! When a group needs an election, and who wins it.

use std::cmp::Reverse;
use std::time::Duration;

use ballast_control::messages::{Charter, Command, Standing};
use ballast_control::{Durability, Epoch, Member, NodeId, Offset, Rank};

use super::Blocker;
use super::view::{Fitness, GroupView, Leader};

/// The reports of one failure come from several nodes. This lets them all arrive before a live leader is blamed.
const STALL_PATIENCE: Duration = Duration::from_millis(300);

pub(super) fn is_active(standing: &Standing) -> bool {
    matches!(standing, Standing::Leading(_) | Standing::Following { .. })
}

/// Whether the group is without a leader that can go on. `stalled_for` is how long `leader` has said so.
pub(super) fn is_due(view: &GroupView, leader: Option<Leader>, stalled_for: Duration) -> bool {
    let active = view.reports.values().filter(|report| is_active(&report.standing)).map(|report| report.promised).max();
    if view.reports.values().any(|report| Some(report.promised) > active) {
        return true;
    }
    match leader.filter(|leader| Some(leader.epoch) == active) {
        Some(leader) => {
            stalled_for >= STALL_PATIENCE
                && view.quorum.voters().any(|voter| voter != leader.member && view.could_commit(voter))
        }
        // The leader is out of the operator's reach. It is left alone while W voters may still be with it.
        None => view.quorum.elects(|voter| {
            view.is_replaced(voter)
                || view
                    .report(voter)
                    .is_some_and(|report| Some(report.promised) < active || !is_active(&report.standing))
        }),
    }
}

/// Half a fence stops a working group, so an election starts only if it can end.
pub(super) fn can_start(view: &GroupView) -> Result<(), Blocker> {
    view.quorum.memberships().try_for_each(|membership| {
        let reached = membership.voters.iter().filter(|&&voter| view.report(voter).is_some()).count();
        let needed = membership.election_quorum();
        if reached >= needed { Ok(()) } else { Err(Blocker::NoElectionQuorum { reached, needed }) }
    })
}

/// Who should win, all else being equal.
#[derive(Clone, Copy, Default)]
pub(super) struct Preference {
    pub(super) heir: Option<Member>,
    /// The leader that could not commit.
    pub(super) avoid: Option<Member>,
}

pub(super) struct Winner {
    pub(super) member: Member,
    pub(super) appointment: Command,
    /// Waiting can bring no better winner: it is the heir, or every voter that is up has answered and is linked.
    pub(super) is_final: bool,
    /// No voter that answered has ever had a leader.
    pub(super) is_first: bool,
    pub(super) possible_loss: bool,
}

#[derive(Clone, Copy)]
struct Answer {
    voter: Member,
    rank: Rank,
    kafka_epoch: i32,
    floor: (Epoch, Offset),
    suspect: bool,
}

fn answer(view: &GroupView, voter: Member, epoch: Epoch) -> Option<Answer> {
    let report = view.report(voter).filter(|report| report.promised == epoch)?;
    let Standing::Fenced { rank, kafka_epoch, floor } = report.standing else { return None };
    Some(Answer { voter, rank, kafka_epoch, floor, suspect: report.suspect })
}

/// The voters that are up and have yet to be fenced.
pub(super) fn unfenced(view: &GroupView, epoch: Epoch) -> impl Iterator<Item = Member> {
    view.quorum.voters().filter(move |&voter| {
        view.report(voter).is_some_and(|report| report.promised < epoch || report.standing == Standing::Adrift)
    })
}

pub(super) fn decide(view: &GroupView, epoch: Epoch, preference: Preference) -> Result<Winner, Blocker> {
    let answers: Vec<_> = view.quorum.voters().filter_map(|voter| answer(view, voter, epoch)).collect();
    let all_up_answered = answers.len() == view.quorum.voters().filter(|&voter| view.report(voter).is_some()).count();
    let merit = |answer: &&Answer| {
        let place = view.group.replicas.iter().position(|&node| node == answer.voter.node).unwrap_or(usize::MAX);
        let voter = Some(answer.voter);
        let (could_commit, fitness) = (view.could_commit(answer.voter), view.fitness(answer.voter.node));
        let is_heir = voter == preference.heir && fitness != Fitness::Stopping;
        (could_commit, voter != preference.avoid, is_heir, fitness, Reverse(place))
    };
    // Any E trustworthy voters include one that holds all that is committed.
    let holds_all = |candidate: &&Answer| {
        let vouches = |answer: &Answer| !answer.suspect && answer.rank <= candidate.rank;
        view.quorum.elects(|voter| answers.iter().any(|answer| answer.voter == voter && vouches(answer)))
    };
    // The one voter that a recovery has left may be a suspect, until it has led once.
    let is_kept = |answer: &Answer| view.group.recovery.is_some_and(|recovery| answer.floor.0 < recovery.epoch);
    let (best, follows_loss) = match answers.iter().filter(holds_all).max_by_key(merit) {
        _ if view.quorum.voters().count() == 1 && answers.first().is_some_and(is_kept) => (&answers[0], true),
        Some(best) => (best, false),
        None => {
            can_start(view)?;
            let all_answered = answers.len() == view.quorum.voters().count();
            let best = answers.iter().max_by_key(|answer| (answer.rank, merit(answer)));
            // A copy gets back from its peers what it has lost.
            let bears_loss = view.group.durability == Durability::Replicated || view.spare_epochs() > 0;
            match best.filter(|_| all_answered && bears_loss) {
                Some(best) => (best, true),
                None => return Err(if all_up_answered { Blocker::Suspects } else { Blocker::Electing }),
            }
        }
    };
    let is_final = (Some(best.voter) == preference.heir && view.could_commit(best.voter))
        || (all_up_answered && answers.iter().all(|answer| view.could_commit(answer.voter)));
    let kafka_epoch = answers.iter().map(|answer| answer.kafka_epoch).fold(-1, i32::max).saturating_add(1);
    let kafka_epoch = view.group.recovery.map_or(kafka_epoch, |recovery| kafka_epoch.max(recovery.kafka_epoch));
    // A later leader's floor includes every one that had settled before it.
    let (_, floor) = answers.iter().map(|answer| answer.floor).fold(best.floor, Ord::max);
    let charter = Charter { spare_epochs: view.spare_epochs(), follows_loss };
    // What a replacement lacks is elsewhere, or else whoever replaced it has raised the alarm.
    let is_replacement = is_kept(best) && view.group.recovery.is_some_and(|recovery| !recovery.was_ordered());
    let possible_loss = follows_loss && !is_replacement;
    let appointment =
        Command::Appoint { epoch, rank: best.rank, floor, kafka_epoch, quorum: view.quorum.clone(), charter };
    Ok(Winner { member: best.voter, appointment, is_final, is_first: kafka_epoch == 0, possible_loss })
}

/// Whether `member` can still take up an appointment that it has not yet reported.
pub(super) fn may_accept(view: &GroupView, member: Member, appointment: &Command) -> bool {
    let &Command::Appoint { epoch, rank, .. } = appointment else { return false };
    answer(view, member, epoch).is_some_and(|answer| answer.rank == rank)
}

/// The voters that should lead in the place of `leader`. One is as good as another.
pub(super) fn heirs(view: &GroupView, leader: Leader) -> Vec<Member> {
    let is_ready = |voter: &Member| leader.leadership.caught_up.contains(voter) && view.could_commit(*voter);
    let on =
        |node: NodeId| view.quorum.current.voters.iter().copied().filter(|voter| voter.node == node).find(is_ready);
    // A new leader would begin the copies of a move again.
    if view.fitness(leader.member.node) > Fitness::Full
        && view.group.joining().any(|node| view.is_up(node) && on(node).is_none())
    {
        return Vec::new();
    }
    // A hand-over only ever raises this, so leaders cannot bounce.
    let merit = |voter: Member| match view.fitness(voter.node) {
        Fitness::Stopping => None,
        fitness => {
            let is_preferred = fitness == Fitness::Fit && view.group.replicas.first() == Some(&voter.node);
            Some((view.is_placed(voter), fitness, is_preferred))
        }
    };
    let better = || {
        view.quorum.current.voters.iter().copied().filter(is_ready).filter(|&voter| merit(voter) > merit(leader.member))
    };
    let best = better().map(merit).max();
    better().filter(|&voter| Some(merit(voter)) == best).collect()
}
