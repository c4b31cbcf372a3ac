//! A collection's chunk map.

mod edits;
mod records;

use std::collections::BTreeSet;

pub use edits::{ChunkEdit, ChunkError};
pub use records::{Balancing, Chunk, Cut, Deed, Happening, Migration, Motive, Phase, Tag, What};

use super::{Catalog, Collection};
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
    pub fn chunks<'a>(&'a self, collection: &'a Collection) -> ChunkMap<'a> {
        ChunkMap { catalog: self, collection }
    }

    pub fn migrations(&self) -> impl Iterator<Item = &Migration> {
        self.pages.values().flat_map(|page| &page.migrations)
    }

    pub fn is_migrating(&self, shard: OwnerId) -> bool {
        self.migrations().any(|migration| migration.donor == shard || migration.recipient == shard)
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
        self.collection.chunks.len()
    }

    pub fn iter(self) -> impl Iterator<Item = Extent<'a>> {
        self.starting_at(&[])
    }

    /// The chunk that holds an encoded shard key, and all after it.
    pub fn starting_at(self, key: &[u8]) -> impl Iterator<Item = Extent<'a>> + use<'a> {
        let chunks = &self.collection.chunks;
        let first = chunks.partition_point(|chunk| chunk.min.as_slice() <= key).saturating_sub(1);
        (first..chunks.len()).map(|index| Extent { chunk: &chunks[index], next: chunks.get(index + 1) })
    }

    /// Not for a view.
    pub fn containing(self, key: &[u8]) -> Extent<'a> {
        self.starting_at(key).next().expect("chunks cover every key")
    }

    /// The shards that hold its chunks.
    pub fn shards(self) -> BTreeSet<OwnerId> {
        self.iter().map(|extent| extent.chunk.shard).collect()
    }

    pub fn ranges_of(self, shard: OwnerId) -> RangeSet {
        self.iter().filter(|extent| extent.chunk.shard == shard).map(|extent| extent.range()).collect()
    }

    pub fn migrations(self) -> impl Iterator<Item = &'a Migration> {
        self.catalog.migrations().filter(|migration| migration.collection == self.collection.id)
    }

    /// The size past which a chunk splits.
    pub fn chunk_size(self) -> u64 {
        self.collection.chunk_size.unwrap_or(self.catalog.balancing().chunk_size)
    }
}
