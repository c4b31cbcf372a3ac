//! What ShardZones and the balancer's settings leave in the catalog.

use ballast_control::catalog::{Balancing, Cut, Database, Tag};
use ballast_control::messages::{ChunkChange, Ground};
use ballast_control::value::Value;

use super::*;

const CLUSTER: &str = "StorageCluster demo nodes: 3";
const KEYED: &str = "Collection c database: shop, shardKey: [{field: k}]";

pub(super) fn zone(name: &str, min: i32, max: i32) -> String {
    format!("ShardZone {name} ranges: [{{collection: c, min: {{k: {min}}}, max: {{k: {max}}}}}]")
}

pub(super) fn cut(value: i32) -> Cut {
    let mut key = Vec::new();
    ballast_control::key::encode(Value::Int32(value), &mut key);
    Cut { key, document: bson::rawdoc! { "k": value }.into_bytes() }
}

fn tags(world: &World) -> String {
    let value = |cut: &Cut| bson::RawDocument::from_bytes(&cut.document).unwrap().get_i32("k").unwrap();
    let shown = |tag: &Tag| format!("{}:{}..{}", tag.zone, value(&tag.min), value(tag.max.as_ref().unwrap()));
    world.collection("c").unwrap().tags.iter().map(shown).collect::<Vec<_>>().join(" ")
}

fn draining(world: &World) -> BTreeSet<&str> {
    world.catalog.shards().filter(|shard| shard.is_draining).map(|shard| shard.name.as_str()).collect()
}

pub(super) fn change_collection(world: &mut World, change: impl FnOnce(&mut catalog::Collection)) {
    let mut collection = world.collection("c").unwrap().clone();
    change(&mut collection);
    world.catalog.apply(Edit::PutCollection(collection));
    world.settle();
}

#[test]
fn tags_follow_zones_that_come_change_and_go() {
    let mut world = World::settled(&[CLUSTER, KEYED]);
    let own = |min, max| Tag { min: cut(min), max: Some(cut(max)), zone: "own".to_owned(), is_declared: false };
    change_collection(&mut world, |it| it.tags = vec![own(0, 1), own(7, 20)]);
    world.apply(&[&zone("z", 1, 5)]);
    assert_eq!(tags(&world), "own:0..1 z:1..5 own:7..20");
    world.apply(&[&zone("z", 2, 8)]);
    assert_eq!(tags(&world), "own:0..1 z:2..8");
    world.declared.zones.clear();
    world.settle();
    assert_eq!((tags(&world).as_str(), draining(&world)), ("own:0..1", ["z-0"].into()));
}

#[test]
fn a_zone_that_cannot_be_followed_changes_no_tag_and_says_why() {
    let cases = [
        (zone("w", 4, 9), "c:Applied=InvalidRange z:Ready=InvalidRange w:Ready=InvalidRange"),
        (zone("w", 5, 9).replace('9', &"x".repeat(9000)), "c:Applied=InvalidRange w:Ready=InvalidRange"),
        (zone("w", 5, 9) + ", nodeSelector: {a: b}", "c:Applied=WaitingForZone w:Ready=NotEnoughNodes"),
        (zone("z", 1, 9) + ", nodeSelector: {a: b}", "c:Applied=WaitingForZone z:Ready=NotEnoughNodes"),
    ];
    for (change, expected) in cases {
        let mut world = World::settled(&[CLUSTER, KEYED, &zone("z", 1, 5)]);
        world.apply(&[&change]);
        assert_eq!(tags(&world), "z:1..5", "given {change}");
        let objections = world.objections();
        assert!(expected.split(' ').all(|it| objections.contains(it)), "given {change}: {objections}");
    }
}

