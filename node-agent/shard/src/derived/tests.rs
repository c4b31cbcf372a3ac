//! Seeded topics, applied in any interleaving, with failovers and with keys that change hands.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use ballast_control::catalog::KeyField;
use ballast_control::key::{self, KeyRange, RangeSet};
use ballast_control::{Offset, OwnerId};
use ballast_query::{Value, document};
use bson::rawdoc;

use super::absorb::Absorption;
use super::seat::footing;
use super::*;
use crate::holding::Ownership;
use crate::layout::{self, DOCUMENTS};
use crate::overlay::Head;
use crate::played::{Shard, seeds};
use crate::protocol::{Failure, Output, Read, Selection};
use crate::store::Source;
use crate::write::Turn;

const COLLECTION: OwnerId = OwnerId(7);
const PARTITIONS: u32 = 3;
const IDS: i32 = 6;

type Topic = Vec<Vec<SourceRecord>>;

fn encoded(id: i32) -> Vec<u8> {
    let mut key = Vec::new();
    key::encode(Value::Int32(id), &mut key);
    key
}

fn lower_half() -> RangeSet {
    RangeSet::from_iter([KeyRange { min: Vec::new(), max: Some(encoded(IDS / 2)) }])
}

/// Each `_id` comes in every partition and under two keys, and clocks go backwards.
fn topic(random: &mut fastrand::Rng) -> Topic {
    let mut record = |offset| {
        let id = random.i32(0..IDS);
        let effect = match random.u8(..5) {
            0 => Effect::Delete,
            1 => Effect::Skip("bad".into()),
            _ => Effect::Put(rawdoc! { "_id": id, "n": random.i32(..) }),
        };
        let (timestamp, variant, shard_key) = (random.i64(0..8), random.u64(..2), encoded(id));
        let (tick, id) = (random.u32(..2), Some(rawdoc! { "_id": id }));
        SourceRecord { offset: Offset(offset), timestamp, tick, shard_key, id, variant, effect }
    };
    (0..PARTITIONS).map(|_| (0..20).map(&mut record).collect()).collect()
}

struct Derived {
    shard: Shard,
    ownership: Ownership,
    _dir: tempfile::TempDir,
}

impl Derived {
    fn new(keys: RangeSet) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let ownership = Ownership::new(vec![KeyField { path: "_id".into(), hashed: false }], keys);
        Self {
            shard: Shard::open(dir.path().join("a")),
            ownership: Ownership { is_derived: true, ..ownership },
            _dir: dir,
        }
    }

    fn footing(&self) -> Footing {
        let head = Head { overlay: &self.shard.replica.overlay, store: &self.shard.replica.store };
        footing(&head, COLLECTION, self.ownership.ranges.clone(), PARTITIONS).unwrap()
    }

    fn advance(&mut self, advance: Advance) -> Result<(), Failure> {
        self.shard.replica.holdings.insert(COLLECTION, Arc::new(self.ownership.clone().into()));
        let advance = Advance { keys: self.ownership.ranges.clone(), ..advance };
        let mut absorption = Absorption::new(COLLECTION, &advance);
        while self.shard.take_turn(OwnerId(1), &mut absorption, Instant::now())?.0 != Turn::Done {}
        Ok(())
    }

    fn read_on(&mut self, topic: &Topic, partition: u32, count: usize, completes: bool) {
        let from = self.footing().next[partition as usize];
        let records: Vec<_> = topic[partition as usize].iter().skip(from.0 as usize).take(count).cloned().collect();
        let stretch = Stretch { partition, from, to: from + records.len() as u64, records, ..Stretch::default() };
        self.advance(Advance { stretches: vec![stretch], completes, ..Advance::default() }).unwrap();
    }

    fn finish(&mut self, topic: &Topic) -> (BTreeMap<i32, i32>, u64) {
        (0..PARTITIONS).for_each(|partition| self.read_on(topic, partition, usize::MAX, partition == PARTITIONS - 1));
        self.shard.commit(usize::MAX);
        let stored = self.shard.replica.store.scan(&KeyRange::prefixed(&layout::prefix(COLLECTION, DOCUMENTS)));
        let pair = |bytes: &[u8]| ["_id", "n"].map(|name| document(bytes).unwrap().get_i32(name).unwrap()).into();
        (stored.map(|stored| pair(&stored.unwrap().1)).collect(), self.footing().skips.count)
    }

    fn serves(&self, ranges: RangeSet) -> bool {
        let read = Read::first(COLLECTION, 1, Selection { ranges, ..Selection::default() }, Output::Statistics, 0);
        check_built(&*self.shard.replica.store, &self.ownership, &read).is_ok()
    }
}

