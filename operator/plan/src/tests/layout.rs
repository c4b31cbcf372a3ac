mod bin;

use std::collections::BTreeSet;

use ballast_control::catalog::{PageId, Shard};
use ballast_control::value::Value;
use ballast_control::{Durability, key};

use super::*;
use crate::status;

const EVERY_KIND: [&str; 4] = [
    WITH_EU,
    "Topic orders partitions: 600",
    "Collection accounts database: shop, shardKey: [{field: region}, {field: id}]",
    "ShardZone eu shards: 2, nodeSelector: {ballast.dev/pool: eu}, \
     ranges: [{collection: accounts, min: {region: DE}, max: {region: DF}}]",
];

/// The difference between the most and the least that a node appears.
fn spread(world: &World, nodes: impl Iterator<Item = ballast_control::NodeId>) -> usize {
    let mut counts = vec![0; world.declared.nodes.len()];
    nodes.for_each(|node| counts[node.0 as usize] += 1);
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

#[test]
fn partitions_are_spread_over_zones_and_nodes() {
    for (nodes, replicas, partitions) in
        [(1, 1, 3), (3, 3, 12), (3, 2, 7), (6, 3, 24), (6, 5, 31), (9, 3, 10), (12, 3, 10_000)]
    {
        let topic = |name| format!("Topic {name} partitions: {partitions}, replication: {{replicas: {replicas}}}");
        let world = World::settled(&[&format!("StorageCluster demo nodes: {nodes}"), &topic("a"), &topic("b")]);
        let given = format!("{nodes} nodes, {replicas} replicas, {partitions} partitions");
        let all = [world.partitions("a"), world.partitions("b")];
        for group in all.iter().flatten() {
            let zones: BTreeSet<_> = group.replicas.iter().map(|node| node.0 % 3).collect();
            assert_eq!(
                (BTreeSet::from_iter(&group.replicas).len(), zones.len()),
                (replicas, replicas.min(3)),
                "{given}"
            );
        }
        for groups in all.iter().chain([&all.concat()]) {
            assert!(spread(&world, groups.iter().map(|group| group.replicas[0])) <= 1, "{given}");
        }
        assert!(spread(&world, all.iter().flatten().flat_map(|group| group.replicas.clone())) <= 2, "{given}");
    }
}

#[test]
fn every_cluster_has_the_internal_topics_and_its_broker_settings() {
    let mut world = World::settled(&["StorageCluster demo nodes: 5, kafka: {config: {num.partitions: 4}}"]);
    for name in ballast_control::settings::INTERNAL_TOPICS {
        assert_eq!(world.partitions(name).iter().map(|group| group.replicas.len()).collect::<Vec<_>>(), [3; 12]);
        assert_eq!(world.catalog.topic(name).unwrap().config["cleanup.policy"], "compact");
    }
    world.apply(&["StorageCluster demo nodes: 5, kafka: {config: {num.partitions: 0}}"]);
    assert_eq!(world.catalog.broker_setting::<u32>("num.partitions"), 4);
    assert_eq!(status(&world.declared, &world.healthy()).resources[0].conditions[0].reason, "InvalidConfig");
    world.apply(&["StorageCluster demo nodes: 5"]);
    assert_eq!(world.catalog.broker_setting::<u32>("num.partitions"), 1);
}

#[test]
fn replication_is_inherited_and_capped() {
    let cases = [
        ("nodes: 1", "", (1, 1, Durability::Disk)),
        ("nodes: 2", "", (2, 2, Durability::Disk)),
        ("nodes: 5", "", (3, 2, Durability::Disk)),
        (
            "nodes: 4, replication: {replicas: 5, minInSync: 5, durability: Replicated}",
            "",
            (4, 4, Durability::Replicated),
        ),
        ("nodes: 3", "replicas: 1", (1, 1, Durability::Disk)),
        ("nodes: 3", "minInSync: 3, durability: Replicated", (3, 3, Durability::Replicated)),
    ];
    for (cluster, topic, expected) in cases {
        let world =
            World::settled(&[&format!("StorageCluster demo {cluster}"), &format!("Topic t replication: {{{topic}}}")]);
        let group = world.partitions("t")[0];
        assert_eq!(
            (group.replicas.len(), group.min_in_sync, group.durability),
            expected,
            "given {cluster} and {topic}"
        );
    }
}

#[test]
fn a_topic_changes_in_place() {
    let mut world = World::settled(&["StorageCluster demo nodes: 3", "Topic t partitions: 2"]);
    let before: Vec<_> = world.partitions("t").iter().map(|group| (group.id, group.replicas.clone())).collect();
    world.apply(&["Topic t partitions: 6, replication: {minInSync: 3}, config: {max.message.bytes: 100}"]);
    let groups = world.partitions("t");
    assert_eq!(groups[..2].iter().map(|group| (group.id, group.replicas.clone())).collect::<Vec<_>>(), before);
    assert_eq!(groups.iter().map(|group| group.min_in_sync).collect::<Vec<_>>(), [3; 6]);
    assert_eq!(spread(&world, groups.iter().map(|group| group.replicas[0])), 0);
    assert_eq!(world.catalog.topic("t").unwrap().config["max.message.bytes"], "100");
}

#[test]
fn a_zones_shards_stay_on_its_nodes() {
    let world = World::settled(&EVERY_KIND);
    let mut leaders = BTreeSet::new();
    for shard in world.catalog.shards() {
        let replicas = &world.catalog.group(Shard::group(shard.id)).unwrap().replicas;
        assert!(shard.zone.is_none() || replicas.iter().all(|&id| world.catalog.node(id).unwrap().pool == "eu"));
        leaders.insert(replicas[0]);
    }
    assert_eq!(leaders.len(), 5);
}

#[test]
fn first_chunks_follow_the_key_and_the_ranges() {
    let hashed = "[{field: k, hashed: true}]";
    let cases: [(&str, &[&str], &str); 7] = [
        ("null", &[], "{} shard-0"),
        ("[{field: k}]", &[], "{k:min} shard-0"),
        ("[{field: k}, {field: h, hashed: true}]", &[], "{k:min,h:min} shard-0"),
        (hashed, &[], "{k:min} shard-0 {k:-3074457345618258603} shard-1 {k:3074457345618258602} shard-2"),
        (
            "[{field: k}, {field: m}]",
            &["min: {k: DF}, max: {m: 5, k: FR}", "min: {k: DE}, max: {k: DF}"],
            "{k:min,m:min} shard-0 {k:DE,m:min} eu-0 {k:DF,m:min} eu-1 {k:FR,m:5} shard-1",
        ),
        ("[{field: k}]", &["min: {}, max: {k: {$maxKey: 1}}"], "{k:min} eu-0"),
        (
            hashed,
            &["min: {k: 0}, max: {k: {$maxKey: 1}}"],
            "{k:min} shard-0 {k:-6148914691236517206} shard-1 {k:-3074457345618258603} shard-2 \
             {k:0} eu-0 {k:4611686018427387904} eu-1",
        ),
    ];
    for (shard_key, ranges, expected) in cases {
        let ranges: Vec<_> = ranges.iter().map(|range| format!("{{collection: c, {range}}}")).collect();
        let zone = format!("ShardZone eu shards: 2, ranges: [{}]", ranges.join(", "));
        let world = World::settled(&[WITH_EU, &format!("Collection c database: shop, shardKey: {shard_key}"), &zone]);
        let status = status(&world.declared, &world.healthy());
        let shown: Vec<_> = status.collections[0].chunks.iter().map(|it| format!("{} {}", it.min, it.shard)).collect();
        assert_eq!(shown.join(" ").replace('"', "").replace("{$minKey:1}", "min"), expected);
        let chunks: Vec<_> = world.catalog.chunks(world.collection("c").unwrap()).iter().map(|it| it.chunk).collect();
        assert!(chunks[0].min.is_empty() && chunks.is_sorted_by(|a, b| a.min < b.min), "given {shard_key}");
        assert!(status.ready && status.balanced, "{:?}", status.resources);
    }
}

#[test]
fn documents_route_to_the_zone_of_their_key() {
    let world = World::settled(&EVERY_KIND);
    let accounts = world.collection("accounts").unwrap();
    for (region, zone) in [("AT", None), ("DE", Some("eu")), ("DEX", Some("eu")), ("DF", None)] {
        let mut encoded = Vec::new();
        [Value::String(region), Value::Int32(-1)].into_iter().for_each(|value| key::encode(value, &mut encoded));
        let shard = world.catalog.shard(world.catalog.chunks(accounts).containing(&encoded).chunk.shard).unwrap();
        assert_eq!(shard.zone.as_deref(), zone, "given {region}");
    }
}

#[test]
fn unsharded_collections_take_turns() {
    let mut world = World::settled(&[WITH_EU, "Collection a database: shop", "Collection b database: shop"]);
    world.apply(&["Collection c database: shop"]);
    assert_eq!(
        world
            .catalog
            .collections()
            .map(|it| world.catalog.chunks(it).containing(&[]).chunk.shard)
            .collect::<BTreeSet<_>>()
            .len(),
        3
    );
}

#[test]
fn a_fresh_collection_waits_for_a_zone_that_arrives_after_it() {
    let mut world = World::new(&EVERY_KIND[..3]);
    world.declared.fresh.insert(super::key(Kind::Collection, "accounts"));
    world.settle();
    assert_eq!(world.collection("accounts"), None);
    world.declared.fresh.clear();
    world.apply(&EVERY_KIND[3..]);
    assert_eq!(world.catalog.chunks(world.collection("accounts").unwrap()).count(), 3);
}

#[test]
fn only_an_explicit_deletion_erases_and_the_name_comes_back_as_new() {
    let mut world = World::settled(&EVERY_KIND);
    world.declared.cluster.spec.keep_deleted_for = Some("0s".to_owned());
    let ids = |world: &World| [world.catalog.topic("orders").unwrap().id, world.collection("accounts").unwrap().id];
    let old = ids(&world);
    let bare = Declared { zones: world.declared.zones.clone(), ..Declared::new(world.declared.cluster.clone()) };
    let mut kept = world.catalog.clone();
    catalog_edits(&bare, &world.catalog).into_iter().for_each(|edit| kept.apply(edit));
    assert_eq!(ids(&World { catalog: kept, ..world.clone() }), old);

    world.declared.deletions = [super::key(Kind::Topic, "orders"), super::key(Kind::Collection, "accounts")].into();
    let erased =
        |world: &World| status(&world.declared, &world.healthy()).resources.iter().filter(|it| it.erased).count();
    assert_eq!(erased(&world), 0);
    world.settle();
    assert_eq!((erased(&world), world.catalog.groups().count()), (2, 5 + 2 * 12));
    assert!(old.iter().all(|&id| world.catalog.is_deleted(id)));
    let halted = Observation { halted: Some("the catalog is missing".to_owned()), ..world.healthy() };
    assert!(status(&world.declared, &halted).resources.iter().all(|it| !it.erased));

    world.declared.deletions.clear();
    world.settle();
    assert!(ids(&world).iter().all(|&id| !world.catalog.is_deleted(id)));
}

#[test]
fn deleting_the_younger_claim_to_a_name_erases_nothing() {
    let mut world = World::new(&[WITH_EU, "Topic a name: t, partitions: 5", "Topic b name: t, partitions: 2"]);
    for (topic, time) in world.declared.topics.iter_mut().zip(["2027-01-02T00:00:00Z", "2027-01-01T00:00:00Z"]) {
        topic.metadata.creation_timestamp = serde_json::from_value(time.into()).unwrap();
    }
    world.settle();
    world.declared.deletions.insert(super::key(Kind::Topic, "a"));
    world.settle();
    assert_eq!(world.partitions("t").len(), 2);
    assert!(status(&world.declared, &world.healthy()).resources[1].erased);
}

#[test]
fn any_subset_of_stored_pages_resumes_without_orphans() {
    let complete = World::settled(&EVERY_KIND);
    let groups = |world: &World| world.catalog.groups().map(|group| group.id).collect::<Vec<_>>();
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = complete.clone();
        world.catalog.pages.retain(|_, _| random.bool());
        if !world.catalog.pages.contains_key(&PageId::Root) {
            world.catalog.apply(Edit::Identify(ClusterId(7)));
        }
        world.settle();
        assert_eq!(groups(&world), groups(&complete), "seed {seed}");
        assert!(status(&world.declared, &world.healthy()).ready, "seed {seed}");
    }
}

#[test]
fn a_node_that_is_listed_twice_settles_on_the_later_entry() {
    let mut world = World::settled(&[WITH_EU]);
    let moved = Node { peer_address: "127.0.0.1:1".to_owned(), ..world.declared.nodes[0].clone() };
    world.declared.nodes.push(moved.clone());
    world.settle();
    assert_eq!(world.catalog.node(moved.id), Some(&moved));
}
