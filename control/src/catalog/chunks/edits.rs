//! Changes to a chunk map. Each is one edit of one page, and leaves its entry in that page's changelog.

use super::segments::{Recut, bytes_of};
use super::steps::{Home, Step};
use super::{Chunk, ChunkMap, Cut, Deed, Extent, Happening, Migration, Phase, What};
use crate::catalog::{Edit, Namespace, PageId};
use crate::key::KeyRange;
use crate::{Epoch, OwnerId};

/// Of all that one split adds. A page can always be given this much room.
const MAX_SPLIT_BYTES: usize = 96 << 10;
/// Segments go to the first page with room, so all are well filled once this one is in use.
const LAST_PAGE: PageId = PageId::Chunks(1023);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChunkError {
    #[error("the chunk is being moved")]
    Moving,
    #[error("the bounds are not those of chunks")]
    NotChunks,
    #[error("the split point is not inside the chunk")]
    NotInside,
    #[error("the chunks are not on one shard")]
    SeveralShards,
    #[error("the catalog has no room for more chunks")]
    Full,
    #[error("a split point is too long, or there are too many")]
    TooLong,
    /// It passes by itself, as does the next.
    #[error("the collection's records or indexes are changing")]
    Unsettled,
    #[error("the chunk's catalog page is full")]
    Crowded,
}

