use ballast_control::catalog::Sharding;
use ballast_control::messages::Verdict;
use ballast_query::Code;
use ballast_replication::{SnapshotSink, SnapshotSource};
use bson::rawdoc;

use super::super::run::{Run, check_unique};
use super::super::statistics;
use super::*;
use crate::holding::{Holding, Stage};
use crate::migrate::Foreign;
use crate::snapshot::{Home, Outgoing, Sink};
use crate::upkeep::purge;
use ballast_control::key::KeyRange;

impl Leader {
    /// Logs one run, and lets `meanwhile` write before each of its chunks. Tells whether it was the last.
    fn run(&mut self, id: u32, bytes: usize, mut meanwhile: impl FnMut(&mut Self)) -> Result<bool, Failure> {
        let watch = self.store.watch(&layout::prefix(COLLECTION, id));
        let index = self.ownership.index(id).unwrap();
        let mut run = Run::collect(&self.store.view(), COLLECTION, &self.ownership, index, bytes)?;
        loop {
            meanwhile(self);
            let chunk = run.next_chunk(&self.head(), &watch)?.unwrap();
            self.log(Vec::new(), chunk);
            if run.is_logged() {
                self.commit();
                return Ok(run.is_last);
            }
        }
    }

    fn advance(&mut self, id: u32) -> Stage {
        self.commit();
        self.ownership = self.ownership.advanced(id, None);
        self.ownership.index(id).unwrap().stage
    }

    fn entries(&self, id: u32) -> Vec<(Bytes, Bytes)> {
        let (view, range) = (self.store.view(), KeyRange::prefixed(&layout::prefix(COLLECTION, id)));
        view.scan(&range)
            .map(Result::unwrap)
            .map(|(key, value)| (key.slice(layout::DATA_PREFIX_BYTES..), value))
            .collect()
    }

    fn fill(&mut self, documents: impl IntoIterator<Item = RawDocumentBuf>) {
        documents.into_iter().for_each(|document| self.put(id_of(&document), Some(document)).unwrap());
        self.commit();
    }

    fn propose(&mut self, key: &[(&str, bool)]) -> Verdict {
        self.revise(|it| {
            let (shard_key, chunks_if_empty) = (key_fields(key), one_chunk());
            it.sharding = Some(Sharding { proposal: it.version, shard_key, is_unique: false, chunks_if_empty });
        });
        self.ownership.verdict.clone().unwrap().1
    }
}

fn code<T>(result: Result<T, Failure>) -> Option<Code> {
    if let Err(Failure::Error(error)) = result { Some(error.code) } else { None }
}

#[test]
fn a_build_amid_writes_flushes_and_restarts_gives_the_entries_that_writes_would() {
    let mut rng = fastrand::Rng::with_seed(11);
    let document = |id, rng: &mut fastrand::Rng| {
        let values = (0..rng.usize(..4)).map(|_| format!("{:0100}", rng.u8(..50)));
        rawdoc! { "_id": id, "a": bson::RawArrayBuf::from_iter(values) }
    };
    let mut leader = Leader::new(&[]);
    let kept = leader.add_index(rawdoc! { "key": { "a": 1 } });
    leader.fill((0..5000).map(|id| document(id, &mut rng)));
    let built = leader.add_index(rawdoc! { "key": { "a": 1 }, "sparse": true });
    let mut meanwhile = |leader: &mut Leader| {
        for turn in 0..300 {
            let id = rng.i32(0..5500);
            leader.put(id, rng.bool().then(|| document(id, &mut rng))).unwrap();
            if turn == 200 {
                leader.commit();
            }
        }
        if rng.u8(..3) == 0 {
            leader.store.flush().unwrap();
            while leader.store.compact().unwrap() {}
        }
    };
    assert!(!leader.run(built, 600_000, &mut meanwhile).unwrap());
    leader = leader.restart();
    while !leader.run(built, 600_000, &mut meanwhile).unwrap() {}
    assert_eq!(leader.advance(built), Stage::Ready);
    assert!(leader.entries(built) == leader.entries(kept));
    assert!(super::super::changes::marks(&leader.head(), COLLECTION, built).unwrap().is_multikey(0));

    leader = leader.restart();
    let totals = statistics(&leader.store.view(), COLLECTION, &leader.ownership).unwrap();
    let bytes: usize = leader.documents.values().map(|document| document.as_bytes().len()).sum();
    assert_eq!((totals.documents, totals.bytes), (leader.documents.len() as u64, bytes as u64));
    assert_eq!(totals.indexes[1].1, leader.entries(kept).iter().map(|(key, _)| key.len() as u64).sum::<u64>());
}

/// An index that writes have kept, and its twin, which is yet to be filled.
fn with_twin_indexes() -> (Leader, u32, u32) {
    let mut leader = Leader::new(&[]);
    let kept = leader.add_index(rawdoc! { "key": { "a": 1 } });
    leader.fill((0..3000).map(|id| rawdoc! { "_id": id, "a": format!("{id:0300}") }));
    let built = leader.add_index(rawdoc! { "key": { "a": 1 }, "sparse": true });
    (leader, kept, built)
}

