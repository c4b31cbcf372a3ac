//! Deletes a shard's copy of a range that it does not own.

use std::ops::ControlFlow;

use ballast_control::key::KeyRange;
use ballast_query::document;

use super::copies::{Copies, TURN_BYTES};
use super::post::Turned;
use super::records::{Passage, Stage};
use super::source::Sieve;
use crate::draft::Draft;
use crate::entry::Operation;
use crate::holding::Ownership;
use crate::index::IndexChanges;
use crate::layout;
use crate::protocol::Failure;
use crate::store::Source;

const DOCUMENTS_PER_TURN: usize = if cfg!(test) { 3 } else { 512 };

pub(super) struct Sweep<'a> {
    passage: &'a Passage,
    stage: &'a Stage,
    /// The first key that it has not looked at.
    next: Vec<u8>,
}

impl<'a> Sweep<'a> {
    /// `stage` must be committed, so that the store has every run of the copy.
    pub(super) fn new(passage: &'a Passage, stage: &'a Stage) -> Self {
        Self { passage, stage, next: Vec::new() }
    }

    pub(super) fn turn(&mut self, draft: &mut Draft<'_>) -> Turned<()> {
        self.passage.expect(draft, self.stage)?;
        let holding = draft.holding(self.passage.collection);
        // The documents of a dropped collection go with it.
        if let Some(ownership) = holding.as_ref().and_then(|it| it.ownership().ok()).filter(|it| it.foreign.is_some())
            && !self.delete_some(draft, ownership)?
        {
            return Ok(None);
        }
        crate::derived::discard(draft, self.passage.collection, &self.passage.range)?;
        let parked = KeyRange::prefixed(layout::PARKED);
        if draft.head().visit(&parked, false, |_, _| ControlFlow::Break(()))?.is_break() {
            draft.log_migration(self.passage.collection, Operation::Erase(parked), IndexChanges::default());
        }
        Ok(Some(()))
    }

    /// Tells whether that was all.
    fn delete_some(&mut self, draft: &mut Draft<'_>, ownership: &Ownership) -> Result<bool, Failure> {
        let (collection, sieve) = (self.passage.collection, Sieve::new(ownership, &self.passage.range));
        let has_entries = ownership.indexes_ids() || ownership.indexes.iter().any(|index| !index.is_layout);
        // A build would go on to log entries for what is erased.
        if ownership.ranges.is_empty() && ownership.settled_version().is_some() && self.next.is_empty() {
            let emptied = IndexChanges::of_emptying(&draft.view(), collection, ownership)?;
            draft.log_migration(collection, Operation::Erase(layout::contents(collection)), emptied);
            return Ok(true);
        }
        if sieve.is_contiguous() && !has_entries {
            draft.log_migration(collection, Operation::Erase(sieve.keys(collection)), IndexChanges::default());
            return Ok(true);
        }
        let mut rest = sieve.keys(collection);
        rest.min = rest.min.max(self.next.clone());
        let (mut found, mut bytes) = (Vec::new(), 0);
        for pair in draft.head().scan(&rest).take(DOCUMENTS_PER_TURN) {
            let (key, stored) = pair?;
            bytes += stored.len();
            found.push((key, stored));
            if bytes >= TURN_BYTES {
                break;
            }
        }
        let mut copies = Copies { draft, collection, ownership };
        for (key, stored) in &found {
            if sieve.passes(stored)? {
                copies.change(Some(document(stored)?), None)?;
            }
            self.next = [key, &[0][..]].concat();
            // Index entries can take far more than their documents.
            if copies.draft.bytes() >= TURN_BYTES {
                break;
            }
        }
        Ok(found.is_empty())
    }
}
