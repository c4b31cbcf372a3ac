//! Decides the splits, merges and moves that clients ask for, and records what shards report of migrations.

use std::time::Duration;

use ballast_control::catalog::{
    Catalog, ChunkError, ChunkMap, Collection, Cut, Deed, Edit, Extent, Motive, Phase, Shard,
};
use ballast_control::key::KeyRange;
use ballast_control::messages::{ChunkChange, Denial, Ground};
use ballast_control::{Epoch, OwnerId};

use super::Clerk;
use super::reports::MAX_MESSAGE_BYTES;

/// Long enough for a shard to measure a chunk that has just been filled or split.
const READING_PATIENCE: Duration = Duration::from_millis(2500);
/// For what the operator does by itself, in a few writes.
const CATALOG_PATIENCE: Duration = Duration::from_secs(10);

impl Clerk<'_> {
    /// A change may take several edits, each on top of the last.
    pub(super) fn change_chunks(&mut self, id: OwnerId, change: &ChunkChange) -> Result<(), Denial> {
        let catalog = self.catalog.clone();
        let is_report = matches!(change, ChunkChange::Migrated { .. });
        let Some(collection) = catalog.record_with_id(id).filter(|it| !it.is_view() && (is_report || !it.is_binned()))
        else {
            return match change {
                ChunkChange::Migrated { .. } => Ok(()),
                _ => Err(Ground::Missing.because("the collection does not exist")),
            };
        };
        let (map, deed) = (catalog.chunks(collection), self.deed());
        match change {
            ChunkChange::Migrated { id: migration, phase, failure } => {
                self.note_phase(id, *migration, *phase, failure.as_deref());
                Ok(())
            }
            ChunkChange::Move { min, max, to } => self.move_range(map, min, max.as_ref(), *to),
            _ if collection.shard_key.is_empty() => {
                Err(Ground::BadRange.because(format!("the collection {} is not sharded", collection.namespace)))
            }
            ChunkChange::Split(cuts) => self.attempt(map.split(cuts.clone(), deed)),
            ChunkChange::Halve(key) => {
                let reading = self.backdrop.gauges.chunk(id, map.containing(key));
                match reading.and_then(|reading| reading.middle.clone()) {
                    Some(middle) => self.attempt(map.split(vec![middle], deed)),
                    None => {
                        let denial = Ground::BadRange.because("the chunk holds fewer than two shard key values");
                        Err(self.for_now(denial, READING_PATIENCE))
                    }
                }
            }
            // As in MongoDB, a merge that has already happened succeeds.
            ChunkChange::Merge(range) if map.containing(&range.min).range() == *range => Ok(()),
            ChunkChange::Merge(range) => self.attempt(map.merge(range.clone(), deed)),
            ChunkChange::MergeAll(shard) => {
                self.known_shard(*shard)?;
                let outcomes = runs(map, *shard).into_iter().map(|run| self.attempt(map.merge(run, deed)));
                outcomes.collect::<Vec<_>>().into_iter().collect()
            }
            ChunkChange::ClearJumbo(key) if !map.containing(key).chunk.is_jumbo => Ok(()),
            ChunkChange::ClearJumbo(key) => self.attempt(map.mark_jumbo(key, false)),
            ChunkChange::Tag { min, max, zone } => self.tag(collection, min, max.as_ref(), zone.as_deref()),
            ChunkChange::Configure { chunk_size, is_balanced } => self.tune(collection, *chunk_size, *is_balanced),
        }
    }

    fn move_range(&mut self, map: ChunkMap, min: &Cut, max: Option<&Cut>, to: OwnerId) -> Result<(), Denial> {
        let (extent, recipient) = (map.containing(&min.key), self.known_shard(to)?);
        let whole = extent.range();
        let range = KeyRange { min: min.key.clone(), max: max.map(|max| max.key.clone()) };
        if whole.intersect(&range).as_ref() != Some(&range) {
            return Err(Ground::BadRange.because("the range is not inside one chunk"));
        }
        // A running migration may be about to take the chunk away from the shard that it is asked to stay on.
        if extent.chunk.shard == to && map.migrations().all(|it| it.range != whole) {
            return Ok(());
        }
        check_recipient(map.collection(), &range, &recipient)?;
        let shards = [extent.chunk.shard, to];
        let is_busy = |shard: &OwnerId| self.catalog.is_migrating(*shard) || self.backdrop.stored.is_migrating(*shard);
        if let Some(busy) = shards.into_iter().find(is_busy) {
            self.awaited.push(shards);
            return Err(Ground::Busy.because(format!("shard {} is in another migration", self.known_shard(busy)?.name)));
        }
        let cuts = [Some(min).filter(|_| range.min != whole.min), max.filter(|_| range.max != whole.max)];
        let cuts: Vec<_> = cuts.into_iter().flatten().cloned().collect();
        if !cuts.is_empty() {
            if map.collection().shard_key.is_empty() {
                return Err(Ground::BadRange.because("an unsharded collection moves only as a whole"));
            }
            self.attempt(map.split(cuts, self.deed()))?;
        }
        self.attempt(map_of(&self.catalog, map.collection().id).begin_move(&min.key, to, self.deed()))
    }

    /// A report may come twice, late, or before that of an earlier phase.
    fn note_phase(&mut self, collection: OwnerId, id: Epoch, phase: Phase, failure: Option<&str>) {
        let found = map_of(&self.catalog, collection).migrations().find(|it| it.id == id).cloned();
        let Some(migration) = found else { return };
        let failure = failure.map(|text| text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned());
        let phases = match phase {
            // The first of hand-over and abort decides.
            Phase::Fail if migration.phase == Phase::Commit => &[][..],
            Phase::Fail => &[Phase::Fail],
            _ => &[Phase::CatchUp, Phase::Commit, Phase::Done],
        };
        for &next in phases.iter().filter(|&&next| migration.phase < next && next <= phase) {
            let failure = failure.clone().filter(|_| next == Phase::Fail);
            self.edit(map_of(&self.catalog, collection).advance(&migration, next, failure, self.backdrop.wall_clock));
            if next >= Phase::Done {
                self.release_builds(collection);
            }
        }
    }

    /// An index that is being built does not wait for a shard that has no part of it any more.
    fn release_builds(&mut self, id: OwnerId) {
        let map = map_of(&self.catalog, id);
        if map.collection().indexes.iter().all(|index| index.unbuilt.is_empty()) {
            return;
        }
        let (mut collection, shards) = (map.collection().clone(), map.shards_and_recipients());
        for index in &mut collection.indexes {
            index.unbuilt.retain(|shard| shards.contains(shard));
        }
        self.edit(Edit::PutCollection(collection));
    }

    /// A shard gives its verdict on a shard key by the documents that it has, so none may be on their way.
    pub(super) fn check_at_rest(&mut self, collection: &Collection) -> Result<(), Denial> {
        if self.catalog.chunks(collection).migrations().next().is_none() {
            return Ok(());
        }
        let denial = Ground::Busy.because(format!("the collection {} is being moved", collection.namespace));
        Err(self.for_now(denial, CATALOG_PATIENCE))
    }

    fn attempt(&mut self, edit: Result<Edit, ChunkError>) -> Result<(), Denial> {
        let outcome = edit.and_then(|edit| {
            edit.check(&self.backdrop.stored, &self.catalog)?;
            let is_final = !matches!(&edit, Edit::Chunks(edit) if edit.is_preparatory());
            self.edit(edit);
            if is_final { Ok(()) } else { Err(ChunkError::Unsettled) }
        });
        outcome.map_err(|error| match error {
            ChunkError::Moving => Ground::Busy.because(error),
            ChunkError::Unsettled => self.for_now(Ground::Busy.because(error), CATALOG_PATIENCE),
            ChunkError::Crowded => self.for_now(Ground::Full.because(error), CATALOG_PATIENCE),
            ChunkError::Full | ChunkError::TooLong => Ground::Full.because(error),
            ChunkError::NotChunks | ChunkError::NotInside | ChunkError::SeveralShards => {
                Ground::BadRange.because(error)
            }
        })
    }

    pub(super) fn known_shard(&self, id: OwnerId) -> Result<Shard, Denial> {
        self.catalog.shard(id).cloned().ok_or_else(|| Ground::Missing.because("the shard does not exist"))
    }

    fn deed(&self) -> Deed {
        Deed { at: self.backdrop.wall_clock, motive: Motive::Hand }
    }
}

