//! What a copy's log says of a move, and what that means for the keys that it owns.

use ballast_control::catalog::{Migration, Phase};
use ballast_control::key::{KeyRange, RangeSet};
use ballast_control::{Epoch, OwnerId};
use serde::{Deserialize, Serialize};

use crate::holding::Ownership;
use crate::migrate::records::{Foreign, Passage, Stage, Transit};

/// The epoch of the latest replacement of each of the donor's copies.
pub(super) type Roster = Vec<Epoch>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Part {
    /// It still takes writes, and keeps its tombstones.
    Giving,
    /// With the roster of the recipient that asked for it.
    Sealed(Roster),
    Receiving,
    /// It keeps its tombstones, since other recipients may still pull older versions from the donors.
    Owning,
    Clearing,
}

/// Where a copy is in one move.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Footing {
    /// With an earlier one.
    Busy,
    Before,
    At(Part),
    Past,
}

impl Transit {
    pub(super) fn part(&self) -> Option<&Part> {
        if let Stage::Roaming(part) = &self.stage { Some(part) } else { None }
    }
}

pub(super) fn footing(last: Option<&Transit>, ownership: Option<&Ownership>, passage: &Passage) -> Footing {
    match last.map(|last| (&last.passage, last.part())) {
        Some((last, Some(part))) if last == passage => Footing::At(part.clone()),
        Some((last, _)) if last.id >= passage.id => Footing::Past,
        Some((_, Some(_))) => Footing::Busy,
        _ if ownership.is_some_and(|it| it.foreign.is_some()) => Footing::Busy,
        _ => Footing::Before,
    }
}

/// The move that a copy works on, and its part in it so far. A [`misfit`] becomes a move within the shard, which no
/// catalog lists.
pub(super) fn errand(
    last: Option<&Transit>,
    shard: OwnerId,
    intent: Option<&Migration>,
    misfit: impl FnOnce() -> Option<(OwnerId, KeyRange)>,
) -> Option<(Passage, Option<Part>)> {
    if let Some((open, part)) = last.and_then(|last| Some((&last.passage, last.part()?))) {
        return Some((open.clone(), Some(part.clone())));
    }
    let id = last.map(|last| last.passage.id).unwrap_or_default();
    let repair = misfit().map(|(collection, range)| Passage { id, collection, range, donor: shard, recipient: shard });
    Some((repair.or_else(|| intent.filter(|intent| intent.id > id).map(Passage::from))?, None))
}

/// Changes what a copy owns as it enters `part`, or with `None` as it ends.
pub(super) fn enter(ownership: &mut Ownership, passage: &Passage, from: Option<&Part>, part: Option<&Part>) {
    let range = &passage.range;
    match (from, part) {
        (_, Some(Part::Sealed(_))) => lend(ownership, range, passage.recipient),
        (_, Some(Part::Receiving)) => {
            set_apart(ownership, range, Foreign::Arriving);
            ownership.handed.take_if(|(handed, _)| handed.overlaps(range));
        }
        (_, Some(Part::Owning)) => ownership.gain(range),
        (_, Some(Part::Clearing)) => set_apart(ownership, range, Foreign::Orphaned),
        (Some(Part::Clearing), None) => ownership.foreign = None,
        (_, Some(Part::Giving) | None) => {}
    }
}

fn set_apart(ownership: &mut Ownership, range: &KeyRange, why: Foreign) {
    ownership.ranges = ownership.ranges.without(range);
    (ownership.foreign, ownership.counts_foreign) = (Some((range.clone(), why)), true);
}

fn lend(ownership: &mut Ownership, range: &KeyRange, recipient: OwnerId) {
    set_apart(ownership, range, Foreign::Lent);
    ownership.handed = Some((range.clone(), recipient));
}

/// For a copy that has just taken its ranges from the map. It may have replaced one that a decided move has finished
/// with, so it must take no write as a donor, and miss none as a recipient.
pub(crate) fn join_late<'a>(ownership: &mut Ownership, shard: OwnerId, moves: impl Iterator<Item = &'a Migration>) {
    for decided in moves.filter(|intent| intent.phase == Phase::Commit) {
        if decided.donor == shard {
            lend(ownership, &decided.range, decided.recipient);
        } else if decided.recipient == shard {
            set_apart(ownership, &decided.range, Foreign::Arriving);
        }
    }
}

/// A range on which a copy between moves differs from the map. It has joined too late for a move, or lost part of its
/// log. Or else its catalog is old.
pub(super) fn misfit(ownership: &Ownership, mapped: &RangeSet, intent: Option<&Migration>) -> Option<KeyRange> {
    let moving = intent.map(|intent| &intent.range);
    let decided = intent.filter(|intent| intent.phase == Phase::Commit).map(|intent| &intent.range);
    let beyond = |these: &RangeSet, those: &RangeSet| {
        let rest = those.ranges().iter().chain(moving).fold(these.clone(), |rest, range| rest.without(range));
        rest.ranges().first().cloned()
    };
    let left_over = ownership.foreign.as_ref().map(|(range, _)| range).filter(|&range| Some(range) != decided);
    left_over.cloned().or_else(|| beyond(mapped, &ownership.ranges)).or_else(|| beyond(&ownership.ranges, mapped))
}

impl From<Option<Part>> for Stage {
    fn from(part: Option<Part>) -> Self {
        part.map_or(Self::Ended(Ok(())), Self::Roaming)
    }
}
