//! What is deleted, what returns, and what gives way.

use ballast_control::catalog::{Deletion, PageId, Shard};
use ballast_control::messages::{Blueprint, DatabaseChange, Ground, Seen, Vitals};

use crate::balance::Scene;
use crate::reception::rename_steps;
use crate::tests::placing::{Cluster, MIB};
use crate::tests::*;
use crate::{bin, status};

const CLUSTER: &str = "StorageCluster demo nodes: 3";
const DAY: i64 = 24 * 3600 * 1000;
const NONE: [&str; 0] = [];

impl World {
    /// Oldest first.
    fn binned(&self) -> Vec<String> {
        self.catalog.bin().iter().map(|it| it.name()).collect()
    }

    fn bin_round(&mut self, observation: &Observation, now: i64) {
        let edits = bin::round(&Scene { declared: &self.declared, catalog: &self.catalog, observation, now });
        edits.into_iter().for_each(|edit| self.catalog.apply(edit));
    }

    /// Runs rounds and renames to their end, with every edit stored at once.
    pub(in crate::tests) fn tend_bin(&mut self, now: i64) {
        for _ in 0..4 {
            self.catalog = self.healthy().catalog;
            self.bin_round(&self.healthy(), now);
            rename_steps(&self.catalog, &self.catalog).into_iter().for_each(|edit| self.catalog.apply(edit));
            self.settle();
        }
    }

    /// Of the latest deletion.
    pub(in crate::tests) fn order_back(&mut self, name: &str) {
        let order = status(&self.declared, &self.healthy()).deleted[0].order(name);
        self.declared.cluster.metadata.annotations = Some([order].into());
    }

    fn bin_topic(&mut self, name: &str, at: i64) -> OwnerId {
        let id = self.catalog.topic(name).unwrap().id;
        self.catalog.apply(Edit::BinTopic(name.to_owned(), id, Deletion::UNDATED).dated(at));
        id
    }

    fn create_collection(&mut self, name: &str, blueprint: Blueprint) -> OwnerId {
        self.ask(name, CollectionChange::Create(blueprint)).unwrap();
        self.collection(name).unwrap().id
    }

    fn replace(&mut self, from: &str, to: &str) {
        let (seen, replaces) = (self.collection(from).unwrap().into(), self.collection(to).map(Seen::from));
        self.ask(from, CollectionChange::Rename { seen, to: shop(to), replaces }).unwrap();
    }
}

/// With the topic `t` and the collection `shop.c` in the bin, in this order, or just the first.
fn after_deleting(collection_too: bool) -> (World, OwnerId) {
    let mut world = World::settled(&[CLUSTER]);
    world.change("t", create(&[("retention.ms", "5")])).unwrap();
    let mut id = world.catalog.topic("t").unwrap().id;
    world.change("t", TopicChange::Delete(None)).unwrap();
    if collection_too {
        id = world.create_collection("c", Blueprint::default());
        world.ask("c", CollectionChange::Drop(None)).unwrap();
    }
    (world, id)
}

#[test]
fn nothing_expires_before_most_nodes_have_confirmed_the_catalog() {
    let (mut world, _) = after_deleting(false);
    for (is_unconfirmed, left) in [(true, 1), (false, 0)] {
        world.bin_round(&Observation { is_unconfirmed, ..world.healthy() }, i64::MAX);
        assert_eq!(world.binned().len(), left);
    }
}

#[test]
fn a_deletion_frees_the_name_at_once_and_the_data_after_its_time() {
    let (mut world, collection) = after_deleting(true);
    let topic = world.catalog.bin()[0].id();
    world.change("t", create(&[])).unwrap();
    assert_ne!(world.catalog.topic("t").unwrap().id, topic);
    assert_ne!(world.create_collection("c", Blueprint::default()), collection);
    world.tend_bin(DAY - 1);
    assert_eq!((world.binned(), world.catalog.tombstones().count()), (vec!["t".into(), "shop.c".into()], 0));
    world.tend_bin(DAY);
    assert_eq!(world.binned(), NONE);
    assert_eq!(BTreeSet::from_iter(world.catalog.tombstones()), [topic, collection].into());
    assert!(world.catalog.groups().all(|group| group.id.owner != topic));
    assert!(world.catalog.topic("t").is_some() && world.collection("c").is_some());
}

