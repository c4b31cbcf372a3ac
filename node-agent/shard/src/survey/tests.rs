//! Rounds on a real replica, with the catalog and the clock played by the test.

use std::collections::BTreeMap;
use std::ops::Range;

use ballast_control::OwnerId;
use ballast_control::catalog::{
    self, Catalog, Chunk, ChunkMap, Collection, Cut, Deed, Edit, KeyField, Namespace, Phase, Replication,
};
use ballast_control::key::{KeyRange, RangeSet};
use ballast_control::messages::ChunkReading;
use ballast_query::index::IndexSpec;
use ballast_query::{document, shard_key};
use bson::{RawDocumentBuf, rawdoc};

use super::*;
use crate::holding::{Holding, Index, Stage};
use crate::protocol::{Change, Statement};
use crate::tests::{COLLECTION, Shard, insert, select};

const SHARD: OwnerId = OwnerId(1);
const OTHER: OwnerId = OwnerId(2);
const PATH: &str = "a.k";

struct Surveyed {
    shard: Shard,
    surveyor: Surveyor,
    catalog: Arc<Catalog>,
    now: Instant,
    /// What the operator has heard, by lower bounds.
    heard: BTreeMap<Vec<u8>, ChunkReading>,
}

fn item(id: i32, key: i32) -> RawDocumentBuf {
    rawdoc! { "_id": id, "a": { "k": key }, "pad": "x".repeat(60) }
}

fn cut(key: i32) -> Cut {
    let mut encoded = Vec::new();
    shard_key(&[KeyField { path: PATH.into(), hashed: false }], &item(0, key), &mut encoded).unwrap();
    Cut { key: encoded, document: rawdoc! { "a.k": key }.into_bytes() }
}

fn value_of(cut: &Option<Cut>) -> Option<i32> {
    cut.as_ref().map(|cut| document(&cut.document).unwrap().get_i32(PATH).unwrap())
}

impl Surveyed {
    /// The shard has the keys below 100,000 in chunks that start at `starts`.
    fn new(keeps_id_layout: bool, starts: &[i32]) -> Self {
        fastrand::seed(1);
        let mut shard = Shard::new(PATH, false);
        if keeps_id_layout {
            let spec = Arc::new(IndexSpec::parse(&rawdoc! { "key": { "a.k": 1 }, "name": "k" }).unwrap());
            shard.ownership.indexes.push(Index { id: 2, spec, stage: Stage::Ready, is_layout: false });
            shard.ownership.keeps_id_layout = true;
        }
        let chunks = starts.iter().map(|&start| Chunk::new(cut(start), SHARD));
        let chunks = [Chunk::new(Cut::default(), SHARD)].into_iter().chain(chunks);
        let chunks = chunks.chain([Chunk::new(cut(100_000), OTHER)]).collect();
        let namespace = Namespace { database: "d".into(), collection: "c".into() };
        let mut catalog = Catalog::default();
        catalog.apply(Edit::PutCollection(Collection::new(
            COLLECTION,
            namespace,
            shard.ownership.shard_key.clone(),
            chunks,
        )));
        Self {
            shard,
            surveyor: Surveyor::new(SHARD),
            catalog: Arc::new(catalog),
            now: Instant::now(),
            heard: BTreeMap::new(),
        }
    }

    fn write(&mut self, statements: Vec<Statement>) {
        self.shard.write(None, statements);
        self.shard.commit();
    }

    fn insert(&mut self, ids: Range<i32>, key: impl Fn(i32) -> i32) {
        self.write(ids.map(|id| insert(item(id, key(id)))).collect());
    }

    fn read(&mut self, keys: impl Iterator<Item = i32>) {
        let holding = Holding::from(self.shard.ownership.clone());
        for key in keys {
            let wanted = RangeSet::from_iter([KeyRange::prefixed(&cut(key).key)]);
            self.shard.leader.meter.read(COLLECTION, &holding, &wanted);
        }
    }

    fn split(&mut self, key: i32) {
        let map = self.catalog.chunks(self.catalog.collection_with_id(COLLECTION).unwrap());
        let (edit, mut catalog) = (map.split(vec![cut(key)], Deed::default()).unwrap(), Catalog::clone(&self.catalog));
        catalog.apply(edit);
        self.catalog = Arc::new(catalog);
    }

