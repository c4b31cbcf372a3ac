//! Shards that hold made-up documents, measure them, and carry out migrations.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::catalog::{ChunkMap, Cut, Edit, Extent, Phase, Shard};
use ballast_control::messages::{ChunkReading, GroupReading, Readings, Survey};
use ballast_control::{Epoch, OwnerId};

use crate::balance::{Round, Scene, Weight, chunks};
use crate::coordinator::Observation;
use crate::tests::World;
use crate::tests::zones::cut;

/// All documents with one key value.
#[derive(Clone)]
pub(super) struct Lump {
    pub key: Cut,
    pub bytes: u64,
    pub load: u64,
}

#[derive(Clone)]
pub(super) struct Cluster {
    pub world: World,
    /// By collection, in the order of keys.
    pub data: BTreeMap<String, Vec<Lump>>,
    pub now: i64,
    pub random: fastrand::Rng,
    /// Readings come late, and migrations last several rounds or fail.
    pub is_rough: bool,
    pub is_rising: bool,
    pub leaderless: BTreeSet<OwnerId>,
    /// Migrations to these fail.
    pub broken: BTreeSet<OwnerId>,
    /// The chunk with this key fails to move.
    pub stuck: Option<i32>,
    pub moved_bytes: u64,
    pub most_at_once: usize,
    epochs: u64,
}

/// The key that halves `weight` best.
fn halving(lumps: &[Lump], weight: fn(&Lump) -> u64) -> Option<Cut> {
    let total: u64 = lumps.iter().map(weight).sum();
    let below = lumps.iter().scan(0, |sum, lump| Some((std::mem::replace(sum, *sum + weight(lump)), lump)));
    let inside = below.filter(|&(below, _)| below > 0 && below < total);
    inside.min_by_key(|&(below, _)| below.abs_diff(total / 2)).map(|(_, lump)| lump.key.clone())
}

impl Cluster {
    pub(super) fn new(lines: &[&str]) -> Self {
        let mut cluster = Self {
            world: World::settled(lines),
            data: BTreeMap::new(),
            now: 1 << 40,
            random: fastrand::Rng::with_seed(0),
            is_rough: false,
            is_rising: false,
            leaderless: BTreeSet::new(),
            broken: BTreeSet::new(),
            stuck: None,
            moved_bytes: 0,
            most_at_once: 0,
            epochs: 0,
        };
        cluster.world.catalog = cluster.world.healthy().catalog;
        cluster
    }

    /// With the keys 0, 1, 2 and so on.
    pub(super) fn fill(&mut self, collection: &str, sizes: impl IntoIterator<Item = u64>) -> &mut Vec<Lump> {
        let lumps = self.data.entry(collection.to_owned()).or_default();
        *lumps = (0..).zip(sizes).map(|(key, bytes)| Lump { key: cut(key), bytes, load: 0 }).collect();
        lumps
    }

