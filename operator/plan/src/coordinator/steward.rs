//! The operator's dealings with one group: its running election, and the leader that it elected.

use std::time::Duration;

use ballast_control::messages::{ChangeProgress, Command, Report};
use ballast_control::{Epoch, Member, Membership, Moment, Quorum};

use super::election::{self, Preference};
use super::stops::Bequests;
use super::view::{self, Fitness, GroupView, Leader};
use super::{Blocker, Patience, membership};

const RESEND_INTERVAL: Duration = Duration::from_millis(500);
/// How long a decidable election waits for the remaining answers, in case the preferred leader's is among them.
const ANSWER_PATIENCE: Duration = Duration::from_millis(200);
/// The same for a group's first election, which keeps no writer waiting, and runs while new agents are still linking.
const FIRST_ANSWER_PATIENCE: Duration = Duration::from_secs(2);
/// The time between the first two hand-overs of a move or from a shunned node, which doubles with each try. The first
/// waits for nothing.
const HAND_OVER_INTERVAL: Duration = Duration::from_secs(3);
/// The time between a stopping leader's hand-overs.
const URGE_INTERVAL: Duration = Duration::from_secs(1);

/// What a steward needs, and what it wants done.
pub(super) struct Desk<'a> {
    /// The last epoch that this operator took.
    pub(super) epoch: &'a mut Epoch,
    pub(super) bequests: &'a mut Bequests,
    pub(super) patience: Patience,
    pub(super) commands: Vec<(Member, Command)>,
    pub(super) store: Option<Membership>,
}

impl<'a> Desk<'a> {
    pub(super) fn new(epoch: &'a mut Epoch, bequests: &'a mut Bequests, patience: Patience) -> Self {
        Self { epoch, bequests, patience, commands: Vec::new(), store: None }
    }

    /// Takes turns among the heirs, so that one node's groups spread evenly.
    fn choose_heir(&mut self, leader: Member, heirs: &[Member]) -> Option<Member> {
        let heir = *heirs.iter().min_by_key(|heir| self.bequests.get(&(leader.node, heir.node)))?;
        *self.bequests.entry((leader.node, heir.node)).or_default() += 1;
        Some(heir)
    }
}

#[derive(Default)]
pub(super) struct Steward {
    phase: Phase,
    /// When the orders of this phase were last sent.
    sent_at: Option<Moment>,
    stalled_since: Option<Moment>,
    /// The voter that should lead instead, and since when.
    heir: Option<(Member, Moment)>,
    /// When an urgent hand-over was last ordered, and how long the next must wait.
    offered: Option<(Moment, Duration)>,
    /// Whom a stopping leader was last told to hand over to, and when.
    urged: Option<(Member, Moment)>,
    pub(super) possible_loss: bool,
}

#[derive(Default)]
enum Phase {
    /// The leader, if there is one, is another operator's.
    #[default]
    Watching,
    Fencing {
        epoch: Epoch,
        preference: Preference,
        decidable_since: Option<Moment>,
    },
    Appointing {
        term: Term,
        appointment: Command,
    },
    Elected(Term),
}

#[derive(Clone)]
struct Term {
    epoch: Epoch,
    leader: Member,
    /// The quorum that the leader was last told to count under, and that order's number.
    quorum: Quorum,
    sequence: u64,
}

impl Steward {
    /// Whether time alone may soon change its mind.
    pub(super) fn is_busy(&self) -> bool {
        matches!(self.phase, Phase::Fencing { .. } | Phase::Appointing { .. }) || self.stalled_since.is_some()
    }

    pub(super) fn has_heir(&self) -> bool {
        self.heir.is_some()
    }

    pub(super) fn has_elected(&self, leader: Leader) -> bool {
        matches!(&self.phase, Phase::Elected(term) if term.epoch == leader.epoch)
    }

