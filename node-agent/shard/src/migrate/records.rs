//! What a migration keeps in a shard's log.

use std::ops::{Add, Neg};
use std::sync::Arc;

use ballast_control::catalog::Migration;
use ballast_control::key::KeyRange;
use ballast_control::{Epoch, OwnerId};
use ballast_query::{Code, Error};
use serde::{Deserialize, Serialize};

use crate::derived::Progress;
use crate::draft::Draft;
use crate::entry::Operation;
use crate::holding::{Holding, Ownership};
use crate::index::IndexChanges;
use crate::protocol::Failure;
use crate::store::Totals;

/// What never changes about a migration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Passage {
    pub(super) id: Epoch,
    pub(super) collection: OwnerId,
    pub(super) range: KeyRange,
    pub(super) donor: OwnerId,
    pub(super) recipient: OwnerId,
}

/// A shard's latest migration. It stays after its end, so that older ones are refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Transit {
    pub(super) passage: Passage,
    pub(super) stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Stage {
    Giving,
    /// Only the recipient can end it now.
    HandedOver(Handover),
    /// The hidden copy is that of this session.
    Receiving {
        session: u64,
        attempt: u32,
    },
    /// The recipient has decided, and the donor may not know it yet.
    Telling(Ending),
    /// This shard's copy is being deleted.
    Clearing(Ending),
    Ended(Ending),
    /// Of a copy of a shard without a leader.
    Roaming(super::roaming::Part),
}

/// That the recipient owns the range, or why it never will.
pub(super) type Ending = Result<(), String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Handover {
    pub(super) session: u64,
    pub(super) weight: Weight,
    /// The donor vouches for the documents under all indexes below this one.
    pub(super) next_index: u32,
    pub(super) cluster_time: u64,
    /// See [`crate::publication::Outboxes::ends`].
    pub(super) outbox_ends: Vec<(String, u64)>,
    /// Of a derived collection.
    pub(super) offsets: Progress,
}

/// Why a shard stores documents of a range that it does not own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Foreign {
    Arriving,
    /// Handed over, but the recipient may still decline.
    Lent,
    Orphaned,
}

/// What some documents add to the totals of the shard that owns them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Weight {
    pub(crate) documents: Totals,
    pub(crate) locator_bytes: i64,
}

impl Weight {
    pub(super) fn of(locator: &[u8], document: &[u8]) -> Self {
        Self { documents: Totals { count: 1, bytes: document.len() as i64 }, locator_bytes: locator.len() as i64 }
    }
}

impl Add for Weight {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            documents: self.documents.plus(other.documents),
            locator_bytes: self.locator_bytes + other.locator_bytes,
        }
    }
}

impl Neg for Weight {
    type Output = Self;

    fn neg(self) -> Self {
        Self { documents: Totals::default().minus(self.documents), locator_bytes: -self.locator_bytes }
    }
}

impl From<&Migration> for Passage {
    fn from(Migration { id, collection, range, donor, recipient, .. }: &Migration) -> Self {
        Self { id: *id, collection: *collection, range: range.clone(), donor: *donor, recipient: *recipient }
    }
}

impl Transit {
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended(_))
    }
}

/// Where a shard is in one migration.
pub(super) enum Place {
    Before,
    At(Stage),
    /// It has logged a later one.
    Past,
}

impl Passage {
    /// Gives `Blocked` until all that could change the answer is committed, and while an earlier migration goes on.
    pub(super) fn place(&self, draft: &Draft<'_>) -> Result<Place, Failure> {
        match draft.transit()? {
            _ if draft.is_changing(self.collection) => Err(Failure::Blocked),
            Some(transit) if transit.passage.id > self.id => Ok(Place::Past),
            Some(transit) if transit.passage.id == self.id => Ok(Place::At(transit.stage.clone())),
            Some(transit) if !transit.has_ended() => Err(Failure::Blocked),
            _ => Ok(Place::Before),
        }
    }

    /// Stops the work of a stage that is over.
    pub(super) fn expect(&self, draft: &Draft<'_>, stage: &Stage) -> Result<(), Failure> {
        if matches!(self.place(draft)?, Place::At(now) if now == *stage) { Ok(()) } else { Err(Failure::Unavailable) }
    }

    pub(super) fn holding(&self, draft: &Draft<'_>) -> Result<Arc<Holding>, Failure> {
        draft.holding(self.collection).ok_or(Failure::Unavailable)
    }

    pub(super) fn log(&self, draft: &mut Draft<'_>, stage: Stage) {
        let transit = Box::new(Transit { passage: self.clone(), stage });
        draft.log_migration(self.collection, Operation::Transit(transit), IndexChanges::default());
    }

    /// Logs a change of what the shard holds, and of its totals, unless it holds nothing.
    pub(super) fn revise(&self, draft: &mut Draft<'_>, gain: Weight, change: impl FnOnce(&mut Ownership)) {
        let holding = draft.holding(self.collection);
        let Some(Holding::Owns(old)) = holding.as_deref() else { return };
        let mut new = old.clone();
        change(&mut new);
        if new != *old {
            draft.log_migration(self.collection, Operation::Hold(Holding::Owns(new)), IndexChanges::of_weight(gain));
        }
    }
}

/// Ends a migration for good.
pub(super) fn refusal(reason: impl Into<String>) -> Failure {
    Error::new(Code::ILLEGAL_OPERATION, reason).into()
}
