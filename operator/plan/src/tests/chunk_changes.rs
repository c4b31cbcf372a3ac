//! What clients and shards ask of chunks, zones and the balancer.

use ballast_control::Epoch;
use ballast_control::catalog::{ChunkMap, Cut, KeyField, Migration, Phase, Shard, What};
use ballast_control::key::KeyRange;
use ballast_control::messages::{BalancerChange, Blueprint, ChunkChange, Ground};

use super::*;

pub(super) fn cut(key: &str) -> Cut {
    Cut { key: key.into(), document: key.into() }
}

fn range(min: &str, max: &str) -> KeyRange {
    KeyRange { min: min.into(), max: Some(max.into()) }
}

impl World {
    /// With the collection `c`, which has one chunk.
    pub(super) fn with_sharded(lines: &[&str]) -> Self {
        let mut world = Self::settled(lines);
        let shard_key = vec![KeyField { path: "_id".into(), hashed: false }];
        world.ask("c", CollectionChange::Create(Blueprint { shard_key, ..Blueprint::default() })).unwrap();
        world
    }

    pub(super) fn chunk_map(&self) -> ChunkMap<'_> {
        self.catalog.chunks(self.catalog.collections().next().unwrap())
    }

    /// The shard that had the first chunk, then the other general ones.
    pub(super) fn home_and_others(&self) -> [OwnerId; 3] {
        let home = self.chunk_map().containing(&[]).chunk.shard;
        let mut others = self.catalog.shards().filter(|it| it.id != home && it.zone.is_none()).map(|it| it.id);
        [home, others.next().unwrap(), others.next().unwrap()]
    }

    fn submit(&mut self, change: Change) -> Result<(), Ground> {
        self.decide(&request(vec![change])).remove(0).map(drop).map_err(|denial| denial.ground)
    }

    fn chunks(&mut self, change: ChunkChange) -> Result<(), Ground> {
        self.submit(Change::Chunks(self.chunk_map().collection().id, change))
    }

    /// Without `max`, up to the end of the chunk.
    fn shift(&mut self, min: &str, max: Option<&str>, to: OwnerId) -> Result<(), Ground> {
        let next = self.chunk_map().containing(min.as_bytes()).next;
        let end = next.map(|next| Cut { key: next.min.clone(), document: next.min_document.clone() });
        self.chunks(ChunkChange::Move { min: cut(min), max: max.map(cut).or(end), to })
    }

    fn report_phase(&mut self, phase: Phase) {
        self.chunks(ChunkChange::Migrated { id: Epoch::default(), phase, failure: None }).unwrap();
    }

    fn tag(&mut self, min: &str, max: &str, zone: Option<&str>) -> Result<(), Ground> {
        self.chunks(ChunkChange::Tag { min: cut(min), max: Some(cut(max)), zone: zone.map(Into::into) })
    }

    fn bounds(&self) -> String {
        let bounds = self.chunk_map().iter().skip(1).map(|it| String::from_utf8(it.chunk.min.clone()).unwrap());
        bounds.collect::<Vec<_>>().join(" ")
    }

    fn logged_phases(&self) -> Vec<Phase> {
        let phase = |what: &What| if let What::Move { phase, .. } = what { Some(*phase) } else { None };
        self.catalog.changelog().filter_map(|it| phase(&it.what)).collect()
    }
}

fn world() -> (World, [OwnerId; 3]) {
    let world = World::with_sharded(&["StorageCluster demo nodes: 3"]);
    let shards = world.home_and_others();
    (world, shards)
}

#[test]
fn splits_and_merges_must_fit_the_chunks() {
    let (mut world, [home, other, _]) = world();
    assert_eq!(world.chunks(ChunkChange::Split(["b", "d", "f", "h", "j"].map(cut).into())), Ok(()));
    for cuts in [&["b"][..], &["c", "e"], &["bb", "ba"], &[]] {
        assert_eq!(world.chunks(ChunkChange::Split(cuts.iter().copied().map(cut).collect())), Err(Ground::BadRange));
    }
    for bad in [range("b", "e"), range("c", "f"), range("f", "b")] {
        assert_eq!(world.chunks(ChunkChange::Merge(bad)), Err(Ground::BadRange));
    }
    assert_eq!([(); 2].map(|()| world.chunks(ChunkChange::Merge(range("b", "f")))), [Ok(()); 2]);
    world.shift("f", Some("h"), other).unwrap();
    assert_eq!(world.chunks(ChunkChange::Split(vec![cut("g")])), Err(Ground::Busy));
    world.report_phase(Phase::Done);
    assert_eq!(world.chunks(ChunkChange::Merge(range("b", "h"))), Err(Ground::BadRange));
    assert_eq!((world.chunks(ChunkChange::MergeAll(home)), world.bounds()), (Ok(()), "f h".into()));
    assert_eq!(world.chunk_map().collection().version, 1);
}

