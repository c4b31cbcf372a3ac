//! One chunk, and what it needs regardless of the others.

use ballast_control::catalog::{Extent, Motive, Shard, Tag};
use ballast_control::messages::ChunkReading;

use super::history::is_within;

/// How long a chunk that a client has split, merged or moved is left alone.
pub(super) const REST_MS: i64 = 5 * 60 * 1000;

#[derive(Clone, Copy)]
pub(super) struct Piece<'a> {
    pub collection: usize,
    pub extent: Extent<'a>,
    pub reading: Option<&'a ChunkReading>,
    pub tag: Option<&'a Tag>,
    pub bytes: u64,
    /// Its recent moves that failed. Others go first, so that one bad chunk does not hold up its shard.
    pub failures: u32,
    /// It cannot be spread over its whole zone: it is unsharded, jumbo, exempt from balancing, or under a client's tag.
    pub is_anchored: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Chore {
    SplitAtTags,
    Halve,
    MarkJumbo(bool),
}

pub(super) enum Need {
    Nothing,
    Balance,
    Eviction,
    Chore(Chore),
}

/// Whether keys under `tag` belong on `shard`. Keys under none belong outside every ShardZone.
pub(super) fn admits(shard: &Shard, tag: Option<&Tag>) -> bool {
    !shard.is_draining && tag.map_or(shard.zone.is_none(), |tag| shard.may_hold(tag))
}

/// The tags from the one that holds `key`, or is the first after it.
pub(super) fn tags_from<'a>(tags: &'a [Tag], key: &[u8]) -> &'a [Tag] {
    &tags[tags.partition_point(|tag| tag.max.as_ref().is_some_and(|max| max.key.as_slice() <= key))..]
}

/// The first tag that the chunk touches, and whether one of its bounds lies inside the chunk.
pub(super) fn tag_of<'a>(tags: &'a [Tag], extent: Extent) -> (Option<&'a Tag>, bool) {
    let is_below_max = |key: &[u8]| extent.max().is_none_or(|max| key < max);
    let tag = tags_from(tags, &extent.chunk.min).first().filter(|tag| is_below_max(&tag.min.key));
    let ends_inside = |tag: &Tag| tag.max.as_ref().is_some_and(|max| is_below_max(&max.key));
    (tag, tag.is_some_and(|tag| tag.min.key > extent.chunk.min || ends_inside(tag)))
}

impl Piece<'_> {
    pub(super) fn load(&self) -> u64 {
        self.reading.map_or(0, |reading| reading.load)
    }

    pub(super) fn is_rising(&self) -> bool {
        self.reading.is_some_and(|reading| reading.is_rising)
    }

    pub(super) fn was_changed(&self, motive: Motive, now: i64, within_ms: i64) -> bool {
        let deed = self.extent.chunk.changed;
        deed.motive == motive && is_within(deed.at, now, within_ms)
    }
}

/// What holds for all chunks of one collection.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub now: i64,
    pub chunk_size: u64,
    pub is_sharded: bool,
    pub is_balanced: bool,
    pub is_binned: bool,
    /// A ShardZone has some of its keys.
    pub is_pinned: bool,
    /// Its record is about to be replaced, by a rename or by a shard key.
    pub is_in_flux: bool,
}

impl Terms {
    pub(super) fn need(&self, piece: &Piece, straddles: bool, shard: &Shard) -> Need {
        let must_obey = self.is_balanced || shard.is_draining || piece.tag.is_none_or(|tag| tag.is_declared);
        if self.is_in_flux || (self.is_binned && !shard.is_draining) {
            return Need::Nothing;
        }
        // A ShardZone's range may lie in the same chunk, behind a client's.
        if straddles && (must_obey || self.is_pinned) {
            return Need::Chore(Chore::SplitAtTags);
        }
        if must_obey && !admits(shard, piece.tag) {
            return Need::Eviction;
        }
        let Some(reading) = piece.reading.filter(|_| !piece.was_changed(Motive::Hand, self.now, REST_MS)) else {
            return Need::Nothing;
        };
        let is_large = self.is_sharded && reading.bytes > self.chunk_size;
        match (is_large, &reading.middle) {
            (true, Some(_)) => Need::Chore(Chore::Halve),
            _ if is_large != piece.extent.chunk.is_jumbo => Need::Chore(Chore::MarkJumbo(is_large)),
            _ if self.is_balanced => Need::Balance,
            _ => Need::Nothing,
        }
    }
}
