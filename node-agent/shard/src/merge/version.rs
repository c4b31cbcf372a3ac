//! What a copy knows of one document, and how two such records become one. No I/O.
//!
//! [`Record::join`] is commutative, associative and idempotent, so the order of arrival does not matter.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::tally::{self, Increments, Tallies};

/// Names a copy for as long as it has lost nothing. Random, so records of different shards merge too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Origin(pub(crate) u64);

/// Names one write. The time is its copy's cluster time, which is above that of all that the copy has merged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) time: u64,
    pub(crate) origin: Origin,
}

/// The writes to a document that something accounts for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Past {
    /// A version vector: the time of each origin's latest write.
    pub(super) seen: BTreeMap<Origin, u64>,
    pub(super) tallies: Tallies,
}

/// The highest wins. A write that only increments keeps its `edit`, since it can be added to any winner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Rank {
    pub(super) edit: Stamp,
    pub(super) write: Stamp,
}

/// The insert that a document goes back to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Birth {
    pub(super) time: u64,
    /// The fingerprint of a retryable insert.
    pub(super) statement: Option<u128>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Version {
    /// Of the winner, as is `birth`.
    pub(super) rank: Rank,
    pub(super) birth: Birth,
    /// Of all that has been merged.
    pub(super) past: Past,
    /// What the winner's writer knew, if that is less.
    base: Option<Past>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(super) version: Version,
    /// As the winner wrote it. `None` in a tombstone.
    pub(super) document: Option<Bytes>,
}

impl Past {
    pub(super) fn covers(&self, stamp: Stamp) -> bool {
        self.seen.get(&stamp.origin).is_some_and(|&time| time >= stamp.time)
    }

    fn join(&self, other: &Self) -> Self {
        let mut seen = self.seen.clone();
        for (&origin, &time) in &other.seen {
            seen.entry(origin).and_modify(|known| *known = time.max(*known)).or_insert(time);
        }
        Self { seen, tallies: tally::join(self, other) }
    }
}

impl Version {
    /// That of a write to what this version shows. `new` is the resulting document.
    pub(super) fn followed_by(mut self, stamp: Stamp, increments: &Increments, new: Option<&[u8]>) -> Self {
        self.past.seen.insert(stamp.origin, stamp.time);
        tally::count(&mut self.past.tallies, stamp, increments, new);
        let edit = if increments.are_all { self.rank.edit } else { stamp };
        Self { rank: Rank { edit, write: stamp }, base: None, ..self }
    }

    pub(super) fn latest_time(&self) -> u64 {
        self.past.seen.values().copied().max().unwrap_or(0)
    }

    fn base(&self) -> &Past {
        self.base.as_ref().unwrap_or(&self.past)
    }
}

impl Record {
    /// What clients see: the winner, with the increments that its writer did not know of.
    pub(super) fn shown(&self) -> Option<Bytes> {
        self.shown_under(&self.version.past).0
    }

    /// Also gives the increments that do not fit.
    fn shown_under(&self, past: &Past) -> (Option<Bytes>, Vec<Stamp>) {
        tally::add_unseen(self.document.clone(), self.version.base(), past)
    }

    pub(super) fn join(&self, other: &Self) -> Self {
        let (winner, loser) = self.ranked(other);
        let past = winner.version.past.join(&loser.version.past);
        let base = Some(winner.version.base()).filter(|base| **base != past).cloned();
        Self { version: Version { past, base, ..winner.version }, document: winner.document.clone() }
    }

    /// The one of two records that holds something which `joined`, their join, does not show and nobody overwrote.
    pub(super) fn loser<'a>(&'a self, other: &'a Self, joined: &Self) -> Option<&'a Self> {
        let (winner, loser) = self.ranked(other);
        let (known, edit, past) = (&winner.version.past, loser.version.rank.edit, &joined.version.past);
        let has_lost = if loser.document.is_none() {
            // A later insert contradicts no delete, and its copy may have purged the tombstone.
            !known.covers(edit) && winner.document.is_some() && winner.version.birth.time < edit.time
        } else {
            let (shown, misfits) = joined.shown_under(past);
            misfits.iter().any(|&stamp| !known.covers(stamp))
                || (!known.covers(edit) && loser.shown_under(past).0 != shown)
        };
        has_lost.then_some(loser)
    }

    /// The same version, having lost its `_id` to a document with another shard key.
    pub(super) fn ousted(&self) -> Self {
        Self { version: self.version.clone(), document: None }
    }

    /// The winner, and the other.
    fn ranked<'a>(&'a self, other: &'a Self) -> (&'a Self, &'a Self) {
        let order = |record: &'a Self| (record.version.rank, record.document.is_none(), record.document.as_deref());
        if order(self) >= order(other) { (self, other) } else { (other, self) }
    }
}
