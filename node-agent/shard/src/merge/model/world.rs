//! Copies that run the real writes, parcels, merges and purges, on a network that a seed controls.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use ballast_control::catalog::KeyField;
use ballast_control::key::{KeyRange, RangeSet};
use ballast_control::{Epoch, OwnerId};
use ballast_query::index::IndexSpec;
use bson::{RawDocumentBuf, rawdoc};

use crate::draft::Draft;
use crate::entry::Operation;
use crate::execute::Execution;
use crate::holding::{Index, Ownership, Stage};
use crate::index::IndexChanges;
use crate::merge::absorb::Absorption;
use crate::merge::bequest::{Testator, unshared};
use crate::merge::ledger::{Cursor, Standing, keep};
use crate::merge::parcel::{Item, Parcel};
use crate::merge::purge::Purge;
use crate::merge::version::Origin;
use crate::protocol::{Concern, Failure, Outcome, Retry, Statement, Write};
use crate::store::Source;
use crate::write::{Job, Proof, Turn};
use crate::{layout, played};

pub(super) const COLLECTION: OwnerId = OwnerId(7);
pub(super) const COPIES: usize = 3;

pub(super) struct Copy {
    shard: played::Shard,
    origin: Origin,
    skew: u64,
    pub(super) cursors: [Cursor; COPIES],
}

pub(super) struct World {
    pub(super) copies: Vec<Copy>,
    shard_key: Vec<KeyField>,
    time: u64,
    origins: u64,
    dir: tempfile::TempDir,
}

/// A job under a clock of the model's.
struct Timed<F>(u64, F);

impl<F: FnMut(&mut Draft<'_>) -> Result<Turn, Failure>> Job for Timed<F> {
    fn turn(&mut self, draft: &mut Draft<'_>) -> Result<Turn, Failure> {
        draft.set_clock(self.0);
        self.1(draft)
    }

    fn concern(&self) -> Concern {
        Concern::default()
    }

    fn proof(&self) -> Proof {
        Proof::None
    }
}

impl Copy {
    pub(super) fn latest(&self) -> u64 {
        *self.shard.replica.ledger.latest.borrow()
    }

    /// The keys and values of an index, or of the documents.
    pub(super) fn pairs(&self, prefix: &[u8]) -> Vec<(bytes::Bytes, bytes::Bytes)> {
        self.shard.replica.store.scan(&KeyRange::prefixed(prefix)).map(Result::unwrap).collect()
    }

    pub(super) fn documents(&self, space: OwnerId) -> Vec<RawDocumentBuf> {
        let pairs = self.pairs(&layout::prefix(space, layout::DOCUMENTS));
        let totals = self.shard.replica.store.view().totals(space, layout::DOCUMENTS).unwrap().unwrap();
        assert_eq!(totals.count as usize, pairs.len());
        pairs.into_iter().map(|(_, document)| RawDocumentBuf::from_bytes(document.into()).unwrap()).collect()
    }
}

impl World {
    /// Each skew is in ticks of the model, of which one passes for each job.
    pub(super) fn new(path: &str, skews: [u64; COPIES]) -> Self {
        let shard_key = vec![KeyField { path: path.into(), hashed: true }];
        let mut world = Self { copies: Vec::new(), shard_key, time: 1, origins: 0, dir: tempfile::tempdir().unwrap() };
        (0..COPIES).for_each(|at| world.replace(at, skews[at]));
        world
    }

    pub(super) fn replace(&mut self, at: usize, skew: u64) {
        self.origins += 1;
        let (origin, shard) =
            (Origin(self.origins), played::Shard::open(self.dir.path().join(self.origins.to_string())));
        self.copies
            .splice(at..self.copies.len().min(at + 1), [Copy { shard, origin, skew, cursors: Default::default() }]);
        let spec = Arc::new(IndexSpec::parse(&rawdoc! { "key": { "n": 1, "mark": 1 }, "name": "n" }).unwrap());
        let mut ownership = Ownership::new(self.shard_key.clone(), RangeSet::everything());
        ownership.indexes.push(Index { id: layout::FIRST_INDEX, spec, stage: Stage::Ready, is_layout: false });
        self.run(at, |draft| {
            keep(draft, layout::STANDING, &Standing { origin, is_whole: true, last_loss: Epoch::default() });
            draft.log(COLLECTION, Operation::Hold(ownership.clone().into()), IndexChanges::default(), None);
            Ok(Turn::Done)
        });
    }

