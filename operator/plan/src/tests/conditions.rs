use ballast_control::NodeId;
use ballast_crds::ResourceStatus;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::coordinator::Blocker;
use crate::{Status, events, status};

const CLUSTER: &str = "StorageCluster demo nodes: 3";
const KEYED: &str = "Collection c database: shop, shardKey: [{field: k}]";
const PINNED: &str = "ShardZone z ranges: [{collection: c, min: {k: 1}, max: {k: 5}}]";

/// Each false condition, as `<resource>:<type>=<reason>`.
pub(super) fn objections(declared: &Declared, observation: &Observation) -> String {
    let mut shown = Vec::new();
    for report in status(declared, observation).resources {
        // Applied repeats whatever keeps a resource from being Ready.
        let mut conditions: Vec<_> = report.conditions.iter().filter(|it| !it.status).collect();
        conditions.dedup_by_key(|it| &it.reason);
        shown.extend(conditions.iter().map(|it| format!("{}:{}={}", report.key.name, it.type_, it.reason)));
    }
    shown.join(" ")
}

#[test]
fn what_cannot_be_created_says_why() {
    let cases: [(&[&str], &str); 12] = [
        (&["Topic t partitions: 2", KEYED, PINNED], ""),
        (&["Topic t config: {segment.ms: 0}"], "t:Ready=InvalidConfig"),
        (&["Topic t replication: {replicas: 4}"], "t:Ready=NotEnoughNodes"),
        (&["Topic t replication: {minInSync: 4}"], "t:Ready=InvalidReplication"),
        (&["Topic t partitions: 1", "Topic a name: t"], "a:Ready=NameTaken"),
        (&[KEYED, "Collection d database: shop, name: c"], "d:Ready=NameTaken"),
        (&[PINNED], "z:Applied=CollectionMissing"),
        (&[KEYED, &format!("{PINNED}, nodeSelector: {{a: b}}")], "c:Ready=WaitingForZone z:Ready=NotEnoughNodes"),
        (&["Collection c database: shop", PINNED], "c:Ready=InvalidRange z:Ready=InvalidRange"),
        (&[KEYED, &PINNED.replace("k: 5", "k: 1.0")], "c:Ready=InvalidRange z:Ready=InvalidRange"),
        (&[KEYED, &PINNED.replace("k: 5", "k: {$oid: no-id}")], "c:Ready=InvalidRange z:Ready=InvalidRange"),
        (
            &[KEYED, PINNED, &PINNED.replace(" z ", " w ")],
            "c:Ready=InvalidRange z:Ready=InvalidRange w:Ready=InvalidRange",
        ),
    ];
    for (lines, expected) in cases {
        let world = World::settled(&[&[CLUSTER], lines].concat());
        assert_eq!(objections(&world.declared, &world.healthy()), expected, "given {lines:?}");
    }
}

#[test]
fn a_change_that_needs_copying_harms_nothing_and_is_explained() {
    let cases = [
        ("Topic t partitions: 2, replication: {replicas: 4}", "t:Applied=NotEnoughNodes"),
        ("Topic t partitions: 2, replication: {durability: Replicated}", "t:Applied=DurabilityChangeUnsupported"),
        ("Topic t partitions: 1", "t:Applied=MorePartitionsExist"),
        ("Topic t partitions: 3, config: {retention.ms: -2}", "t:Ready=InvalidConfig"),
        (&format!("{PINNED}, nodeSelector: {{a: b}}"), "z:Ready=NotEnoughNodes"),
    ];
    let before = World::settled(&[CLUSTER, "Topic t partitions: 2", KEYED, PINNED]);
    for (change, expected) in cases {
        let mut world = before.clone();
        world.apply(&[change]);
        // The defaults that brokers describe follow the spec.
        let mut catalog = world.catalog.clone();
        catalog.apply(Edit::ConfigureBrokers(before.catalog.broker_config().clone()));
        assert!(catalog == before.catalog, "{change} changed the catalog");
        assert_eq!(objections(&world.declared, &world.healthy()), expected, "given {change}");
    }
}

#[test]
fn nothing_is_placed_until_every_node_is_known() {
    let mut world = World::new(&[CLUSTER, "Topic t partitions: 2", KEYED]);
    world.declared.nodes.remove(1);
    world.settle();
    assert_eq!(world.catalog.groups().count(), 0);
    for report in status(&world.declared, &world.healthy()).resources {
        assert_eq!(report.conditions[0].message, "waiting for nodes to be scheduled: demo-1");
    }

    world.apply(&[]);
    world.declare(&["StorageCluster demo nodes: 4", "Topic new partitions: 1"]);
    world.declared.nodes.pop();
    world.settle();
    assert_eq!(objections(&world.declared, &world.healthy()), "demo:Applied=WaitingForNodes new:Ready=WaitingForNodes");
}