fn map_of(catalog: &Catalog, id: OwnerId) -> ChunkMap<'_> {
    catalog.chunks(catalog.record_with_id(id).expect("no change to chunks removes their collection"))
}

fn check_recipient(collection: &Collection, range: &KeyRange, recipient: &Shard) -> Result<(), Denial> {
    let name = &recipient.name;
    if recipient.kind != collection.kind {
        let (has, needs) = (recipient.kind, collection.kind);
        return Err(
            Ground::Forbidden.because(format!("shard {name} is of kind {has:?}, and the collection of {needs:?}"))
        );
    }
    if recipient.is_draining {
        return Err(Ground::Forbidden.because(format!("shard {name} is being removed, and takes no chunks")));
    }
    let mut tags = collection.tags.iter().filter(|tag| tag.range().overlaps(range));
    tags.find(|tag| !recipient.may_hold(tag)).map_or(Ok(()), |tag| {
        Err(Ground::Forbidden.because(format!("the keys belong in zone {}, and shard {name} is not in it", tag.zone)))
    })
}

/// The shard's runs of two or more neighbours. None holds a jumbo or moving chunk, or crosses the bound of a tag.
fn runs(map: ChunkMap, shard: OwnerId) -> Vec<KeyRange> {
    let moving: Vec<_> = map.migrations().map(|migration| &migration.range.min).collect();
    let tags = map.collection().tags.iter();
    let bounds: Vec<_> = tags.flat_map(|tag| [Some(&tag.min), tag.max.as_ref()]).flatten().map(|it| &it.key).collect();
    let is_free = |it: &Extent| it.chunk.shard == shard && !it.chunk.is_jumbo && !moving.contains(&&it.chunk.min);
    let extents: Vec<_> = map.iter().collect();
    let runs = extents.chunk_by(|a, b| is_free(a) && is_free(b) && bounds.binary_search(&&b.chunk.min).is_err());
    let range = |run: &[Extent]| Extent { chunk: run[0].chunk, next: run[run.len() - 1].next }.range();
    runs.filter(|run| run.len() > 1).map(range).collect()
}
