//! A collection's chunk map.

mod edits;
mod records;
mod recuts;
mod segments;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::{iter, ptr};

pub use edits::ChunkError;
pub use records::{Balancing, Chunk, Cut, Deed, Happening, Migration, Motive, Phase, Tag, What};
use segments::Entry;
pub use segments::{Chunks, RECORD_PAGE_BYTES, Segment, SegmentId};
pub use steps::ChunkEdit;

use super::{Catalog, Collection, PageId};
use crate::OwnerId;
use crate::key::{KeyRange, RangeSet};

/// The chunks of one collection in one catalog, in the order of their keys. A view has none.
#[derive(Clone, Copy)]
pub struct ChunkMap<'a> {
    catalog: &'a Catalog,
    collection: &'a Collection,
}

/// A chunk, and the one at which it ends.
#[derive(Clone, Copy, Debug)]
pub struct Extent<'a> {
    pub chunk: &'a Chunk,
    pub next: Option<&'a Chunk>,
}

impl<'a> Extent<'a> {
    pub fn max(&self) -> Option<&'a [u8]> {
        self.next.map(|next| next.min.as_slice())
    }

    pub fn range(&self) -> KeyRange {
        KeyRange { min: self.chunk.min.clone(), max: self.max().map(<[u8]>::to_vec) }
    }
}

impl Catalog {
    /// `collection` must be from this catalog, because a large map lies on other pages than its record.
    pub fn chunks<'a>(&'a self, collection: &'a Collection) -> ChunkMap<'a> {
        ChunkMap { catalog: self, collection }
    }

    pub fn migrations(&self) -> impl Iterator<Item = &Migration> {
        self.pages.values().flat_map(|page| &page.migrations)
    }

    pub fn is_migrating(&self, shard: OwnerId) -> bool {
        self.migrations().any(|migration| migration.donor == shard || migration.recipient == shard)
    }

    /// No order of writes leaves one, so it has been deleted or restored.
    pub fn page_that_lacks_a_segment(&self) -> Option<PageId> {
        self.records().find_map(|collection| {
            let is_missing = |entry: &&Entry| self.chunks(collection).segment(entry).is_none();
            collection.chunks.directory.iter().find(is_missing).map(|entry| PageId::Chunks(entry.page))
        })
    }

    /// In no particular order.
    pub fn changelog(&self) -> impl Iterator<Item = &Happening> {
        self.pages.values().flat_map(|page| &page.changelog)
    }
}

impl<'a> ChunkMap<'a> {
    pub fn collection(self) -> &'a Collection {
        self.collection
    }

    pub fn count(self) -> usize {
        let Chunks { inline, directory, .. } = &self.collection.chunks;
        let segments = directory.iter().filter_map(|entry| self.segment(entry));
        segments.map(|segment| segment.chunks.len()).sum::<usize>().max(inline.len())
    }

    pub fn iter(self) -> impl Iterator<Item = Extent<'a>> {
        self.starting_at(&[])
    }

    /// The chunk that holds an encoded shard key, and all after it.
    pub fn starting_at(self, key: &[u8]) -> impl Iterator<Item = Extent<'a>> + use<'a> {
        let Chunks { inline, directory, .. } = &self.collection.chunks;
        let (earlier, later) = directory.split_at(directory.partition_point(|entry| entry.min.as_slice() <= key));
        // Only a catalog that is still being read lacks segments. Their keys then count to the chunk before.
        let chunks_of = move |entry: &Entry| Some(&self.segment(entry)?.chunks);
        let first = earlier.iter().rev().find_map(chunks_of).unwrap_or(inline);
        let at = first.partition_point(|chunk| chunk.min.as_slice() <= key).saturating_sub(1);
        let mut chunks = first[at..].iter().chain(later.iter().filter_map(chunks_of).flatten()).peekable();
        iter::from_fn(move || Some(Extent { chunk: chunks.next()?, next: chunks.peek().copied() }))
    }

    /// The chunks that have part of `range`.
    pub fn within(self, range: &KeyRange) -> impl Iterator<Item = Extent<'a>> {
        self.starting_at(&range.min).take_while(|extent| range.ends_after(&extent.chunk.min))
    }

    /// Not for a view.
    pub fn containing(self, key: &[u8]) -> Extent<'a> {
        self.starting_at(key).next().expect("chunks cover every key")
    }

    /// The shards that hold its chunks.
    pub fn shards(self) -> BTreeSet<OwnerId> {
        // Collecting would first sort a copy of them all.
        let mut shards = BTreeSet::new();
        shards.extend(self.iter().map(|extent| extent.chunk.shard));
        shards
    }

    /// With those that a chunk is on its way to.
    pub fn shards_and_recipients(self) -> BTreeSet<OwnerId> {
        self.shards().into_iter().chain(self.migrations().map(|migration| migration.recipient)).collect()
    }

    pub fn ranges_of(self, shard: OwnerId) -> RangeSet {
        self.iter().filter(|extent| extent.chunk.shard == shard).map(|extent| extent.range()).collect()
    }

    /// Whether `shard` surely has the same chunks in both maps. It reads none of the pages that they share.
    pub fn is_same_for(self, shard: OwnerId, other: ChunkMap) -> bool {
        fn own(chunks: &[Chunk], shard: OwnerId) -> impl Iterator<Item = (&Chunk, Option<&Vec<u8>>)> {
            let own = chunks.iter().enumerate().filter(move |(_, chunk)| chunk.shard == shard);
            own.map(|(at, chunk)| (chunk, chunks.get(at + 1).map(|next| &next.min)))
        }
        let are_same = |a: &[Chunk], b: &[Chunk]| ptr::eq(a, b) || own(a, shard).eq(own(b, shard));
        let segments = |entry| self.segment(entry).zip(other.segment(entry));
        let (ours, theirs) = (&self.collection.chunks, &other.collection.chunks);
        ours.directory == theirs.directory
            && are_same(&ours.inline, &theirs.inline)
            && ours.directory.iter().all(|entry| segments(entry).is_some_and(|(a, b)| are_same(&a.chunks, &b.chunks)))
    }

    pub fn migrations(self) -> impl Iterator<Item = &'a Migration> {
        self.migrations_beside(&self.collection.chunks.directory)
    }

    /// The size past which a chunk splits.
    pub fn chunk_size(self) -> u64 {
        self.collection.chunk_size.unwrap_or(self.catalog.balancing().chunk_size)
    }

    fn is_moving(self, range: &KeyRange) -> bool {
        let chunks = &self.collection.chunks;
        self.migrations_beside(&chunks.directory[chunks.entries_over(range)]).any(|it| it.range.overlaps(range))
    }

    /// Those on the pages of these segments, or with none on that of the record.
    fn migrations_beside(self, entries: &[Entry]) -> impl Iterator<Item = &'a Migration> + use<'a> {
        let of_record = entries.is_empty().then(|| PageId::of_collection(&self.collection.namespace));
        let of_segments: BTreeSet<_> = entries.iter().map(|entry| PageId::Chunks(entry.page)).collect();
        let pages = of_record.into_iter().chain(of_segments).filter_map(|id| self.catalog.pages.get(&id));
        pages.flat_map(|page| &page.migrations).filter(|migration| migration.collection == self.collection.id)
    }

    fn segment(self, entry: &Entry) -> Option<&'a Segment> {
        let (page, id) = entry.place(self.collection.id);
        Some(self.catalog.pages.get(&page)?.segments.get(&id)?)
    }
}
