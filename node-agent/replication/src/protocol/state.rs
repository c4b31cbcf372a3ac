//! What a replica knows in every role, and how much of it has reached the disk.

use std::collections::VecDeque;

use ballast_control::{Epoch, Member, Moment, NodeId, Offset};
use ballast_log::Ticket;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{AppendFailed, History, Io, Purged};

/// What a replica keeps on disk beside its log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    /// It takes no part in earlier epochs.
    pub promised: Epoch,
    pub history: History,
    /// It may have lost entries that it acknowledged.
    pub suspect: bool,
    /// The floor of the last leader in `history`, as far as this replica has heard. It may never settle.
    pub floor: Offset,
    /// Below this committed offset, the log may lack tombstones and transaction markers.
    pub horizon: Offset,
    /// How many epochs after `promised` it may take by itself. None unless it leads as the only voter.
    pub spare_epochs: u32,
}

pub(super) struct State {
    pub(super) me: Member,
    /// The nodes that should hold a replica.
    pub(super) nodes: Vec<NodeId>,
    pub(super) stored: Stored,
    pub(super) commit: Offset,
    /// How much of the log may be acknowledged.
    pub(super) durable_end: Offset,
    /// No later leader has a lower floor.
    pub(super) settled_floor: Offset,
    /// The floor that may be acknowledged.
    pub(super) durable_floor: Offset,
    /// The edition that it last began to copy into an empty log.
    pub(super) copied_edition: Option<u64>,
    /// See [`Purged::edition`].
    edition: u64,
    /// Tells this spell as a suspect from earlier ones.
    pub(super) incarnation: u64,
    /// The leader of this epoch may serve reads until this time, so no fence is answered before it.
    pub(super) grant: Option<(Epoch, Moment)>,
    /// The running writes that a change of leader would cut in two.
    pub(super) long_writes: usize,
    /// Where the log will end durably once each ticket is.
    unsynced: VecDeque<(Ticket, Offset)>,
    unsynced_floors: VecDeque<(Ticket, Offset)>,
    /// The last change other than an append that is not yet durable.
    barrier: Option<Ticket>,
}

impl State {
    pub(super) fn new(me: Member, stored: Stored, commit: Offset, incarnation: u64, io: &impl Io) -> Self {
        Self {
            me,
            nodes: Vec::new(),
            commit,
            durable_end: io.end(),
            settled_floor: Offset(0),
            durable_floor: stored.floor,
            stored,
            copied_edition: None,
            edition: incarnation,
            incarnation,
            grant: None,
            long_writes: 0,
            unsynced: VecDeque::new(),
            unsynced_floors: VecDeque::new(),
            barrier: None,
        }
    }

    pub(super) fn store(&mut self, io: &mut impl Io) {
        let ticket = io.store(&self.stored);
        self.barrier = Some(ticket);
        if self.stored.floor != self.unsynced_floors.back().map_or(self.durable_floor, |&(_, floor)| floor) {
            self.unsynced_floors.push_back((ticket, self.stored.floor));
        }
    }

    pub(super) fn promise(&mut self, epoch: Epoch, io: &mut impl Io) {
        if epoch > self.stored.promised {
            (self.stored.promised, self.stored.spare_epochs) = (epoch, 0);
            self.store(io);
        }
    }

    pub(super) fn set_suspect(&mut self, suspect: bool, io: &mut impl Io) {
        self.stored.suspect = suspect;
        self.store(io);
    }

    pub(super) fn raise_floor(&mut self, floor: Offset, io: &mut impl Io) {
        if floor > self.stored.floor {
            self.stored.floor = floor;
            self.store(io);
        }
    }

    /// Returns the ticket under which the horizon is at least this high.
    pub(super) fn raise_horizon(&mut self, horizon: Offset, io: &mut impl Io) -> Ticket {
        if horizon > self.stored.horizon {
            self.stored.horizon = horizon;
            self.store(io);
        }
        self.barrier.unwrap_or_default()
    }

    pub(super) fn purged(&self) -> Purged {
        Purged { horizon: self.stored.horizon, edition: self.edition }
    }

    /// Whether this log may go on with that leader's entries. Below a horizon it could get the gap of a tombstone whose
    /// value it holds, and keep that value for ever, unless all of it came from one edition.
    pub(super) fn may_copy(&self, leader: Purged, io: &impl Io) -> bool {
        io.end() >= leader.horizon.max(self.stored.horizon) || self.copied_edition == Some(leader.edition)
    }

    /// Copies that began earlier may no longer go on below the horizon.
    pub(super) fn begin_edition(&mut self) {
        self.edition = self.edition.wrapping_add(1);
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
        self.begin_edition();
    }

    pub(super) fn synced(&mut self, durable: Ticket) {
        self.barrier.take_if(|ticket| *ticket <= durable);
        while let Some((_, end)) = self.unsynced.pop_front_if(|(ticket, _)| *ticket <= durable) {
            self.durable_end = end;
        }
        while let Some((_, floor)) = self.unsynced_floors.pop_front_if(|(ticket, _)| *ticket <= durable) {
            self.durable_floor = floor;
        }
    }

    pub(super) fn awaited_ticket(&self) -> Option<Ticket> {
        let firsts = self.unsynced.front().into_iter().chain(self.unsynced_floors.front());
        firsts.map(|&(ticket, _)| ticket).chain(self.barrier).min()
    }

    /// Whether a crash now would lose nothing but appends.
    pub(super) fn is_stored(&self) -> bool {
        self.barrier.is_none()
    }

    pub(super) fn is_granting(&self, now: Moment) -> bool {
        self.grant.is_some_and(|(_, until)| now < until)
    }
}
