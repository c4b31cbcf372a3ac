//! Collections as clients, shards and resources change them together.

use ballast_control::Moment;
use ballast_control::catalog::{Fault, KeyField};
use ballast_control::messages::{Blueprint, DatabaseChange, Ground, NewIndex, Revision, Seen, Verdict};
use bson::{RawDocumentBuf, rawdoc};

use super::*;
use crate::retries::Retries;

const CLUSTER: &str = "StorageCluster demo nodes: 3";
const EMAIL: &str = "{keys: [{field: email}], unique: true}";

fn manifest(rest: &str) -> String {
    format!("Collection mine database: shop, name: c, {rest}")
}

fn index(spec: RawDocumentBuf) -> NewIndex {
    NewIndex { name: spec.get_str("name").unwrap().to_owned(), spec: spec.into_bytes() }
}

fn on(field: &str) -> NewIndex {
    index(
        rawdoc! { "v": 2, "key": { (bson::raw::CString::try_from(field).unwrap()): 1 }, "name": format!("{field}_1") },
    )
}

fn shard_by(path: &str) -> Revision {
    Revision::Shard { shard_key: vec![KeyField { path: path.to_owned(), hashed: false }], is_unique: false }
}

impl World {
    fn c(&self) -> &catalog::Collection {
        self.collection("c").unwrap()
    }

    fn make(&mut self, name: &str, indexes: &[NewIndex]) {
        self.ask(name, CollectionChange::Create(Blueprint { indexes: indexes.to_vec(), ..Blueprint::default() }))
            .unwrap();
    }

    fn revise(&mut self, revision: Revision) -> Outcome {
        self.ask("c", CollectionChange::Revise(self.c().into(), revision))
    }

    fn rename(&mut self, from: &str, to: &str) -> Outcome {
        let (seen, replaces) = (self.collection(from).unwrap().into(), self.collection(to).map(Seen::from));
        let outcome = self.ask(from, CollectionChange::Rename { seen, to: shop(to), replaces })?;
        [Edit::ForgetName(shop(from)), Edit::EndRename(shop(to))].into_iter().for_each(|it| self.catalog.apply(it));
        Ok(outcome)
    }

    /// As the shards would, with a failure for the index named `failing`.
    fn build(&mut self, failing: &str) {
        let collection = self.c().clone();
        for (index, &shard) in collection.indexes.iter().flat_map(|it| it.unbuilt.iter().map(move |shard| (it, shard)))
        {
            let failure =
                (index.name == failing).then(|| Fault { code: 11000, message: "a duplicate".into(), details: None });
            self.ask("c", CollectionChange::IndexBuilt { id: collection.id, index: index.id, shard, failure }).unwrap();
        }
    }

    fn judge(&mut self, verdict: Verdict) {
        let (id, proposal) = (self.c().id, self.c().sharding.as_ref().unwrap().proposal);
        self.ask("c", CollectionChange::ShardingDecided { id, proposal, verdict }).unwrap();
    }

    fn indexes(&self) -> String {
        self.c().indexes.iter().map(|index| index.name.as_str()).collect::<Vec<_>>().join(" ")
    }

    fn delete_manifest(&self) -> Self {
        let mut world = self.clone();
        world.declared.deletions = [key(Kind::Collection, "mine")].into();
        world.settle();
        world
    }
}

fn with_clients_collection(indexes: &[NewIndex]) -> World {
    let mut world = World::settled(&[CLUSTER]);
    world.make("c", indexes);
    world
}

#[test]
fn collections_take_turns_unless_their_database_has_a_primary() {
    let mut world = World::settled(&[CLUSTER]);
    let homes = |world: &mut World, names: [&str; 3]| -> BTreeSet<_> {
        names.iter().for_each(|name| world.make(name, &[]));
        names
            .iter()
            .map(|name| world.catalog.chunks(world.collection(name).unwrap()).containing(&[]).chunk.shard)
            .collect()
    };
    let mut shards = homes(&mut world, ["a", "b", "c"]);
    let (first, last) = (shards.pop_first().unwrap(), shards.pop_last().unwrap());
    let pins = [last, last, first].map(|shard| Change::Database("shop".into(), DatabaseChange::Pin(shard)));
    assert_eq!(world.decide(&request(pins.into())).iter().map(Result::is_ok).collect::<Vec<_>>(), [true, true, false]);
    assert_eq!((shards.len(), homes(&mut world, ["d", "e", "f"])), (1, [last].into()));
    world.decide(&request(vec![Change::Database("shop".into(), DatabaseChange::Drop)]));
    assert_eq!((world.catalog.collections().count(), world.catalog.database("shop")), (0, None));
}

