//! Copies under partitions, late and repeated parcels, skewed clocks, purges and replacements.

mod bequests;
mod stories;
mod world;

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::key::RangeSet;
use bson::{RawDocument, RawDocumentBuf, rawdoc};

use self::world::{COLLECTION, COPIES, World, others};
use super::conflicts_of;
use super::parcel::{Item, Parcel};
use super::version::Record;
use crate::protocol::{Change, Modification, Outcome, Retry, Selection, Statement, Upsert};
use crate::{layout, played};

/// Documents from this `_id` on are counters, which are never deleted.
const FIRST_COUNTER: i32 = 4;
const STEPS: usize = 150;

fn change(filter: RawDocumentBuf, update: Option<RawDocumentBuf>, upsert: Upsert) -> Statement {
    let update =
        update.map(|it| Modification { spec: it.into_bytes().into(), is_pipeline: false, array_filters: None });
    let ranges = RangeSet::everything();
    let selection = Selection { filter: filter.into_bytes().into(), ranges, ..Selection::default() };
    Statement::Change(Box::new(Change { selection, update, upsert, ..Change::default() }))
}

fn insert(new: RawDocumentBuf) -> Statement {
    Statement::Insert(new.into_bytes().into())
}

fn mark_of(document: &RawDocument) -> Option<i32> {
    document.get_i32("mark").ok()
}

/// Where a copy is in the steps before a purge, as [`super::tend`] takes them.
#[derive(Clone, Copy)]
enum Purging {
    Spreading(u64),
    Pulling(u64, [u64; COPIES]),
}

