//! Changes to a chunk map. Each is one edit of one page, and leaves its entry in that page's changelog.

use super::{Chunk, ChunkMap, Cut, Deed, Extent, Happening, Migration, Phase, What};
use crate::catalog::{Catalog, Edit, Namespace, Page, PageId};
use crate::key::KeyRange;
use crate::{Epoch, OwnerId};

const CHANGELOG_ENTRIES: usize = 256;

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
    #[error("the catalog has no room for more chunks of this collection")]
    Full,
    #[error("the split points are too long")]
    TooLong,
    /// It passes by itself, as does the next.
    #[error("the collection's records are being rearranged")]
    Unsettled,
    #[error("the chunk's catalog page is full")]
    Crowded,
}

/// Made by [`ChunkMap`]. Several from one map may be applied together, if no two concern the same chunk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChunkEdit {
    pub(crate) page: PageId,
    namespace: Namespace,
    step: Step,
    happening: Option<Happening>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Step {
    /// The chunks of a range.
    Replace(KeyRange, Vec<Chunk>),
    Intend(Migration),
    /// With the chunk as it is afterwards.
    End(Migration, Chunk),
}

impl Edit {
    /// The migration that it begins.
    pub fn begun(&self) -> Option<&Migration> {
        let Self::Chunks(edit) = self else { return None };
        let Step::Intend(migration) = &edit.step else { return None };
        edit.happening.as_ref().filter(|_| migration.phase == Phase::Clone).map(|_| migration)
    }

    /// Whether it may be queued now. Pages land in any order, so a shard's next migration waits until the end of its
    /// last is stored.
    pub fn check(&self, stored: &Catalog, intended: &Catalog) -> Result<(), ChunkError> {
        let mut shards = self.begun().into_iter().flat_map(|begun| [begun.donor, begun.recipient]);
        match shards.any(|shard| stored.is_migrating(shard) || intended.is_migrating(shard)) {
            true => Err(ChunkError::Moving),
            false => Ok(()),
        }
    }
}

impl ChunkEdit {
    /// It only makes way for the change that was asked for, which follows by itself.
    pub fn is_preparatory(&self) -> bool {
        false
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

    pub(crate) fn apply(self, page: &mut Page) {
        page.chunk_edits += 1;
        let Some(collection) = page.collections.get_mut(&self.namespace) else { return };
        let mut replace = |range: &KeyRange, new: Vec<Chunk>| {
            let chunks = &mut collection.chunks;
            let start = chunks.partition_point(|chunk| chunk.min < range.min);
            let end = chunks.partition_point(|chunk| range.ends_after(&chunk.min));
            chunks.splice(start..end, new);
        };
        match self.step {
            Step::Replace(range, chunks) => replace(&range, chunks),
            Step::Intend(migration) => {
                page.migrations.retain(|old| old.id != migration.id || old.donor != migration.donor);
                page.migrations.push(migration);
            }
            Step::End(migration, chunk) => {
                replace(&migration.range, vec![chunk]);
                page.migrations.retain(|old| old.id != migration.id || old.donor != migration.donor);
            }
        }
        page.changelog.extend(self.happening);
        if page.changelog.len() > CHANGELOG_ENTRIES {
            page.changelog.pop_front();
        }
    }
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
        let what = What::Split(cuts.iter().map(|cut| cut.document.clone()).collect());
        let chunks =
            [extent.chunk.clone()].into_iter().chain(cuts.into_iter().map(|it| Chunk::new(it, extent.chunk.shard)));
        let chunks = chunks.map(|chunk| Chunk { is_jumbo: false, changed: deed, ..chunk }).collect();
        Ok(self.edit(Step::Replace(range, chunks), Some((extent, deed, what))))
    }

    /// Joins the chunks that make up `range`.
    pub fn merge(self, range: KeyRange, deed: Deed) -> Result<Edit, ChunkError> {
        let range = self.resting(range)?;
        let parts: Vec<_> = self.starting_at(&range.min).take_while(|it| range.ends_after(&it.chunk.min)).collect();
        let (first, last) = parts.first().zip(parts.last()).ok_or(ChunkError::NotChunks)?;
        let whole = Extent { chunk: first.chunk, next: last.next };
        if whole.range() != range {
            return Err(ChunkError::NotChunks);
        }
        if parts.iter().any(|part| part.chunk.shard != first.chunk.shard) {
            return Err(ChunkError::SeveralShards);
        }
        let chunk = Chunk { is_jumbo: false, changed: deed, ..first.chunk.clone() };
        Ok(self.edit(Step::Replace(range, vec![chunk]), Some((whole, deed, What::Merge(parts.len() as u32)))))
    }

    pub fn mark_jumbo(self, key: &[u8], is_jumbo: bool) -> Edit {
        let extent = self.containing(key);
        self.edit(Step::Replace(extent.range(), vec![Chunk { is_jumbo, ..extent.chunk.clone() }]), None)
    }

    /// Begins to move the chunk that holds `key`. The caller has seen that neither shard is in a migration.
    pub fn begin_move(self, key: &[u8], recipient: OwnerId, deed: Deed) -> Result<Edit, ChunkError> {
        if self.collection.sharding.is_some() {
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
        self.edit(Step::Intend(Migration { is_recalled: true, ..migration.clone() }), None)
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
        self.edit(step, Some((extent, deed, What::Move { id, recipient, phase, failure })))
    }

    /// Puts the intents beside the record of a renamed collection. It goes with [`Edit::BeginRename`].
    pub fn carry_to(self, name: &Namespace) -> Vec<Edit> {
        let carry = |migration: &Migration| {
            let (page, step) = (PageId::of_collection(name), Step::Intend(migration.clone()));
            Edit::Chunks(Box::new(ChunkEdit { page, namespace: name.clone(), step, happening: None }))
        };
        self.migrations().map(carry).collect()
    }

    fn resting(self, range: KeyRange) -> Result<KeyRange, ChunkError> {
        if self.catalog.is_renaming(&self.collection.namespace) {
            return Err(ChunkError::Unsettled);
        }
        match self.migrations().any(|migration| migration.range.intersect(&range).is_some()) {
            true => Err(ChunkError::Moving),
            false => Ok(range),
        }
    }

    fn edit(self, step: Step, news: Option<(Extent<'_>, Deed, What)>) -> Edit {
        let namespace = self.collection.namespace.clone();
        let happening = news.map(|(extent, deed, what)| Happening {
            deed,
            collection: self.collection.id,
            namespace: namespace.clone(),
            min: extent.chunk.min_document.clone(),
            max: extent.next.map(|next| next.min_document.clone()),
            shard: extent.chunk.shard,
            what,
        });
        Edit::Chunks(Box::new(ChunkEdit { page: PageId::of_collection(&namespace), namespace, step, happening }))
    }
}
