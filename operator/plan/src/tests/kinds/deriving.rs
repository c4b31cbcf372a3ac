//! A changed source, and what status says of a derived collection.

use ballast_control::Offset;
use ballast_control::catalog::{Chunk, Cut};
use ballast_control::messages::{Halt, Skip, Skips};

use super::*;
use crate::balance::Scene;
use crate::reception::rename_steps;

fn paid(pipeline: &str) -> String {
    format!(
        "Collection paid database: shop, indexes: [{{keys: [{{field: a}}]}}], source: {{topic: t, pipeline: '{pipeline}'}}"
    )
}

const FIRST: &str = r#"[{"$unset":"a"}]"#;
const SECOND: &str = r#"[{"$unset":"b"}]"#;

impl World {
    /// Every shard says this of every derived collection and shadow.
    fn told(&self, reading: &Derivation) -> Observation {
        let (mut observation, of) = (self.healthy(), |id| Derivation { collection: id, ..reading.clone() });
        let derivations = self.catalog.records().map(|it| of(it.id)).collect();
        let reading = GroupReading { derivations, ..GroupReading::default() };
        let groups = self.catalog.groups().map(|group| (group.id, reading.clone())).collect();
        observation.gauges.record(Readings { groups, surveys: Vec::new() });
        observation
    }

    fn run_round(&mut self, reading: &Derivation) {
        let observation = self.told(reading);
        let scene = Scene { declared: &self.declared, catalog: &self.catalog, observation: &observation, now: 0 };
        crate::bin::round(&scene).into_iter().for_each(|edit| self.catalog.apply(edit));
        for _ in 0..2 {
            self.settle();
            rename_steps(&self.catalog, &self.catalog).into_iter().for_each(|edit| self.catalog.apply(edit));
        }
    }

    fn shadow_ids(&self) -> Vec<OwnerId> {
        self.catalog.shadows().map(|it| it.id).collect()
    }
}

/// With its index built.
fn first_world() -> World {
    let mut world = world_of(&[KEPT, &paid(FIRST)]);
    let mut collection = world.collection("paid").unwrap().clone();
    collection.indexes[0].unbuilt.clear();
    world.catalog.apply(Edit::PutCollection(collection));
    world.settle();
    world
}

fn built() -> Derivation {
    Derivation { is_built: true, ..Derivation::default() }
}

#[test]
fn a_changed_pipeline_takes_over_only_once_it_has_caught_up() {
    let mut world = first_world();
    let old = world.collection("paid").unwrap().clone();
    world.apply(&[&paid(SECOND)]);
    let [shadow] = world.shadow_ids()[..] else { panic!("there is one shadow") };
    assert_eq!((world.complaints(), world.catalog.collections().count()), ("paid:Applied=Rebuilding".to_owned(), 1));
    let halted = Derivation { halt: Some(Halt::TopicDeleted), ..built() };
    for reading in [Derivation::default(), halted] {
        world.run_round(&reading);
        assert_eq!(world.collection("paid"), Some(&old));
    }
    world.run_round(&built());
    let new = world.collection("paid").unwrap();
    assert_eq!((new.id, new.indexes.len(), &new.declaration), (shadow, 1, &old.declaration));
    assert!(world.catalog.is_deleted(old.id) && !world.catalog.is_deleted(shadow));
    assert_eq!((world.complaints(), world.catalog.records().count()), (String::new(), 1));
}

#[test]
fn a_shadow_goes_with_a_second_change_a_revert_or_its_collection() {
    let mut world = first_world();
    let mut seen = BTreeSet::new();
    for (pipeline, count) in [(SECOND, 1), ("[]", 1), (FIRST, 0), (SECOND, 1)] {
        world.apply(&[&paid(pipeline)]);
        assert_eq!(world.shadow_ids().len(), count);
        assert!(seen.iter().all(|&id| world.catalog.is_deleted(id)));
        seen.extend(world.shadow_ids());
    }
    world.order_deletion(Kind::Collection, "paid");
    assert!(seen.len() == 3 && seen.iter().all(|&id| world.catalog.is_deleted(id)));
}

#[test]
fn a_shadow_that_the_resource_no_longer_names_does_not_take_over() {
    let mut world = first_world();
    let old = world.collection("paid").unwrap().id;
    world.apply(&[&paid(SECOND)]);
    world.apply(&[&paid("no JSON")]);
    world.run_round(&built());
    assert_eq!(world.collection("paid").unwrap().id, old);
}

