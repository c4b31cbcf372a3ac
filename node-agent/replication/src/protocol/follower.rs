//! A replica that copies its leader's log.

use std::mem;

use ballast_control::{NodeId, Offset};
use bytes::Bytes;

use super::state::State;
use super::{FollowerMessage, History, Io, LEASE, Message, News, Purged, Round};

pub(super) struct Follower {
    pub(super) leader: NodeId,
    phase: Phase,
    acknowledged: Offset,
    acknowledged_floor: Offset,
    /// As the leader last judged it.
    is_caught_up: bool,
    /// The commit offset at which it last asked to hear of the next one at once.
    awaited: Option<Offset>,
    /// The leader's log end, as asked for by a suspect. Holding that much clears the mark.
    trusted_at: Option<Offset>,
}

enum Phase {
    /// The promise and the cut are on their way to the disk. With the leader's history stored first, a crash could
    /// leave entries of a dead epoch looking like the leader's.
    Cutting {
        history: History,
        floor: Offset,
    },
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
        floor: Offset,
        purged: Purged,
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
        if !state.may_copy(purged, io) {
            Self::start_over(purged, state, io);
        }
        Ok(Self {
            leader,
            phase: Phase::Cutting { history, floor },
            acknowledged: Offset(0),
            acknowledged_floor: Offset(0),
            is_caught_up: false,
            awaited: None,
            trusted_at: None,
        })
    }

    /// This makes no suspect of it. A horizon is committed, and one lies past this log's end, so W other voters hold
    /// all that is dropped here, and no election relies on this copy.
    fn start_over(purged: Purged, state: &mut State, io: &mut impl Io) {
        let ticket = io.clear();
        state.reshaped(ticket, io);
        (state.stored.horizon, state.copied_edition) = (purged.horizon, Some(purged.edition));
        state.store(io);
    }

    /// The leader's Kafka epoch, if consumers may read here.
    pub(super) fn serving(&self, state: &State) -> Option<i32> {
        let term = state.stored.history.entries().last()?;
        let is_whole = !state.stored.suspect && state.commit >= term.first.max(state.stored.horizon);
        (self.is_caught_up && is_whole).then_some(term.kafka_epoch)
    }

    pub(super) fn is_streaming(&self) -> bool {
        matches!(self.phase, Phase::Streaming)
    }

    /// Takes each step that the disk now allows.
    pub(super) fn advance(&mut self, state: &mut State, io: &mut impl Io) {
        if let Phase::Cutting { history, floor } = &mut self.phase
            && state.is_stored()
        {
            if state.stored.history != *history {
                // A higher floor of its own never settled, or the leader would have it.
                (state.stored.history, state.stored.floor) = (mem::take(history), *floor);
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
        if self.is_streaming() && self.acknowledged_floor < state.durable_floor {
            self.acknowledged_floor = state.durable_floor;
            self.send(FollowerMessage::HoldsFloor(state.durable_floor), state, io);
        }
        if self.trusted_at.take_if(|end| *end <= state.durable_end).is_some() {
            state.set_suspect(false, io);
        }
    }

    /// Tells the leader where to continue. Until it streams, [`Self::advance`] is yet to do so.
    pub(super) fn introduce(&mut self, state: &State, io: &mut impl Io) {
        if self.is_streaming() {
            let (durable, floor) = (state.durable_end, state.durable_floor);
            (self.acknowledged, self.acknowledged_floor) = (durable, floor);
            (self.is_caught_up, self.awaited) = (false, None);
            let suspect = state.stored.suspect.then_some(state.incarnation);
            self.send(FollowerMessage::Joined { end: io.end(), durable, floor, suspect }, state, io);
        }
    }

    pub(super) fn append(
        &mut self,
        from: Offset,
        news: News,
        purged: Purged,
        entries: Bytes,
        state: &mut State,
        io: &mut impl Io,
    ) -> Result<(), OutOfStep> {
        if !self.is_streaming() || from != io.end() || !state.may_copy(purged, io) {
            return Err(OutOfStep);
        }
        if !entries.is_empty() {
            state.append(entries, io).map_err(|_| OutOfStep)?;
        }
        state.commit = state.commit.max(news.commit.min(io.end()));
        state.raise_floor(news.floor, io);
        state.settled_floor = state.settled_floor.max(news.settled_floor);
        self.is_caught_up = news.is_caught_up;
        Ok(())
    }

    pub(super) fn await_commit(&mut self, state: &State, io: &mut impl Io) {
        if self.is_streaming() && self.awaited.replace(state.commit) != Some(state.commit) {
            self.send(FollowerMessage::AwaitsCommit(state.commit), state, io);
        }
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