#[test]
fn a_collection_waits_for_a_zone_whose_shards_are_off_its_nodes() {
    let mut world = World::settled(&[CLUSTER, &zone("z", 1, 5)]);
    world.apply(&[&(zone("z", 1, 5) + ", nodeSelector: {a: b}"), KEYED]);
    assert!(world.collection("c").is_none() && world.objections().contains("c:Ready=WaitingForZone"));
    world.apply(&[&zone("z", 1, 5)]);
    assert_eq!(tags(&world), "z:1..5");
}

#[test]
fn a_clients_zone_of_the_same_name_gets_no_key_of_a_shard_zone() {
    let mut world = World::settled(&[CLUSTER, KEYED, &zone("z", 1, 5)]);
    let general = world.catalog.shards().find(|shard| shard.zone.is_none()).unwrap().clone();
    let change = ChunkChange::Move { min: cut(1), max: Some(cut(5)), to: general.id };
    world.catalog.apply(Edit::PutShard(catalog::Shard { tags: ["z".to_owned()].into(), ..general }));
    let outcome = world.decide(&request(vec![Change::Chunks(world.collection("c").unwrap().id, change)])).remove(0);
    assert_eq!(outcome.map(drop).map_err(|denial| denial.ground), Err(Ground::Forbidden));
}

#[test]
fn a_surplus_shard_drains_hands_on_its_databases_and_comes_back_as_another() {
    let mut world = World::settled(&[CLUSTER]);
    let last = |world: &World| world.catalog.shards().find(|shard| shard.name == "shard-2").unwrap().id;
    let old = last(&world);
    world.catalog.apply(Edit::PutDatabase(Database { name: "shop".to_owned(), primary: old }));
    world.apply(&["StorageCluster demo nodes: 3, shards: 2"]);
    assert_eq!(draining(&world), ["shard-2"].into());
    assert_ne!(world.catalog.database("shop").unwrap().primary, old);

    let mut relented = world.clone();
    relented.apply(&[CLUSTER]);
    assert_eq!((draining(&relented).len(), last(&relented)), (0, old));

    world.catalog.apply(Edit::DeleteShard(old));
    world.apply(&[CLUSTER]);
    assert!(last(&world) != old && world.catalog.group(catalog::Shard::group(old)).is_none());
}

#[test]
fn no_shard_drains_for_a_node_count_that_cannot_hold_the_replicas() {
    let mut world = World::settled(&[CLUSTER]);
    world.apply(&["StorageCluster demo nodes: 2"]);
    assert_eq!(draining(&world), [].into());
    world.apply(&["StorageCluster demo nodes: 2, replication: {replicas: 2}"]);
    assert_eq!(draining(&world), ["shard-2"].into());
}

#[test]
fn a_spec_overrides_only_the_settings_that_it_has() {
    let mut world = World::settled(&[CLUSTER, KEYED]);
    let clients = Balancing { is_stopped: true, chunk_size: 2 << 20, ..Balancing::DEFAULT };
    world.catalog.apply(Edit::ConfigureBalancer(clients));
    world.apply(&["StorageCluster demo nodes: 3, balancer: {enabled: false, bandwidth: 5Mi}"]);
    assert_eq!(world.catalog.balancing(), Balancing { is_enabled: false, bandwidth: 5 << 20, ..clients });

    let size = |world: &World| world.catalog.chunks(world.collection("c").unwrap()).chunk_size() >> 20;
    change_collection(&mut world, |it| it.chunk_size = Some(3 << 20));
    assert_eq!(size(&world), 3);
    world.apply(&[&format!("{KEYED}, chunkSize: 4Mi")]);
    assert_eq!(size(&world), 4);
    world.apply(&[KEYED]);
    assert_eq!(size(&world), 2);
}

#[test]
fn a_mirror_shows_the_chunk_size() {
    let mut world = World::settled(&[CLUSTER, KEYED]);
    change_collection(&mut world, |it| it.chunk_size = Some(3 << 20));
    world.declared.collections.clear();
    world.reflect();
    assert_eq!(world.declared.collections[0].spec.chunk_size.as_ref().unwrap().to_string(), "3Mi");
}