#[test]
fn a_move_of_the_last_chunk_is_refused_once_that_has_been_split() {
    let (mut world, [_, to, _]) = world();
    world.chunks(ChunkChange::Split(vec![cut("z")])).unwrap();
    assert_eq!(world.chunks(ChunkChange::Move { min: cut(""), max: None, to }), Err(Ground::BadRange));
}

#[test]
fn a_move_cuts_out_its_range_and_takes_both_shards() {
    let (mut world, [home, other, third]) = world();
    assert_eq!((world.shift("b", Some("d"), home), world.bounds()), (Ok(()), String::new()));
    assert_eq!(world.shift("d", Some("b"), other), Err(Ground::BadRange));
    assert_eq!(world.shift("b", Some("d"), OwnerId(1)), Err(Ground::Missing));
    assert_eq!((world.shift("b", Some("d"), other), world.bounds()), (Ok(()), "b d".into()));
    let moves: Vec<_> = world.catalog.migrations().map(|it| (it.range.clone(), it.donor, it.recipient)).collect();
    assert_eq!(moves, [(range("b", "d"), home, other)]);
    assert_eq!((world.shift("x", None, third), world.bounds()), (Err(Ground::Busy), "b d".into()));
    assert_eq!(world.shift("b", Some("d"), home), Err(Ground::Busy));
    world.report_phase(Phase::Done);
    assert_eq!(world.shift("a", Some("c"), third), Err(Ground::BadRange));
    assert_eq!(
        world.chunks(ChunkChange::Move { min: cut("b"), max: None, to: third }),
        Err(Ground::BadRange),
        "the last chunk was split behind a client's back"
    );
    assert_eq!(world.chunk_map().ranges_of(other).ranges(), [range("b", "d")]);
}

#[test]
fn phases_never_go_back_and_each_is_logged_once() {
    use Phase::{CatchUp, Clone, Commit, Done, Fail};
    let cases: [(&[Phase], &[Phase], bool); 3] = [
        (&[Done, Done, CatchUp, Fail], &[Clone, CatchUp, Commit, Done], true),
        (&[Commit, CatchUp, Clone, Fail, Commit, Done], &[Clone, CatchUp, Commit, Done], true),
        (&[CatchUp, Fail, Fail], &[Clone, CatchUp, Fail], false),
    ];
    for (reports, logged, has_moved) in cases {
        let (mut world, [_, other, _]) = world();
        world.shift("", None, other).unwrap();
        reports.iter().for_each(|&phase| world.report_phase(phase));
        assert_eq!((&world.logged_phases()[..], world.catalog.migrations().count()), (logged, 0));
        assert_eq!(world.chunk_map().shards().contains(&other), has_moved);
    }
}

#[test]
fn an_index_that_is_being_built_waits_for_whoever_ends_up_with_the_chunk() {
    for (end, is_built) in [(Phase::Done, false), (Phase::Fail, true)] {
        let (mut world, [home, other, _]) = world();
        world.shift("m", None, other).unwrap();
        let mut collection = world.chunk_map().collection().clone();
        collection.add_index("a_1".into(), Vec::new(), &world.catalog);
        let (id, index) = (collection.id, collection.indexes[0].id);
        world.catalog.apply(Edit::PutCollection(collection));
        world.ask("c", CollectionChange::IndexBuilt { id, index, shard: home, failure: None }).unwrap();
        assert_eq!(world.chunk_map().collection().indexes[0].unbuilt, [other].into());
        world.report_phase(end);
        assert_eq!(world.chunk_map().collection().indexes[0].unbuilt.is_empty(), is_built);
        assert_eq!(world.chunk_map().begin_move(b"", other, Default::default()).is_ok(), is_built);
    }
}

