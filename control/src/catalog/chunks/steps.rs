//! What an edit of chunks does to its page.

use std::sync::Arc;

use super::segments::{
    Entry, RECORD_PAGE_BYTES, Recut, SEGMENT_PAGE_BYTES, Segment, SegmentId, bytes_of, intent_bytes, replace,
};
use super::{Chunk, ChunkError, Chunks, Happening, Migration, Phase, What};
use crate::Epoch;
use crate::catalog::{Catalog, Edit, Namespace, Page, PageId};
use crate::key::KeyRange;

const CHANGELOG_ENTRIES: usize = 256;
const CHANGELOG_BYTES: usize = 48 << 10;
/// At most what an entry takes besides its names, bounds and texts.
const HAPPENING_OVERHEAD: usize = 72;

/// Made by [`super::ChunkMap`]. Several from one map may be applied together, if no two concern the same chunk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChunkEdit {
    pub(super) home: Home,
    pub(super) step: Step,
    pub(super) happening: Option<Happening>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Home {
    Record(Namespace),
    Segment(PageId, SegmentId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// The chunks of a range.
    Replace(KeyRange, Vec<Chunk>),
    Intend(Migration),
    /// With the chunk as it is afterwards.
    End(Migration, Chunk),
    /// The steps of a recut, in their order. It gets its number when it is applied.
    Freeze(Recut),
    Copy(Arc<Segment>),
    Switch(u64, Vec<Entry>),
    Thaw(u64),
    Discard,
}

impl Edit {
    /// The migration that it begins.
    pub fn begun(&self) -> Option<&Migration> {
        let Self::Chunks(edit) = self else { return None };
        let Step::Intend(migration) = &edit.step else { return None };
        edit.happening.as_ref().filter(|_| migration.phase == Phase::Clone).map(|_| migration)
    }

    /// Whether it may be queued now. Pages land in any order, so a shard's next migration waits until the end of its
    /// last is stored. And many edits together could outgrow a page before any of its segments has left it.
    pub fn check(&self, stored: &Catalog, intended: &Catalog) -> Result<(), ChunkError> {
        let Self::Chunks(edit) = self else { return Ok(()) };
        let is_busy = |shard| stored.is_migrating(shard) || intended.is_migrating(shard);
        let page = intended.pages.get(&edit.page());
        let growth = match (&edit.step, self.begun()) {
            (_, Some(begun)) if is_busy(begun.donor) || is_busy(begun.recipient) => return Err(ChunkError::Moving),
            // However full splits have made a page, its chunks must be able to leave their shards.
            (_, Some(_)) if page.is_none_or(|page| page.migrations.is_empty()) => return Ok(()),
            (_, Some(begun)) => intent_bytes(&begun.range),
            (Step::Replace(_, chunks), _) if chunks.len() > 1 => bytes_of(&chunks[1..]),
            (Step::Freeze(Recut { range, merge: Some((merged, _)), .. }), _) => {
                intent_bytes(range) + intent_bytes(merged)
            }
            _ => return Ok(()),
        };
        let limit = if matches!(edit.home, Home::Record(_)) { RECORD_PAGE_BYTES } else { SEGMENT_PAGE_BYTES };
        let bytes = page.map_or(0, |page| page.chunk_bytes());
        if bytes + growth > limit { Err(ChunkError::Crowded) } else { Ok(()) }
    }
}

impl Home {
    pub(super) fn edit(self, step: Step, happening: Option<Happening>) -> Edit {
        Edit::Chunks(Box::new(ChunkEdit { home: self, step, happening }))
    }
}

impl ChunkEdit {
    /// It only makes way for the change that was asked for, which follows by itself.
    pub fn is_preparatory(&self) -> bool {
        matches!(self.step, Step::Freeze(_))
    }

    /// Gives a migration that this edit begins its id.
    pub fn number(&mut self, fresh: impl FnOnce() -> Epoch) {
        if let Step::Intend(migration) = &mut self.step
            && migration.id == Epoch::default()
        {
            migration.id = fresh();
            if let Some(Happening { what: What::Move { id, .. }, .. }) = &mut self.happening {
                *id = migration.id;
            }
        }
    }

    /// The phase that it takes a move to.
    pub fn move_phase(&self) -> Option<Phase> {
        if let What::Move { phase, .. } = self.happening.as_ref()?.what { Some(phase) } else { None }
    }

    pub(crate) fn page(&self) -> PageId {
        match &self.home {
            Home::Record(namespace) => PageId::of_collection(namespace),
            Home::Segment(page, _) => *page,
        }
    }

    pub(crate) fn apply(self, page: &mut Page) {
        page.chunk_edits += 1;
        if self.step.apply(&self.home, page).is_some()
            && let Some(happening) = self.happening
        {
            page.changelog.push_back(happening);
            let mut bytes: usize = page.changelog.iter().map(happening_bytes).sum();
            while page.changelog.len() > CHANGELOG_ENTRIES || bytes > CHANGELOG_BYTES {
                bytes -= page.changelog.pop_front().as_ref().map_or(0, happening_bytes);
            }
        }
    }
}

impl Step {
    /// `None` if what it concerns is gone.
    fn apply(self, home: &Home, page: &mut Page) -> Option<()> {
        let is_other = |old: &Migration, new: &Migration| old.id != new.id || old.donor != new.donor;
        match (self, home) {
            (Self::Replace(range, new), Home::Record(name)) => {
                _ = replace(&mut record(page, name)?.inline, &range, new)
            }
            (Self::Replace(range, new), Home::Segment(_, id)) => {
                let segment = Arc::make_mut(page.segments.get_mut(id)?);
                segment.bytes += bytes_of(&new);
                segment.bytes -= replace(&mut segment.chunks, &range, new);
            }
            (Self::Intend(migration), _) => {
                match home {
                    Home::Record(name) => _ = page.collections.get(name)?,
                    Home::Segment(_, id) => _ = page.segments.get(id)?,
                }
                page.migrations.retain(|old| is_other(old, &migration));
                page.migrations.push(migration);
            }
            (Self::End(migration, chunk), _) => {
                page.migrations.retain(|old| is_other(old, &migration));
                Self::Replace(migration.range, vec![chunk]).apply(home, page)?;
            }
            (Self::Freeze(recut), Home::Record(name)) => {
                let chunks = record(page, name).filter(|chunks| !chunks.is_frozen(&recut.range))?;
                chunks.recuts.push(Recut { number: chunks.next_recut, ..recut });
                chunks.next_recut += 1;
            }
            (Self::Copy(segment), Home::Segment(_, id)) => drop(page.segments.insert(*id, segment)),
            (Self::Switch(number, entries), Home::Record(name)) => {
                let chunks = record(page, name)?;
                let at = chunks.recuts.iter().position(|recut| recut.number == number)?;
                chunks.recuts[at].is_switched = true;
                let replaced = chunks.entries_over(&chunks.recuts[at].range);
                chunks.directory.splice(replaced, entries);
                chunks.inline.truncate(1);
                chunks.inline.shrink_to_fit();
            }
            (Self::Thaw(number), Home::Record(name)) => record(page, name)?.recuts.retain(|it| it.number != number),
            (Self::Discard, Home::Segment(_, id)) => {
                page.segments.remove(id);
                // Only a dropped collection leaves intents behind.
                let has_segment = |collection| page.segments.keys().any(|other| other.collection == collection);
                page.migrations.retain(|it| it.collection != id.collection || has_segment(it.collection));
            }
            (step, home) => unreachable!("{step:?} is not for {home:?}"),
        }
        Some(())
    }
}

fn record<'a>(page: &'a mut Page, name: &Namespace) -> Option<&'a mut Chunks> {
    Some(&mut page.collections.get_mut(name)?.chunks)
}

fn happening_bytes(Happening { namespace, min, max, what, .. }: &Happening) -> usize {
    let details = match what {
        What::Split(bounds) => bounds.iter().map(|bound| bound.len() + 3).sum(),
        What::Move { failure, .. } => failure.as_ref().map_or(0, String::len),
        What::Merge(_) => 0,
    };
    let names = namespace.database.len() + namespace.collection.len();
    HAPPENING_OVERHEAD + names + min.len() + max.as_ref().map_or(0, Vec::len) + details
}
