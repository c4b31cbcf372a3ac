//! Writes and reads on a leader and a follower, with the log played by a list of batches.

use std::sync::Arc;
use std::time::Instant;

use ballast_control::catalog::KeyField;
use ballast_control::clock::wall_clock;
use ballast_control::{Offset, OwnerId};
use ballast_log::batch::{self, Header};
use ballast_query::Code;
use ballast_query::document;
use bson::{RawDocumentBuf, rawdoc};
use bytes::BytesMut;

use crate::budget::Budget;
use crate::draft::Draft;
use crate::execute::Execution;
use crate::gate::ARRIVAL_WAIT;
use crate::holding::{Holding, Ownership};
use crate::machine::Replica;
use crate::migrate::Foreign;
use crate::protocol::*;
use crate::snapshot::Home;
use crate::store::Source;
use crate::write::{Job, Turn};
use crate::{entry, layout, played, read, upkeep};
use ballast_control::key::{KeyRange, RangeSet};

pub(crate) const COLLECTION: OwnerId = OwnerId(7);
const ONE: Outcome = Outcome::ONE_CHANGE;
const NONE: Outcome = Outcome::NO_MATCH;

pub(crate) struct Shard {
    pub(crate) leader: Replica,
    follower: Replica,
    pub(crate) ownership: Ownership,
    uncommitted: Vec<BytesMut>,
    end: Offset,
    _dir: tempfile::TempDir,
}

impl Shard {
    pub(crate) fn new(path: &str, hashed: bool) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let open =
            |name| Replica::open(Home { path: dir.path().join(name), budget: Budget::new(1 << 30) }, Arc::default());
        let ownership = Ownership::new(vec![KeyField { path: path.into(), hashed }], everything());
        let (leader, follower) = (open("leader").unwrap(), open("follower").unwrap());
        Self { leader, follower, ownership, uncommitted: Vec::new(), end: Offset(0), _dir: dir }
    }

    fn append<T>(&mut self, fill: impl FnOnce(&mut Draft<'_>) -> T) -> T {
        self.leader.holdings.insert(COLLECTION, Arc::new(Holding::from(self.ownership.clone())));
        let mut draft = Draft::new(&mut self.leader, self.end, 0);
        let result = fill(&mut draft);
        if let Some(mut sealed) = draft.finish().unwrap() {
            batch::stamp(&mut sealed, self.end, 0);
            self.end = Header::parse(&sealed).unwrap().end_offset;
            self.uncommitted.push(sealed);
        }
        result
    }

    fn try_write(&mut self, transaction: Option<i64>, statements: Vec<Statement>) -> Result<Vec<Outcome>, Failure> {
        let retry = transaction.map(|transaction| Retry { session: [1; 16], transaction });
        let statements = (0..).zip(statements).collect();
        let write = Write { retry, ordered: true, ..Write::new(COLLECTION, 1, statements) };
        let mut execution = Execution::new(&write);
        while self.append(|draft| execution.turn(draft))? != Turn::Done {}
        Ok(execution.into_written().outcomes)
    }

    pub(crate) fn write(&mut self, transaction: Option<i64>, statements: Vec<Statement>) -> Vec<Outcome> {
        self.try_write(transaction, statements).unwrap()
    }

    pub(crate) fn commit(&mut self) {
        for sealed in self.uncommitted.drain(..) {
            for replica in [&mut self.leader, &mut self.follower] {
                replica.apply(&Header::parse(&sealed).unwrap(), &sealed).unwrap();
            }
        }
        self.leader.overlay.forget_below(self.end);
    }

    fn fail_over(&mut self) {
        self.commit();
        std::mem::swap(&mut self.leader, &mut self.follower);
    }

    /// Reads in very small steps, from alternating replicas.
    fn find(&self, filter: RawDocumentBuf) -> Vec<RawDocumentBuf> {
        let mut read = Read::first(COLLECTION, 1, select(filter), Output::Rows(Default::default()), 3);
        let mut found = Vec::new();
        for replica in [&self.leader, &self.follower].into_iter().cycle() {
            let (page, _) =
                read::step(&*replica.store, &self.ownership, &read, read::Pace { effort: 9000, until: None }).unwrap();
            found.extend(page.rows.into_iter().map(|row| document(&row.document).unwrap().to_owned()));
            let Some(resume) = page.resume else { break };
            read.resume = resume;
        }
        found
    }
}

fn everything() -> RangeSet {
    [KeyRange::default()].into_iter().collect()
}

