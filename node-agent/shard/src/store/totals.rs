//! Counts and sizes. Writes add to them in memory, and each flush stores the sums with the position that they belong to.

use std::io;

use ballast_control::OwnerId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Batch, Source, State, Store};
use crate::entry::{decode, encode};
use crate::layout::{self, DOCUMENTS, Note};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub(crate) count: i64,
    pub(crate) bytes: i64,
}

/// What has been added for each collection and index since the sums were stored.
pub(super) type Unsettled = FxHashMap<(OwnerId, u32), Totals>;

/// The latest range that came or went as a whole.
#[derive(Clone, Copy)]
pub(super) struct Shift {
    collection: OwnerId,
    documents: Totals,
    /// The last before it.
    moment: u64,
}

impl Totals {
    pub(crate) fn minus(self, other: Self) -> Self {
        Self { count: self.count - other.count, bytes: self.bytes - other.bytes }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self { count: self.count + other.count, bytes: self.bytes + other.bytes }
    }
}

impl Batch<'_> {
    /// Keeps this change of the totals from earlier views, whose readers go by the earlier ranges.
    pub(crate) fn note_shift(&mut self, collection: OwnerId, documents: Totals) {
        if documents != Totals::default() {
            self.state.shift = Some(Shift { collection, documents, moment: self.state.moment });
        }
    }

    pub(crate) fn add(&mut self, collection: OwnerId, index: u32, change: Totals) {
        if change != Totals::default() {
            let totals = self.state.totals.entry((collection, index)).or_default();
            *totals = totals.plus(change);
        }
    }
}

impl Store {
    pub(super) fn latest_totals(&self, collection: OwnerId, index: u32, moment: u64) -> io::Result<Totals> {
        let state = self.state.lock();
        let unseen = state.shift.filter(|it| (it.collection, DOCUMENTS) == (collection, index) && it.moment >= moment);
        Ok(self.totals_in(&state, collection, index)?.minus(unseen.map(|it| it.documents).unwrap_or_default()))
    }

    fn totals_in(&self, state: &State, collection: OwnerId, index: u32) -> io::Result<Totals> {
        let stored = self.get(&layout::note(collection, index, Note::Totals))?;
        let stored: Totals = stored.map(|stored| decode(&stored)).transpose()?.unwrap_or_default();
        Ok(stored.plus(state.totals.get(&(collection, index)).copied().unwrap_or_default()))
    }

    pub(super) fn settle_totals(&self, state: &mut State) -> io::Result<()> {
        for (collection, index) in state.totals.keys().copied().collect::<Vec<_>>() {
            let sum = encode(&self.totals_in(state, collection, index)?);
            let key = layout::note(collection, index, Note::Totals);
            state.gaps.fill(&key);
            self.tree.set(&key, Some(sum.into()));
            state.moment += 1;
            state.totals.remove(&(collection, index));
        }
        Ok(())
    }
}
