//! The copies, the catalog's history, and what goes wrong.

use ballast_control::catalog::{Deed, Migration, Phase};
use ballast_control::key::{KeyRange, RangeSet};
use ballast_control::{Epoch, OwnerId};
use fastrand::Rng;

use super::Flaw;
use super::clients::{Records, Request, Truth};
use super::mover::Mover;
use crate::holding::Ownership;
use crate::migrate::records::{Foreign, Passage, Transit};
use crate::migrate::roaming::parts::{Roster, join_late};

pub(super) const COPIES: usize = 3;

#[derive(Clone, Default)]
pub(super) struct Snapshot {
    pub(super) owner: OwnerId,
    pub(super) intent: Option<Migration>,
    /// Of each seat's latest replacement.
    pub(super) recoveries: [Epoch; 2 * COPIES],
}

#[derive(Default)]
pub(super) struct Replica {
    /// Shard 0 has the first seats, and shard 1 the rest.
    pub(super) seat: usize,
    pub(super) epoch: Epoch,
    pub(super) ownership: Ownership,
    pub(super) transit: Option<Transit>,
    pub(super) records: Records,
    /// What each sibling has been sent, and whether it has heard from each since it was empty.
    pub(super) sent: [Records; COPIES],
    pub(super) heard: [bool; COPIES],
    /// The snapshots in its memory and on its disk.
    pub(super) known: usize,
    pub(super) written: usize,
    pub(super) side: bool,
    pub(super) lacks_operator: bool,
    pub(super) mover: Mover,
}

/// What may arrive late, or never.
pub(super) enum Letter {
    Report(Epoch, Phase),
    Seal(usize, Epoch, Passage, Roster),
}

pub(super) struct World {
    pub(super) rng: Rng,
    pub(super) flaw: Option<Flaw>,
    pub(super) history: Vec<Snapshot>,
    /// Replaced ones stay, and answer those who still find them.
    pub(super) replicas: Vec<Replica>,
    pub(super) seated: [usize; 2 * COPIES],
    pub(super) letters: Vec<Letter>,
    pub(super) requests: Vec<Request>,
    pub(super) truth: Truth,
    pub(super) moves: u32,
    /// How many ticks pass between two faults.
    calm: u32,
    epochs: u64,
}

impl Snapshot {
    pub(super) fn ranges_of(&self, shard: OwnerId) -> RangeSet {
        if self.owner == shard { RangeSet::everything() } else { RangeSet::default() }
    }
}

impl Replica {
    pub(super) fn shard(&self) -> OwnerId {
        OwnerId((self.seat / COPIES) as u64)
    }

    pub(super) fn owns(&self) -> bool {
        !self.ownership.ranges.is_empty()
    }

    pub(super) fn is_whole(&self) -> bool {
        (0..COPIES).all(|index| index == self.seat % COPIES || self.heard[index])
    }

    pub(super) fn is_moving(&self) -> bool {
        self.transit.as_ref().is_some_and(|transit| !transit.has_ended())
    }

    pub(super) fn absorb(&mut self, records: Records, flaw: Option<Flaw>) {
        let keeps = match self.ownership.foreign {
            Some((_, Foreign::Lent)) => flaw != Some(Flaw::SealedCopyDropsRecords),
            Some((_, Foreign::Arriving)) => true,
            _ => self.owns() || flaw == Some(Flaw::LateRecordsAreKept),
        };
        if keeps {
            self.records = self.records.with(records);
        }
    }
}

impl World {
    pub(super) fn new(seed: u64, flaw: Option<Flaw>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let calm = [25, 60, 150][rng.usize(..3)];
        let (replicas, seated, letters, requests, truth) = Default::default();
        let history = vec![Snapshot::default()];
        let mut world =
            Self { rng, flaw, history, replicas, seated, letters, requests, truth, moves: 0, calm, epochs: 0 };
        (0..2 * COPIES).for_each(|seat| world.create(seat, Epoch::default()));
        world.replicas.iter_mut().for_each(|replica| replica.heard = [true; COPIES]);
        world
    }

    pub(super) fn catalog(&self) -> &Snapshot {
        &self.history[self.history.len() - 1]
    }

    pub(super) fn copies_of(&self, shard: OwnerId) -> [usize; COPIES] {
        std::array::from_fn(|index| self.seated[shard.0 as usize * COPIES + index])
    }

    pub(super) fn reaches(&self, one: usize, other: usize) -> bool {
        self.replicas[one].side == self.replicas[other].side
    }

