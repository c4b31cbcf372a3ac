//! How much of its topic a shard has applied to which keys.

use std::io;

use ballast_control::key::{KeyRange, RangeSet};
use ballast_control::{Offset, OwnerId};
use serde::{Deserialize, Serialize};

use super::absorb::Stretch;
use crate::draft::Draft;
use crate::entry::{decode, encode};
use crate::holding::Ownership;
use crate::layout::{self, DOCUMENTS, Note};
use crate::protocol::{Failure, Output, Read};
use crate::store::Source;

/// No key is in two spans. It may cover keys that are lent to another shard, until their documents are deleted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress(pub(super) Vec<Span>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Span {
    pub(super) keys: RangeSet,
    /// It has once reached the topic's end.
    pub(super) is_built: bool,
    /// For each partition, without zeros at the end.
    offsets: Vec<Place>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Place {
    next: Offset,
    /// So many offsets from `next` on replace nothing that has been read, since compaction had been through them.
    harmless: u64,
}

/// The spans without their offsets. They are stored apart, since they may be large and seldom change.
type Outline = Vec<(RangeSet, bool)>;

impl Span {
    pub(super) fn next(&self, partition: u32) -> Offset {
        self.offsets.get(partition as usize).map_or(Offset(0), |place| place.next)
    }

    /// The first offset that may hold an unread tombstone of a record that has been read. `None` if none has been.
    pub(super) fn needs_tombstones_from(&self, partition: u32) -> Option<Offset> {
        let place = self.offsets.get(partition as usize).filter(|place| place.next > Offset(0))?;
        Some(place.next + place.harmless)
    }

    /// Notes that it has read `stretch` up to `to`.
    pub(super) fn raise(&mut self, &Stretch { partition, cleaned_to, .. }: &Stretch, to: Offset) {
        if to > self.next(partition) {
            let needed = self.needs_tombstones_from(partition).map_or(cleaned_to, |from| from.min(cleaned_to));
            self.offsets.resize(self.offsets.len().max(partition as usize + 1), Place::default());
            self.offsets[partition as usize] = Place { next: to, harmless: needed.0.saturating_sub(to.0) };
        }
    }
}

impl Progress {
    pub(super) fn load(source: &impl Source, collection: OwnerId) -> io::Result<Self> {
        let offsets: Vec<Vec<Place>> = stored(source, collection, Note::SourceOffsets)?;
        let spans = stored::<Outline>(source, collection, Note::SourceSpans)?.into_iter().zip(offsets);
        Ok(Self(spans.map(|((keys, is_built), offsets)| Span { keys, is_built, offsets }).collect()))
    }

    /// The values that differ from the stored ones, with their keys.
    pub(super) fn changes(&self, draft: &Draft<'_>, collection: OwnerId) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let outline: Vec<_> = self.0.iter().map(|span| (&span.keys, span.is_built)).collect();
        let offsets: Vec<_> = self.0.iter().map(|span| &span.offsets).collect();
        let mut changes = Vec::new();
        for (note, value) in [(Note::SourceSpans, encode(&outline)), (Note::SourceOffsets, encode(&offsets))] {
            let key = layout::note(collection, DOCUMENTS, note);
            if draft.head().get(&key)?.is_none_or(|old| old != value) {
                changes.push((key, value));
            }
        }
        Ok(changes)
    }

    /// Takes out what it has of `keys`.
    pub(super) fn cut(&mut self, keys: &RangeSet) -> Self {
        let (mut taken, others) = (Vec::new(), complement(keys));
        for span in &mut self.0 {
            taken.push(Span { keys: span.keys.intersect(keys), offsets: span.offsets.clone(), ..*span });
            span.keys = span.keys.intersect(&others);
        }
        taken.retain(|span| !span.keys.is_empty());
        self.0.retain(|span| !span.keys.is_empty());
        Self(taken)
    }

    /// Like [`Self::cut`], with a span at the topic's start for the keys that have none.
    pub(super) fn cut_whole(&mut self, keys: &RangeSet) -> Self {
        let mut taken = self.cut(keys);
        let unknown = taken.0.iter().fold(keys.clone(), |rest, span| rest.intersect(&complement(&span.keys)));
        taken.0.extend((!unknown.is_empty()).then(|| Span { keys: unknown, ..Span::default() }));
        taken
    }

    /// Adds spans of other keys. Those that have met become one.
    pub(super) fn join(&mut self, other: Self) {
        for new in other.0 {
            match self.0.iter_mut().find(|old| (old.is_built, &old.offsets) == (new.is_built, &new.offsets)) {
                Some(old) => old.keys = complement(&complement(&old.keys).intersect(&complement(&new.keys))),
                None => self.0.push(new),
            }
        }
    }
}

fn stored<T: Default + serde::de::DeserializeOwned>(
    source: &impl Source,
    collection: OwnerId,
    note: Note,
) -> io::Result<T> {
    source.get(&layout::note(collection, DOCUMENTS, note))?.map_or_else(|| Ok(T::default()), |bytes| decode(&bytes))
}

fn complement(keys: &RangeSet) -> RangeSet {
    let starts = [Some(Vec::new())].into_iter().chain(keys.ranges().iter().map(|range| range.max.clone()));
    let ends = keys.ranges().iter().map(|range| Some(range.min.clone())).chain([None]);
    let gaps = starts.zip(ends).filter_map(|(min, max)| Some(KeyRange { min: min?, max }));
    gaps.filter(|gap| gap.ends_after(&gap.min)).collect()
}

/// Refuses a read that would take a part of a derived collection for the whole.
#[inline]
pub(crate) fn check_built(source: &impl Source, ownership: &Ownership, read: &Read) -> Result<(), Failure> {
    if !ownership.is_derived || (matches!(read.output, Output::Statistics) && read.selection.ranges.is_empty()) {
        return Ok(());
    }
    let outline: Outline = stored(source, read.collection, Note::SourceSpans)?;
    let wanted = read.selection.ranges.intersect(&ownership.ranges);
    let built = outline.iter().filter(|(_, is_built)| *is_built);
    let lacking = built.fold(wanted, |rest, (keys, _)| rest.intersect(&complement(keys)));
    if lacking.is_empty() { Ok(()) } else { Err(Failure::Rebuilding) }
}
