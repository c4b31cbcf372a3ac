//! Copy 0 is cut off and replaced, and returns after the others have purged their tombstones.

use bson::{RawDocumentBuf, rawdoc};

use super::world::{COLLECTION, World};
use super::{change, insert};
use crate::merge::conflicts_of;
use crate::protocol::Upsert;

/// Copy 0 has inserted 1 and 2, and copy 1 has inserted 3. In the cut, copy 0 inserts 4 and increments `changed`, and
/// the others delete 1 and 3.
fn after_the_cut(changed: &[i32]) -> World {
    let mut world = World::new("_id", [0; 3]);
    for (at, id) in [(0, 1), (0, 2), (1, 3)] {
        world.write(at, None, insert(rawdoc! { "_id": id, "n": 0 }));
        world.heal();
    }
    world.write(0, None, insert(rawdoc! { "_id": 4, "n": 0 }));
    for &id in changed {
        world.write(0, None, change(rawdoc! { "_id": id }, Some(rawdoc! { "$inc": { "n": 1 } }), Upsert::Nothing));
    }
    for id in [1, 3] {
        world.write(1, None, change(rawdoc! { "_id": id }, None, Upsert::Nothing));
    }
    world.send_all(1, 2);
    (1..3).for_each(|at| world.purge(at, u64::MAX));
    world
}

/// The `_id` and `n` of the documents, and of the conflicts.
fn outcome(mut world: World, answers: &[Option<u64>]) -> [Vec<(i32, i32)>; 2] {
    world.bequeath(0, 1, answers);
    world.heal();
    let pair = |found: &RawDocumentBuf| {
        let document = found.get_document("document").unwrap_or(found);
        (document.get_i32("_id").unwrap(), document.get_i32("n").unwrap())
    };
    [COLLECTION, conflicts_of(COLLECTION)].map(|space| {
        let mut pairs: Vec<_> = world.copies[2].documents(space).iter().map(pair).collect();
        pairs.sort_unstable();
        pairs
    })
}

#[test]
fn a_change_of_a_deleted_document_is_kept_as_a_conflict() {
    let world = after_the_cut(&[1, 2, 3, 4]);
    let answers = [1, 2].map(|at| world.stored_read(0, at));
    assert_eq!(outcome(world, &answers), [[(2, 1), (4, 1)], [(1, 1), (3, 1)]]);
}

#[test]
fn siblings_that_have_restarted_are_sent_nothing_again() {
    let world = after_the_cut(&[]);
    let answers = [1, 2].map(|at| world.stored_read(0, at));
    assert_eq!(outcome(world, &answers), [vec![(2, 0), (4, 0)], vec![]]);
}

#[test]
fn a_copy_that_no_sibling_remembers_loses_nothing_and_revives_nothing() {
    assert_eq!(outcome(after_the_cut(&[2]), &[None, None]), [vec![(2, 1)], vec![(1, 0), (4, 0)]]);
}