#[test]
fn a_change_to_an_older_version_or_an_earlier_collection_is_stale() {
    let mut world = with_clients_collection(&[]);
    let late = CollectionChange::Revise(world.c().into(), Revision::AddIndexes(vec![on("b")]));
    let mut recreated = world.clone();
    world.revise(Revision::AddIndexes(vec![on("a")])).unwrap();
    recreated.rename("c", "d").unwrap();
    recreated.make("c", &[]);
    for mut world in [world, recreated] {
        assert_eq!(world.ask("c", late.clone()).unwrap_err().ground, Ground::Stale);
    }
}

#[test]
fn indexes_that_were_added_together_fail_together() {
    let mut world = with_clients_collection(&[]);
    world.revise(Revision::AddIndexes(vec![on("a"), on("b")])).unwrap();
    let proposal = world.c().version;
    world.revise(Revision::AddIndexes(vec![on("c")])).unwrap();
    world.build("b_1");
    assert_eq!((world.indexes().as_str(), world.c().refusals[&proposal].code), ("c_1", 11000));
}

#[test]
fn a_resource_is_ready_once_its_indexes_are_built_and_drops_only_its_own() {
    let mut world = with_clients_collection(&[on("theirs"), on("shared")]);
    let compound = "{keys: [{field: a, descending: true}, {field: b, hashed: true}]}";
    world.apply(&[&manifest(&format!("indexes: [{EMAIL}, {compound}, {{keys: [{{field: shared}}]}}]"))]);
    assert_eq!(world.objections(), "mine:Ready=BuildingIndexes");
    world.build("");
    assert_eq!(world.indexes() + &world.objections(), "theirs_1 shared_1 email_1 a_-1_b_hashed");

    let ids = |world: &World| world.c().indexes.iter().map(|index| index.id).collect::<Vec<_>>();
    world.apply(&[&manifest("indexes: [{keys: [{field: email}]}, {keys: [{field: shared}], expireAfterSeconds: 5}]")]);
    assert_eq!((world.indexes().as_str(), ids(&world)), ("theirs_1 shared_1 email_1", vec![2, 3, 6]));
    assert!(world.c().index("shared_1").unwrap().option("expireAfterSeconds").is_some());
    world.apply(&[&manifest("")]);
    assert_eq!(world.indexes(), "theirs_1");
}

#[test]
fn a_failed_build_is_reported_until_the_resource_changes_and_adopts_nothing() {
    let mut world = with_clients_collection(&[]);
    world.apply(&[&manifest(&format!("indexes: [{EMAIL}, {{keys: [{{field: a}}]}}]"))]);
    world.build("email_1");
    assert_eq!((world.indexes().as_str(), world.objections().as_str()), ("a_1", "mine:Ready=IndexBuildFailed"));
    assert_eq!(world.delete_manifest().c().declaration, catalog::Declaration::default());

    world.declared.collections[0].metadata.generation = Some(2);
    world.settle();
    world.build("");
    assert_eq!((world.indexes().as_str(), world.objections().as_str()), ("a_1 email_1", ""));
    assert!(world.delete_manifest().collection("c").is_none());
}

#[test]
fn a_build_that_ends_after_its_resource_was_deleted_adopts_nothing() {
    let mut world = with_clients_collection(&[]);
    world.apply(&[&manifest(&format!("indexes: [{EMAIL}]"))]);
    world.declared.collections[0].metadata.deletion_timestamp =
        serde_json::from_value("2027-01-01T00:00:00Z".into()).unwrap();
    world.build("");
    assert!(world.delete_manifest().collection("c").is_some());
}

#[test]
fn a_failed_build_is_tried_again_less_and_less_often() {
    let mut world = World::settled(&[CLUSTER, &manifest(&format!("indexes: [{EMAIL}]"))]);
    let (mut retries, mut attempts) = (Retries::default(), Vec::new());
    for second in 0..60 {
        world.build("email_1");
        for edit in retries.due(&world.catalog, Moment(0) + Duration::from_secs(second)) {
            attempts.push(second);
            world.catalog.apply(edit);
        }
        world.settle();
    }
    assert_eq!((attempts, world.c().next_index), (vec![5, 16, 37], 6));
}