/// Deletes and changes documents all along the index, and others in each round.
fn churn(leader: &mut Leader, round: i32) {
    for id in (2 * round..3000).step_by(100) {
        leader.put(id, None).unwrap();
        leader.put(id + 1, Some(rawdoc! { "_id": id + 1, "a": round })).unwrap();
    }
    leader.commit();
}

fn assert_complete(leader: &Leader, kept: u32, built: u32) {
    assert_eq!(leader.entries(built).len(), leader.documents.len());
    assert!(leader.entries(built) == leader.entries(kept));
    let totals = statistics(&leader.store.view(), COLLECTION, &leader.ownership).unwrap();
    assert_eq!(totals.documents, leader.documents.len() as u64);
}

#[test]
fn a_build_that_is_replayed_after_a_crash_brings_no_entry_back() {
    let (mut leader, kept, built) = with_twin_indexes();
    leader.store.flush().unwrap();
    let flushed = leader.store.flushed();
    assert!(leader.run(built, 64 << 20, |leader| churn(leader, 0)).unwrap());
    churn(&mut leader, 1);
    leader.advance(built);
    for round in 2..7 {
        leader.store.settle().unwrap();
        while leader.store.compact().unwrap() {}
        leader = leader.crash();
        assert_eq!(leader.store.flushed(), flushed);
        churn(&mut leader, round);
        assert_complete(&leader, kept, built);
    }
    assert_complete(&leader.restart(), kept, built);
}

#[test]
fn a_snapshot_from_the_middle_of_a_run_can_follow_the_build_or_take_it_over() {
    for takes_over in [false, true] {
        let (mut leader, kept, built) = with_twin_indexes();
        let dir = tempfile::tempdir().unwrap();
        let home = Home { path: dir.path().into(), budget: Budget::new(64 << 20) };
        let (mut round, mut outgoing) = (0, None);
        let meanwhile = |leader: &mut Leader| {
            round += 1;
            churn(leader, round);
            if round == 3 {
                outgoing = Some((Outgoing::new(leader.store.clone()), leader.documents.clone()));
            }
        };
        assert!(leader.run(built, 64 << 20, meanwhile).unwrap());
        let ((mut outgoing, documents), mut sink) = (outgoing.unwrap(), Sink { home: home.clone(), incoming: None });
        while let Some(part) = outgoing.next_part().unwrap() {
            sink.write(part).unwrap();
        }
        sink.finish().unwrap();
        leader.store = Arc::new(home.install(sink.incoming.unwrap()).unwrap());
        if takes_over {
            leader.committed.truncate(leader.store.position().applied.0 as usize);
            leader.documents = documents;
            churn(&mut leader, 20);
            assert!(leader.run(built, 64 << 20, |leader| churn(leader, 21)).unwrap());
        }
        leader.advance(built);
        assert_complete(&leader, kept, built);
    }
}

#[test]
fn a_later_write_hides_a_loaded_entry() {
    let mut leader = Leader::new(&[]);
    leader.fill((0..2000).map(|id| rawdoc! { "_id": id, "a": format!("{id:0100}") }));
    let id = leader.add_index(rawdoc! { "key": { "a": -1 } });
    assert!(leader.run(id, usize::MAX / 32, |_| {}).unwrap());
    assert_eq!(leader.entries(id).len(), 2000);
    leader.put(5, None).unwrap();
    leader.advance(id);
    assert_eq!(leader.entries(id).len(), 1999);
}

#[test]
fn a_unique_build_finds_a_duplicate_that_a_write_added_meanwhile() {
    let mut leader = Leader::new(&[]);
    leader.fill((0..50).map(|id| rawdoc! { "_id": id, "a": [id, id] }));
    let id = leader.add_index(rawdoc! { "key": { "a": 1 }, "unique": true });
    assert!(leader.run(id, 1 << 20, |leader| leader.put(99, Some(rawdoc! { "_id": 99, "a": 30 })).unwrap()).unwrap());
    assert_eq!(leader.advance(id), Stage::Checking);
    assert_eq!(code(leader.put(98, Some(rawdoc! { "_id": 98, "a": 4 }))), Some(Code::DUPLICATE_KEY));
    let check = |leader: &Leader| {
        let (mut from, index) = (Some(Vec::new()), leader.ownership.index(id).unwrap());
        while let Some(key) = from {
            from = check_unique(&leader.store.view(), COLLECTION, &leader.ownership, index, (key, 1))?;
        }
        Ok(())
    };
    let Err(Failure::Error(error)) = check(&leader) else { panic!("the duplicate was missed") };
    assert_eq!(error.message, "E11000 duplicate key error collection: d.c index: 2 dup key: { a: 30 }");
    leader.put(99, None).unwrap();
    leader.commit();
    assert_eq!(check(&leader), Ok(()));
}