    /// Gives the number of readings that it sent.
    fn round(&mut self) -> usize {
        self.now += INTERVAL;
        let redrawn = self.surveyor.follow(self.catalog.clone());
        let glimpse = self.surveyor.glimpse(redrawn, &mut self.shard.leader, &Arc::default());
        let surveys = self.surveyor.survey(glimpse, self.now).unwrap();
        let readings: Vec<_> = surveys.into_iter().flat_map(|survey| survey.chunks).collect();
        self.heard.extend(readings.iter().map(|reading| (reading.range.min.clone(), reading.clone())));
        readings.len()
    }

    fn settle(&mut self) {
        let rested = (0..40).any(|_| self.round() == 0 && self.surveyor.is_at_rest());
        assert!(rested, "the survey never comes to rest");
    }

    /// Runs `act` before each of enough rounds to count as sustained.
    fn sustain(&mut self, mut act: impl FnMut(&mut Self, i32)) {
        for round in 0..16 {
            act(self, round);
            self.round();
        }
    }

    /// The documents and the middle of each chunk.
    fn sizes(&self) -> Vec<(u64, Option<i32>)> {
        let size = item(0, 0).as_bytes().len() as u64;
        assert!(self.heard.values().all(|it| it.bytes == it.documents * size), "{:?}", self.heard);
        self.heard.values().map(|it| (it.documents, value_of(&it.middle))).collect()
    }

    fn first(&self) -> &ChunkReading {
        &self.heard[&Vec::new()]
    }
}

#[test]
fn every_chunk_of_the_shard_is_followed_through_writes_and_splits_in_both_layouts() {
    for keeps_id_layout in [false, true] {
        let mut it = Surveyed::new(keeps_id_layout, &[400]);
        assert_eq!((it.round(), it.sizes()), (2, vec![(0, None), (0, None)]), "before any request");
        it.insert(0..500, |id| 499 - id);
        it.settle();
        assert_eq!(it.sizes(), [(400, Some(200)), (100, Some(450))]);

        // Too few to have the chunk measured again.
        it.write(vec![Statement::Change(Box::new(Change::delete_all(select(rawdoc! { "a.k": { "$lt": 4 } }))))]);
        it.settle();
        assert_eq!(it.sizes(), [(396, Some(200)), (100, Some(450))]);

        it.split(100);
        assert_eq!(it.round(), 2, "only the halves are news");
        assert_eq!(it.sizes(), [(96, Some(52)), (300, Some(250)), (100, Some(450))]);
        it.surveyor.forget_sent();
        assert_eq!((it.round(), it.round()), (3, 0), "a new operator hears all, once");
        assert!(it.surveyor.bytes() > Some(it.heard.values().map(|reading| reading.bytes).sum()), "indexes count");
    }
}

#[test]
fn a_new_leader_estimates_a_large_chunk_closely() {
    for keeps_id_layout in [false, true] {
        let mut it = Surveyed::new(keeps_id_layout, &[]);
        it.insert(0..6000, |id| id * 7 % 6000);
        it.shard.leader.store.flush().unwrap();
        it.write(vec![Statement::Change(Box::new(Change::delete_all(select(rawdoc! { "a.k": { "$lt": 1000 } }))))]);
        it.round();
        let ChunkReading { documents, bytes, middle, .. } = it.first();
        let weighed = bytes / item(0, 0).as_bytes().len() as u64;
        assert!(documents.abs_diff(5000) <= 100 && weighed.abs_diff(5000) <= 100, "{documents}, {weighed}");
        assert!(value_of(middle).unwrap().abs_diff(3500) <= 150, "{:?}", value_of(middle));
    }
}

#[test]
fn documents_with_one_key_stay_together() {
    for keeps_id_layout in [false, true] {
        let mut it = Surveyed::new(keeps_id_layout, &[10]);
        it.insert(0..400, |id| if id < 200 { 5 } else { 20 });
        it.settle();
        assert_eq!(it.sizes(), [(200, None), (200, None)]);
        it.insert(400..402, |id| if id == 400 { 6 } else { 19 });
        it.settle();
        assert_eq!(it.sizes(), [(201, Some(6)), (201, Some(20))]);
    }
}