#[test]
fn a_manifest_that_cannot_apply_says_why_and_spares_the_collection() {
    let cases = [
        ("indexes: [{keys: [{field: b}], name: a_1}]", "Ready=IndexConflict"),
        ("indexes: [{keys: [{field: a}], name: other}]", "Ready=IndexConflict"),
        ("indexes: [{keys: [{field: u}], unique: true}]", "Ready=IndexConflict"),
        ("indexes: [{keys: [{field: b}]}, {keys: [{field: b}], name: again}]", "Ready=InvalidIndex"),
        ("indexes: [{keys: [{field: b}, {field: b}]}]", "Ready=InvalidIndex"),
        ("indexes: [{keys: [{field: b}], partialFilterExpression: '{b: 1}'}]", "Ready=InvalidIndex"),
        ("shardKey: [{field: a}], indexes: [{keys: [{field: u}], unique: true}]", "Ready=InvalidIndex"),
        ("shardKey: [{field: b}]", "Applied=ShardKeyChangeUnsupported"),
    ];
    let mut before = with_clients_collection(&[on("a")]);
    before.revise(shard_by("a")).unwrap();
    before.judge(Verdict::Filled);
    for (spec, expected) in cases {
        let mut world = before.clone();
        world.apply(&[&manifest(spec)]);
        assert_eq!(world.objections(), format!("mine:{expected}"), "given {spec}");
        assert_eq!(world.delete_manifest().indexes(), "a_1", "given {spec}");
    }
}

#[test]
fn a_later_shard_key_waits_for_its_index_and_then_for_the_shard() {
    let mut world = World::settled(&[CLUSTER, &manifest("")]);
    let home = world.catalog.chunks(world.c()).containing(&[]).chunk.shard;
    world.apply(&[&manifest("shardKey: [{field: k, hashed: true}]")]);
    assert_eq!((world.objections().as_str(), &world.c().sharding), ("mine:Ready=BuildingIndexes", &None));
    let mut unhashable = world.clone();
    unhashable.build("k_hashed");
    assert_eq!(unhashable.objections(), "mine:Ready=IndexBuildFailed");
    world.build("");
    assert_eq!(world.objections(), "mine:Ready=Sharding");

    let refused = Verdict::Refused(72, "an array".into());
    for (verdict, fields, chunks, objections) in
        [(Verdict::Empty, 1, 3, ""), (Verdict::Filled, 1, 1, ""), (refused, 0, 1, "mine:Ready=ShardingFailed")]
    {
        let mut world = world.clone();
        world.judge(verdict);
        assert_eq!((world.c().shard_key.len(), world.catalog.chunks(world.c()).count()), (fields, chunks));
        assert!(world.catalog.chunks(world.c()).shards().contains(&home) && world.c().sharding.is_none());
        assert_eq!(world.objections(), objections);
    }
}

#[test]
fn the_shard_key_keeps_its_last_index() {
    let keyed = |rest| manifest(&format!("shardKey: [{{field: k}}], {rest}"));
    let mut world = World::settled(&[CLUSTER, &keyed("indexes: [{keys: [{field: k}, {field: a}]}]")]);
    world.build("");
    world.apply(&[&keyed("")]);
    assert_eq!((world.indexes().as_str(), world.objections().as_str()), ("k_1_a_1", ""));
}