impl ChunkMap<'_> {
    /// Cuts one chunk at ascending places.
    pub fn split(self, cuts: Vec<Cut>, deed: Deed) -> Result<Edit, ChunkError> {
        let extent = self.containing(&cuts.first().ok_or(ChunkError::NotInside)?.key);
        let range = self.resting(extent.range())?;
        let keys = || cuts.iter().map(|cut| &cut.key);
        if ![&range.min].into_iter().chain(keys()).is_sorted_by(|a, b| a < b) || !keys().all(|it| range.ends_after(it))
        {
            return Err(ChunkError::NotInside);
        }
        if self.catalog.pages.get(&LAST_PAGE).is_some_and(|page| !page.segments.is_empty()) {
            return Err(ChunkError::Full);
        }
        let is_too_long = cuts.iter().any(|cut| cut.check_length().is_err());
        let happening = self.happening(extent, deed, What::Split(cuts.iter().map(|it| it.document.clone()).collect()));
        let chunks =
            [extent.chunk.clone()].into_iter().chain(cuts.into_iter().map(|it| Chunk::new(it, extent.chunk.shard)));
        let chunks: Vec<_> = chunks.map(|chunk| Chunk { is_jumbo: false, changed: deed, ..chunk }).collect();
        if is_too_long || bytes_of(&chunks[1..]) > MAX_SPLIT_BYTES {
            return Err(ChunkError::TooLong);
        }
        Ok(self.home(&range.min).edit(Step::Replace(range, chunks), Some(happening)))
    }

    /// Joins the chunks that make up `range`. If they are in several segments, the edit begins a recut that joins them.
    pub fn merge(self, range: KeyRange, deed: Deed) -> Result<Edit, ChunkError> {
        let range = self.resting(range)?;
        let (chunk, happening) = self.merged(&range, deed)?;
        let entries = self.collection.chunks.entries_over(&range);
        if entries.len() <= 1 {
            return Ok(self.home(&range.min).edit(Step::Replace(range, vec![chunk]), Some(happening)));
        }
        let (frozen, merge) = (self.collection.chunks.range_of(entries), (range, deed));
        // The recut would give up, and be begun again for ever.
        self.has_room_to_merge(&frozen, &merge).then(|| self.freeze(frozen, Some(merge))).ok_or(ChunkError::Full)
    }

    pub fn mark_jumbo(self, key: &[u8], is_jumbo: bool) -> Result<Edit, ChunkError> {
        let extent = self.containing(key);
        let step = Step::Replace(self.resting(extent.range())?, vec![Chunk { is_jumbo, ..extent.chunk.clone() }]);
        Ok(self.home(key).edit(step, None))
    }

    /// Begins to move the chunk that holds `key`. The caller has seen that neither shard is in a migration.
    pub fn begin_move(self, key: &[u8], recipient: OwnerId, deed: Deed) -> Result<Edit, ChunkError> {
        // A build waits only for the shards and recipients that the collection had when it began.
        let is_building = self.collection.indexes.iter().any(|index| !index.unbuilt.is_empty());
        if is_building || self.collection.sharding.is_some() {
            return Err(ChunkError::Unsettled);
        }
        let extent = self.containing(key);
        let migration = Migration {
            id: Epoch::default(),
            collection: self.collection.id,
            range: self.resting(extent.range())?,
            donor: extent.chunk.shard,
            recipient,
            phase: Phase::Clone,
            is_recalled: false,
            began: deed,
        };
        Ok(self.advance(&migration, Phase::Clone, None, deed.at))
    }

    /// Asks the donor to abort.
    pub fn recall(self, migration: &Migration) -> Edit {
        self.home(&migration.range.min).edit(Step::Intend(Migration { is_recalled: true, ..migration.clone() }), None)
    }

    /// Records what a shard has reported. The last phases remove the intent, and `Done` gives the chunk its new shard.
    pub fn advance(self, migration: &Migration, phase: Phase, failure: Option<String>, at: i64) -> Edit {
        let (extent, deed) = (self.containing(&migration.range.min), Deed { at, ..migration.began });
        let Migration { id, recipient, .. } = *migration;
        let step = match phase {
            Phase::Done => {
                Step::End(migration.clone(), Chunk { shard: recipient, changed: deed, ..extent.chunk.clone() })
            }
            Phase::Fail => Step::End(migration.clone(), extent.chunk.clone()),
            _ => Step::Intend(Migration { phase, ..migration.clone() }),
        };
        let happening = self.happening(extent, deed, What::Move { id, recipient, phase, failure });
        self.home(&migration.range.min).edit(step, Some(happening))
    }

    /// Puts the intents beside the record of a renamed collection. It goes with [`Edit::BeginRename`].
    pub fn carry_to(self, name: &Namespace) -> Vec<Edit> {
        let beside_record = self.migrations().filter(|_| self.collection.chunks.directory.is_empty());
        beside_record.map(|it| Home::Record(name.clone()).edit(Step::Intend(it.clone()), None)).collect()
    }

    pub(super) fn merged(self, range: &KeyRange, deed: Deed) -> Result<(Chunk, Happening), ChunkError> {
        let parts: Vec<_> = self.within(range).collect();
        let (first, last) = parts.first().zip(parts.last()).ok_or(ChunkError::NotChunks)?;
        let whole = Extent { chunk: first.chunk, next: last.next };
        if whole.range() != *range {
            return Err(ChunkError::NotChunks);
        }
        if parts.iter().any(|part| part.chunk.shard != first.chunk.shard) {
            return Err(ChunkError::SeveralShards);
        }
        let chunk = Chunk { is_jumbo: false, changed: deed, ..first.chunk.clone() };
        Ok((chunk, self.happening(whole, deed, What::Merge(parts.len() as u32))))
    }

    pub(super) fn freeze(self, range: KeyRange, merge: Option<(KeyRange, Deed)>) -> Edit {
        let recut = Recut { number: 0, range, merge, is_switched: false };
        Home::Record(self.collection.namespace.clone()).edit(Step::Freeze(recut), None)
    }

    fn resting(self, range: KeyRange) -> Result<KeyRange, ChunkError> {
        if !range.ends_after(&range.min) {
            Err(ChunkError::NotChunks)
        } else if self.is_moving(&range) {
            Err(ChunkError::Moving)
        } else if self.collection.chunks.is_frozen(&range) || self.catalog.is_renaming(&self.collection.namespace) {
            Err(ChunkError::Unsettled)
        } else {
            Ok(range)
        }
    }

    fn home(self, key: &[u8]) -> Home {
        let directory = &self.collection.chunks.directory;
        match directory[..directory.partition_point(|entry| entry.min.as_slice() <= key)].last() {
            None => Home::Record(self.collection.namespace.clone()),
            Some(entry) => {
                let (page, id) = entry.place(self.collection.id);
                Home::Segment(page, id)
            }
        }
    }

    fn happening(self, extent: Extent, deed: Deed, what: What) -> Happening {
        Happening {
            deed,
            collection: self.collection.id,
            namespace: self.collection.namespace.clone(),
            min: extent.chunk.min_document.clone(),
            max: extent.next.map(|next| next.min_document.clone()),
            shard: extent.chunk.shard,
            what,
        }
    }
}
