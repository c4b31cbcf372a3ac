//! A replica that copies its leader's log.

use std::mem;

use ballast_control::{NodeId, Offset};
use bytes::Bytes;

use super::state::State;
use super::{FollowerMessage, History, Io, LEASE, Message, Round};

pub(super) struct Follower {
    pub(super) leader: NodeId,
    phase: Phase,
    acknowledged: Offset,
    /// The leader's log end, as asked for by a suspect. Holding that much clears the mark.
    trusted_at: Option<Offset>,
}

enum Phase {
    /// The promise and the cut are on their way to the disk. With the leader's history stored first, a crash could
    /// leave entries of a dead epoch looking like the leader's.
    Cutting(History),
    /// The leader's history is on its way to the disk.
    Adopting,
    Streaming,
}

/// The leader lacks entries that this replica has applied. Only an election that reported loss can cause it.
pub(super) struct Diverged;

/// The entries do not continue the log, or the disk refused them.
pub(super) struct OutOfStep;

impl Follower {
    pub(super) fn join(
        leader: NodeId,
        history: History,
        state: &mut State,
        io: &mut impl Io,
    ) -> Result<Self, Diverged> {
        let shared = state.stored.history.shared_end(io.end(), &history);
        if shared < state.commit {
            return Err(Diverged);
        }
        if shared < io.end() {
            let ticket = io.truncate(shared);
            state.reshaped(ticket, io);
        }
        Ok(Self { leader, phase: Phase::Cutting(history), acknowledged: Offset(0), trusted_at: None })
    }

    pub(super) fn is_streaming(&self) -> bool {
        matches!(self.phase, Phase::Streaming)
    }

    /// Takes each step that the disk now allows.
    pub(super) fn advance(&mut self, state: &mut State, io: &mut impl Io) {
        if let Phase::Cutting(history) = &mut self.phase
            && state.is_stored()
        {
            if state.stored.history != *history {
                state.stored.history = mem::take(history);
                state.store(io);
            }
            self.phase = Phase::Adopting;
        }
        if matches!(self.phase, Phase::Adopting) && state.is_stored() {
            self.phase = Phase::Streaming;
            self.introduce(state, io);
        }
        if self.is_streaming() && self.acknowledged < state.durable_end {
            self.acknowledged = state.durable_end;
            self.send(FollowerMessage::Acknowledge(state.durable_end), state, io);
        }
        if self.trusted_at.take_if(|end| *end <= state.durable_end).is_some() {
            state.set_suspect(false, io);
        }
    }

    /// Tells the leader where to continue. Until it streams, [`Self::advance`] is yet to do so.
    pub(super) fn introduce(&mut self, state: &State, io: &mut impl Io) {
        if self.is_streaming() {
            self.acknowledged = state.durable_end;
            let suspect = state.stored.suspect.then_some(state.incarnation);
            self.send(FollowerMessage::Joined { end: io.end(), durable: state.durable_end, suspect }, state, io);
        }
    }

    pub(super) fn append(
        &mut self,
        from: Offset,
        commit: Offset,
        entries: Bytes,
        state: &mut State,
        io: &mut impl Io,
    ) -> Result<(), OutOfStep> {
        if !self.is_streaming() || from != io.end() {
            return Err(OutOfStep);
        }
        if !entries.is_empty() {
            state.append(entries, io).map_err(|_| OutOfStep)?;
        }
        state.commit = state.commit.max(commit.min(io.end()));
        Ok(())
    }

    pub(super) fn learn_log_end(&mut self, suspect: u64, end: Offset, state: &State) {
        if self.is_streaming() && state.stored.suspect && suspect == state.incarnation {
            self.trusted_at.get_or_insert(end);
        }
    }

    pub(super) fn confirm(&self, round: Round, state: &mut State, io: &mut impl Io) {
        state.grant = Some((state.stored.promised, io.now() + LEASE));
        self.send(FollowerMessage::Confirmed(round), state, io);
    }

    fn send(&self, message: FollowerMessage, state: &State, io: &mut impl Io) {
        io.send(self.leader, Message::FromFollower(state.stored.promised, state.me.replica, message), Bytes::new());
    }
}
