//! One replica's storage, where a crash keeps only some of what was not synced.

use std::collections::VecDeque;

use ballast_control::{Durability, Epoch, Offset};
use ballast_replication::protocol::{Stored, Ticket};
use fastrand::Rng;

use crate::entries::{Entry, FILLER};

#[derive(Clone, Default)]
pub(crate) struct Image {
    /// `None` until the replica's id is stored.
    pub(crate) stored: Option<Stored>,
    /// From offset 0. Those before `start` stand for the state that a snapshot carries.
    pub(crate) entries: Vec<Entry>,
    pub(crate) start: usize,
    /// An entry that fails its checksum when it is read.
    pub(crate) rot: Option<usize>,
    pub(crate) lost_tail: bool,
}

#[derive(Clone)]
pub(crate) enum Change {
    Store(Stored),
    Append(Vec<Entry>),
    Truncate(usize),
    Trim(usize),
    Compact(Vec<usize>),
    Install(Vec<Entry>),
}

impl Image {
    pub(crate) fn end(&self) -> Offset {
        Offset(self.entries.len() as u64)
    }

    pub(crate) fn horizon(&self) -> usize {
        self.stored.as_ref().map_or(0, |stored| stored.horizon.0 as usize)
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Store(stored) => (self.stored, self.lost_tail) = (Some(stored), false),
            Change::Append(entries) => self.entries.extend(entries),
            Change::Truncate(end) => self.entries.truncate(end),
            Change::Trim(start) => self.start = start,
            Change::Compact(dropped) => dropped.into_iter().for_each(|offset| self.entries[offset] = FILLER),
            Change::Install(entries) => (self.start, self.entries) = (entries.len(), entries),
        }
        self.rot.take_if(|rot| !(self.start..self.entries.len()).contains(rot));
    }
}

#[derive(Default)]
pub(crate) struct Disk {
    /// What the running replica sees.
    pub(crate) cached: Image,
    /// The most that it has acknowledged, in the last epoch in which it did. Only the checker knows this.
    pub(crate) acknowledged: (Epoch, Offset),
    /// The tombstones that the cleaner will drop once the ticket is durable.
    pub(crate) announced_purge: Option<(Ticket, Vec<usize>)>,
    /// How often a log that held something was emptied to be copied afresh.
    pub(crate) rebuilds: u32,
    durable: Image,
    unsynced: VecDeque<(Ticket, Change)>,
}

impl Disk {
    pub(crate) fn change(&mut self, ticket: Ticket, change: Change) {
        self.announced_purge.take_if(|_| matches!(change, Change::Truncate(_) | Change::Install(_)));
        self.cached.apply(change.clone());
        self.unsynced.push_back((ticket, change));
    }

    pub(crate) fn sync(&mut self, durable: Ticket) {
        while let Some((_, change)) = self.unsynced.pop_front_if(|(ticket, _)| *ticket <= durable) {
            self.durable.apply(change);
        }
    }

    pub(crate) fn is_durable(&self, ticket: Ticket) -> bool {
        self.unsynced.front().is_none_or(|&(first, _)| first > ticket)
    }

    pub(crate) fn rot(&mut self, rng: &mut Rng) {
        let cached = &mut self.cached;
        cached.rot = rng.choice(cached.start..cached.entries.len());
    }

    pub(crate) fn crash(&mut self, durability: Durability, rng: &mut Rng) {
        let kept = rng.usize(..=self.unsynced.len());
        self.unsynced.drain(..).take(kept).for_each(|(_, change)| self.durable.apply(change));
        let image = &mut self.durable;
        image.rot = self.cached.rot.filter(|rot| (image.start..image.entries.len()).contains(rot));
        let cut = match durability {
            Durability::Replicated if rng.bool() => Some(image.entries.len().saturating_sub(rng.usize(..8))),
            Durability::Replicated => Some(image.entries.len()),
            // Recovery reads only part of the log, so it may miss the rot.
            Durability::Disk => image.rot.filter(|_| rng.bool()),
        };
        if let Some(cut) = cut {
            image.apply(Change::Truncate(cut.max(image.start)));
            image.lost_tail = true;
        }
        (self.cached, self.announced_purge) = (image.clone(), None);
    }
}
