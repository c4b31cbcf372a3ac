//! Sorts every chunk by what it needs, and adds up what each shard holds. Nothing else walks the chunk maps.

use std::collections::BTreeMap;

use ballast_control::OwnerId;
use ballast_control::catalog::{ChunkMap, Collection, Migration, Motive, Shard};

use super::history::{History, Past};
use super::notes::{Note, Notes};
use super::pieces::{Chore, Need, Piece, Terms, tag_of};
use super::shares::{Stakes, water_shares};
use crate::balance::Scene;

/// With fewer operations a second, a rising key troubles nobody.
const RISING_LOAD: u64 = 10;

#[derive(Default)]
pub(super) struct Census<'a> {
    /// In the order of their ids.
    pub sites: Vec<Site<'a>>,
    pub zones: Vec<Zone>,
    pub chores: Vec<(Piece<'a>, Chore)>,
    pub migrations: Vec<(ChunkMap<'a>, &'a Migration)>,
    pub history: History<'a>,
    collections: Vec<(ChunkMap<'a>, Terms)>,
}

/// A shard, as it will be once its migration is done.
pub(super) struct Site<'a> {
    pub shard: &'a Shard,
    pub past: Past,
    /// It can begin no migration in this round.
    pub is_busy: bool,
    pub chunks: usize,
    pub unmeasured: usize,
    pub bytes: u64,
    drift: u64,
    pub load: u64,
    /// The bytes that are not in `stakes`.
    pub anchored: u64,
    pub stakes: Stakes,
    /// The part of its zone's `stakes` that it should hold.
    pub share: f64,
    /// The chunks that are the balancer's to move and merge, by collection and key.
    pub pieces: Vec<Piece<'a>>,
    /// Chunks that must leave: one for each zone that some are bound for.
    pub strays: Vec<Piece<'a>>,
    zone: Option<usize>,
}

/// The shards of one kind in one ShardZone, or the general ones, without those that drain.
#[derive(Default)]
pub(super) struct Zone {
    pub sites: Vec<usize>,
    pub stakes: Stakes,
    pub load: u64,
    /// Shards report at different moments, so while they grow or shrink, a gap up to this size may not be real.
    pub blur: u64,
}

impl Site<'_> {
    /// A shard with an unmeasured chunk may hold more than it seems to.
    pub(super) fn can_take_more(&self) -> bool {
        !self.is_busy && self.unmeasured == 0
    }
}

impl<'a> Census<'a> {
    pub(super) fn take(scene: &Scene<'a>, notes: &mut Notes<'a>) -> Self {
        let catalog = scene.catalog;
        let mut census = Self::of_shards(scene, notes);
        let mut migrations = BTreeMap::<_, Vec<_>>::new();
        for migration in catalog.migrations() {
            migrations.entry(migration.collection).or_default().push(migration);
            for site in [migration.donor, migration.recipient].map(|id| census.position(id)).into_iter().flatten() {
                census.sites[site].is_busy = true;
            }
        }
        let (balancing, renames): (_, Vec<_>) = (catalog.balancing(), catalog.renames().collect());
        // What is in the bin moves only off a shard that drains.
        let draining: Vec<_> = catalog.shards().filter(|shard| shard.is_draining).map(|shard| shard.id).collect();
        let must_move = |it: &&Collection| {
            migrations.contains_key(&it.id)
                || (!draining.is_empty() && catalog.chunks(it).iter().any(|it| draining.contains(&it.chunk.shard)))
        };
        let binned: Vec<_> = catalog.binned_collections().filter(must_move).collect();
        for collection in catalog.collections().filter(|it| !it.is_view()).chain(binned) {
            let (map, name) = (catalog.chunks(collection), &collection.namespace);
            if renames.iter().any(|(old, _)| *old == name) {
                continue;
            }
            let terms = Terms {
                now: scene.now,
                chunk_size: map.chunk_size(),
                is_sharded: !collection.shard_key.is_empty(),
                is_balanced: balancing.is_enabled
                    && !balancing.is_stopped
                    && collection.is_balanced
                    && !name.is_temporary()
                    && !collection.is_binned(),
                is_binned: collection.is_binned(),
                is_pinned: collection.tags.iter().any(|tag| tag.is_declared),
                is_in_flux: collection.sharding.is_some() || renames.iter().any(|(_, new)| *new == name),
            };
            let mut running = migrations.remove(&collection.id).unwrap_or_default();
            running.sort_by_key(|migration| &migration.range.min);
            census.count(scene, map, terms, &running, notes);
        }
        census.sum_zones();
        census
    }

