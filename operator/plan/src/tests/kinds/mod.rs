//! Collections with `writes`, `source` or `changeTopic`, and the shards that they get.

mod deriving;
mod placing;
mod publishing;
mod replacing;

use ballast_control::catalog::{KeyField, Shard, ShardKind};
use ballast_control::messages::{
    BalancerChange, Blueprint, ChunkChange, Derivation, GroupReading, NewIndex, Readings, Revision, Seen,
};
use bson::rawdoc;

use super::*;
use crate::status;

const CLUSTER: &str = "StorageCluster demo nodes: 3, shards: 2";
const KEPT: &str = "Topic t name: Events, config: {cleanup.policy: compact}";
const CARTS: &str = "Collection carts database: shop, shardKey: [{field: _id, hashed: true}], writes: AnyReplica";
const PAID: &str = r#"Collection paid database: shop, shardKey: [{field: _id, hashed: true}],
    source: {topic: t, pipeline: '[{"$match":{"b":1,"a":2}}]', recovery: Replay}"#;

fn world_of(lines: &[&str]) -> World {
    World::settled(&[&[CLUSTER], lines].concat())
}

impl World {
    /// Every group has a leader, and says that it lacks nothing.
    fn whole(&self) -> Observation {
        let mut observation = self.healthy();
        let derived = self.catalog.collections().filter(|it| it.source.is_some());
        let derivations = derived.map(|it| Derivation { collection: it.id, is_built: true, ..Derivation::default() });
        let reading = GroupReading { derivations: derivations.collect(), ..GroupReading::default() };
        let groups = self.catalog.groups().map(|group| (group.id, reading.clone())).collect();
        observation.gauges.record(Readings { groups, surveys: Vec::new() });
        observation
    }

    fn complaints(&self) -> String {
        conditions::objections(&self.declared, &self.whole())
    }

    fn named_shard(&self, name: &str) -> &Shard {
        self.catalog.shards().find(|shard| shard.name == name).unwrap()
    }

    fn staying_shards(&self) -> String {
        let names: BTreeSet<_> = self.catalog.shards().filter(|it| !it.is_draining).map(|it| &*it.name).collect();
        Vec::from_iter(names).join(" ")
    }

    fn homes(&self, collection: &str) -> String {
        let shards = self.catalog.chunks(self.collection(collection).unwrap()).shards().into_iter();
        let names: BTreeSet<_> = shards.map(|id| &*self.catalog.shard(id).unwrap().name).collect();
        Vec::from_iter(names).join(" ")
    }

    fn order_deletion(&mut self, kind: Kind, name: &str) {
        self.declared.deletions.insert(key(kind, name));
        catalog_edits(&self.declared, &self.catalog).into_iter().for_each(|edit| self.catalog.apply(edit.dated(0)));
        self.settle();
    }

    /// As a shell does, once the data is in the bin.
    fn drop_deleted_resources(&mut self) {
        std::mem::take(&mut self.declared.deletions).iter().for_each(|key| drop(self.declared.take(key)));
        self.settle();
    }