#[test]
fn a_change_is_not_ready_until_it_is_stored() {
    let mut world = World::settled(&[CLUSTER, "Topic t partitions: 2"]);
    world.declare(&["Topic t partitions: 3"]);
    assert_eq!(objections(&world.declared, &world.healthy()), "demo:Balanced=Updating t:Ready=Updating");
    catalog_edits(&world.declared, &world.catalog).into_iter().for_each(|edit| world.catalog.apply(edit));
    assert_eq!(objections(&world.declared, &world.healthy()), "demo:Balanced=Creating t:Ready=Creating");
}

type Fault = fn(&mut Observation);

fn partition(observation: &mut Observation) -> &mut GroupHealth {
    observation.groups.get_mut(&observation.catalog.topic("t").unwrap().group(1)).unwrap()
}

const LEADERLESS: Fault =
    |it| *partition(it) = GroupHealth { waiting: Some(Blocker::Electing), ..GroupHealth::default() };
const SPREADING: Fault = |it| it.nodes.get_mut(&NodeId(2)).unwrap().current = false;

#[test]
fn conditions_follow_health() {
    let cases: [(Fault, &str); 6] = [
        (LEADERLESS, "demo:Ready=LeaderMissing t:Ready=LeaderMissing"),
        (SPREADING, "demo:Ready=CatalogSpreading t:Ready=CatalogSpreading"),
        (|it| partition(it).in_sync.truncate(2), "demo:Balanced=ReplicasBehind"),
        (|it| drop(it.nodes.insert(NodeId(2), NodeHealth::default())), "demo:Balanced=NodesDown"),
        (
            |it| it.halted = Some("the catalog is missing".to_owned()),
            "demo:Ready=RecoveringCatalog t:Ready=RecoveringCatalog",
        ),
        (|it| *it = Observation::default(), "demo:Ready=Starting t:Ready=Starting"),
    ];
    let world = World::settled(&[CLUSTER, "Topic t partitions: 2"]);
    for (fault, expected) in cases {
        let mut observation = world.healthy();
        fault(&mut observation);
        assert_eq!(objections(&world.declared, &observation), expected);
    }
}

#[test]
fn a_node_that_refuses_the_operator_says_why() {
    let world = World::settled(&[CLUSTER]);
    let mut observation = world.healthy();
    observation.nodes.insert(NodeId(2), NodeHealth { problem: Some("a cause".to_owned()), ..NodeHealth::default() });
    let status = status(&world.declared, &observation);
    let balanced = status.resources[0].condition(crate::status::BALANCED).unwrap();
    assert_eq!(balanced.message, "nodes down: 2 (node 2: a cause)");
}

#[test]
fn a_stored_status_changes_and_gives_events_only_on_news() {
    let steps: [(Fault, bool, &str); 8] = [
        (SPREADING, true, ""),
        (|_| (), true, "Serving"),
        (|it| partition(it).lag = 9, false, ""),
        (SPREADING, false, ""),
        (LEADERLESS, true, "LeaderMissing!"),
        (LEADERLESS, false, ""),
        (|_| (), true, "Serving"),
        (|it| partition(it).possible_loss = true, true, "PossibleLoss!"),
    ];
    let world = World::settled(&[CLUSTER, "Topic t partitions: 2"]);
    let mut stored: Option<ResourceStatus> = None;
    for (second, (fault, changes, expected)) in (0..).zip(steps) {
        let mut observation = world.healthy();
        fault(&mut observation);
        let report = &status(&world.declared, &observation).resources[1];
        let new = report.to_status(stored.as_ref(), Timestamp::from_second(second).unwrap());
        let events =
            events(stored.as_ref(), report).into_iter().map(|it| it.reason + if it.warning { "!" } else { "" });
        assert_eq!(
            (stored.as_ref() != Some(&new), events.collect::<String>().as_str()),
            (changes, expected),
            "step {second}"
        );
        assert!(new.conditions.iter().all(|condition| condition.observed_generation == Some(1)));
        stored = Some(new);
    }
}

#[test]
fn the_document_has_the_documented_names() {
    let world = World::settled(&[CLUSTER, "Topic t partitions: 2", KEYED]);
    let status = status(&world.declared, &world.healthy());
    let document = json!(status);
    let node = json!({
        "id": 0, "name": "demo-0", "pool": "default", "zone": "zone-1", "up": true, "current": true,
        "replicas": 29, "bytes": 0, "leaders": 10, "kafka": "demo-0:9092", "mongo": "demo-0:27017",
    });
    let shard = json!({
        "name": "shard-0", "kind": "Leader", "zone": null, "leader": 0, "replicas": [0, 1, 2], "inSync": [0, 1, 2],
        "lag": 0, "bytes": 0, "chunks": 1,
    });
    assert_eq!((&document["balanced"], &document["nodes"][0], &document["shards"][0]), (&json!(true), &node, &shard));
    assert_eq!(document["topics"][0]["partitions"][1]["leader"], 1);
    assert_eq!(serde_json::from_value::<Status>(document).unwrap(), status);
}