    fn run(&mut self, at: usize, turn: impl FnMut(&mut Draft<'_>) -> Result<Turn, Failure>) {
        self.time += 1;
        let Copy { shard, skew, .. } = &mut self.copies[at];
        let mut job = Timed((self.time + *skew) << 16, turn);
        while shard.take_turn(OwnerId(1), &mut job, Instant::now()).unwrap().0 != Turn::Done {}
        shard.commit(usize::MAX);
    }

    pub(super) fn write(&mut self, at: usize, retry: Option<Retry>, statement: Statement) -> Outcome {
        self.write_batch(at, retry, vec![statement]).remove(0)
    }

    pub(super) fn write_batch(&mut self, at: usize, retry: Option<Retry>, statements: Vec<Statement>) -> Vec<Outcome> {
        let write = Write { retry, ordered: true, ..Write::new(COLLECTION, 0, (0..).zip(statements).collect()) };
        let mut execution = Execution::new(&write);
        self.run(at, |draft| execution.turn(draft));
        execution.into_written().outcomes
    }

    pub(super) fn parcel(&self, from: usize, to: usize, max_entries: usize) -> Parcel {
        let (sender, reader) = (&self.copies[from], &self.copies[to]);
        let empty =
            Parcel::new(sender.origin, reader.origin, reader.cursors[from].within(sender.origin).read, sender.latest());
        empty.filled(&*sender.shard.replica.store, max_entries).unwrap()
    }

    pub(super) fn deliver(&mut self, from: usize, to: usize, parcel: &Parcel) {
        let Some(next) = parcel.advance(self.copies[to].origin, self.copies[to].cursors[from]) else { return };
        let mut absorption = Absorption::new(&parcel.items);
        (absorption.via, absorption.cursor) = (Some(parcel.from), Some((from as u32, next)));
        self.run(to, |draft| absorption.turn(draft));
        self.copies[to].cursors[from] = next;
    }

    pub(super) fn contents(&self, at: usize) -> Vec<Item> {
        let Copy { origin, shard, .. } = &self.copies[at];
        Parcel::new(*origin, Origin::default(), 0, 0).filled(&*shard.replica.store, usize::MAX).unwrap().items
    }

    /// The copy loses the end of its log, and goes on from earlier contents under a new origin.
    pub(super) fn resume_with(&mut self, at: usize, contents: &[Item]) {
        self.replace(at, 0);
        let mut absorption = Absorption::new(contents);
        self.run(at, |draft| absorption.turn(draft));
    }

    /// What `to` would tell a replaced `from` after a restart.
    pub(super) fn stored_read(&self, from: usize, to: usize) -> Option<u64> {
        Cursor::load(&*self.copies[to].shard.replica.store, from as u32).unwrap().read_of(self.copies[from].origin)
    }

    /// Replaces `from`, which then hands its writes to `to`.
    pub(super) fn bequeath(&mut self, from: usize, to: usize, answers: &[Option<u64>]) {
        let (testator, read) = Testator::new(self.copies[from].origin, answers);
        let (items, _) = unshared(&*self.copies[from].shard.replica.store, read).unwrap();
        self.replace(from, 0);
        let mut absorption = Absorption::new(&items);
        absorption.testator = Some(testator);
        self.run(to, |draft| absorption.turn(draft));
    }

    /// The time as of which `to` has all of `from`.
    pub(super) fn merged(&self, from: usize, to: usize) -> u64 {
        self.copies[to].cursors[from].within(self.copies[from].origin).merged
    }

    pub(super) fn send_all(&mut self, from: usize, to: usize) {
        let parcel = self.parcel(from, to, usize::MAX);
        self.deliver(from, to, &parcel);
    }

    /// Returns once no copy has anything to send.
    pub(super) fn heal(&mut self) {
        for _ in 0..100 {
            match links().find(|&(from, to)| self.merged(from, to) < self.copies[from].latest()) {
                Some(_) => links().for_each(|(from, to)| self.send_all(from, to)),
                None => return,
            }
        }
        panic!("the copies never fall silent");
    }

    pub(super) fn purge(&mut self, at: usize, until: u64) {
        self.purge_flushed(at, until, until);
    }

    /// Tells whether a tombstone waits for the others to flush.
    pub(super) fn purge_flushed(&mut self, at: usize, until: u64, flushed: u64) -> bool {
        let mut purge = Purge::new(0, until, flushed, BTreeSet::new());
        self.run(at, |draft| purge.turn(draft));
        purge.awaits_flush
    }

    /// One round on one copy, after all have merged everything.
    pub(super) fn heal_and_purge(&mut self, at: usize) {
        self.heal();
        self.purge(at, self.copies[at].latest());
    }
}

pub(super) fn others(at: usize) -> impl Iterator<Item = usize> {
    (0..COPIES).filter(move |&other| other != at)
}

fn links() -> impl Iterator<Item = (usize, usize)> {
    (0..COPIES).flat_map(|from| others(from).map(move |to| (from, to)))
}