    /// Takes the next steps. An error says why the group has no working leader now.
    pub(super) fn tend(&mut self, view: &GroupView, desk: &mut Desk) -> Result<(), Blocker> {
        let leader = view::leader(view.reports);
        if let Some(recovery) = view.group.recovery {
            self.end_epochs_before(recovery.epoch, view, desk);
            if leader.is_some_and(|leader| leader.epoch < recovery.epoch) {
                return Err(Blocker::Electing);
            }
        }
        match &self.phase {
            Phase::Fencing { .. } => return self.count_answers(view, desk),
            Phase::Appointing { term, .. } if leader.is_some_and(|leader| leader.epoch == term.epoch) => {
                self.enter(Phase::Elected(term.clone()));
            }
            Phase::Appointing { term, appointment } if election::may_accept(view, term.leader, appointment) => {
                let order = (term.leader, appointment.clone());
                self.send([order], view, desk);
                return Err(Blocker::Electing);
            }
            // An epoch has one appointment, whatever became of it.
            Phase::Appointing { .. } => self.enter(Phase::Watching),
            Phase::Watching | Phase::Elected(_) => {}
        }

        let stalled = leader.filter(|leader| leader.leadership.stalled);
        self.stalled_since = stalled.map(|_| self.stalled_since.unwrap_or(view.now));
        let stalled_for = self.stalled_since.map_or(Duration::ZERO, |since| view.now.since(since));
        if election::is_due(view, leader, stalled_for) {
            return self.elect(Preference { heir: None, avoid: stalled.map(|leader| leader.member) }, view, desk);
        }
        let Some(leader) = leader else { return election::can_start(view) };
        self.change_membership(leader, stalled_for, view, desk)?;
        self.hand_over(leader, view, desk)?;
        match leader.leadership {
            leadership if leadership.stalled => election::can_start(view).and(Err(Blocker::NoWriteQuorum)),
            leadership if !leadership.serving => Err(Blocker::Electing),
            _ => Ok(()),
        }
    }

    /// Voters that were given up may come back while they still have a leader of their own, and commit without the rest.
    fn end_epochs_before(&mut self, recovery: Epoch, view: &GroupView, desk: &mut Desk) {
        if let Phase::Fencing { epoch, .. }
        | Phase::Appointing { term: Term { epoch, .. }, .. }
        | Phase::Elected(Term { epoch, .. }) = self.phase
            && epoch < recovery
        {
            self.enter(Phase::Watching);
        }
        let relics = view
            .reports
            .iter()
            .filter(|(_, report)| report.promised < recovery && election::is_active(&report.standing));
        let fence = |(&node, report): (_, &Report)| {
            (Member { node, replica: report.replica }, Command::Fence { epoch: recovery })
        };
        desk.commands.extend(relics.map(fence));
    }

    fn elect(&mut self, preference: Preference, view: &GroupView, desk: &mut Desk) -> Result<(), Blocker> {
        election::can_start(view)?;
        desk.epoch.counter += 1;
        // Leaving `Elected` also refuses whatever the old leader proposes from now on.
        self.enter(Phase::Fencing { epoch: *desk.epoch, preference, decidable_since: None });
        desk.epoch.counter += u64::from(view.spare_epochs());
        self.count_answers(view, desk)
    }

    fn count_answers(&mut self, view: &GroupView, desk: &mut Desk) -> Result<(), Blocker> {
        let Phase::Fencing { epoch, preference, ref mut decidable_since } = self.phase else { return Ok(()) };
        let mut has_waited = |is_first| {
            let patience = if is_first { FIRST_ANSWER_PATIENCE } else { ANSWER_PATIENCE };
            view.now.since(*decidable_since.get_or_insert(view.now)) >= patience
        };
        match election::decide(view, epoch, preference) {
            Ok(winner) if winner.is_final || has_waited(winner.is_first) => {
                self.possible_loss |= winner.possible_loss;
                let term = Term { epoch, leader: winner.member, quorum: view.quorum.clone(), sequence: 0 };
                self.enter(Phase::Appointing { term, appointment: winner.appointment.clone() });
                self.send([(winner.member, winner.appointment)], view, desk);
                Err(Blocker::Electing)
            }
            undecided => {
                self.send(election::unfenced(view, epoch).map(|voter| (voter, Command::Fence { epoch })), view, desk);
                Err(undecided.err().unwrap_or(Blocker::Electing))
            }
        }
    }

