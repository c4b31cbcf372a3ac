//! What two copies make of one change each, when neither has heard of the other's.

use ballast_query::Code;
use bson::{Decimal128, RawDocumentBuf, rawdoc};

use super::world::{COLLECTION, World};
use super::{change, insert};
use crate::layout;
use crate::merge::conflicts_of;
use crate::protocol::{Outcome, Retry, Statement, Upsert};

const RETRY: Option<Retry> = Some(Retry { session: [1; 16], transaction: 1 });

fn update(update: RawDocumentBuf) -> Statement {
    change(rawdoc! { "_id": 1 }, Some(update), Upsert::Nothing)
}

fn delete() -> Statement {
    change(rawdoc! { "_id": 1 }, None, Upsert::Nothing)
}

fn world_with(document: RawDocumentBuf) -> World {
    let mut world = World::new("_id", [0; 3]);
    world.write(0, None, insert(document));
    world.heal();
    world
}

/// The document, and the losers. A lost delete shows as an empty one.
fn healed(mut world: World) -> (Option<RawDocumentBuf>, Vec<RawDocumentBuf>) {
    world.heal();
    let loser = |kept: RawDocumentBuf| kept.get_document("document").map(ToOwned::to_owned).unwrap_or_default();
    let copy = &world.copies[2];
    (copy.documents(COLLECTION).pop(), copy.documents(conflicts_of(COLLECTION)).into_iter().map(loser).collect())
}

#[test]
fn the_later_change_wins_and_increments_add_up() {
    let (add, set) = (|n: i32| update(rawdoc! { "$inc": { "n": n } }), |n: i32| update(rawdoc! { "$set": { "n": n } }));
    let is = |n: i32| rawdoc! { "_id": 1, "n": n };
    let text = || (update(rawdoc! { "$set": { "n": "ten" } }), rawdoc! { "_id": 1, "n": "ten" });
    let cases = [
        (set(1), set(2), Some(is(2)), vec![is(1)]),
        (set(1), set(1), Some(is(1)), vec![]),
        (set(1), delete(), None, vec![is(1)]),
        (delete(), set(2), Some(is(2)), vec![rawdoc! {}]),
        (delete(), delete(), None, vec![]),
        (add(1), add(1), Some(is(12)), vec![]),
        (set(0), add(3), Some(is(3)), vec![]),
        (add(3), set(0), Some(is(3)), vec![]),
        (add(3), delete(), None, vec![is(13)]),
        (delete(), add(3), None, vec![is(13)]),
        (add(3), text().0, Some(text().1), vec![is(13)]),
        (add(i32::MAX - 10), add(1), Some(rawdoc! { "_id": 1, "n": 1_i64 << 31 }), vec![]),
    ];
    for (number, (earlier, later, document, losers)) in cases.into_iter().enumerate() {
        let mut world = world_with(is(10));
        world.write(0, None, earlier);
        world.write(1, None, later);
        assert_eq!(healed(world), (document, losers), "case {number}");
    }
}

#[test]
fn each_type_of_number_merges_and_an_overflow_is_kept() {
    let decimal = |text: &str| text.parse::<Decimal128>().unwrap();
    let mut world = world_with(rawdoc! { "_id": 1, "a": [{ "b": 0.5 }], "price": decimal("0.10") });
    for at in [0, 1, 0] {
        world.write(at, None, update(rawdoc! { "$inc": { "a.0.b": 0.25, "price": decimal("0.10") } }));
    }
    assert_eq!(healed(world), (Some(rawdoc! { "_id": 1, "a": [{ "b": 1.25 }], "price": decimal("0.40") }), vec![]));

    let mut world = world_with(rawdoc! { "_id": 1, "n": i64::MAX - 2 });
    world.write(0, None, update(rawdoc! { "$inc": { "n": 1 } }));
    world.write(1, None, update(rawdoc! { "$inc": { "n": 2 } }));
    assert_eq!(
        healed(world),
        (Some(rawdoc! { "_id": 1, "n": i64::MAX }), vec![rawdoc! { "_id": 1, "n": i64::MAX - 1 }])
    );
}