pub(crate) fn select(filter: RawDocumentBuf) -> Selection {
    Selection { filter: filter.into_bytes().into(), ranges: everything(), ..Selection::default() }
}

pub(crate) fn insert(document: RawDocumentBuf) -> Statement {
    Statement::Insert(document.into_bytes().into())
}

fn update(filter: RawDocumentBuf, update: RawDocumentBuf, multi: bool, upsert: Upsert) -> Statement {
    let update = Some(Modification { spec: update.into_bytes().into(), is_pipeline: false, array_filters: None });
    Statement::Change(Box::new(Change { selection: select(filter), update, multi, upsert, ..Change::default() }))
}

fn increment(filter: RawDocumentBuf, multi: bool) -> Statement {
    update(filter, rawdoc! { "$inc": { "n": 1 } }, multi, Upsert::Nothing)
}

fn code(outcome: &Outcome) -> Option<Code> {
    if let Outcome::Failed(error) = outcome { Some(error.code) } else { None }
}

#[test]
fn writes_build_on_uncommitted_ones_which_reads_do_not_see() {
    for (path, hashed) in [("k", false), ("k", true), ("_id", false), ("_id", true)] {
        let mut shard = Shard::new(path, hashed);
        assert_eq!(shard.write(None, vec![insert(rawdoc! { "_id": 1, "k": 5 })]), [ONE]);
        let increments = vec![increment(rawdoc! { "_id": 1 }, false), increment(rawdoc! { "k": 5 }, false)];
        assert_eq!(shard.write(None, increments), [ONE, ONE]);
        let outcomes = shard.write(None, vec![insert(rawdoc! { "_id": 1.0, "k": 6 }), insert(rawdoc! { "_id": 2 })]);
        assert_eq!(outcomes.iter().map(code).collect::<Vec<_>>(), [Some(Code::DUPLICATE_KEY)]);
        assert_eq!(shard.find(rawdoc! {}), []);
        shard.commit();
        assert_eq!(shard.find(rawdoc! { "_id": { "$in": [0, 1] } }), [rawdoc! { "_id": 1, "k": 5, "n": 2 }]);
        let delete = Statement::Change(Box::new(Change { selection: select(rawdoc! {}), ..Change::default() }));
        assert_eq!(shard.write(None, vec![delete.clone(), delete, insert(rawdoc! { "_id": 1 })]), [ONE, NONE, ONE]);
    }
}

#[test]
fn a_long_update_changes_each_document_once() {
    let mut shard = Shard::new("k", false);
    shard.write(None, (0..1500).map(|id| insert(rawdoc! { "_id": id, "k": id % 7 })).collect());
    shard.commit();
    let outcomes = shard.write(None, vec![increment(rawdoc! { "k": { "$gt": 0 } }, true)]);
    assert_eq!(outcomes, [Outcome::Done { matched: 1285, changed: 1285 }]);
    assert!(shard.uncommitted.len() > 1, "it takes several turns");
    shard.commit();
    assert_eq!(shard.find(rawdoc! { "n": 1 }).len(), 1285);
}

#[test]
fn a_repeat_gets_the_first_answer_from_either_leader() {
    let mut shard = Shard::new("k", false);
    let mut statements = vec![increment(rawdoc! { "k": 1 }, false)];
    let upsert = update(rawdoc! { "k": 1 }, rawdoc! { "$inc": { "n": 1 } }, false, Upsert::FromFilter);
    statements.extend(vec![upsert; 300]);
    let first_part = shard.write(Some(4), statements[..200].to_vec());
    assert!(matches!(first_part[..3], [NONE, Outcome::Upserted(_), ONE]));
    assert_eq!(shard.write(Some(4), statements[..200].to_vec()), first_part);
    shard.fail_over();
    assert_eq!(shard.write(Some(4), statements.clone())[..200], first_part);
    shard.commit();
    assert_eq!(shard.find(rawdoc! { "n": 300 }).len(), 1);

    shard.write(Some(5), statements.clone());
    shard.commit();
    assert_eq!(shard.find(rawdoc! { "n": 601 }).len(), 1);
    let late = shard.try_write(Some(4), statements);
    assert!(matches!(late, Err(Failure::Error(error)) if error.code == Code::TRANSACTION_TOO_OLD));
}