#[test]
fn any_interleaving_with_failovers_and_gained_keys_ends_like_a_replay() {
    for seed in seeds(25) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let topic = topic(random);
        let replayed = Derived::new(RangeSet::everything()).finish(&topic);
        let bad = topic.iter().flatten().filter(|record| matches!(record.effect, Effect::Skip(_)));
        assert_eq!(replayed.1, bad.count() as u64, "seed {seed}");
        let mut live = Derived::new(lower_half());
        for step in 0..30 {
            live.read_on(&topic, random.u32(..PARTITIONS), random.usize(..8), false);
            if random.u8(..4) == 0 {
                live.shard.fail_over(random.usize(..4));
            }
            if step == 12 {
                live.ownership.ranges = RangeSet::everything();
            }
        }
        assert_eq!(live.finish(&topic), replayed, "seed {seed}");
        assert_eq!(Progress::load(&*live.shard.replica.store, COLLECTION).unwrap().0.len(), 1, "seed {seed}");
    }
}

#[test]
fn only_keys_that_have_reached_the_end_are_served() {
    let (topic, mut derived) = (topic(&mut fastrand::Rng::with_seed(1)), Derived::new(lower_half()));
    derived.read_on(&topic, 0, 5, false);
    derived.shard.commit(usize::MAX);
    assert!(!derived.serves(lower_half()));
    derived.finish(&topic);
    derived.ownership.ranges = RangeSet::everything();
    assert!(derived.serves(lower_half()) && !derived.serves(RangeSet::everything()));
    derived.finish(&topic);
    assert!(derived.serves(RangeSet::everything()));
}

#[test]
fn only_a_first_build_may_begin_after_the_first_records() {
    let late = |from, may_start_late| {
        let stretch = Stretch { partition: 0, from: Offset(from), to: Offset(from + 1), ..Stretch::default() };
        Advance { stretches: vec![stretch], may_start_late, ..Advance::default() }
    };
    let is_gap = |result| matches!(result, Err(Failure::Error(error)) if error.code == Advance::GAP);
    let mut derived = Derived::new(RangeSet::everything());
    assert!(is_gap(derived.advance(late(5, false))));
    assert_eq!(derived.advance(late(5, true)), Ok(()));
    assert!(is_gap(derived.advance(late(7, true))));
}

#[test]
fn a_change_of_shard_key_within_a_millisecond_keeps_the_document() {
    let record = |offset, tick, effect| SourceRecord {
        offset: Offset(offset),
        timestamp: 5,
        tick,
        shard_key: encoded(1),
        id: Some(rawdoc! { "_id": 1 }),
        variant: 0,
        effect,
    };
    let put = |n: i32| Effect::Put(rawdoc! { "_id": 1, "n": n });
    let mut topic = vec![vec![record(0, 1, put(1)), record(1, 2, Effect::Delete)], vec![record(0, 2, put(2))], vec![]];
    for _ in 0..PARTITIONS {
        assert_eq!(Derived::new(RangeSet::everything()).finish(&topic).0, BTreeMap::from([(1, 2)]));
        topic.rotate_left(1);
    }
}

#[test]
fn it_stops_where_a_tombstone_of_what_it_has_read_may_have_been_purged() {
    // Each read is of ten offsets, from a log with this horizon that is cleaned this far.
    let cases: [(&[(u64, u64)], bool); 6] = [
        (&[(0, 0), (10, 50)], true),
        (&[(0, 0), (11, 50)], false),
        (&[(40, 50), (40, 50), (50, 90)], true),
        (&[(40, 50), (40, 90), (51, 90)], false),
        (&[(40, 50), (0, 0), (40, 50)], false),
        (&[(15, 15), (15, 15), (20, 90)], true),
    ];
    for (reads, goes_on) in cases {
        let (mut derived, mut outcome) = (Derived::new(RangeSet::everything()), Ok(()));
        for &(horizon, cleaned_to) in reads {
            assert_eq!(outcome, Ok(()), "given {reads:?}");
            let (from, horizon, cleaned_to) = (derived.footing().next[0], Offset(horizon), Offset(cleaned_to));
            let stretch = Stretch { from, to: from + 10, horizon, cleaned_to, ..Stretch::default() };
            outcome = derived.advance(Advance { stretches: vec![stretch], ..Advance::default() });
            derived.shard.commit(usize::MAX);
            derived.shard.fail_over(0);
        }
        let is_gap = matches!(outcome, Err(Failure::Error(error)) if error.code == Advance::GAP);
        let passed = (reads.len() as u64 - u64::from(!goes_on)) * 10;
        assert_eq!((is_gap, derived.footing().next[0]), (!goes_on, Offset(passed)), "given {reads:?}");
    }
}