struct Run {
    world: World,
    random: fastrand::Rng,
    in_flight: Vec<(usize, usize, Parcel)>,
    cut_off: Option<usize>,
    purging: [Purging; COPIES],
    /// Each write but an increment gives its document a mark of its own.
    marks: i32,
    written: BTreeSet<i32>,
    /// The marks that a client has knowingly overwritten or deleted.
    overwritten: BTreeSet<i32>,
    sums: BTreeMap<i32, i32>,
    records: Vec<Record>,
    has_forgotten: bool,
    purges: usize,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let world =
            World::new(if seed.is_multiple_of(2) { "_id" } else { "home" }, [(); COPIES].map(|()| random.u64(..60)));
        let (in_flight, written, overwritten, sums, records) = Default::default();
        let (cut_off, purging) = (None, [Purging::Spreading(0); COPIES]);
        Self {
            world,
            random,
            in_flight,
            cut_off,
            purging,
            marks: 0,
            written,
            overwritten,
            sums,
            records,
            has_forgotten: false,
            purges: 0,
        }
    }

    fn step(&mut self) {
        let at = self.random.usize(..COPIES);
        let other = (at + self.random.usize(1..COPIES)) % COPIES;
        match self.random.u8(..100) {
            0..18 => self.edit(at),
            18..30 => self.count(at, other),
            30..58 => self.send(at, other),
            58..86 if !self.in_flight.is_empty() => {
                let place = self.random.usize(..self.in_flight.len());
                let (from, to, parcel) = self.in_flight[place].clone();
                if self.random.u8(..4) > 0 {
                    self.in_flight.swap_remove(place);
                }
                self.world.deliver(from, to, &parcel);
            }
            86..88 => self.cut_off = self.random.bool().then_some(at),
            88 => self.replace(at, other),
            _ => (0..COPIES).for_each(|at| self.advance_purge(at)),
        }
    }

    fn edit(&mut self, at: usize) {
        let id = self.random.i32(0..FIRST_COUNTER);
        let documents = self.world.copies[at].documents(COLLECTION);
        let old =
            documents.iter().find(|document| document.get_i32("_id").ok() == Some(id)).and_then(|old| mark_of(old));
        self.marks += 1;
        let (filter, mark) = (rawdoc! { "_id": id }, self.marks);
        let (statement, new) = match (old, self.random.u8(..4)) {
            (None, _) => (insert(rawdoc! { "_id": id, "home": self.random.i32(0..2), "mark": mark }), Some(mark)),
            (_, 0) => (change(filter, None, Upsert::Nothing), None),
            (_, 1) => (change(filter, Some(rawdoc! { "$inc": { "n": 1 } }), Upsert::Nothing), old),
            _ => (change(filter, Some(rawdoc! { "$set": { "mark": mark } }), Upsert::Nothing), Some(mark)),
        };
        assert_eq!(self.world.write(at, None, statement), Outcome::ONE_CHANGE);
        self.written.extend(new);
        self.overwritten.extend(old.filter(|_| old != new));
    }

    /// Some are retried on another copy, which may or may not have heard of them.
    fn count(&mut self, at: usize, other: usize) {
        let (id, amount) = (FIRST_COUNTER + self.random.i32(0..2), self.random.i32(1..100));
        self.marks += 1;
        let update = match self.random.bool() {
            true => rawdoc! { "$inc": { "n": amount } },
            false => rawdoc! { "$inc": { "n": amount }, "$set": { "note": self.marks } },
        };
        let statement = change(rawdoc! { "_id": id, "home": 0 }, Some(update), Upsert::FromFilter);
        let retry = Some(Retry { session: u128::from(self.marks as u32).to_be_bytes(), transaction: 1 });
        assert!(!matches!(self.world.write(at, retry, statement.clone()), Outcome::Failed(_)));
        *self.sums.entry(id).or_default() += amount;
        if self.random.u8(..3) == 0 {
            if self.random.bool() {
                self.world.send_all(at, other);
            }
            self.world.write(other, retry, statement);
        }
    }

    fn send(&mut self, from: usize, to: usize) {
        if self.cut_off.is_some_and(|cut_off| cut_off == from || cut_off == to) {
            return;
        }
        let parcel = self.world.parcel(from, to, if self.random.bool() { usize::MAX } else { self.random.usize(1..5) });
        if !self.has_forgotten {
            let is_sampled = |record: &Record| {
                let document = record.document.as_deref().map(|it| RawDocument::from_bytes(it).unwrap());
                document.is_some_and(|it| it.get_i32("_id").ok() == Some(FIRST_COUNTER))
            };
            self.records.extend(parcel.items.iter().filter_map(|item| match item {
                Item::Record(address, record) if !address.is_conflict && is_sampled(record) => Some(record.clone()),
                _ => None,
            }));
        }
        self.in_flight.push((from, to, parcel));
    }

    /// What only the lost copy held would be gone, so it passes that on first.
    fn replace(&mut self, at: usize, heir: usize) {
        others(at).for_each(|other| self.world.send_all(other, at));
        self.world.send_all(at, heir);
        self.world.replace(at, self.random.u64(..60));
        self.in_flight.retain(|&(from, ..)| from != at);
        others(at).for_each(|other| self.world.send_all(other, at));
        self.purging = [Purging::Spreading(0); COPIES];
    }

    fn advance_purge(&mut self, at: usize) {
        let world = &mut self.world;
        match self.purging[at] {
            Purging::Spreading(until) if others(at).all(|other| world.merged(at, other) >= until) => {
                self.purging[at] = Purging::Pulling(until, std::array::from_fn(|other| world.copies[other].latest()));
            }
            Purging::Pulling(until, theirs) if others(at).all(|other| world.merged(other, at) >= theirs[other]) => {
                world.purge(at, until);
                (self.has_forgotten, self.purges) =
                    (self.has_forgotten || until > 0, self.purges + usize::from(until > 0));
                self.purging[at] = Purging::Spreading(world.copies[at].latest());
            }
            _ => {}
        }
    }

    /// Gives the number of conflicts.
    fn check(&mut self) -> usize {
        self.world.heal();
        for (from, to, parcel) in std::mem::take(&mut self.in_flight) {
            self.world.deliver(from, to, &parcel);
        }
        let copies = &self.world.copies;
        for (space, index) in [(COLLECTION, 0), (COLLECTION, 1), (COLLECTION, 2), (conflicts_of(COLLECTION), 0)] {
            let held = |at: usize| copies[at].pairs(&layout::prefix(space, index));
            assert!(others(0).all(|other| held(other) == held(0)), "the copies differ in index {index}");
        }
        let (documents, conflicts) = (copies[0].documents(COLLECTION), copies[0].documents(conflicts_of(COLLECTION)));
        let live: BTreeSet<_> = documents.iter().filter_map(|document| mark_of(document)).collect();
        let kept: BTreeSet<_> = conflicts.iter().filter_map(|it| mark_of(it.get_document("document").ok()?)).collect();
        for mark in &self.written {
            let is_known = live.contains(mark) || kept.contains(mark) || self.overwritten.contains(mark);
            assert!(is_known, "the write {mark} was lost silently");
        }
        assert!(live.iter().all(|mark| !self.overwritten.contains(mark)), "an overwritten version has come back");
        for (&id, &sum) in &self.sums {
            let counter = documents.iter().find(|document| document.get_i32("_id").ok() == Some(id));
            assert_eq!(counter.map(|counter| counter.get_i32("n").unwrap()), Some(sum));
        }
        // The first round only clears the totals of tombstones.
        (0..COPIES).for_each(|at| self.world.heal_and_purge(at));
        self.world.heal();
        for at in 0..COPIES {
            self.world.purge(at, u64::MAX);
            let count = |prefix: &[u8]| self.world.copies[at].pairs(prefix).len();
            assert_eq!(count(layout::SEQUENCE), documents.len() + conflicts.len());
            assert_eq!(count(&layout::prefix(COLLECTION, layout::VERSIONS)), documents.len());
            assert_eq!(count(layout::TRIES), 0);
        }
        conflicts.len()
    }

    fn check_join(&mut self) {
        for _ in 0..self.records.len() {
            let [a, b, c] = [(); 3].map(|()| self.random.choice(&self.records).unwrap());
            assert_eq!(a.join(b), b.join(a));
            assert_eq!(a.join(b).join(c), a.join(&b.join(c)));
            assert_eq!(a.join(a), *a);
        }
    }
}

#[test]
fn copies_converge_and_lose_nothing_silently() {
    let (mut conflicts, mut purges) = (0, 0);
    for seed in played::seeds(30) {
        println!("seed {seed}");
        let mut run = Run::new(seed);
        (0..STEPS).for_each(|_| run.step());
        conflicts += run.check();
        purges += run.purges;
        run.check_join();
    }
    assert!(conflicts > 0 && purges > 0, "{conflicts} conflicts, {purges} purges");
}