#[test]
fn no_client_can_use_a_hidden_name() {
    let (mut world, _) = after_deleting(true);
    let hidden = world.catalog.binned_collections().next().unwrap().namespace.clone();
    let changes = vec![
        Change::Collection(hidden.clone(), CollectionChange::Create(Blueprint::default())),
        Change::Collection(hidden.clone(), CollectionChange::Drop(None)),
        Change::Database(hidden.database.clone(), DatabaseChange::Drop),
    ];
    let grounds: Vec<_> = world.decide(&request(changes)).into_iter().map(|it| it.err().map(|it| it.ground)).collect();
    assert_eq!(grounds, [Some(Ground::Forbidden), Some(Ground::Missing), None]);
    assert_eq!((world.catalog.collection(&hidden), world.binned().len()), (None, 2));
}

#[test]
fn views_and_temporary_collections_are_not_kept_and_of_replaced_ones_only_the_latest() {
    let mut world = World::settled(&[CLUSTER]);
    for (name, is_view) in [("view", true), ("tmp.agg_out.1", false)] {
        world.create_collection(name, Blueprint { is_view, ..Blueprint::default() });
        world.ask(name, CollectionChange::Drop(None)).unwrap();
    }
    assert_eq!(world.binned(), NONE);
    world.create_collection("report", Blueprint::default());
    for _ in 0..3 {
        world.create_collection("tmp.agg_out.1", Blueprint::default());
        world.replace("tmp.agg_out.1", "report");
        world.tend_bin(0);
        assert_eq!(world.binned(), ["shop.report"]);
    }
}

#[test]
fn an_order_acts_once_and_says_why_it_cannot() {
    let cases = [
        (false, "taken", "exists"),
        (false, "a/b", "a topic's name"),
        (false, "__consumer_offsets", "exists"),
        (true, "shop.taken", "exists"),
        (true, "SHOP.c", "only in case"),
        (true, "config.c", "reserved"),
        (true, "shop.a$b", "'$'"),
        (true, "shop", "DATABASE.COLLECTION"),
    ];
    for (is_collection, name, cause) in cases {
        let (mut world, _) = after_deleting(is_collection);
        world.change("taken", create(&[])).unwrap();
        world.create_collection("taken", Blueprint::default());
        world.order_back(name);
        world.tend_bin(0);
        let refusal = status(&world.declared, &world.healthy()).deleted[0].refusal.clone().unwrap();
        assert!(refusal.contains(cause), "{name}: {refusal}");
    }
    let (mut world, id) = after_deleting(false);
    world.order_back("t");
    world.tend_bin(0);
    assert_eq!((world.catalog.topic("t").unwrap().id, world.settings("t").as_str()), (id, "retention.ms=5"));
    world.bin_topic("t", 1);
    world.tend_bin(1);
    assert_eq!(world.binned(), ["t"]);
}

/// Takes each step of a return with only one page stored, and lets a new operator go on once the time is over.
#[test]
fn whichever_write_a_crash_keeps_what_returns_has_one_name_and_no_tombstone() {
    for (is_collection, name) in [(false, "t"), (false, "other"), (true, "shop.c"), (true, "mall.other")] {
        let (mut world, id) = after_deleting(is_collection);
        world.order_back(name);
        for _ in 0..5 {
            let stored = world.catalog.clone();
            world.bin_round(&world.healthy(), 0);
            rename_steps(&stored, &world.catalog).into_iter().for_each(|edit| world.catalog.apply(edit));
            for (&page, content) in world.catalog.pages.iter().filter(|(id, it)| stored.pages.get(id) != Some(it)) {
                let mut heir = World { catalog: stored.clone(), ..world.clone() };
                heir.catalog.pages.insert(page, content.clone());
                heir.tend_bin(2 * DAY);
                let topics = heir.catalog.topics().chain(heir.catalog.binned_topic_records().map(|it| &it.topic));
                let collections = heir.catalog.records().map(|it| (it.id, it.namespace.to_string()));
                let all = topics.map(|it| (it.id, it.name.clone())).chain(collections);
                let names: Vec<_> = all.filter(|it| it.0 == id).map(|it| it.1).collect();
                assert_eq!((names, heir.catalog.is_deleted(id)), (vec![name.to_owned()], false), "{page}");
            }
        }
        world.change("t", create(&[])).ok();
        let ids: Vec<_> = world.catalog.topics().map(|topic| topic.id).collect();
        assert_eq!(BTreeSet::from_iter(&ids).len(), ids.len(), "{name}");
    }
    assert_ne!(PageId::of_topic("t"), PageId::of_topic("other"));
}

