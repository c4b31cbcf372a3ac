//! How a classic group goes from one generation to the next, and loses members.

use std::time::Duration;

use ballast_control::Moment;
use kafka_protocol::ResponseError::{self, RebalanceInProgress, UnknownMemberId};

use super::{Classic, Member, Phase};
use crate::groups::{Caller, Name, Step, tell};

/// Keeps a rebalance timeout of zero from spinning the timer.
const MIN_WAIT: Duration = Duration::from_millis(100);

impl Classic {
    /// After a new member. An empty group waits for more, so that a fleet that starts together rebalances once.
    pub(super) fn gather(&mut self, step: &mut Step<'_>) {
        let delay = step.world.rules.initial_delay;
        if self.head.phase == Phase::Empty && !delay.is_zero() {
            self.head.phase = Phase::Joining;
            self.gathering = Some(step.now + self.rebalance_timeout().max(delay));
        }
        if let Some(latest) = self.gathering {
            self.deadline = Some(step.after(delay.min(latest.since(step.now))));
        }
    }

    /// Starts a rebalance unless one is running, and ends its join phase if nobody is missing.
    pub(super) fn rebalance(&mut self, step: &mut Step<'_>) {
        if self.head.phase != Phase::Joining {
            self.head.phase = Phase::Joining;
            self.deadline = Some(step.after(self.rebalance_timeout()));
            for (_, member) in self.members.iter_mut() {
                if let Some(waiter) = member.syncing.take() {
                    waiter.send(Err(RebalanceInProgress)).ok();
                    member.renew(step);
                }
            }
        }
        let are_all_here = || self.invited.is_empty() && self.members.values().all(|member| member.joining.is_some());
        if self.members.is_empty() || self.gathering.is_none() && are_all_here() {
            self.next_generation(step);
        }
    }

    /// A static member that has not joined keeps its place, and is assigned a share, until its session ends.
    fn next_generation(&mut self, step: &mut Step<'_>) {
        self.remove(self.members.ids_where(|member| member.joining.is_none() && member.client.instance.is_none()));
        self.gathering = None;
        self.deadline = (!self.members.is_empty()).then(|| step.after(self.rebalance_timeout().max(MIN_WAIT)));
        let joined = self.members.ids_where(|member| member.joining.is_some());
        match joined.first() {
            None if !self.members.is_empty() => return,
            None => (self.head.phase, self.head.empty_since) = (Phase::Empty, Some(step.wall)),
            Some(_) if joined.contains(&self.head.leader) => self.head.phase = Phase::Syncing,
            Some(first) => (self.head.phase, self.head.leader) = (Phase::Syncing, first.clone()),
        }
        self.head.generation = self.head.generation.checked_add(1).unwrap_or(1);
        (self.head.protocol, self.must_store) = (self.vote(), true);
        self.members.iter_mut().for_each(|(_, member)| member.owes_sync = member.joining.is_some());
        for id in joined {
            let response = self.joined(&id);
            if let Some(member) = self.members.get_mut(&id) {
                tell(member.joining.take(), Ok(response));
                member.renew(step);
            }
        }
    }

    /// Tells whether there was any.
    fn remove(&mut self, ids: Vec<Name>) -> bool {
        ids.iter().flat_map(|id| self.members.remove(id)).for_each(|mut member| member.dismiss(UnknownMemberId));
        self.must_store |= !ids.is_empty();
        !ids.is_empty()
    }

    pub(in crate::groups) fn leave(
        &mut self,
        callers: &[Caller<'_>],
        step: &mut Step<'_>,
    ) -> Vec<Result<(), ResponseError>> {
        let mut has_shrunk = false;
        let outcomes = callers.iter().map(|&caller| {
            if !self.uninvite(caller.member) {
                let id = self.members.leaver(caller)?;
                has_shrunk |= self.remove(vec![id]);
            }
            Ok(())
        });
        let outcomes = outcomes.collect();
        if has_shrunk || self.head.phase == Phase::Joining {
            self.rebalance(step);
        }
        outcomes
    }

    pub(in crate::groups) fn tick(&mut self, step: &mut Step<'_>) {
        let now = step.now;
        let lapsed = self.invited.extract_if(.., |_, expires| *expires <= now);
        self.invited_bytes -= lapsed.map(|(id, _)| id.len()).sum::<usize>();
        let (is_late, is_joining) =
            (self.deadline.take_if(|at| *at <= now).is_some(), self.head.phase == Phase::Joining);
        let is_gone = |member: &Member| {
            !member.is_waiting() && member.expires <= now || is_late && !is_joining && member.owes_sync
        };
        let has_shrunk = self.remove(self.members.ids_where(is_gone));
        if is_late && is_joining {
            self.next_generation(step);
        } else if has_shrunk || is_joining {
            self.rebalance(step);
        }
        let sessions = self.members.values().filter(|member| !member.is_waiting()).map(|member| member.expires);
        sessions.chain(self.invited.values().copied()).chain(self.deadline).for_each(|at| step.wake_at(at));
    }

    pub(in crate::groups) fn resume(&mut self, now: Moment) {
        let phase = self.head.phase;
        for (_, member) in self.members.iter_mut() {
            member.expires = now + member.terms.session_timeout;
            member.owes_sync = phase == Phase::Syncing && member.syncing.is_none();
        }
        if self.gathering.is_none() {
            self.deadline = matches!(phase, Phase::Joining | Phase::Syncing).then(|| now + self.rebalance_timeout());
        }
    }
}
