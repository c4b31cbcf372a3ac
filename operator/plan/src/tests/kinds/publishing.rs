//! What change topics need of the operator.

use ballast_control::messages::Stall;

use super::*;

const PLAIN: &str = "Collection c database: shop";
const PUBLISHED: &str = "Collection c database: shop, changeTopic: t";

#[test]
fn a_collection_is_not_ready_until_its_change_topic_is_in_effect() {
    let mut world = world_of(&[PLAIN]);
    world.apply(&[PUBLISHED]);
    assert_eq!(world.complaints(), "c:Ready=TopicMissing");
    world.declare(&[KEPT]);
    assert_eq!(world.complaints(), "demo:Balanced=Updating t:Ready=Creating c:Ready=WaitingForTopic");
    world.settle();
    assert_eq!(world.complaints(), "");
    assert_eq!(world.collection("c").unwrap().change_topic.as_deref(), Some("Events"));

    world.declare(&["Topic t name: Events, config: {segment.ms: 1000}"]);
    assert_eq!(world.complaints(), "demo:Balanced=Updating t:Ready=Updating c:Applied=WaitingForTopic");
}

#[test]
fn a_derived_collection_is_not_ready_with_a_change_topic_that_it_cannot_have() {
    let back = "Collection back database: shop, source: {topic: u}, changeTopic: t";
    let mut world = world_of(&[KEPT, "Topic u partitions: 1", back, "Collection c database: shop, source: {topic: t}"]);
    for (topic, expected) in [("absent", "c:Ready=TopicMissing"), ("u", "c:Ready=TopicCycle")] {
        world.apply(&[&format!("Collection c database: shop, source: {{topic: t}}, changeTopic: {topic}")]);
        assert_eq!(world.complaints(), expected);
    }
}

#[test]
fn a_stall_passes_to_the_cluster_once_no_collection_names_its_topic() {
    let notices = |world: &World| {
        let stalls = vec![Stall { topic: "Events".into(), cause: "it is down".into() }];
        let reading = (Shard::group(world.named_shard("shard-1").id), GroupReading { stalls, ..Default::default() });
        let mut observation = world.healthy();
        observation.gauges.record(Readings { groups: [reading].into_iter().collect(), surveys: Vec::new() });
        let reports = status(&world.declared, &observation).resources;
        let notices = reports
            .iter()
            .filter_map(|it| Some(format!("{}: {}", it.key.name, it.condition("PublishingStalled")?.message)));
        notices.collect::<Vec<_>>()
    };
    let message = "changes for Events are kept on shard-1, and will follow; the first waits because it is down";
    let mut world = world_of(&[KEPT, "Topic u partitions: 1", PUBLISHED]);
    assert_eq!(notices(&world), [format!("c: {message}")]);
    for line in ["Collection c database: shop, changeTopic: u", PLAIN] {
        world.apply(&[line]);
        assert_eq!(notices(&world), [format!("demo: {message}")]);
    }
    world.apply(&[PUBLISHED]);
    world.order_deletion(Kind::Collection, "c");
    assert_eq!(notices(&world), [format!("demo: {message}")]);
}

#[test]
fn no_shard_gets_the_low_32_bits_of_a_present_or_a_deleted_one() {
    let usual = world_of(&[CARTS]);
    for name in ["shard-1", "shard-1-any3"] {
        let twin = OwnerId(usual.named_shard(name).id.0 ^ (1 << 32));
        for is_deleted in [false, true] {
            let mut world = World::new(&[CLUSTER, CARTS]);
            world.catalog.apply(Edit::PutShard(Shard { id: twin, ..usual.named_shard("shard-0").clone() }));
            if is_deleted {
                world.catalog.apply(Edit::DeleteShard(twin));
            }
            world.settle();
            assert_ne!(Shard::tag(world.named_shard(name).id), Shard::tag(twin), "{name}, {is_deleted}");
        }
    }
}

#[test]
fn two_shards_of_one_round_differ_in_their_low_32_bits() {
    let zones = ["z82165", "z92538"];
    let lines = zones.map(|zone| format!("ShardZone {zone} shards: 1"));
    let tag = |world: &World, at: usize| Shard::tag(world.named_shard(&format!("{}-0", zones[at])).id);
    assert_eq!(tag(&world_of(&[&lines[0]]), 0), tag(&world_of(&[&lines[1]]), 1), "the names collide");
    let both = world_of(&[&lines[0], &lines[1]]);
    assert_ne!(tag(&both, 0), tag(&both, 1));
}