#[test]
fn conditions_stay_the_same_while_only_the_figures_move() {
    let world = first_world();
    let judged = |lag, count| {
        let latest = Some(Skip { timestamp: 0, partition: 0, offset: Offset(count), cause: "bad".into() });
        let reading = Derivation { lag, is_late: true, skips: Skips { count, latest }, ..built() };
        status(&world.declared, &world.told(&reading))
    };
    let (early, late) = (judged(2000, 300), judged(7000, 400));
    assert_eq!(early.resources, late.resources);
    let source = late.collections[0].source.as_ref().unwrap();
    assert_eq!((source.lag, source.skipped, source.last_skipped.as_ref().unwrap().offset), (Some(7000), 400, 400));
    let few = judged(2000, 3).resources.pop().unwrap();
    assert!(few.is("Lagging") && few.condition("RecordsSkipped").unwrap().message.contains("offset 3 of partition 0"));
}

#[test]
fn what_a_topic_cannot_decide_is_refused() {
    for (fields, reason) in [
        ("shardKey: [{field: a}]", "InvalidShardKey"),
        ("indexes: [{keys: [{field: a}], unique: true}]", "InvalidIndex"),
        ("indexes: [{keys: [{field: a}], expireAfterSeconds: 5}]", "InvalidIndex"),
    ] {
        let world = world_of(&[KEPT, &format!("Collection paid database: shop, source: {{topic: t}}, {fields}")]);
        assert_eq!(world.complaints(), format!("paid:Ready={reason}"));
    }
}

/// Sharded by range, with two chunks on `shard-0` and one on `shard-1`. Its pipeline has just been changed.
fn ranged_world() -> World {
    let ranged = |pipeline| format!("{}, shardKey: [{{field: _id}}]", paid(pipeline));
    let mut world = world_of(&[KEPT, &ranged(FIRST)]);
    let mut collection = world.collection("paid").unwrap().clone();
    let mut chunks: Vec<_> = world.catalog.chunks(&collection).iter().map(|it| it.chunk.clone()).collect();
    chunks[0].shard = world.named_shard("shard-0").id;
    for (id, shard) in [(10, "shard-0"), (20, "shard-1")] {
        let mut cut = Cut { key: Vec::new(), document: rawdoc! { "_id": id }.into_bytes() };
        ballast_control::key::encode(ballast_control::value::Value::Int32(id), &mut cut.key);
        chunks.push(Chunk::new(cut, world.named_shard(shard).id));
    }
    collection.chunks = chunks.into();
    world.catalog.apply(Edit::PutCollection(collection));
    world.apply(&[&ranged(SECOND)]);
    world
}

#[test]
fn the_shadow_of_a_range_sharded_collection_lies_where_that_does() {
    let world = ranged_world();
    let places = |it| Vec::from_iter(world.catalog.chunks(it).iter().map(|it| (it.chunk.min.clone(), it.chunk.shard)));
    let old = places(world.collection("paid").unwrap());
    assert_eq!(places(world.catalog.shadows().next().unwrap()), [old[0].clone(), old[2].clone()]);
}

#[test]
fn a_shadow_leaves_a_draining_shard_whatever_the_resource_says() {
    for pipeline in [SECOND, "no JSON"] {
        let mut world = ranged_world();
        world.apply(&[&format!("{}, shardKey: [{{field: _id}}]", paid(pipeline))]);
        assert_eq!(world.shadow_ids().len(), 1);
        world.apply(&["StorageCluster demo nodes: 3, shards: 1"]);
        assert_eq!(world.shadow_ids(), [], "given {pipeline}");
    }
}

#[test]
fn replay_needs_tombstones_to_last_a_day() {
    let topic =
        |ms: u32| format!("Topic t name: Events, config: {{cleanup.policy: compact, delete.retention.ms: {ms}}}");
    assert_eq!(world_of(&[&topic(86_399_999), PAID]).complaints(), "paid:Ready=TopicNotKept");
    let mut world = world_of(&[&topic(86_400_000), PAID]);
    assert_eq!(world.complaints(), "");
    world.apply(&[&topic(0)]);
    assert_eq!(world.complaints(), "t:Applied=NeededForReplay");
}