#[test]
fn documents_that_have_left_fail_no_build() {
    let mut leader = Leader::new(&[]);
    let numbers = || bson::RawArrayBuf::from_iter(0..20_000);
    leader.fill((0..2).map(|id| rawdoc! { "_id": id, "a": 1, "b": 1 }));
    leader.fill([rawdoc! { "_id": 2, "a": [1], "b": [2] }, rawdoc! { "_id": 3, "a": numbers(), "b": "x".repeat(900) }]);
    let id = leader.add_index(rawdoc! { "key": { "a": 1, "b": 1 }, "unique": true });
    leader.ownership.ranges = RangeSet::default();
    leader.ownership.foreign = Some((KeyRange::default(), Foreign::Lent));
    assert_eq!(leader.ownership.next_build(), Err(Failure::Blocked));

    leader.ownership.foreign = Some((KeyRange::default(), Foreign::Orphaned));
    assert_eq!(leader.ownership.next_build(), Ok(leader.ownership.index(id)));
    assert_eq!(leader.run(id, 64 << 20, |_| {}), Ok(true));
    let (mut from, index) = (Some(Vec::new()), leader.ownership.index(id).unwrap());
    while let Some(key) = from {
        from = check_unique(&leader.store.view(), COLLECTION, &leader.ownership, index, (key, usize::MAX)).unwrap();
    }
}

#[test]
fn an_index_like_the_layout_has_no_entries_and_is_still_unique() {
    let mut leader = Leader::new(&[("k", false)]);
    let id = leader.add_index(rawdoc! { "key": { "k": 1 }, "unique": true });
    leader.put(1, Some(rawdoc! { "_id": 1, "k": 5 })).unwrap();
    assert_eq!(code(leader.put(2, Some(rawdoc! { "_id": 2, "k": 5.0 }))), Some(Code::DUPLICATE_KEY));
    leader.fill([rawdoc! { "_id": 1, "k": 5, "n": 1 }]);
    assert_eq!(leader.entries(id), []);
}

#[test]
fn an_update_beside_the_keys_changes_no_entry() {
    let mut leader = Leader::new(&[]);
    leader.add_index(rawdoc! { "key": { "a": 1 }, "unique": true });
    leader.fill([rawdoc! { "_id": 1, "a": [1, 2] }]);
    leader.put(1, Some(rawdoc! { "_id": 1, "a": [2, 1.0], "n": 1 })).unwrap();
    assert_eq!(leader.uncommitted[0].1.weight(), 0);
}

#[test]
fn a_purge_takes_dropped_indexes_alone() {
    let mut leader = Leader::new(&[]);
    let ids = ["a", "b", "c"].map(|path| {
        leader
            .add_index(rawdoc! { "key": RawDocumentBuf::from_iter([(bson::raw::CString::try_from(path).unwrap(), 1)]) })
    });
    leader.fill((0..600).map(|id| rawdoc! { "_id": id }));
    assert!(!Holding::from(leader.ownership.clone()).leaves_garbage());
    leader.revise(|collection| collection.indexes.retain(|index| index.id == ids[1]));
    purge(&leader.store, Holding::from(leader.ownership.clone()).garbage(COLLECTION)).unwrap();
    assert_eq!([layout::DOCUMENTS, ids[0], ids[1], ids[2]].map(|id| leader.entries(id).len()), [600, 0, 600, 0]);
}

#[test]
fn an_empty_collection_takes_its_shard_key_as_layout_and_refuses_older_routes() {
    let mut leader = Leader::new(&[]);
    leader.add_index(rawdoc! { "key": { "k": 1 } });
    assert_eq!(leader.propose(&[("k", false)]), Verdict::Empty);
    assert!(leader.ownership.indexes[0].is_layout);
    let admits_latest =
        |leader: &Leader| Holding::from(leader.ownership.clone()).admit(leader.collection.version).is_ok();
    assert!(!admits_latest(&leader));
    leader.add_index(rawdoc! { "key": { "a": 1 } });
    assert!(!admits_latest(&leader), "the catalog changed, but has not heard the verdict");
    leader.revise(|it| it.shard_key = it.sharding.take().unwrap().shard_key);
    assert!(admits_latest(&leader));
    assert_eq!(leader.ownership.oldest_version, leader.collection.version);
}

#[test]
fn a_filled_collection_needs_an_index_without_arrays_and_keeps_its_layout() {
    let mut leader = Leader::new(&[]);
    leader.add_index(rawdoc! { "key": { "k": 1, "a": 1 } });
    leader.add_index(rawdoc! { "key": { "a": 1 } });
    leader.fill((0..10).map(|id| rawdoc! { "_id": id, "k": id % 2, "a": [id] }));
    assert!(matches!(leader.propose(&[("a", false)]), Verdict::Refused(72, _)));
    assert!(matches!(leader.propose(&[("b", false)]), Verdict::Refused(72, _)));
    assert_eq!(leader.propose(&[("k", false)]), Verdict::Filled);
    let mut one = Vec::new();
    key::encode(ballast_query::Value::Int32(1), &mut one);
    leader.ownership.ranges = [KeyRange { min: one, max: None }].into_iter().collect();
    let selection = Selection { ranges: leader.ownership.ranges.clone(), ..select(&rawdoc! {}) };
    assert_eq!(leader.find(&leader.head(), &selection, 5000), [1, 3, 5, 7, 9]);
}
