//! Where a map's chunks are stored: in the collection's record, or in segments on pages of their own.
//!
//! A segment holds whole chunks and shares its page with their migrations, so one write changes a chunk and its intent.

use serde::{Deserialize, Serialize};

use super::{Chunk, Deed, Migration};
use crate::OwnerId;
use crate::catalog::{Page, PageId};
use crate::key::KeyRange;

/// What chunks may take of a page of collections, and of a page of their own. A changelog and one intent come on top.
pub const RECORD_PAGE_BYTES: usize = 192 << 10;
pub(super) const SEGMENT_PAGE_BYTES: usize = 800 << 10;
/// At most what a record takes besides its keys and documents.
const CHUNK_OVERHEAD: usize = 24;
const ENTRY_OVERHEAD: usize = 16;
const SEGMENT_OVERHEAD: usize = 32;
const INTENT_OVERHEAD: usize = 80;

/// A collection's part of its map. Read it through [`crate::catalog::Catalog::chunks`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunks {
    /// Sorted by `min`. Each chunk ends where the next begins, and the first has an empty `min`. A view has none.
    /// Beside a directory there is only one, which stands in while a catalog lacks the first segment.
    pub(super) inline: Vec<Chunk>,
    pub(super) directory: Vec<Entry>,
    /// Their ranges do not overlap.
    pub(super) recuts: Vec<Recut>,
    pub(super) next_recut: u64,
}

/// Where the chunks from `min` up to the next entry are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub min: Vec<u8>,
    pub page: u16,
    pub recut: u64,
    pub piece: u32,
}

/// The intent to copy a range into new segments. Its chunks cannot change meanwhile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Recut {
    pub number: u64,
    /// Of whole segments.
    pub range: KeyRange,
    /// Chunks of several segments, which the copy joins.
    pub merge: Option<(KeyRange, Deed)>,
    /// The directory names the copies.
    pub is_switched: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SegmentId {
    pub(super) collection: OwnerId,
    /// The one that made it.
    pub(super) recut: u64,
    pub(super) piece: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub(super) chunks: Vec<Chunk>,
    pub(super) bytes: usize,
}

impl From<Vec<Chunk>> for Chunks {
    fn from(inline: Vec<Chunk>) -> Self {
        Self { inline, ..Self::default() }
    }
}

impl Chunks {
    pub(in crate::catalog) fn is_empty(&self) -> bool {
        self.inline.is_empty()
    }

    pub(in crate::catalog) fn is_segmented(&self) -> bool {
        !self.directory.is_empty()
    }

    /// The places in the directory of the segments that have part of `range`.
    pub(super) fn entries_over(&self, range: &KeyRange) -> std::ops::Range<usize> {
        let first = self.directory.partition_point(|entry| entry.min <= range.min).saturating_sub(1);
        first..self.directory.partition_point(|entry| range.ends_after(&entry.min))
    }

    /// The keys of some neighbours in the directory.
    pub(super) fn range_of(&self, entries: std::ops::Range<usize>) -> KeyRange {
        let min = |at: usize| self.directory.get(at).map(|entry| entry.min.clone());
        KeyRange { min: min(entries.start).unwrap_or_default(), max: min(entries.end) }
    }

    pub(super) fn is_frozen(&self, range: &KeyRange) -> bool {
        self.recuts.iter().any(|recut| recut.range.overlaps(range))
    }

    pub(super) fn bytes(&self) -> usize {
        let recut = |it: &Recut| intent_bytes(&it.range) + it.merge.as_ref().map_or(0, |it| intent_bytes(&it.0));
        bytes_of(&self.inline) + directory_bytes(&self.directory) + self.recuts.iter().map(recut).sum::<usize>()
    }
}

impl Entry {
    pub(super) fn place(&self, collection: OwnerId) -> (PageId, SegmentId) {
        (PageId::Chunks(self.page), SegmentId { collection, recut: self.recut, piece: self.piece })
    }
}

impl Segment {
    pub(super) fn new(chunks: Vec<Chunk>) -> Self {
        Self { bytes: SEGMENT_OVERHEAD + bytes_of(&chunks), chunks }
    }
}

impl Page {
    /// At least what its chunks, directories and intents take.
    pub fn chunk_bytes(&self) -> usize {
        let records = self.collections.values().map(|collection| collection.chunks.bytes());
        let intents = self.migrations.iter().map(|Migration { range, .. }| intent_bytes(range));
        records.chain(self.segments.values().map(|segment| segment.bytes)).chain(intents).sum()
    }
}

pub(super) fn bytes_of(chunks: &[Chunk]) -> usize {
    chunks.iter().map(|chunk| CHUNK_OVERHEAD + chunk.min.len() + chunk.min_document.len()).sum()
}

pub(super) fn directory_bytes(entries: &[Entry]) -> usize {
    entries.iter().map(|entry| ENTRY_OVERHEAD + entry.min.len()).sum()
}

pub(super) fn intent_bytes(range: &KeyRange) -> usize {
    INTENT_OVERHEAD + range.min.len() + range.max.as_ref().map_or(0, Vec::len)
}

/// Puts `new` in place of the chunks that start in `range`, and returns the bytes of those.
pub(super) fn replace(chunks: &mut Vec<Chunk>, range: &KeyRange, new: Vec<Chunk>) -> usize {
    let start = chunks.partition_point(|chunk| chunk.min < range.min);
    let end = chunks.partition_point(|chunk| range.ends_after(&chunk.min));
    let removed = bytes_of(&chunks[start..end]);
    chunks.splice(start..end, new);
    removed
}