#[test]
fn a_node_that_is_short_of_room_loses_its_oldest_and_no_more_than_it_lacks() {
    // Of a disk of 1,000 MiB, 200 stay free. Each topic has 50.
    let cases = [(200, false, "abc"), (199, false, "bc"), (149, false, "c"), (20, true, "")];
    for (free, is_full, left) in cases {
        let mut cluster = Cluster::new(&[CLUSTER]);
        for (name, at) in [("a", 1), ("b", 2), ("c", 3)] {
            cluster.world.change(name, create(&[])).unwrap();
            cluster.fill(name, |_| (50 * MIB, 0));
            cluster.world.bin_topic(name, at);
        }
        let mut observation = cluster.observe();
        observation.nodes.get_mut(&NodeId(1)).unwrap().vitals =
            Vitals { disk_bytes: 1000 * MIB, free_bytes: free * MIB, is_full, ..Vitals::default() };
        // The second round comes before the vitals can show what the first has freed.
        [10, 30].into_iter().for_each(|now| cluster.world.bin_round(&observation, now));
        assert_eq!(cluster.world.binned().concat(), left, "{free} MiB free");
    }
}

#[test]
fn the_bin_gives_way_to_new_partitions_and_records_and_is_bounded() {
    let mut world = World::settled(&["StorageCluster demo nodes: 3, resources: {limits: {memory: 256Mi}}"]);
    for name in ["old", "new"] {
        let large =
            TopicChange::Create { partitions: Some(5000), replicas: None, config: [].into(), assignment: Vec::new() };
        world.change(name, large).unwrap();
        world.bin_topic(name, world.binned().len() as i64);
    }
    world.bin_round(&world.healthy(), 10);
    assert_eq!(world.binned(), ["new"]);

    let mut world = World::settled(&[CLUSTER]);
    for _ in 0..10 {
        world.create_collection("c", Blueprint { options: vec![1; 200 << 10], ..Blueprint::default() });
        world.ask("c", CollectionChange::Drop(None)).unwrap();
    }
    assert_eq!(world.binned().len(), 3);

    let model = world.catalog.binned_collections().next().unwrap().clone();
    for number in 1..=2100 {
        let (id, namespace) = (OwnerId(number), shop(&number.to_string()));
        let new = catalog::Collection {
            id,
            namespace: namespace.clone(),
            deletion: None,
            options: Vec::new(),
            ..model.clone()
        };
        world.catalog.apply(Edit::PutCollection(new));
        world.catalog.apply(Edit::BinCollection(namespace, id, Deletion::UNDATED).dated(number as i64));
    }
    world.bin_round(&world.healthy(), 3000);
    assert_eq!((world.binned().len(), world.binned()[0].as_str()), (2000, "shop.101"));
}

#[test]
fn a_topic_in_the_bin_is_rebuilt_and_holds_up_no_scale_in() {
    let mut cluster = Cluster::new(&["StorageCluster demo nodes: 5, shards: 3"]);
    let wide =
        TopicChange::Create { partitions: Some(4), replicas: Some(4), config: [].into(), assignment: Vec::new() };
    cluster.world.change("t", wide).unwrap();
    cluster.fill("t", |_| (20 * MIB, 0));
    cluster.rest();
    let id = cluster.world.bin_topic("t", 0);
    let replicas = |cluster: &Cluster| -> Vec<Vec<_>> {
        cluster.world.catalog.groups().filter(|it| it.id.owner == id).map(|it| it.voters().collect()).collect()
    };
    cluster.down.insert(NodeId(0), 300);
    cluster.rest();
    assert!(replicas(&cluster).iter().all(|nodes| nodes.len() == 4 && !nodes.contains(&NodeId(0))));
    cluster.down.clear();
    assert_eq!(cluster.apply(&["StorageCluster demo nodes: 3, shards: 3"]), NONE);
    assert_eq!((cluster.nodes(), replicas(&cluster).concat().len()), (vec![0, 1, 2], 12));
}

#[test]
fn a_collection_in_the_bin_leaves_a_zone_only_when_the_zone_goes() {
    let zone = "ShardZone z ranges: [{collection: c, min: {k: {$minKey: 1}}, max: {k: {$maxKey: 1}}}]";
    let mut world = World::settled(&[CLUSTER, zone, "Collection c database: shop, shardKey: [{field: k}]"]);
    world.declared.deletions = [key(Kind::Collection, "c")].into();
    world.settle();
    world.declared.collections.clear();
    world.tend_bin(0);
    assert_eq!((world.binned().len(), world.catalog.migrations().count()), (1, 0));
    world.declared.zones.clear();
    world.tend_bin(0);
    let moves = world.catalog.migrations().map(|it| [it.donor, it.recipient].map(|id| world.catalog.shard(id)));
    let zones: Vec<_> = moves.flatten().flatten().map(|shard: &Shard| shard.zone.as_deref()).collect();
    assert_eq!(zones, [Some("z"), None]);
}
