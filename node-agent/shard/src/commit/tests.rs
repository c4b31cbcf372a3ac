//! Commits whose collection changes meanwhile.

use std::sync::Arc;
use std::time::Instant;

use ballast_control::{Epoch, Offset, OwnerId};
use ballast_query::index::IndexSpec;
use bson::{RawDocumentBuf, rawdoc};
use futures::FutureExt;

use super::{Courier, Part, Prefix, Stepping, Table, insert_in_order};
use crate::budget::Budget;
use crate::draft::Draft;
use crate::entry::Operation;
use crate::execute::Execution;
use crate::holding::{Holding, Index, Ownership, Stage};
use crate::index::IndexChanges;
use crate::layout::{self, FIRST_INDEX};
use crate::machine::Replica;
use crate::protocol::*;
use crate::snapshot::Home;
use crate::store::Source;
use crate::write::{Job, Turn};
use ballast_control::key::RangeSet;

const COLLECTION: OwnerId = OwnerId(7);

fn txn(serial: u64) -> Txn {
    Txn { coordinator: OwnerId(1), epoch: Epoch::default(), serial }
}

fn write_of(statement: Statement) -> Write {
    Write::new(COLLECTION, 0, vec![(0, statement)])
}

/// Runs `test` on a shard with an index on `a`, where `arrival` is prepared for `txn(1)`.
fn with_arrival(arrival: RawDocumentBuf, test: impl FnOnce(&mut Draft<'_>)) {
    let dir = tempfile::tempdir().unwrap();
    let home = Home { path: dir.path().join("shard"), budget: Budget::new(1 << 30) };
    let mut replica = Replica::open(home, Arc::default()).unwrap();
    let spec = Arc::new(IndexSpec::parse(&rawdoc! { "key": { "a": 1 }, "name": "a_1" }).unwrap());
    let indexes = vec![Index { id: FIRST_INDEX, spec, stage: Stage::Ready, is_layout: false }];
    let ownership = Ownership { indexes, ..Ownership::new(Vec::new(), RangeSet::everything()) };
    replica.holdings.insert(COLLECTION, Arc::new(ownership.into()));
    replica.lead(OwnerId(2), Epoch::default(), Instant::now).unwrap();
    let mut draft = Draft::new(&mut replica, Offset(0), 0);
    let phase = Phase::Prepare { txn: txn(1), is_arrival: true };
    let prepare = Write { phase, ..write_of(Statement::Insert(arrival.into_bytes().into())) };
    assert_eq!(Execution::new(&prepare).turn(&mut draft), Ok(Turn::Done));
    test(&mut draft);
}

fn finish(draft: &mut Draft<'_>) -> Turn {
    Stepping::new(&Step::Finish(vec![(txn(1), 1)], Concern::default(), 0)).turn(draft).unwrap()
}

#[test]
fn a_write_that_waits_for_an_arrival_is_planned_after_it() {
    with_arrival(rawdoc! { "_id": 1, "a": [0, 9] }, |draft| {
        // Only an array matches, and the index has held none so far.
        let filter = rawdoc! { "a": { "$gt": 5, "$lt": 3 } }.into_bytes().into();
        let hint = Some(Hint::Pattern(rawdoc! { "a": 1 }.into_bytes().into()));
        let selection = Selection { filter, hint, ranges: RangeSet::everything(), ..Selection::default() };
        let write = write_of(Statement::Change(Box::new(Change::delete_all(selection))));
        let mut delete = Execution::new(&write);
        assert_eq!(delete.turn(draft), Ok(Turn::Blocked));
        assert_eq!(finish(draft), Turn::Done);
        while delete.turn(draft).unwrap() == Turn::More {}
        assert_eq!(delete.into_written().outcomes, [Outcome::ONE_CHANGE]);
    });
}

#[test]
fn no_prepared_insert_is_logged_after_a_drop() {
    with_arrival(rawdoc! { "_id": 1 }, |draft| {
        draft.log(COLLECTION, Operation::Hold(Holding::Dropped), IndexChanges::default(), None);
        assert_eq!(finish(draft), Turn::Blocked);
        assert_eq!(draft.head().scan(&layout::data(COLLECTION)).count(), 0);
    });
}

#[test]
fn several_collections_drain_at_once() {
    let (mut table, now, collections) = (Table::default(), Instant::now(), [OwnerId(1), OwnerId(2)]);
    for collection in collections {
        let part = Part { txn: txn(collection.0), collection, retry: None, is_arrival: false, inserts: Vec::new() };
        table.prepare(&part, Vec::new(), now);
        assert_eq!(table.admit_version(collection, now), Err(Failure::Blocked));
    }
    assert_eq!(collections.map(|collection| table.may_prepare(collection, now)), [false, false]);
    table.release(txn(1));
    assert_eq!(table.admit_version(OwnerId(1), now), Ok(()));
    assert_eq!(collections.map(|collection| table.may_prepare(collection, now)), [true, false]);
}

struct AfterDrop;

impl Courier for AfterDrop {
    async fn deliver(&self, _: OwnerId, _: &Write) -> Result<Written, Failure> {
        Holding::Dropped.ownership().map(|_| Written::default())
    }

    async fn step(&self, _: OwnerId, step: &Step) -> Result<Stepped, Failure> {
        let report = match step {
            Step::Begin => Report::Begun(txn(1)),
            Step::Close(..) => Report::Closed { cut: 0 },
            _ => Report::Done,
        };
        Ok(Stepped::from(report))
    }
}

#[test]
fn inserts_that_meet_a_drop_can_be_sent_again_without_receipts() {
    let insert = |number: u32| {
        let statements = vec![(number, Statement::Insert(rawdoc! { "_id": 1 }.into_bytes().into()))];
        (OwnerId(number.into()), Write::new(COLLECTION, 0, statements))
    };
    assert_eq!(insert_in_order(&AfterDrop, vec![insert(0), insert(1)]).now_or_never(), Some(Ok(Prefix::default())));
}