#[test]
fn a_slow_clock_does_not_put_a_write_before_one_that_it_has_seen() {
    let mut world = World::new("_id", [1000, 0, 0]);
    world.write(0, None, insert(rawdoc! { "_id": 1, "n": 1 }));
    world.send_all(0, 1);
    world.write(1, None, update(rawdoc! { "$set": { "n": 2 } }));
    assert_eq!(healed(world), (Some(rawdoc! { "_id": 1, "n": 2 }), vec![]));
}

#[test]
fn a_retry_on_another_copy_counts_once() {
    for has_heard in [false, true] {
        let cases = [
            (update(rawdoc! { "$inc": { "n": 5 } }), rawdoc! { "_id": 1, "n": 15 }),
            (update(rawdoc! { "$mul": { "n": 2 } }), rawdoc! { "_id": 1, "n": 20 }),
        ];
        for (statement, expected) in cases {
            let mut world = world_with(rawdoc! { "_id": 1, "n": 10 });
            world.write(0, RETRY, statement.clone());
            if has_heard {
                world.send_all(0, 1);
            }
            assert_eq!(world.write(1, RETRY, statement), Outcome::ONE_CHANGE);
            assert_eq!(healed(world), (Some(expected), vec![]));
        }
        let upsert = change(rawdoc! { "a": 1 }, Some(rawdoc! { "$set": { "b": 2 } }), Upsert::FromFilter);
        for statement in [insert(rawdoc! { "_id": 1 }), upsert] {
            let mut world = World::new("a", [0; 3]);
            let first = world.write(0, RETRY, statement.clone());
            if has_heard {
                world.send_all(0, 1);
            }
            assert_eq!(world.write(1, RETRY, statement), first);
            world.heal();
            assert_eq!([COLLECTION, conflicts_of(COLLECTION)].map(|it| world.copies[2].documents(it).len()), [1, 0]);
        }
    }
}

#[test]
fn a_retried_batch_does_not_run_a_statement_that_changed_nothing() {
    let set = |n: i32| update(rawdoc! { "$set": { "n": n } });
    let mut world = world_with(rawdoc! { "_id": 1, "n": 0 });
    let first = world.write_batch(0, RETRY, vec![set(0), set(1)]);
    world.send_all(0, 1);
    assert_eq!(world.write_batch(1, RETRY, vec![set(0), set(1)]), first);
    assert_eq!(healed(world), (Some(rawdoc! { "_id": 1, "n": 1 }), vec![]));

    let upsert = change(rawdoc! { "_id": 1 }, Some(rawdoc! { "$set": { "n": 0 } }), Upsert::FromFilter);
    let (mut world, batch) = (World::new("_id", [0; 3]), vec![update(rawdoc! { "$inc": { "n": 1 } }), upsert]);
    let first = world.write_batch(0, RETRY, batch.clone());
    world.send_all(0, 1);
    world.send_all(1, 2);
    assert_eq!(world.write_batch(2, RETRY, batch), first);
    assert_eq!(healed(world), (Some(rawdoc! { "_id": 1, "n": 0 }), vec![]));
}

#[test]
fn a_run_that_matched_nothing_takes_nothing_from_one_that_did() {
    let (mut world, add) = (World::new("_id", [1000, 0, 0]), update(rawdoc! { "$inc": { "n": 1 } }));
    world.write(1, None, insert(rawdoc! { "_id": 1, "n": 0 }));
    assert_eq!(world.write(0, RETRY, add.clone()), Outcome::NO_MATCH);
    assert_eq!(world.write(1, RETRY, add.clone()), Outcome::ONE_CHANGE);
    world.heal();
    assert_eq!([0, 1, 2].map(|at| world.write(at, RETRY, add.clone())), [Outcome::ONE_CHANGE; 3]);
    assert_eq!(healed(world), (Some(rawdoc! { "_id": 1, "n": 1 }), vec![]));
}