#[test]
fn sustained_load_has_a_middle_is_shared_by_a_split_and_fades() {
    let mut it = Surveyed::new(false, &[]);
    it.insert(0..1000, |id| id);
    it.settle();
    it.sustain(|it, _| it.read((0..400).map(|turn| 800 + turn % 200)));
    let (load, middle) = (it.first().load, value_of(&it.first().hot_middle).unwrap());
    assert!(load.abs_diff(1000) <= 200 && middle.abs_diff(900) <= 30 && !it.first().is_rising, "{load}, {middle}");
    it.split(900);
    it.round();
    assert!(it.heard.values().all(|half| half.load.abs_diff(load / 2) < 150), "{:?}", it.heard);
    it.settle();
    assert!(it.heard.values().all(|half| half.load == 0 && half.hot_middle.is_none()));

    it.sustain(|it, _| it.read([7; 400].into_iter()));
    assert!(it.first().load > 0 && it.first().hot_middle.is_none(), "one key cannot be shared");
}

#[test]
fn drift_is_the_latest_growth_outlasts_a_split_and_ends_soon_after_the_writes() {
    let mut it = Surveyed::new(false, &[]);
    let drift = |it: &Surveyed| it.heard.values().map(|it| it.drift).sum::<u64>() / item(0, 0).as_bytes().len() as u64;
    it.round();
    it.sustain(|it, round| it.insert(round * 30..(round + 1) * 30, |id| id));
    assert_eq!(drift(&it), 5 * 30);
    it.split(100);
    it.round();
    assert_eq!(drift(&it), 4 * 30);
    (0..4).for_each(|_| _ = it.round());
    assert_eq!(drift(&it), 0);
}

#[test]
fn a_shard_is_retired_only_while_it_drains_and_has_no_chunk_and_no_move() {
    let mut it = Surveyed::new(false, &[]);
    let mut is_retired_after = |edit: &dyn Fn(ChunkMap) -> Edit| {
        let edit = edit(it.catalog.chunks(it.catalog.collection_with_id(COLLECTION).unwrap()));
        Arc::make_mut(&mut it.catalog).apply(edit);
        it.round();
        it.surveyor.is_retired()
    };
    let drain = |is_draining| {
        let (name, durability) = (String::new(), ballast_control::Durability::Replicated);
        let replication = Replication { replicas: 1, min_in_sync: 1, durability };
        Edit::PutShard(catalog::Shard {
            id: SHARD,
            name,
            zone: None,
            tags: [].into(),
            is_draining,
            replication,
            kind: Default::default(),
        })
    };
    let end = |map: ChunkMap, phase| map.advance(map.migrations().next().unwrap(), phase, None, 0);
    assert!(!is_retired_after(&|_| drain(true)));
    assert!(!is_retired_after(&|map| map.begin_move(&[], OTHER, Deed::default()).unwrap()));
    assert!(is_retired_after(&|map| end(map, Phase::Done)));
    assert!(!is_retired_after(&|map| map.begin_move(&[], SHARD, Deed::default()).unwrap()));
    assert!(is_retired_after(&|map| end(map, Phase::Fail)));
    assert!(!is_retired_after(&|_| drain(false)));
}

#[test]
fn a_burst_is_no_load() {
    let mut it = Surveyed::new(false, &[]);
    it.sustain(|it, round| {
        assert!(it.heard.values().all(|reading| reading.load == 0));
        it.read(0..if round < 5 { 1000 } else { 0 });
    });
}

#[test]
fn keys_that_rise_or_fall_are_told_from_scattered_ones() {
    let jittering: fn(i32) -> i32 = |id| id + id * 7 % 20;
    let cases = [(jittering, true), (|id| -id, true), (|id| id * 37 % 101, false), (|id| id % 4 * 10_000 + id, false)];
    for (key, is_rising) in cases {
        let mut it = Surveyed::new(false, &[]);
        it.sustain(|it, round| it.insert(round * 30..(round + 1) * 30, key));
        assert_eq!((it.first().is_rising, it.first().hot_middle.is_some()), (is_rising, !is_rising), "{}", key(9));
    }
}

#[test]
fn a_message_holds_a_bounded_number_of_readings() {
    let survey = |count| Survey { collection: COLLECTION, shard: SHARD, chunks: vec![ChunkReading::default(); count] };
    let pages = pages(vec![survey(1), survey(2 * CHUNKS_PER_MESSAGE), survey(2)]);
    let counts: Vec<Vec<_>> = pages.iter().map(|page| page.iter().map(|it| it.chunks.len()).collect()).collect();
    assert_eq!(counts, [vec![1, CHUNKS_PER_MESSAGE - 1], vec![CHUNKS_PER_MESSAGE], vec![1, 2]]);
}