    pub(super) fn map(&self, piece: &Piece) -> ChunkMap<'a> {
        self.collections[piece.collection].0
    }

    pub(super) fn terms(&self, piece: &Piece) -> Terms {
        self.collections[piece.collection].1
    }

    pub(super) fn position(&self, shard: OwnerId) -> Option<usize> {
        self.sites.binary_search_by_key(&shard, |site| site.shard.id).ok()
    }

    pub(super) fn sites_of(&self, zone: usize) -> impl Iterator<Item = &Site<'a>> {
        self.zones[zone].sites.iter().map(|&site| &self.sites[site])
    }

    fn of_shards(scene: &Scene<'a>, notes: &mut Notes<'a>) -> Self {
        let mut census = Self { history: History::of(scene.catalog, scene.now), ..Self::default() };
        let mut zones = BTreeMap::new();
        let mut shards: Vec<_> = scene.catalog.shards().collect();
        shards.sort_by_key(|shard| shard.id);
        for shard in shards {
            let past = census.history.of_shard(shard.id);
            if past.is_backing_off {
                notes.add_shard(Note::Failed, shard);
            }
            let next = zones.len();
            let zone = (!shard.is_draining).then(|| *zones.entry((&shard.zone, shard.kind)).or_insert(next));
            census.zones.resize_with(zones.len(), Zone::default);
            zone.iter().for_each(|&zone| census.zones[zone].sites.push(census.sites.len()));
            census.sites.push(Site {
                shard,
                past,
                is_busy: past.is_backing_off || !can_migrate(scene, shard),
                chunks: 0,
                unmeasured: 0,
                bytes: 0,
                drift: 0,
                load: 0,
                anchored: 0,
                stakes: Stakes::default(),
                share: 0.0,
                pieces: Vec::new(),
                strays: Vec::new(),
                zone,
            });
        }
        census
    }

    /// `running` is in the order of keys.
    fn count(
        &mut self,
        scene: &Scene<'a>,
        map: ChunkMap<'a>,
        terms: Terms,
        running: &[&'a Migration],
        notes: &mut Notes<'a>,
    ) {
        let (collection, number) = (map.collection(), self.collections.len());
        self.collections.push((map, terms));
        self.migrations.extend(running.iter().map(|&migration| (map, migration)));
        let mut running = running.iter().peekable();
        let mut lacks_readings = false;
        for (extent, reading) in scene.observation.gauges.walk(collection.id, map) {
            let reading = reading.filter(|reading| !(terms.is_sharded && reading.is_keyless));
            let migration = running.next_if(|migration| migration.range.min <= extent.chunk.min);
            let Some(at) = self.position(migration.map_or(extent.chunk.shard, |it| it.recipient)) else { continue };
            let (tag, straddles) = tag_of(&collection.tags, extent);
            let is_spreadable = terms.is_sharded && terms.is_balanced && !extent.chunk.is_jumbo;
            let is_anchored = !is_spreadable || tag.is_some_and(|tag| !tag.is_declared);
            let bytes = reading.map_or(0, |reading| reading.bytes);
            let failures = self.history.missed_by(collection.id, extent.chunk).len() as u32;
            let piece = Piece { collection: number, extent, reading, tag, bytes, failures, is_anchored };

            let site = &mut self.sites[at];
            site.chunks += 1;
            site.unmeasured += usize::from(reading.is_none());
            site.bytes += bytes;
            site.drift += reading.map_or(0, |reading| reading.drift);
            site.load += piece.load();
            match site.zone.filter(|_| !is_anchored) {
                Some(zone) => {
                    [&mut site.stakes, &mut self.zones[zone].stakes].into_iter().for_each(|it| it.add(number, bytes))
                }
                None => site.anchored += bytes,
            }
            lacks_readings |= reading.is_none();
            if extent.chunk.is_jumbo {
                notes.add(Note::Jumbo, map);
            }
            if terms.is_sharded && piece.is_rising() && piece.load() >= RISING_LOAD && self.sites.len() > 1 {
                notes.add(Note::Rising, map);
            }
            match migration {
                Some(migration) if migration.began.motive == Motive::Zone => {
                    notes.add_zoned(Note::Misplaced, map, tag, scene.catalog.shard(migration.donor));
                }
                Some(_) => notes.add(Note::Moving, map),
                None => self.file(piece, at, terms.need(&piece, straddles, self.sites[at].shard), notes),
            }
        }
        if lacks_readings {
            notes.add(Note::Measuring, map);
        }
    }

    fn file(&mut self, piece: Piece<'a>, at: usize, need: Need, notes: &mut Notes<'a>) {
        let (map, site) = (self.map(&piece), &mut self.sites[at]);
        match need {
            Need::Nothing => {}
            Need::Balance => site.pieces.push(piece),
            Need::Chore(chore) => self.chores.push((piece, chore)),
            Need::Eviction => {
                if !site.shard.is_draining {
                    notes.add_zoned(Note::Misplaced, map, piece.tag, Some(site.shard));
                    // A new collection is measured only after it has got its tags.
                    if piece.reading.is_none() {
                        return;
                    }
                }
                let goal = |piece: &Piece<'a>| piece.tag.map(|tag| (&tag.zone, tag.is_declared));
                match site.strays.iter_mut().find(|stray| goal(stray) == goal(&piece)) {
                    Some(stray) if stray.failures > piece.failures => *stray = piece,
                    Some(_) => {}
                    None => site.strays.push(piece),
                }
            }
        }
    }

    fn sum_zones(&mut self) {
        for zone in &mut self.zones {
            let anchored: Vec<_> = zone.sites.iter().map(|&site| self.sites[site].anchored).collect();
            for (&site, share) in zone.sites.iter().zip(water_shares(&anchored, zone.stakes.total())) {
                self.sites[site].share = share;
                zone.load += self.sites[site].load;
                zone.blur = zone.blur.max(self.sites[site].drift);
            }
        }
    }
}

/// Every copy takes part in a migration.
pub(super) fn can_migrate(scene: &Scene, shard: &Shard) -> bool {
    shard.groups().all(|id| scene.observation.is_whole(id))
}