    fn change_membership(
        &mut self,
        leader: Leader,
        stalled_for: Duration,
        view: &GroupView,
        desk: &mut Desk,
    ) -> Result<(), Blocker> {
        let is_storing = view.quorum.next.is_some();
        let next = view.quorum.next.clone().or_else(|| membership::wanted(view, leader, stalled_for, desk.patience));
        let is_settled = next.is_none() && leader.leadership.change.is_none();
        let quorum = Quorum { current: view.quorum.current.clone(), next };
        match &mut self.phase {
            Phase::Elected(term) if term.epoch == leader.epoch => {
                if term.quorum != quorum {
                    (term.quorum, term.sequence, self.sent_at) = (quorum.clone(), term.sequence + 1, None);
                }
                if leader.leadership.sequence < term.sequence {
                    let order = Command::Reconfigure { epoch: term.epoch, sequence: term.sequence, quorum };
                    self.send([(leader.member, order)], view, desk);
                    return Ok(());
                }
                if !is_storing && leader.leadership.change == Some(ChangeProgress::Proposed) {
                    desk.store = quorum.next;
                }
            }
            // Another operator may have elected past this leader without our knowing, so it may propose nothing.
            _ if !is_settled && election::can_start(view).is_ok() => {
                return self.elect(Preference { heir: Some(leader.member), avoid: None }, view, desk);
            }
            _ => {}
        }
        if is_settled {
            let surplus = membership::surplus(view).filter(|&member| member != leader.member);
            self.send(surplus.map(|member| (member, Command::Erase { epoch: leader.epoch })), view, desk);
        }
        Ok(())
    }

    fn hand_over(&mut self, leader: Leader, view: &GroupView, desk: &mut Desk) -> Result<(), Blocker> {
        let fitness = view.fitness(leader.member.node);
        let is_urgent = view.group.is_moving() || matches!(fitness, Fitness::Full | Fitness::Shunned);
        self.offered.take_if(|_| !is_urgent);
        let is_steady = leader.leadership.change.is_none() || fitness == Fitness::Stopping;
        let heirs =
            if is_steady && election::can_start(view).is_ok() { election::heirs(view, leader) } else { Vec::new() };
        let kept = self.heir.take().filter(|(heir, _)| heirs.contains(heir));
        let Some((heir, since)) = kept.or_else(|| Some((desk.choose_heir(leader.member, &heirs)?, view.now))) else {
            return Ok(());
        };
        if leader.leadership.heir == Some(heir) {
            return self.elect(Preference { heir: Some(heir), avoid: None }, view, desk);
        }
        let is_due = match fitness {
            Fitness::Stopping => {
                self.urged.is_none_or(|(urged, at)| urged != heir || view.now.since(at) >= URGE_INTERVAL)
            }
            _ if is_urgent => self.offered.is_none_or(|(at, wait)| view.now.since(at) >= wait),
            _ => view.now.since(since) >= desk.patience.return_leader,
        };
        // A hand-over that fails is tried again only after a wait, since each one pauses writes.
        self.heir = Some((heir, if is_due { view.now } else { since }));
        if is_due {
            let wait = self.offered.map_or(HAND_OVER_INTERVAL, |(_, wait)| (2 * wait).min(desk.patience.return_leader));
            self.offered = Some((view.now, wait.max(HAND_OVER_INTERVAL)));
            self.urged = (fitness == Fitness::Stopping).then_some((heir, view.now));
            desk.commands.push((leader.member, Command::HandOver { epoch: leader.epoch, heir }));
        }
        Ok(())
    }

    fn enter(&mut self, phase: Phase) {
        *self = Self { phase, offered: self.offered, possible_loss: self.possible_loss, ..Self::default() };
    }

    /// Sends orders at once the first time, and then at intervals until their effect shows.
    fn send(&mut self, orders: impl IntoIterator<Item = (Member, Command)>, view: &GroupView, desk: &mut Desk) {
        if self.sent_at.is_none_or(|sent| view.now.since(sent) >= RESEND_INTERVAL) {
            let before = desk.commands.len();
            desk.commands.extend(orders);
            self.sent_at = (desk.commands.len() > before).then_some(view.now);
        }
    }
}
