//! What a replica knows in every role, and how much of it has reached the disk.

use std::collections::VecDeque;

use ballast_control::{Epoch, Member, Moment, NodeId, Offset};
use ballast_log::Ticket;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{AppendFailed, History, Io};

/// What a replica keeps on disk beside its log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    /// It takes no part in earlier epochs.
    pub promised: Epoch,
    pub history: History,
    /// It may have lost entries that it acknowledged.
    pub suspect: bool,
    pub floor: Offset,
    pub horizon: Offset,
}

pub(super) struct State {
    pub(super) me: Member,
    /// The nodes that should hold a replica.
    pub(super) nodes: Vec<NodeId>,
    pub(super) stored: Stored,
    pub(super) commit: Offset,
    /// How much of the log may be acknowledged.
    pub(super) durable_end: Offset,
    /// Tells this spell as a suspect from earlier ones.
    pub(super) incarnation: u64,
    /// The leader of this epoch may serve reads until this time, so no fence is answered before it.
    pub(super) grant: Option<(Epoch, Moment)>,
    /// Where the log will end durably once each ticket is.
    unsynced: VecDeque<(Ticket, Offset)>,
    /// The last change other than an append that is not yet durable.
    barrier: Option<Ticket>,
}

impl State {
    pub(super) fn new(me: Member, stored: Stored, commit: Offset, incarnation: u64, io: &impl Io) -> Self {
        Self {
            me,
            nodes: Vec::new(),
            stored,
            commit,
            durable_end: io.end(),
            incarnation,
            grant: None,
            unsynced: VecDeque::new(),
            barrier: None,
        }
    }

    pub(super) fn store(&mut self, io: &mut impl Io) {
        self.barrier = Some(io.store(&self.stored));
    }

    pub(super) fn promise(&mut self, epoch: Epoch, io: &mut impl Io) {
        if epoch > self.stored.promised {
            self.stored.promised = epoch;
            self.store(io);
        }
    }

    pub(super) fn set_suspect(&mut self, suspect: bool, io: &mut impl Io) {
        self.stored.suspect = suspect;
        self.store(io);
    }

    pub(super) fn append(&mut self, entries: Bytes, io: &mut impl Io) -> Result<(), AppendFailed> {
        // An append that needs no sync still counts only after the changes before it.
        match io.append(entries)?.or(self.unsynced.back().map(|&(ticket, _)| ticket)) {
            Some(ticket) => self.unsynced.push_back((ticket, io.end())),
            None => self.durable_end = io.end(),
        }
        Ok(())
    }

    /// Notes that the log was cut or replaced under `ticket`.
    pub(super) fn reshaped(&mut self, ticket: Ticket, io: &impl Io) {
        self.durable_end = self.durable_end.min(io.end());
        self.commit = self.commit.clamp(io.start(), io.end());
        self.unsynced.clear();
        self.unsynced.push_back((ticket, io.end()));
        self.barrier = Some(ticket);
    }

    pub(super) fn synced(&mut self, durable: Ticket) {
        self.barrier.take_if(|ticket| *ticket <= durable);
        while let Some((_, end)) = self.unsynced.pop_front_if(|(ticket, _)| *ticket <= durable) {
            self.durable_end = end;
        }
    }

    pub(super) fn awaited_ticket(&self) -> Option<Ticket> {
        self.unsynced.front().map(|&(ticket, _)| ticket).into_iter().chain(self.barrier).min()
    }

    /// Whether a crash now would lose nothing but appends.
    pub(super) fn is_stored(&self) -> bool {
        self.barrier.is_none()
    }

    pub(super) fn is_granting(&self, now: Moment) -> bool {
        self.grant.is_some_and(|(_, until)| now < until)
    }
}