#[test]
fn an_absence_keeps_one_try_for_a_session_and_still_takes_back_a_doubled_increment() {
    let retry = |transaction| Some(Retry { session: [1; 16], transaction });
    let mut world = world_with(rawdoc! { "_id": 1, "n": 0 });
    for at in [2, 0] {
        world.write(at, retry(1), update(rawdoc! { "$inc": { "n": 1 } }));
    }
    for transaction in 2..20 {
        world.write(0, retry(transaction), update(rawdoc! { "$set": { "last": transaction } }));
        world.send_all(0, 1);
    }
    let held = |at: usize| [layout::TRIES, layout::SEQUENCE].map(|prefix| world.copies[at].pairs(prefix).len());
    assert_eq!([held(0), held(1)], [[2, 3], [1, 2]]);
    assert_eq!(healed(world), (Some(rawdoc! { "_id": 1, "n": 1, "last": 19_i64 }), vec![]));
}

#[test]
fn a_deleted_counter_adds_nothing_to_a_new_document() {
    for rounds in 0..3 {
        let (mut world, add) = (world_with(rawdoc! { "_id": 1, "n": 0 }), update(rawdoc! { "$inc": { "n": 50 } }));
        world.write(1, None, add.clone());
        world.heal();
        world.write(1, None, add);
        world.write(0, None, delete());
        (0..rounds).for_each(|_| world.heal_and_purge(0));
        let versions = world.copies[0].pairs(&layout::prefix(COLLECTION, layout::VERSIONS));
        assert_eq!(versions.is_empty(), rounds == 2);
        if rounds == 0 {
            world.heal();
        }
        world.write(0, None, insert(rawdoc! { "_id": 1, "n": 0 }));
        assert_eq!(healed(world), (Some(rawdoc! { "_id": 1, "n": 0 }), vec![rawdoc! { "_id": 1, "n": 100 }]));
    }
}

#[test]
fn a_tombstone_stays_for_a_copy_that_could_lose_it_with_its_log() {
    let mut world = world_with(rawdoc! { "_id": 1 });
    let flushed = [0, 1].map(|at| world.copies[at].latest());
    let uncovered = world.contents(2);
    world.write(0, None, delete());
    world.heal();
    for at in [0, 1] {
        assert!(world.purge_flushed(at, u64::MAX, flushed[at]));
    }
    world.resume_with(2, &uncovered);
    assert_eq!(healed(world), (None, vec![]));
}

#[test]
fn a_late_parcel_does_not_bring_back_a_document_whose_tombstone_has_gone() {
    let mut world = World::new("_id", [0; 3]);
    world.write(0, None, insert(rawdoc! { "_id": 1 }));
    let late = world.parcel(0, 2, usize::MAX);
    world.write(0, None, delete());
    world.heal();
    (0..3).for_each(|at| world.purge(at, u64::MAX));
    world.deliver(0, 2, &late);
    assert_eq!(healed(world), (None, vec![]));
}

#[test]
fn a_part_of_the_sequence_vouches_for_nothing() {
    let mut world = World::new("_id", [0; 3]);
    world.write(0, None, insert(rawdoc! { "_id": 1 }));
    let written = world.copies[0].latest();
    world.write(0, None, insert(rawdoc! { "_id": 2 }));
    world.write(0, None, update(rawdoc! { "$set": { "n": 1 } }));
    let part = world.parcel(0, 1, 1);
    world.deliver(0, 1, &part);
    assert!(world.copies[1].cursors[0].read > written && world.merged(0, 1) < written);
}

#[test]
fn what_cannot_be_merged_is_refused() {
    let mut world = World::new("home", [0; 3]);
    world.write(0, None, insert(rawdoc! { "_id": 1, "home": 1, "list": [1] }));
    for refused in [
        rawdoc! { "$inc": { "list.$[]": 1 } },
        rawdoc! { "$inc": { "n": f64::INFINITY } },
        rawdoc! { "$inc": { "home": 1 } },
        rawdoc! { "$set": { "home": 2 } },
    ] {
        let Outcome::Failed(error) = world.write(0, None, update(refused)) else { panic!("it ran") };
        assert!(error.code == Code::ILLEGAL_OPERATION && error.message.contains("AnyReplica"), "{error}");
    }
}