#[test]
fn clients_change_only_what_the_resource_leaves_unset() {
    let mut world = World::settled(&[CLUSTER, &manifest(&format!("indexes: [{EMAIL}]"))]);
    world.build("");
    let email = world.c().indexes[0].clone();
    let with = |option: RawDocumentBuf| {
        let mut spec = RawDocumentBuf::from_bytes(email.spec.clone()).unwrap();
        option.iter().flatten().for_each(|(name, value)| spec.append(name, value));
        Revision::Modify { options: Vec::new(), index: Some((email.id, spec.into_bytes())) }
    };
    let cases = [
        (Revision::AddIndexes(vec![on("a")]), true),
        (Revision::Modify { options: rawdoc! { "validator": { "a": 1 } }.into_bytes(), index: None }, true),
        (with(rawdoc! { "hidden": true }), true),
        (shard_by("email"), true),
        (with(rawdoc! { "expireAfterSeconds": 1 }), false),
        (Revision::DropIndexes(vec![email.id]), false),
    ];
    for (revision, is_allowed) in cases {
        let outcome = world.clone().revise(revision.clone());
        assert!(
            outcome.map_or_else(|it| !is_allowed && it.message.contains("Collection mine"), |_| is_allowed),
            "{revision:?}"
        );
    }
    world.make("plain", &[]);
    world.make("alike", &[NewIndex { name: email.name.clone(), spec: email.spec.clone() }]);
    let drop_all = request(vec![Change::Database("shop".into(), DatabaseChange::Drop)]);
    let refusals = [
        world.ask("c", CollectionChange::Drop(None)),
        world.decide(&drop_all).remove(0),
        world.rename("c", "d"),
        world.rename("plain", "c"),
    ];
    assert!(refusals.iter().all(|it| it.as_ref().is_err_and(|it| it.message.contains("Collection mine"))));
    assert_eq!(world.catalog.collections().count(), 3);
    world.rename("alike", "c").unwrap();
    assert_eq!((world.objections().as_str(), world.delete_manifest().collection("c")), ("", None));
}

#[test]
fn a_mirror_follows_its_collection_and_never_brings_it_back() {
    let mut world = with_clients_collection(&[on("a")]);
    assert_eq!(world.reflect(), "create");
    let partial = rawdoc! { "key": { "b": -1.0 }, "name": "b", "partialFilterExpression": { "b": { "$gt": 5_i64 } } };
    world.revise(Revision::AddIndexes(vec![index(partial), on("ref.$id")])).unwrap();
    world.build("");
    assert_eq!((world.reflect().as_str(), world.objections().as_str()), ("update", ""));
    let listed = serde_json::json!(world.declared.collections[0].spec.indexes);
    assert_eq!((&listed[1]["partialFilterExpression"], &listed[2]), (&r#"{"b":{"$gt":5}}"#.into(), &().into()));

    world.rename("c", "d").unwrap();
    world.settle();
    assert_eq!((world.collection("c").is_none(), world.reflect().as_str()), (true, "remove create"));
    world.ask("d", CollectionChange::Drop(None)).unwrap();
    assert_eq!((world.catalog.collections().count(), world.reflect().as_str()), (0, "remove"));
}

#[test]
fn a_mirror_drops_the_index_that_a_user_takes_out_and_erases_only_its_own_collection() {
    let mut world = with_clients_collection(&[on("a"), on("b")]);
    world.reflect();
    let mirror = Kind::Collection.key(&world.declared.collections[0].metadata);
    let (mut deleted, mut recreated, mut renamed) = (world.clone(), world.clone(), world.clone());
    world.revise(Revision::AddIndexes(vec![on("later")])).unwrap();
    world.declared.collections[0].spec.indexes.remove(0);
    world.declared.collections[0].metadata.generation = Some(2);
    world.settle();
    assert_eq!(world.indexes(), "b_1 later_1");

    recreated.ask("c", CollectionChange::Drop(None)).unwrap();
    recreated.make("c", &[]);
    renamed.rename("c", "d").unwrap();
    for (world, left) in [(&mut deleted, 0), (&mut recreated, 1), (&mut renamed, 1)] {
        world.declared.deletions = [mirror.clone()].into();
        world.settle();
        assert_eq!(world.catalog.collections().count(), left);
    }
}

#[test]
fn every_name_gives_a_valid_mirror_but_views_and_temporary_collections_have_none() {
    let mut world = World::settled(&[CLUSTER]);
    for name in ["A", "a", "é /", "a..b.", &"x".repeat(250), "system.js", "tmp.agg_out.1"] {
        world.make(name, &[]);
    }
    world.ask("view", CollectionChange::Create(Blueprint { is_view: true, ..Blueprint::default() })).unwrap();
    world.reflect();
    assert_eq!(world.declared.collections.len(), 5);
}

#[test]
fn a_page_has_room_for_endless_replacements_but_not_for_endless_options() {
    let mut world = with_clients_collection(&[]);
    let huge = Revision::Modify { options: vec![0; 1 << 20], index: None };
    assert_eq!(world.revise(huge).unwrap_err().ground, Ground::Full);
    (0..10_000).for_each(|id| world.catalog.apply(Edit::DeleteCollection(shop("c"), OwnerId(id))));
    assert!(world.catalog.is_deleted(OwnerId(9999)) && world.catalog.tombstones().count() < 5000);
}
