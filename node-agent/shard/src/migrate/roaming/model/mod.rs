//! Moves one range back and forth between two shards of copies, by the real steps, under seeded faults.
//!
//! A document is a bit, inserted once and deleted at most once, so no later write hides a lost one. Copies exchange
//! each record once, as their cursors do. Left out: versions, indexes, and damage to a log.

mod clients;
mod mover;
mod world;

use self::world::World;
use crate::played::seeds;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    AbsentDonorIsPassedOver,
    SealsBeforeTheDecision,
    OwnsWithNoLastPull,
    SealedCopyDropsRecords,
    LateRecordsAreKept,
    TombstonesGoDuringAMove,
    OldCatalogIsBelieved,
    ReplacementTrustsTheMap,
    CloneSkipsSiblings,
}

/// Gives the number of finished moves, or the first violation.
fn play(seed: u64, flaw: Option<Flaw>) -> Result<u32, &'static str> {
    let mut world = World::new(seed, flaw);
    (0..6000).try_for_each(|_| world.tick(true))?;
    world.heal();
    for _ in 0..20_000 {
        world.tick(false)?;
        if world.is_at_rest() {
            return world.check_end().map(|()| world.moves);
        }
    }
    Err("a move did not end")
}

#[test]
fn no_fault_in_a_move_among_copies_loses_or_revives_a_document() {
    let moves = seeds(150).map(|seed| play(seed, None).unwrap_or_else(|violation| panic!("seed {seed}: {violation}")));
    assert!(u64::from(moves.sum::<u32>()) > seeds(150).count() as u64, "too few moves were finished");
}

#[test]
fn the_model_of_moves_among_copies_notices_each_flaw() {
    let flaws = [
        Flaw::AbsentDonorIsPassedOver,
        Flaw::SealsBeforeTheDecision,
        Flaw::OwnsWithNoLastPull,
        Flaw::SealedCopyDropsRecords,
        Flaw::LateRecordsAreKept,
        Flaw::TombstonesGoDuringAMove,
        Flaw::OldCatalogIsBelieved,
        Flaw::ReplacementTrustsTheMap,
        Flaw::CloneSkipsSiblings,
    ];
    let first_catch = |flaw| (0..2000).find_map(|seed| Some((seed, play(seed, Some(flaw)).err()?)));
    let catches = flaws.map(|flaw| (flaw, first_catch(flaw)));
    println!("{catches:?}");
    assert!(catches.iter().all(|(_, catch)| catch.is_some()), "a flaw went unnoticed: {catches:?}");
}
