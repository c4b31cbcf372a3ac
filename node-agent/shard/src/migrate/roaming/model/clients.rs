//! Writes and reads, the exchange among a shard's copies, and what clients have been promised.

use super::Flaw;
use super::world::{COPIES, World};

/// One bit for each document.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Records {
    inserts: u128,
    deletes: u128,
}

/// It waits for a second copy.
pub(super) enum Request {
    Write { at: usize, change: Records },
    Read { at: usize, promised: Records },
}

#[derive(Default)]
pub(super) struct Truth {
    tried: Records,
    by_majority: Records,
    /// With the replica that took each. Only its loss excuses the write's.
    by_one: Vec<(usize, Records)>,
}

impl Records {
    pub(super) fn with(self, other: Self) -> Self {
        Self { inserts: self.inserts | other.inserts, deletes: self.deletes | other.deletes }
    }

    fn without(self, other: Self) -> Self {
        Self { inserts: self.inserts & !other.inserts, deletes: self.deletes & !other.deletes }
    }

    fn documents(self) -> u128 {
        self.inserts & !self.deletes
    }
}

impl Truth {
    pub(super) fn give_up(&mut self, replica: usize) {
        self.by_one.retain(|&(at, _)| at != replica);
    }

    fn check(&self, promised: Records, found: Records) -> Result<(), &'static str> {
        match found.documents() {
            documents if promised.inserts & !self.tried.deletes & !documents != 0 => {
                Err("an acknowledged write is missing")
            }
            documents if promised.deletes & documents != 0 => Err("a deleted document is there"),
            _ => Ok(()),
        }
    }
}

impl World {
    /// Only an owner that is whole serves clients. Routers with old maps try every copy.
    pub(super) fn begin_request(&mut self, at: usize) {
        let (replica, truth) = (&mut self.replicas[at], &mut self.truth);
        if !replica.owns() || !replica.is_whole() {
            return;
        }
        let change = match self.rng.u32(..4) {
            0 => return self.requests.push(Request::Read { at, promised: truth.by_majority }),
            1 => {
                let documents = (0..128).map(|bit| 1 << bit).filter(|bit| replica.records.documents() & bit != 0);
                Records { inserts: 0, deletes: self.rng.choice(documents.collect::<Vec<u128>>()).unwrap_or(0) }
            }
            _ => Records { inserts: truth.tried.inserts.wrapping_add(1), deletes: 0 },
        };
        (replica.records, truth.tried) = (replica.records.with(change), truth.tried.with(change));
        if self.rng.bool() {
            truth.by_one.push((at, change))
        } else {
            self.requests.push(Request::Write { at, change })
        }
    }

    pub(super) fn advance_request(&mut self) -> Result<(), &'static str> {
        if self.requests.is_empty() {
            return Ok(());
        }
        let request = self.requests.swap_remove(self.rng.usize(..self.requests.len()));
        let (Request::Write { at, .. } | Request::Read { at, .. }) = request;
        let Some(other) = self.sibling_of(at).filter(|&it| self.seated.contains(&at) && self.replicas[it].is_whole())
        else {
            return Ok(());
        };
        match request {
            Request::Write { change, .. } => {
                self.exchange(at, other);
                self.truth.by_majority = self.truth.by_majority.with(change);
            }
            Request::Read { promised, .. } => {
                self.exchange(other, at);
                if self.replicas[at].owns() {
                    self.truth.check(promised, self.replicas[at].records)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn gossip(&mut self, at: usize) {
        if let Some(other) = self.sibling_of(at) {
            self.exchange(at, other);
        }
    }

    /// The tombstones that every sibling has been sent.
    pub(super) fn purge(&mut self, at: usize) {
        let replica = &mut self.replicas[at];
        let is_moving = replica.is_moving() || self.history[replica.known].intent.is_some();
        if !replica.owns() || (is_moving && self.flaw != Some(Flaw::TombstonesGoDuringAMove)) {
            return;
        }
        let siblings = (0..COPIES).filter(|&index| index != replica.seat % COPIES);
        let shared = siblings.fold(replica.records.deletes, |shared, index| shared & replica.sent[index].deletes);
        let gone = Records { inserts: shared, deletes: shared };
        (replica.records, replica.sent) = (replica.records.without(gone), replica.sent.map(|sent| sent.without(gone)));
    }

    pub(super) fn check_end(&mut self) -> Result<(), &'static str> {
        for (from, to) in
            (0..2).flat_map(|_| self.seated).flat_map(|from| self.seated.map(|to| (from, to))).collect::<Vec<_>>()
        {
            if from != to && self.replicas[from].shard() == self.replicas[to].shard() {
                self.exchange(from, to);
            }
        }
        let promised = self.truth.by_one.iter().fold(self.truth.by_majority, |all, &(_, change)| all.with(change));
        let owners = self.copies_of(self.catalog().owner);
        self.seated.iter().try_for_each(|at| match &self.replicas[*at] {
            replica if replica.owns() != owners.contains(at) => Err("a copy differs from the map"),
            replica if !replica.owns() && replica.records != Records::default() => Err("an orphan is left"),
            replica if !replica.owns() => Ok(()),
            replica if replica.records.documents() != self.replicas[owners[0]].records.documents() => {
                Err("the copies differ")
            }
            replica => self.truth.check(promised, replica.records),
        })
    }

    fn sibling_of(&mut self, at: usize) -> Option<usize> {
        let index = (self.replicas[at].seat + self.rng.usize(1..COPIES)) % COPIES;
        Some(self.copies_of(self.replicas[at].shard())[index]).filter(|&other| self.reaches(at, other))
    }

    fn exchange(&mut self, from: usize, to: usize) {
        let [sender, receiver] = [from, to].map(|at| self.replicas[at].seat % COPIES);
        let source = &mut self.replicas[from];
        // A tombstone has replaced its document.
        let news = Records { inserts: source.records.documents(), ..source.records }.without(source.sent[receiver]);
        source.sent[receiver] = source.records;
        self.replicas[to].absorb(news, self.flaw);
        self.replicas[to].heard[sender] = true;
    }
}