#[test]
fn a_rename_carries_a_migration_along_also_into_the_bin_and_a_purge_ends_it() {
    let (mut world, [_, other, _]) = world();
    world.shift("m", None, other).unwrap();
    let before: Vec<Migration> = world.catalog.migrations().cloned().collect();
    let seen = world.chunk_map().collection().into();
    world.ask("c", CollectionChange::Rename { seen, to: shop("d"), replaces: None }).unwrap();
    world.catalog.apply(Edit::ForgetName(shop("c")));
    world.catalog.apply(Edit::EndRename(shop("d")));
    assert!(world.catalog.migrations().eq(&before) && world.chunk_map().migrations().eq(&before));

    world.ask("d", CollectionChange::Drop(None)).unwrap();
    let mut kept = world.clone();
    let done = ChunkChange::Migrated { id: before[0].id, phase: Phase::Done, failure: None };
    kept.submit(Change::Chunks(before[0].collection, done)).unwrap();
    let binned = kept.catalog.chunks(kept.catalog.record_with_id(before[0].collection).unwrap());
    assert_eq!(binned.containing(&before[0].range.min).chunk.shard, other);

    world.catalog.apply(world.catalog.bin()[0].purge());
    assert_eq!(world.catalog.migrations().count(), 0);
    let late = ChunkChange::Migrated { id: before[0].id, phase: Phase::Done, failure: None };
    assert_eq!(world.submit(Change::Chunks(before[0].collection, late)), Ok(()));
}

#[test]
fn tags_need_a_zone_do_not_overlap_and_bind_moves() {
    let (mut world, [_, other, third]) = world();
    let leave = || Change::Balancer(BalancerChange::LeaveZone { shard: other, zone: "hot".into() });
    assert_eq!(world.tag("d", "f", Some("hot")), Err(Ground::Missing));
    world.submit(Change::Balancer(BalancerChange::JoinZone { shard: other, zone: "hot".into() })).unwrap();
    for (min, max) in [("d", "f"), ("d", "f"), ("b", "d"), ("f", "g")] {
        assert_eq!(world.tag(min, max, Some("hot")), Ok(()));
    }
    for (min, max) in [("a", "c"), ("d", "e"), ("a", "z"), ("z", "y")] {
        assert_eq!(world.tag(min, max, Some("hot")), Err(Ground::BadRange));
    }
    assert_eq!(world.shift("a", Some("c"), third), Err(Ground::Forbidden));
    assert_eq!(world.shift("d", Some("f"), other), Ok(()));
    assert_eq!(world.submit(leave()), Err(Ground::BadRange));
    for (min, max, left) in [("b", "g", 3), ("d", "f", 2), ("b", "d", 1), ("f", "g", 0)] {
        assert_eq!((world.tag(min, max, None), world.chunk_map().collection().tags.len()), (Ok(()), left));
    }
    assert_eq!(world.submit(leave()), Ok(()));
}

#[test]
fn a_draining_shard_takes_no_chunk() {
    let (mut world, [_, other, _]) = world();
    world.catalog.apply(Edit::PutShard(Shard { is_draining: true, ..world.catalog.shard(other).unwrap().clone() }));
    assert_eq!(world.shift("m", None, other), Err(Ground::Forbidden));
}

#[test]
fn what_resources_declare_is_not_for_clients_to_change() {
    let mut world = World::settled(&[
        "StorageCluster demo nodes: 3, balancer: {enabled: false}",
        "ShardZone eu shards: 1, nodeSelector: {}, ranges: [{collection: c, min: {k: 1}, max: {k: 2}}]",
        "Collection c database: shop, shardKey: [{field: k}], chunkSize: 8Mi",
    ]);
    let tag = world.chunk_map().collection().tags[0].clone();
    let shard = |zone: Option<&str>| world.catalog.shards().find(|it| it.zone.as_deref() == zone).unwrap().id;
    let (id, zone) = (world.chunk_map().collection().id, "eu".to_owned());
    let changes = [
        Change::Chunks(id, ChunkChange::Tag { min: tag.min, max: tag.max, zone: None }),
        Change::Chunks(id, ChunkChange::Configure { chunk_size: Some(0), is_balanced: None }),
        Change::Balancer(BalancerChange::JoinZone { shard: shard(None), zone: zone.clone() }),
        Change::Balancer(BalancerChange::LeaveZone { shard: shard(Some("eu")), zone }),
        Change::Balancer(BalancerChange::Start),
    ];
    assert_eq!(changes.map(|change| world.submit(change)), [Err(Ground::Forbidden); 5]);
}

#[test]
fn a_collection_has_its_own_chunk_size_or_the_clusters() {
    let (mut world, _) = world();
    let configure = |bytes| ChunkChange::Configure { chunk_size: Some(bytes), is_balanced: None };
    assert_eq!(world.submit(Change::Balancer(BalancerChange::ChunkSize(2 << 30))), Err(Ground::BadConfig));
    assert_eq!(world.chunks(configure(1000)), Err(Ground::BadConfig));
    world.submit(Change::Balancer(BalancerChange::ChunkSize(2 << 20))).unwrap();
    for (own, effective) in [(4 << 20, 4 << 20), (0, 2 << 20)] {
        assert_eq!((world.chunks(configure(own)), world.chunk_map().chunk_size()), (Ok(()), effective));
    }
}
