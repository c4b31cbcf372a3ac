use ballast_control::messages::Ground;

use super::*;

const CLUSTER: &str = "StorageCluster demo nodes: 3, kafka: {config: {num.partitions: 4}}";

fn alter(name: &str, alteration: Alteration) -> TopicChange {
    TopicChange::AlterConfig(vec![(name.to_owned(), alteration)])
}

fn sized(partitions: i32, replicas: i16) -> TopicChange {
    TopicChange::Create {
        partitions: Some(partitions),
        replicas: Some(replicas),
        config: Config::new(),
        assignment: Vec::new(),
    }
}

fn nodes(lists: &[&[u32]]) -> Vec<Vec<NodeId>> {
    lists.iter().map(|list| list.iter().copied().map(NodeId).collect()).collect()
}

fn assigned(lists: &[&[u32]]) -> TopicChange {
    let (partitions, replicas) = (Some(lists.len() as i32), Some(lists[0].len() as i16));
    TopicChange::Create { partitions, replicas, config: Config::new(), assignment: nodes(lists) }
}

#[test]
fn a_new_topic_takes_the_clusters_defaults() {
    let mut world = World::settled(&[CLUSTER]);
    world.change("plain", create(&[])).unwrap();
    world.change("single", sized(2, 1)).unwrap();
    world.change("strict", create(&[("min.insync.replicas", "500")])).unwrap();
    let shape = |name| {
        let groups = world.partitions(name);
        (groups.len(), groups[0].replicas.len(), groups[0].min_in_sync)
    };
    assert_eq!(["plain", "single", "strict"].map(shape), [(4, 3, 2), (2, 1, 1), (4, 3, 3)]);
}

#[test]
fn a_refusal_names_its_cause_and_changes_nothing() {
    let mut before = World::settled(&[
        CLUSTER,
        "Topic owned name: t, config: {retention.ms: 5}, replication: {minInSync: 3}",
        "Topic broken config: {no.such: 1}",
        "Topic fast replication: {durability: Replicated}",
    ]);
    before.change("a.b", create(&[])).unwrap();
    before.down.insert(NodeId(2));
    let lags = [("min.compaction.lag.ms", "2"), ("max.compaction.lag.ms", "1")];
    let cases = [
        ("a.b", create(&[]), Ground::Exists, "a.b"),
        ("a_b", create(&[]), Ground::BadName, "collides with the topic a.b"),
        ("a b", create(&[]), Ground::BadName, "ASCII"),
        ("__cluster_metadata", create(&[]), Ground::BadName, "reserved"),
        ("new", sized(0, 1), Ground::BadPartitions, "not 0"),
        ("new", sized(10_001, 1), Ground::BadPartitions, "1 to 10000"),
        ("new", sized(1, -2), Ground::BadReplicas, "not -2"),
        ("new", sized(1, 4), Ground::BadReplicas, "the cluster has 3"),
        ("new", assigned(&[&[0, 1], &[2]]), Ground::BadAssignment, "others have 2"),
        ("new", assigned(&[&[0, 1, 2, 3]]), Ground::BadAssignment, "broker 3"),
        ("new", assigned(&[&[1, 1]]), Ground::BadAssignment, "twice"),
        ("new", assigned(&[&[2]]), Ground::BadAssignment, "down"),
        ("a.b", TopicChange::Grow { partitions: 6, assignment: nodes(&[&[0, 1, 2]]) }, Ground::BadAssignment, "2 are"),
        ("a.b", TopicChange::Grow { partitions: 5, assignment: nodes(&[&[0]]) }, Ground::BadAssignment, "have 3"),
        ("new", create(&lags), Ground::BadConfig, "cannot be above"),
        ("new", TopicChange::Delete(None), Ground::Missing, "new"),
        ("a.b", TopicChange::Delete(Some(OwnerId(1))), Ground::Missing, "a.b"),
        ("a.b", grow(4), Ground::BadPartitions, "no increase"),
        ("a.b", alter("retention.ms", Alteration::Append("1".into())), Ground::BadConfig, "not a list"),
        ("fast", set("flush.ms", "10"), Ground::BadConfig, "durability Disk"),
        ("__consumer_offsets", TopicChange::Delete(None), Ground::Forbidden, "internal"),
        ("broken", create(&[]), Ground::Forbidden, "Topic broken"),
        ("t", TopicChange::Delete(None), Ground::Forbidden, "Topic owned"),
        ("t", grow(2), Ground::Forbidden, "Topic owned"),
        ("t", set("retention.ms", "6"), Ground::Forbidden, "Topic owned"),
        ("t", set("min.insync.replicas", "2"), Ground::Forbidden, "min.insync.replicas"),
        ("t", alter("retention.ms", Alteration::Reset), Ground::Forbidden, "retention.ms"),
        ("t", TopicChange::ReplaceConfig(Config::new()), Ground::Forbidden, "Topic owned"),
    ];
    for (name, change, ground, cause) in cases {
        let mut world = before.clone();
        let denial = world.change(name, change.clone()).unwrap_err();
        assert!(denial.ground == ground && denial.message.contains(cause), "{change:?} gave {denial:?}");
        assert!(world.catalog == before.catalog);
    }
}