    #[track_caller]
    fn assert_refused(&mut self, change: Change, expected: &str) {
        let message = self.decide(&request(vec![change])).remove(0).unwrap_err().message;
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn the_first_record_has_its_kind_and_topics_and_lies_on_shards_of_that_kind() {
    let mut world = World::new(&[CLUSTER, KEPT, CARTS, PAID, "Collection plain database: shop, changeTopic: t"]);
    let mut firsts = std::collections::BTreeMap::new();
    for _ in 0..5 {
        for edit in catalog_edits(&world.declared, &world.catalog) {
            if let Edit::PutCollection(it) = &edit {
                let facts = (it.kind, it.change_topic.clone(), it.source.as_ref().map(|source| source.topic));
                firsts.entry(it.namespace.collection.clone()).or_insert(facts);
            }
            world.catalog.apply(edit);
        }
    }
    assert_eq!(firsts["carts"], (ShardKind::AnyReplica, None, None));
    assert_eq!(firsts["paid"], (ShardKind::Replay, None, Some(world.catalog.topic("Events").unwrap().id)));
    assert_eq!(firsts["plain"], (ShardKind::Leader, Some("Events".to_owned()), None));
    assert_eq!(world.homes("carts"), "shard-0-any3 shard-1-any3");
    assert_eq!(world.homes("paid"), "shard-0-replay shard-1-replay");
    assert_eq!(world.homes("plain"), "shard-0");
    let pipeline = &world.collection("paid").unwrap().source.as_ref().unwrap().pipeline;
    assert_eq!(pipeline, rawdoc! { "0": { "$match": { "b": 1, "a": 2 } } }.as_bytes());
    assert_eq!(world.complaints(), "");
}

#[test]
fn what_cannot_be_created_says_why() {
    let linked =
        |name, from, to| format!("Collection {name} database: shop, source: {{topic: {from}}}, changeTopic: {to}");
    let (a, b, c) = (linked("a", "t", "u"), linked("b", "u", "v"), linked("c", "v", "t"));
    let cases: [(&[&str], &str); 9] = [
        (&[PAID], "paid:Ready=TopicMissing"),
        (&["Collection c database: shop, changeTopic: t"], "c:Ready=TopicMissing"),
        (&["Topic t config: {segment.ms: 0}", PAID], "t:Ready=InvalidConfig paid:Ready=WaitingForTopic"),
        (&["Topic t partitions: 1", PAID], "paid:Ready=TopicNotKept"),
        (&["Topic t config: {cleanup.policy: 'compact,delete'}", PAID], "paid:Ready=TopicNotKept"),
        (&["Topic t config: {retention.ms: -1, retention.bytes: 0}", PAID], "paid:Ready=TopicNotKept"),
        (&["Topic t config: {retention.ms: -1}", PAID], ""),
        (&[KEPT, "Collection c database: shop, source: {topic: t, pipeline: '[1]'}"], "c:Ready=InvalidPipeline"),
        (&[KEPT, "Topic u partitions: 1", "Topic v partitions: 1", &a, &b, &c], "c:Ready=TopicCycle"),
    ];
    for (lines, expected) in cases {
        assert_eq!(world_of(lines).complaints(), expected, "given {lines:?}");
    }
}

#[test]
fn a_resource_adopts_a_collection_into_a_change_topic_but_not_into_another_kind() {
    let mut world = world_of(&[KEPT]);
    for name in ["carts", "paid", "c"] {
        world.ask(name, CollectionChange::Create(Blueprint::default())).unwrap();
    }
    world.apply(&[CARTS, PAID, "Collection c database: shop, changeTopic: t"]);
    assert_eq!(world.complaints(), "carts:Ready=KindConflict paid:Ready=KindConflict");
    assert_eq!(world.staying_shards(), "shard-0 shard-1");
    let state = |world: &World| world.collection("c").map(|it| (it.change_topic.clone(), it.version)).unwrap();
    assert_eq!(state(&world), (Some("Events".to_owned()), 2));
    world.apply(&["Collection c database: shop, changeTopic: absent"]);
    assert_eq!(state(&world), (Some("Events".to_owned()), 2));
    assert!(world.complaints().ends_with("c:Ready=TopicMissing"));
    world.apply(&["Collection c database: shop"]);
    assert_eq!(state(&world), (None, 3));
}

#[test]
fn clients_cannot_undo_what_a_kind_promises() {
    let mut world = world_of(&[CARTS, "Collection one database: shop, writes: AnyReplica"]);
    world.ask("other", CollectionChange::Create(Blueprint::default())).unwrap();
    let [carts, one, other] = ["carts", "one", "other"].map(|it| Seen::from(world.collection(it).unwrap()));
    let [leader, sibling] = ["shard-0", "shard-0-any3"].map(|name| world.named_shard(name).id);
    let spec = rawdoc! { "v": 2, "key": { "a": 1 }, "name": "a_1", "unique": true }.into_bytes();
    let unique = Revision::AddIndexes(vec![NewIndex { name: "a_1".into(), spec }]);
    let keyed = Revision::Shard { shard_key: vec![KeyField { path: "_id".into(), hashed: false }], is_unique: false };
    let of = |name, change| Change::Collection(shop(name), change);
    let moved = |id, to| Change::Chunks(id, ChunkChange::Move { min: Default::default(), max: None, to });
    let cases = [
        (of("one", CollectionChange::Revise(one, unique)), "each accept the same key"),
        (of("one", CollectionChange::Revise(one, keyed)), "cannot get a shard key later"),
        (of("one", CollectionChange::Rename { seen: one, to: shop("new"), replaces: None }), "cannot be renamed"),
        (of("other", CollectionChange::Rename { seen: other, to: shop("carts"), replaces: Some(carts) }), "replaced"),
        (moved(one.id, leader), "is of kind Leader"),
        (moved(other.id, sibling), "is of kind AnyReplica"),
        (Change::Balancer(BalancerChange::JoinZone { shard: sibling, zone: "z".into() }), "follows shard-0"),
    ];
    cases.into_iter().for_each(|(change, expected)| world.assert_refused(change, expected));
    world.decide(&request(vec![Change::Balancer(BalancerChange::JoinZone { shard: leader, zone: "z".into() })]));
    assert!(world.named_shard("shard-0-any3").is_in("z"));
}

#[test]
fn a_topic_keeps_what_a_replay_collection_needs_until_that_is_deleted() {
    let mut world = world_of(&["Topic t name: Events, config: {retention.ms: -1}", PAID]);
    for change in [set("retention.bytes", "1000"), TopicChange::Delete(None)] {
        world.assert_refused(Change::Topic("Events".into(), change), "shop.paid is rebuilt from Events");
    }
    world.change("Events", set("segment.ms", "1000")).unwrap();
    world.apply(&["Topic t name: Events"]);
    assert_eq!(world.complaints(), "t:Applied=NeededForReplay");
    assert_eq!(world.settings("Events"), "retention.ms=-1 segment.ms=1000");

    world.order_deletion(Kind::Topic, "t");
    assert_eq!(world.complaints(), "t:Ready=NeededForReplay");
    assert!(status(&world.declared, &world.whole()).resources.iter().all(|report| !report.erased));
    assert!(world.catalog.topic("Events").is_some());
    world.order_deletion(Kind::Collection, "paid");
    assert!(world.catalog.topic("Events").is_none());
}

#[test]
fn what_returns_from_the_bin_keeps_its_kind_and_its_mirror_says_so() {
    for (line, name) in [(CARTS, "carts"), (PAID, "paid")] {
        let mut world = world_of(&[KEPT, line]);
        let (before, shards) = (world.collection(name).unwrap().clone(), world.staying_shards());
        world.order_deletion(Kind::Collection, name);
        world.drop_deleted_resources();
        assert_eq!(world.staying_shards(), shards);
        world.order_back(&format!("shop.{name}"));
        world.tend_bin(0);
        assert_eq!(world.reflect(), "create");
        let Resource::Collection(manifest) = resource(line) else { panic!("{line} is no Collection") };
        let mirror = &world.declared.collections[0].spec;
        assert_eq!((mirror.writes, &mirror.source), (manifest.spec.writes, &manifest.spec.source));
        world.apply(&[line]);
        let after = world.collection(name).unwrap();
        assert_eq!((after.id, after.kind, &after.source), (before.id, before.kind, &before.source));
        assert_eq!(world.complaints(), "");
    }
}

#[test]
fn a_replay_collection_returns_only_while_its_topic_is_kept() {
    let mut world = world_of(&[KEPT, PAID]);
    world.order_deletion(Kind::Collection, "paid");
    world.drop_deleted_resources();
    world.apply(&["Topic t name: Events"]);
    world.order_back("shop.paid");
    let refusals = crate::bin::refusals(&world.declared, &world.catalog);
    assert!(refusals.values().any(|why| why.contains("retention.ms could drop")), "{refusals:?}");
}

#[test]
fn a_collection_does_not_return_into_a_cycle() {
    let mut world =
        world_of(&[KEPT, "Topic u partitions: 1", "Collection a database: shop, source: {topic: t}, changeTopic: u"]);
    world.order_deletion(Kind::Collection, "a");
    world.drop_deleted_resources();
    world.apply(&["Collection b database: shop, source: {topic: u}, changeTopic: t"]);
    world.order_back("shop.a");
    let refusals = crate::bin::refusals(&world.declared, &world.catalog);
    assert!(refusals.values().any(|why| why.contains("return through shop.b")), "{refusals:?}");
}

#[test]
fn siblings_come_and_go_with_their_shards_their_collections_and_the_replica_count() {
    let cluster = |rest| format!("StorageCluster demo nodes: 5, keepDeletedFor: 0s, {rest}");
    let mut world = World::settled(&[&cluster("shards: 2"), CARTS, "ShardZone z shards: 1"]);
    assert_eq!(world.staying_shards(), "shard-0 shard-0-any3 shard-1 shard-1-any3 z-0 z-0-any3");
    world.apply(&[&cluster("shards: 1, replication: {replicas: 5}")]);
    assert_eq!(world.staying_shards(), "shard-0 shard-0-any5 z-0 z-0-any5");
    assert_eq!(world.named_shard("shard-0-any3").groups().count(), 3);
    world.order_deletion(Kind::Collection, "carts");
    assert_eq!(world.staying_shards(), "shard-0 z-0");
}

#[test]
fn a_zones_keys_start_on_its_sibling() {
    let keyed = "Collection c database: shop, shardKey: [{field: _id}], writes: AnyReplica";
    let world = world_of(&[keyed, "ShardZone z ranges: [{collection: c, min: {_id: 1}, max: {_id: 5}}]"]);
    assert_eq!(world.homes("c"), "shard-0-any3 shard-1-any3 z-0-any3");
}

#[test]
fn conflicts_count_once_for_each_shard() {
    let world = world_of(&[CARTS]);
    let (id, mut observation) = (world.collection("carts").unwrap().id, world.whole());
    let copies = ["shard-0-any3", "shard-1-any3"].into_iter().flat_map(|name| world.named_shard(name).groups());
    let reading = |index: u32| GroupReading { conflicts: vec![(id, 5 + u64::from(index))], ..GroupReading::default() };
    observation.gauges.record(Readings { groups: copies.map(|it| (it, reading(it.index))).collect(), surveys: vec![] });
    let status = status(&world.declared, &observation);
    assert_eq!(status.collections[0].conflicts, Some(14));
    assert!(status.resources[1].condition("Conflicts").unwrap().message.ends_with("10 or more"));
}