    pub(super) fn map(&self, collection: &str) -> ChunkMap<'_> {
        self.world.catalog.chunks(self.world.collection(collection).unwrap())
    }

    pub(super) fn shard(&self, name: &str) -> &Shard {
        self.world.catalog.shards().find(|shard| shard.name == name).unwrap()
    }

    pub(super) fn owner(&self, collection: &str, key: i32) -> &Shard {
        self.world.catalog.shard(self.map(collection).containing(&cut(key).key).chunk.shard).unwrap()
    }

    pub(super) fn reading(&self, map: ChunkMap, extent: Extent) -> ChunkReading {
        let (range, lumps) = (extent.range(), self.data.get(&map.collection().namespace.collection));
        let lumps = lumps.map_or(&[][..], Vec::as_slice);
        let start = lumps.partition_point(|it| it.key.key < range.min);
        let lumps = &lumps[start..lumps.partition_point(|it| range.ends_after(&it.key.key))];
        ChunkReading {
            bytes: lumps.iter().map(|lump| lump.bytes).sum(),
            documents: lumps.len() as u64,
            load: lumps.iter().map(|lump| lump.load).sum(),
            middle: halving(lumps, |lump| lump.bytes),
            hot_middle: halving(lumps, |lump| lump.load),
            is_rising: self.is_rising && range.max.is_none(),
            range,
            ..ChunkReading::default()
        }
    }

    /// For each shard of a ShardZone, or each general one, in ascending order.
    pub(super) fn sums(&self, zone: Option<&str>, of: impl Fn(&str, ChunkReading) -> u64) -> Vec<u64> {
        let shards = self.world.catalog.shards().filter(|shard| shard.zone.as_deref() == zone);
        let mut sums: BTreeMap<_, _> = shards.map(|shard| (shard.id, 0)).collect();
        for name in self.data.keys() {
            let map = self.map(name);
            for extent in map.iter() {
                sums.entry(extent.chunk.shard).and_modify(|sum| *sum += of(name, self.reading(map, extent)));
            }
        }
        let mut sums: Vec<_> = sums.into_values().collect();
        sums.sort_unstable();
        sums
    }

    pub(super) fn observe(&self) -> Observation {
        let (catalog, mut observation) = (&self.world.catalog, self.world.healthy());
        let (mut readings, mut owners) = (Readings::default(), BTreeSet::new());
        for map in catalog.collections().map(|collection| catalog.chunks(collection)) {
            for extent in map.iter() {
                let (collection, shard) = (map.collection().id, extent.chunk.shard);
                owners.insert(shard);
                if !self.is_rough || self.now - extent.chunk.changed.at > 1000 {
                    readings.surveys.push(Survey { collection, shard, chunks: vec![self.reading(map, extent)] });
                }
            }
        }
        for Shard { id, .. } in catalog.shards() {
            let reading = GroupReading { is_vacant: !owners.contains(id), ..GroupReading::default() };
            readings.groups.push((Shard::group(*id), reading));
        }
        observation.gauges.record(readings);
        observation.groups.retain(|group, _| !self.leaderless.contains(&group.owner));
        observation
    }

    /// With changed readings for the chunks of `c`.
    pub(super) fn plan_misreading(&self, change: impl Fn(Extent, &mut ChunkReading)) -> Round {
        let (map, mut observation) = (self.map("c"), self.observe());
        let surveys = map.iter().map(|extent| {
            let mut reading = self.reading(map, extent);
            change(extent, &mut reading);
            Survey { collection: map.collection().id, shard: extent.chunk.shard, chunks: vec![reading] }
        });
        observation.gauges.record(Readings { groups: Vec::new(), surveys: surveys.collect() });
        self.plan_with(&observation)
    }

    pub(super) fn plan_with(&self, observation: &Observation) -> Round {
        chunks::plan(&Scene {
            declared: &self.world.declared,
            catalog: &self.world.catalog,
            observation,
            now: self.now,
        })
    }

    /// Plans a round and stores its edits.
    pub(super) fn begin(&mut self) -> Round {
        let round = self.plan_with(&self.observe());
        for mut edit in round.edits.clone() {
            if let Edit::Chunks(edit) = &mut edit {
                self.epochs += 1;
                edit.number(|| Epoch { counter: self.epochs, ..Epoch::default() });
            }
            self.world.catalog.apply(edit);
        }
        if round.edits.iter().any(|edit| matches!(edit, Edit::DeleteShard(_))) {
            self.world.settle();
        }
        let catalog = &self.world.catalog;
        let movers: Vec<_> = catalog.migrations().flat_map(|it| [it.donor, it.recipient]).collect();
        assert_eq!(movers.len(), BTreeSet::from_iter(&movers).len(), "a shard is in two migrations");
        let mut holders =
            catalog.collections().flat_map(|it| catalog.chunks(it).shards()).chain(movers.iter().copied());
        assert!(holders.all(|id| catalog.shard(id).is_some()), "a shard with a chunk was deleted");
        self.most_at_once = self.most_at_once.max(movers.len() / 2);
        round
    }

    /// One round, and the second that follows it.
    pub(super) fn step(&mut self) -> Round {
        let round = self.begin();
        for migration in self.world.catalog.migrations().cloned().collect::<Vec<_>>() {
            let luck = if self.is_rough { self.random.u8(..20) } else { u8::MAX };
            let holds = |key: &[u8]| migration.range.min.as_slice() <= key && migration.range.ends_after(key);
            let phase = match luck {
                _ if self.stuck.is_some_and(|key| holds(&cut(key).key)) => Phase::Fail,
                _ if migration.is_recalled || self.broken.contains(&migration.recipient) => Phase::Fail,
                0 => Phase::Fail,
                1..8 => continue,
                _ => Phase::Done,
            };
            let catalog = &self.world.catalog;
            let map = catalog.chunks(catalog.collection_with_id(migration.collection).unwrap());
            if phase == Phase::Done {
                self.moved_bytes += self.reading(map, map.containing(&migration.range.min)).bytes;
            }
            let edit = map.advance(&migration, phase, None, self.now);
            self.world.catalog.apply(edit);
        }
        let catalog = &mut self.world.catalog;
        catalog.segment_edits(catalog).into_iter().for_each(|edit| catalog.apply(edit));
        self.now += 1000;
        round
    }

    /// Runs rounds until nothing is due, and returns the reasons that remain.
    pub(super) fn settle(&mut self) -> String {
        for _ in 0..1000 {
            let round = self.step();
            if round.edits.is_empty() && round.remarks.iter().all(|remark| remark.weight != Weight::Due) {
                return reasons(&round);
            }
        }
        panic!("the rounds do not end: {:?}", self.step());
    }

    pub(super) fn assert_still(&mut self) {
        for wait in [0, 20_000, 600_000] {
            self.now += wait;
            assert_eq!(self.step().edits, [], "after {wait} ms");
        }
    }
}

pub(super) fn reasons(round: &Round) -> String {
    round.remarks.iter().map(|remark| remark.reason).collect::<Vec<_>>().join(" ")
}
