//! Moves the chunks that may not stay where they are, and deletes the shards that this has emptied.

use std::collections::BTreeSet;
use std::mem;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, ChunkMap, Edit, Migration, Motive, Phase};

use super::Planner;
use super::census::{Site, can_migrate};
use super::history::is_within;
use super::notes::Note;
use super::pieces::{admits, tag_of};

/// An election takes seconds, and a migration that is younger than this may well outlast one.
const PATIENCE_MS: i64 = 30_000;

impl Planner<'_> {
    pub(super) fn evict_strays(&mut self) {
        for donor in 0..self.census.sites.len() {
            let shard = self.census.sites[donor].shard;
            for piece in mem::take(&mut self.census.sites[donor].strays) {
                let sites = self.census.sites.iter().enumerate();
                let mut homes =
                    sites.filter(|(_, it)| it.shard.kind == shard.kind && admits(it.shard, piece.tag)).peekable();
                if homes.peek().is_none() && piece.tag.is_some() {
                    self.notes.add_zoned(Note::Homeless, self.census.map(&piece), piece.tag, None);
                }
                let missed = self.census.history.missed_by(self.census.map(&piece).collection().id, piece.extent.chunk);
                let tries = |site: &Site| missed.iter().filter(|&&id| id == site.shard.id).count();
                let free = homes.filter(|(_, site)| !site.is_busy);
                let lightest = free.min_by_key(|(_, site)| (tries(site), site.unmeasured, site.bytes, site.chunks));
                if let Some((recipient, _)) = lightest.filter(|_| !self.census.sites[donor].is_busy) {
                    self.begin_move(
                        piece,
                        donor,
                        recipient,
                        if shard.is_draining { Motive::Drain } else { Motive::Zone },
                    );
                }
            }
        }
    }

    pub(super) fn recall_moves(&mut self) {
        let catalog = self.scene.catalog;
        for (map, migration) in
            self.census.migrations.iter().filter(|(_, it)| !it.is_recalled && it.phase < Phase::Commit)
        {
            if self.is_futile(catalog, *map, migration) {
                self.edits.push(map.recall(migration));
            }
        }
    }

    fn is_futile(&self, catalog: &Catalog, map: ChunkMap, migration: &Migration) -> bool {
        let Some(recipient) = catalog.shard(migration.recipient) else { return true };
        let (tag, _) = tag_of(&map.collection().tags, map.containing(&migration.range.min));
        // A client's move was allowed when it began, and the client waits for it.
        let is_unwanted = recipient.is_draining || (migration.began.motive != Motive::Hand && !admits(recipient, tag));
        is_unwanted
            || (map.collection().is_binned() && migration.began.motive != Motive::Drain)
            || !(can_migrate(&self.scene, recipient) || is_within(migration.began.at, self.scene.now, PATIENCE_MS))
    }

    pub(super) fn retire_shards(&mut self) {
        let draining = || self.census.sites.iter().filter(|site| site.shard.is_draining);
        draining().for_each(|site| self.notes.add_shard(Note::Draining, site.shard));
        let vacant: Vec<_> = draining().filter(|site| self.is_vacant(site)).map(|site| site.shard.id).collect();
        if vacant.is_empty() {
            return;
        }
        // Pages land in any order, so the edits that freed a shard must be stored before its tombstone is.
        let stored = &self.scene.observation.catalog;
        let used: BTreeSet<_> = [self.scene.catalog, stored].into_iter().flat_map(used_shards).collect();
        let is_free = |id: &OwnerId| !used.contains(id) && stored.shard(*id).is_some_and(|shard| shard.is_draining);
        self.edits.extend(vacant.into_iter().filter(is_free).map(Edit::DeleteShard));
    }

    /// A shard that was never founded has no leader to say so.
    fn is_vacant(&self, site: &Site) -> bool {
        let is_founded = |&id: &_| self.scene.catalog.group(id).is_some_and(|group| group.membership.is_some());
        let says_so = |id| self.scene.observation.gauges.group(id).is_some_and(|it| it.is_vacant);
        site.chunks == 0 && site.shard.groups().filter(is_founded).all(says_so)
    }
}

fn used_shards(catalog: &Catalog) -> impl Iterator<Item = OwnerId> {
    let holders = catalog.records().flat_map(|collection| {
        let coming = collection.sharding.iter().flat_map(|sharding| &sharding.chunks_if_empty).map(|chunk| chunk.shard);
        let builders = collection.indexes.iter().flat_map(|index| index.unbuilt.iter().copied());
        catalog.chunks(collection).shards().into_iter().chain(coming).chain(builders)
    });
    let movers = catalog.migrations().flat_map(|migration| [migration.donor, migration.recipient]);
    holders.chain(movers).chain(catalog.databases().map(|database| database.primary))
}