#[test]
fn a_chosen_shard_stands_until_the_next_attempt() {
    let mut shard = Shard::new("k", false);
    let choice = |(attempt, shard)| Choice { attempt, shard: Some(OwnerId(shard)) };
    for (wanted, chosen) in [((0, 1), (0, 1)), ((0, 2), (0, 1)), ((1, 2), (1, 2)), ((0, 1), (1, 2))] {
        assert_eq!(shard.write(Some(1), vec![Statement::Choose(choice(wanted))]), [Outcome::Chose(choice(chosen))]);
        shard.fail_over();
    }
    assert_eq!(shard.write(Some(1), vec![insert(rawdoc! { "_id": 1 })]), [ONE], "a choice is not the write's outcome");
}

#[test]
fn receipts_expire_after_the_session_timeout() {
    let mut shard = Shard::new("k", false);
    shard.write(Some(1), vec![insert(rawdoc! { "_id": 1 })]);
    let range = KeyRange::prefixed(layout::RECEIPTS);
    for (minutes, pages) in [(29, 1), (31, 0)] {
        shard.append(|draft| upkeep::forget_expired(draft, &range, wall_clock() as u64 / 1000 + minutes * 60)).unwrap();
        shard.commit();
        assert_eq!(shard.follower.store.scan(&range).count(), pages);
    }
}

#[test]
fn a_shard_refuses_foreign_keys_changed_keys_and_huge_keys() {
    let mut shard = Shard::new("k", false);
    shard.write(None, vec![insert(rawdoc! { "_id": 1, "k": 1 })]);
    let moving = update(rawdoc! {}, rawdoc! { "$set": { "k": 2 } }, false, Upsert::Nothing);
    assert_eq!(code(&shard.write(None, vec![moving])[0]), Some(Code::ILLEGAL_OPERATION));
    let huge = "x".repeat(70_000);
    assert_eq!(code(&shard.write(None, vec![insert(rawdoc! { "_id": huge.as_str() })])[0]), Some(Code::KEY_TOO_LONG));
    assert_eq!(shard.find(rawdoc! { "_id": huge }), []);

    shard.ownership.ranges = [KeyRange::prefixed(&[0])].into_iter().collect();
    assert_eq!(shard.try_write(None, vec![insert(rawdoc! { "_id": 2, "k": 2 })]), Ok(vec![Outcome::Moved(Vec::new())]));
    assert_eq!(shard.try_write(None, vec![increment(rawdoc! {}, true)]), Ok(vec![Outcome::Moved(Vec::new())]));
}

#[test]
fn a_purge_erases_one_collection_alone() {
    for documents in [700, 1400] {
        let mut shard = Shard::new("k", false);
        shard.write(None, (0..documents).map(|id| insert(rawdoc! { "_id": id })).collect());
        shard.commit();
        let (store, neighbour) = (&shard.leader.store, layout::document(OwnerId(COLLECTION.0 + 1), b"k", b"i"));
        store.write(None, |batch| batch.set(&neighbour, Some(b"kept")));
        upkeep::purge(store, vec![layout::data(COLLECTION)]).unwrap();
        assert_eq!(store.scan(&layout::data(COLLECTION)).count(), 0);
        assert!(store.get(&neighbour).unwrap().is_some());
        assert_eq!(store.unflushed_bytes() == 0, documents > 1000, "only a large purge flushes");
    }
}

#[test]
fn a_batch_without_entries_keeps_the_stored_cluster_time() {
    let mut shard = Shard::new("k", false);
    shard.write(None, vec![insert(rawdoc! { "_id": 1 })]);
    let mut empty = entry::begin(0);
    batch::finish(&mut empty, 1, 0);
    batch::stamp(&mut empty, shard.end, 0);
    shard.uncommitted.push(empty);
    shard.commit();
    assert_eq!(shard.follower.store.position().cluster_time, shard.leader.cluster_time);
}

#[test]
fn a_write_waits_only_a_moment_for_a_range_that_is_arriving() {
    let dir = tempfile::tempdir().unwrap();
    let (mut shard, id, start) = (played::Shard::open(dir.path().join("shard")), OwnerId(1), Instant::now());
    let foreign = Some((KeyRange::default(), Foreign::Arriving));
    shard.replica.holdings.insert(COLLECTION, Arc::new(Ownership { foreign, ..Ownership::default() }.into()));
    let write = Write::new(COLLECTION, 0, vec![(0, insert(rawdoc! { "_id": 1 }))]);
    let mut execution = Execution::new(&write);
    assert_eq!(shard.take_turn(id, &mut execution, start), Ok((Turn::Blocked, false)));
    assert_eq!(shard.take_turn(id, &mut execution, start + ARRIVAL_WAIT), Ok((Turn::Done, false)));
    assert_eq!(execution.into_written().outcomes, [Outcome::Moved(Vec::new())]);
}