#[test]
fn a_resource_and_clients_each_keep_their_own_settings() {
    let mut world = World::settled(&[CLUSTER, "Topic t config: {retention.ms: 5, segment.ms: 6}"]);
    world.change("t", alter("cleanup.policy", Alteration::Append("compact".into()))).unwrap();
    world.change("t", set("retention.ms", "5")).unwrap();
    world.change("t", set("min.insync.replicas", "3")).unwrap();
    world.apply(&["Topic t config: {segment.ms: 7}"]);
    assert_eq!(world.settings("t"), "cleanup.policy=delete,compact min.insync.replicas=3 segment.ms=7");
    assert_eq!(world.partitions("t")[0].min_in_sync, 3);

    world.change("t", alter("cleanup.policy", Alteration::Subtract("delete".into()))).unwrap();
    world.change("t", alter("min.insync.replicas", Alteration::Reset)).unwrap();
    assert_eq!(world.settings("t"), "cleanup.policy=compact segment.ms=7");
    assert_eq!(world.partitions("t")[0].min_in_sync, 2);
}

#[test]
fn a_client_does_not_release_a_min_in_sync_that_is_held_back() {
    let mut world = World::settled(&[CLUSTER, "Topic t partitions: 1"]);
    world.apply(&["Topic t replication: {replicas: 4, minInSync: 1}"]);
    world.change("t", set("retention.ms", "5")).unwrap();
    assert_eq!(world.partitions("t")[0].min_in_sync, 2);
}

#[test]
fn partitions_are_limited_by_the_nodes_memory() {
    let mut world = World::settled(&["StorageCluster demo nodes: 3, resources: {limits: {memory: 2Mi}}"]);
    world.change("t", sized(30, 3)).unwrap();
    for (name, change) in [("t", grow(41)), ("more", sized(31, 1))] {
        let denial = world.change(name, change).unwrap_err();
        assert!(denial.ground == Ground::Full && denial.message.contains("allows 64"), "{denial:?}");
    }
    assert_eq!(world.change("lopsided", assigned(&[[0].as_slice(); 11])).unwrap_err().ground, Ground::Full);
    world.apply(&["Topic declared partitions: 11"]);
    let status = crate::status(&world.declared, &world.healthy());
    assert_eq!(status.resources[1].conditions[0].reason, "TooManyPartitions");
    world.change("t", TopicChange::Delete(None)).unwrap();
    assert_eq!(world.partitions("declared").len(), 11);
}

#[test]
fn no_page_outgrows_a_config_map() {
    let mut world = World::settled(&[CLUSTER]);
    let names = (0..).map(|number| format!("{number:0249}"));
    let names = names.filter(|name| catalog::PageId::of_topic(name) == catalog::PageId::Topics(0));
    let changes = names.take(2000).map(|name| Change::Topic(name, sized(1, 1))).collect();
    let outcomes = world.decide(&request(changes));
    assert!(outcomes[0].is_ok() && outcomes[1999].as_ref().is_err_and(|denial| denial.ground == Ground::Full));
    assert!(world.catalog.pages.values().all(|page| page.encode().len() < 1 << 20));
}

#[test]
fn a_trial_changes_nothing() {
    let mut world = World::settled(&[CLUSTER]);
    let trial = Request { is_trial: true, ..request(vec![Change::Topic("t".into(), create(&[]))]) };
    assert!(world.decide(&trial)[0].is_ok());
    assert_eq!(world.catalog.topic("t"), None);
}

#[test]
fn a_manual_assignment_is_honoured() {
    let mut world = World::settled(&[CLUSTER]);
    world.change("t", assigned(&[&[2, 0], &[2, 1]])).unwrap();
    world.change("t", TopicChange::Grow { partitions: 4, assignment: nodes(&[&[1, 0], &[2, 0]]) }).unwrap();
    let placed: Vec<_> = world.partitions("t").iter().map(|group| group.replicas.clone()).collect();
    assert_eq!(placed, nodes(&[&[2, 0], &[2, 1], &[1, 0], &[2, 0]]));
}

#[test]
fn new_partitions_can_commit_without_the_nodes_that_are_down() {
    // Nodes, those that are down, and replicas. Then how many of a partition's nodes are down, and its zones.
    let cases: [(u32, &[u32], i16, _); 6] = [
        (3, &[1], 1, (0, 1)),
        (3, &[1], 2, (0, 2)),
        (3, &[1], 3, (1, 3)),
        (6, &[1], 3, (0, 3)),
        (6, &[1, 4], 3, (1, 3)),
        (6, &[1, 2, 4, 5], 3, (1, 2)),
    ];
    for (count, down, replicas, expected) in cases {
        let mut world = World::settled(&[&format!("StorageCluster demo nodes: {count}")]);
        world.down = down.iter().copied().map(NodeId).collect();
        world.change("t", sized(6, replicas)).unwrap();
        world.change("t", grow(12)).unwrap();
        for group in world.partitions("t") {
            let zones = BTreeSet::from_iter(group.replicas.iter().map(|node| node.0 % 3));
            let missing = group.replicas.iter().filter(|node| world.down.contains(node)).count();
            assert_eq!((missing, zones.len()), expected, "{replicas} on {count} nodes without {down:?}");
        }
    }
}

#[test]
fn a_resource_that_is_being_deleted_does_not_bring_its_topic_back() {
    let mut world = World::new(&[CLUSTER, "Topic t partitions: 1"]);
    world.declared.topics[0].metadata.deletion_timestamp = serde_json::from_str("\"2027-01-01T00:00:00Z\"").unwrap();
    world.settle();
    assert_eq!(world.catalog.topic("t"), None);
    assert!(!crate::status(&world.declared, &world.healthy()).resources[1].is(crate::status::READY));
}