    pub(super) fn tick(&mut self, is_stormy: bool) -> Result<(), &'static str> {
        let at = self.seated[self.rng.usize(..2 * COPIES)];
        if is_stormy && self.rng.u32(..self.calm) == 0 {
            self.strike(at);
            return Ok(());
        }
        match self.rng.u32(..100) {
            0..55 => self.move_on(at),
            55..65 => self.gossip(at),
            65..72 if !self.replicas[at].lacks_operator => self.replicas[at].known = self.history.len() - 1,
            72 => self.replicas[at].written = self.replicas[at].known,
            73..77 => self.deliver(),
            77..80 => self.purge(at),
            80..88 if is_stormy => self.begin_request(at),
            88..98 => return self.advance_request(),
            98 if is_stormy => self.intend(),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn heal(&mut self) {
        self.replicas.iter_mut().for_each(|replica| (replica.side, replica.lacks_operator) = (false, false));
    }

    pub(super) fn is_at_rest(&self) -> bool {
        let rests = |&at: &usize| self.replicas[at].known == self.history.len() - 1 && self.errand(at).is_none();
        self.catalog().intent.is_none() && self.letters.is_empty() && self.seated.iter().all(rests)
    }

    fn next_epoch(&mut self) -> Epoch {
        // Far enough apart for all restarts.
        self.epochs += 1 << 20;
        Epoch { counter: self.epochs, ..Epoch::default() }
    }

    fn edit(&mut self, change: impl FnOnce(&mut Snapshot)) {
        let mut snapshot = self.catalog().clone();
        change(&mut snapshot);
        self.history.push(snapshot);
    }

    fn create(&mut self, seat: usize, epoch: Epoch) {
        let known = self.history.len() - 1;
        let mut replica = Replica { seat, epoch, known, written: known, ..Replica::default() };
        let (shard, catalog) = (replica.shard(), self.catalog());
        replica.ownership.ranges = catalog.ranges_of(shard);
        if self.flaw != Some(Flaw::ReplacementTrustsTheMap) {
            join_late(&mut replica.ownership, shard, catalog.intent.iter());
        }
        self.seated[seat] = self.replicas.len();
        self.replicas.push(replica);
    }

    fn strike(&mut self, at: usize) {
        let (seat, shard) = (self.replicas[at].seat, self.replicas[at].shard());
        match self.rng.u32(..12) {
            0..2 => self.replicas[at].side ^= true,
            2 => self.replicas[at].lacks_operator = true,
            3..5 => {
                let replica = &mut self.replicas[at];
                (replica.known, replica.mover) = (replica.written, Mover::default());
                replica.epoch.counter += 1;
            }
            // As the operator does, only while the others are whole.
            5..7 if self.copies_of(shard).iter().all(|&copy| self.replicas[copy].is_whole()) => {
                let epoch = self.next_epoch();
                self.edit(|catalog| catalog.recoveries[seat] = epoch);
                self.create(seat, epoch);
                self.truth.give_up(at);
                for sibling in self.copies_of(shard) {
                    self.replicas[sibling].sent[seat % COPIES] = Records::default();
                }
            }
            7 if self.rng.bool() => self.edit(|catalog| catalog.intent.iter_mut().for_each(|it| it.is_recalled = true)),
            _ => self.heal(),
        }
    }

    fn intend(&mut self) {
        if self.catalog().intent.is_none() {
            let (id, donor) = (self.next_epoch(), self.catalog().owner);
            let intent = Migration {
                id,
                collection: OwnerId::default(),
                range: KeyRange::default(),
                donor,
                recipient: OwnerId(1 - donor.0),
                phase: Phase::Clone,
                is_recalled: false,
                began: Deed::default(),
            };
            self.edit(|catalog| catalog.intent = Some(intent));
        }
    }

    fn deliver(&mut self) {
        if self.letters.is_empty() {
            return;
        }
        match self.letters.swap_remove(self.rng.usize(..self.letters.len())) {
            Letter::Seal(at, epoch, passage, roster) => self.seal(at, epoch, &passage, roster),
            Letter::Report(id, phase) => {
                let Some(intent) = self.catalog().intent.clone().filter(|intent| intent.id == id) else { return };
                match phase {
                    _ if phase == intent.phase => {}
                    Phase::Fail if intent.phase == Phase::Commit => {}
                    Phase::Fail => self.edit(|catalog| catalog.intent = None),
                    Phase::Done => {
                        self.moves += 1;
                        self.edit(|catalog| (catalog.owner, catalog.intent) = (intent.recipient, None));
                    }
                    _ => self.edit(|catalog| catalog.intent = Some(Migration { phase, ..intent })),
                }
            }
        }
    }
}
