//! Where documents really are, and what a catalog may say about them.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::catalog::{Catalog, ChunkMap, Cut, Migration, PageId, Phase, RECORD_PAGE_BYTES};
use ballast_control::key::KeyRange;
use ballast_control::{Epoch, OwnerId};
use fastrand::Rng;

pub(super) const PLACES: u16 = 600;
pub(super) const SHARDS: u64 = 6;

/// Its document is so long that a few dozen chunks fill a segment.
pub(super) fn cut(place: u16) -> Cut {
    Cut { key: if place == 0 { Vec::new() } else { place.to_be_bytes().to_vec() }, document: vec![0; 6000] }
}

fn places(min: &[u8], max: Option<&[u8]>) -> std::ops::Range<usize> {
    let place = |key: &[u8]| key.try_into().map_or(0, u16::from_be_bytes).into();
    place(min)..max.map_or(PLACES.into(), place)
}

#[derive(Default)]
pub(super) struct Truth {
    /// For each collection, the shard that owns each place.
    owners: BTreeMap<OwnerId, Vec<OwnerId>>,
    phases: BTreeMap<Epoch, Phase>,
    /// The bounds of chunks in the store.
    bounds: BTreeMap<OwnerId, BTreeSet<Vec<u8>>>,
    /// How often a bound may yet appear (`true`) or vanish, by the edits that were made.
    allowed: BTreeMap<(OwnerId, Vec<u8>, bool), u32>,
}

impl Truth {
    pub(super) fn found(&mut self) -> OwnerId {
        let id = OwnerId(100 + self.owners.len() as u64);
        self.owners.insert(id, vec![OwnerId(0); PLACES.into()]);
        id
    }

    pub(super) fn allow_split(&mut self, collection: OwnerId, key: Vec<u8>) {
        *self.allowed.entry((collection, key, true)).or_default() += 1;
    }

    pub(super) fn allow_merge(&mut self, map: ChunkMap, range: &KeyRange) {
        for extent in map.within(range).skip(1) {
            *self.allowed.entry((map.collection().id, extent.chunk.min.clone(), false)).or_default() += 1;
        }
    }

    /// Takes a migration on by a phase or more, as its shards would.
    pub(super) fn advance(&mut self, migration: &Migration, random: &mut Rng) -> Phase {
        let phase = self.phases.entry(migration.id).or_insert(Phase::Clone);
        let next = match *phase {
            Phase::Clone | Phase::CatchUp => {
                [Phase::CatchUp, Phase::Commit, Phase::Done, Phase::Fail][random.usize(..4)]
            }
            Phase::Commit => Phase::Done,
            ended => ended,
        };
        if *phase < Phase::Commit && matches!(next, Phase::Commit | Phase::Done) {
            let range = places(&migration.range.min, migration.range.max.as_deref());
            let owners = &mut self.owners.get_mut(&migration.collection).unwrap()[range];
            assert!(owners.iter().all(|&owner| owner == migration.donor), "the donor does not own the range");
            owners.fill(migration.recipient);
        }
        *phase = next;
        next
    }

    pub(super) fn moves(&self) -> usize {
        self.phases.values().filter(|&&phase| phase == Phase::Done).count()
    }

    /// After every write to the store.
    pub(super) fn check(&mut self, store: &Catalog) {
        assert_whole(store);
        for collection in store.records().filter(|it| store.record_with_id(it.id).unwrap().version == it.version) {
            let (id, map) = (collection.id, store.chunks(collection));
            for extent in map.iter() {
                let owners = &self.owners[&id][places(&extent.chunk.min, extent.max())];
                let is_coming = || map.migrations().any(|it| it.range == extent.range() && it.recipient == owners[0]);
                assert!(owners.iter().all(|&owner| owner == owners[0]), "a chunk has two owners");
                assert!(owners[0] == extent.chunk.shard || is_coming(), "the catalog has lost a move");
            }
            let after: BTreeSet<_> = map.iter().skip(1).map(|extent| extent.chunk.min.clone()).collect();
            let before = self.bounds.entry(id).or_default();
            for key in before.symmetric_difference(&after) {
                let allowed = self.allowed.entry((id, key.clone(), after.contains(key))).or_default();
                *allowed = allowed.checked_sub(1).expect("a stored split or merge was undone");
            }
            *before = after;
        }
        let live = store.migrations().filter(|it| store.record_with_id(it.collection).is_some());
        let mut busy = BTreeMap::new();
        for (shard, id) in live.flat_map(|it| [(it.donor, it.id), (it.recipient, it.id)]) {
            assert_eq!(*busy.entry(shard).or_insert(id), id, "a shard is in two migrations");
        }
    }
}

/// Its pages fit, its chunks are in order, and each intent is for one of them.
pub(super) fn assert_whole(catalog: &Catalog) {
    for (id, page) in &catalog.pages {
        let limit = if matches!(id, PageId::Chunks(_)) { 833 << 10 } else { 2 * RECORD_PAGE_BYTES };
        assert!(page.chunk_bytes() <= limit, "page {id} is too large");
    }
    assert_eq!(catalog.page_that_lacks_a_segment(), None);
    for map in catalog.records().map(|it| catalog.chunks(it)) {
        assert!(map.containing(&[]).chunk.min.is_empty());
        assert!(map.iter().all(|extent| extent.max().is_none_or(|max| *extent.chunk.min < *max)));
        for migration in map.migrations() {
            let extent = map.containing(&migration.range.min);
            assert_eq!((extent.range(), extent.chunk.shard), (migration.range.clone(), migration.donor));
        }
    }
}
