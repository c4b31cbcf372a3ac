//! Times one round of planning for 1,000 nodes, 100,000 groups and 1,000,000 chunks, and prints it as JSON.
//!
//! `seconds` is the slowest of several rounds: on an even cluster, an uneven one, and one that also shrinks. An argument
//! gives another number of nodes, and the rest scales with it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use ballast_control::catalog::{Catalog, Cut, Deed, Edit, Extent, Namespace, Node};
use ballast_control::messages::{ChunkReading, GroupReading, Readings, Survey};
use ballast_control::value::Value;
use ballast_control::{ClusterId, Epoch, Member, Membership, ReplicaId, key};
use ballast_crds::{Resource, parse_manifest};
use ballast_plan::balance::{Scene, Weight, round};
use ballast_plan::coordinator::{GroupHealth, NodeHealth, Observation};
use ballast_plan::{Declared, Numbering, Slot, catalog_edits, node_slots};
use serde_json::json;

const PARTITIONS_PER_NODE: u32 = 99;
/// Each has a chunk on every shard. One more collection has the other half of all chunks.
const SMALL_COLLECTIONS: u32 = 500;
const LARGE_CHUNKS_PER_SHARD: i64 = 500;
/// The first begins moves, and the others find them running.
const BUSY_ROUNDS: usize = 3;
const CUTS_AT_ONCE: usize = 100;
const MIB: u64 = 1 << 20;
const NOW: i64 = 1 << 40;

fn main() {
    let nodes = std::env::args().nth(1).map_or(1000, |text| text.parse().expect("a number of nodes"));
    let (mut declared, mut catalog) = (declaration(nodes), Catalog::default());
    catalog.apply(Edit::Identify(ClusterId(1)));
    settle(&declared, &mut catalog);
    cut_large_collection(&mut catalog);
    for group in catalog.clone().groups() {
        let voters = group.replicas.iter().map(|&node| Member { node, replica: ReplicaId(1) });
        catalog.apply(Edit::SetMembership(group.id, Membership::new(voters, group.min_in_sync)));
    }
    let even = time_round(&declared, &mut observe(&catalog, |_| (40 * MIB, 0)));

    // Sizes and loads are all over the place: chunks must split, merge and move, and so must replicas and leaders.
    let scattered = |owner| (fastrand::u64(..=(20 + owner % 50) * MIB), u64::from(owner % 20 == 0));
    let uneven = time_busy_rounds(&declared, observe(&catalog, scattered));

    // A tenth of the nodes and shards go as well.
    declared.cluster.spec.nodes -= nodes / 10;
    settle(&declared, &mut catalog);
    let shrinking = time_busy_rounds(&declared, observe(&catalog, scattered));

    let report = json!({
        "seconds": uneven.iter().chain(&shrinking).map(|timing| timing.seconds).fold(even.seconds, f64::max),
        "pages_per_split": pages_per_split(&catalog),
        "nodes": catalog.nodes().count(),
        "groups": catalog.groups().count(),
        "chunks": catalog.collections().map(|it| catalog.chunks(it).count()).sum::<usize>(),
        "even": even,
        "uneven": uneven,
        "shrinking": shrinking,
    });
    println!("{report}");
}

#[derive(serde::Serialize)]
struct Timing {
    seconds: f64,
    /// The part of `seconds` that the two planners take.
    balance_seconds: f64,
    chunk_moves: usize,
    map_edits: usize,
    group_moves: usize,
    reasons: BTreeSet<&'static str>,
}

fn time_busy_rounds(declared: &Declared, mut observation: Observation) -> Vec<Timing> {
    let timings: Vec<_> = (0..BUSY_ROUNDS).map(|_| time_round(declared, &mut observation)).collect();
    let Timing { chunk_moves, map_edits, group_moves, .. } = timings[0];
    assert!(chunk_moves > 0 && map_edits > 0 && group_moves > 0, "a planner has nothing to do");
    timings
}

/// All that the operator does for one round, from its copy of what it knows to the edited catalog.
fn time_round(declared: &Declared, known: &mut Observation) -> Timing {
    let began = Instant::now();
    let observation = &known.clone();
    let catalog = &observation.catalog;
    let upkeep = [catalog_edits(declared, catalog), catalog.segment_edits(catalog)].concat();
    let planning = Instant::now();
    let round = round(&Scene { declared, catalog, observation, now: NOW });
    let balance_seconds = planning.elapsed().as_secs_f64();
    for (counter, mut edit) in (1..).zip(round.edits.iter().cloned().chain(upkeep)) {
        if let Edit::Chunks(edit) = &mut edit {
            edit.number(|| Epoch { counter, ..Epoch::default() });
        }
        if edit.check(catalog, &known.catalog).is_ok() {
            known.catalog.apply(edit);
        }
    }
    let seconds = began.elapsed().as_secs_f64();

    let impossible = round.remarks.iter().find(|remark| remark.weight == Weight::Impossible);
    assert!(impossible.is_none(), "the round stops short: {impossible:?}");
    let count = |is_counted: fn(&&Edit) -> bool| round.edits.iter().filter(is_counted).count();
    Timing {
        seconds,
        balance_seconds,
        chunk_moves: count(|edit| edit.begun().is_some()),
        map_edits: count(|edit| matches!(edit, Edit::Chunks(_)) && edit.begun().is_none()),
        group_moves: count(|edit| matches!(edit, Edit::PutGroup(_))),
        reasons: round.remarks.iter().map(|remark| remark.reason).collect(),
    }
}

fn resource(kind: &str, name: &str, spec: serde_json::Value) -> Resource {
    let manifest =
        json!({"apiVersion": "ballast.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    parse_manifest(&manifest.to_string()).expect("a valid manifest").remove(0)
}

fn declaration(nodes: u32) -> Declared {
    let Resource::StorageCluster(cluster) =
        resource("StorageCluster", "demo", json!({"nodes": nodes, "storage": {"size": "4Ti"}}))
    else {
        unreachable!("the manifest is a StorageCluster")
    };
    let mut declared = Declared::new(cluster);
    declared.nodes =
        node_slots(&declared.cluster.spec, &Catalog::default(), &[], Numbering::Apart).iter().map(node).collect();
    for number in 0..nodes {
        let spec = json!({"cluster": "demo", "partitions": PARTITIONS_PER_NODE});
        declared.add(resource("Topic", &format!("topic-{number}"), spec));
    }
    for name in (0..SMALL_COLLECTIONS).map(|number| format!("small-{number}")).chain([large().collection]) {
        let spec =
            json!({"cluster": "demo", "database": large().database, "shardKey": [{"field": "k", "hashed": true}]});
        declared.add(resource("Collection", &name, spec));
    }
    declared
}

fn node(slot: &Slot) -> Node {
    Node {
        id: slot.id,
        pool: slot.pool.clone(),
        zone: format!("zone-{}", slot.ordinal % 3),
        labels: slot.labels(),
        peer_address: format!("{}:7400", slot.name("demo")),
        client_host: slot.name("demo"),
        kafka_port: 9092,
        mongo_port: 27017,
        external: None,
    }
}

fn settle(declared: &Declared, catalog: &mut Catalog) {
    while let edits @ [_, ..] = catalog_edits(declared, catalog).as_slice() {
        edits.iter().for_each(|edit| catalog.apply(edit.clone()));
    }
}

fn large() -> Namespace {
    Namespace { database: "shop".to_owned(), collection: "large".to_owned() }
}

fn cut(hash: i64) -> Cut {
    let mut key = Vec::new();
    key::encode(Value::Int64(hash), &mut key);
    Cut { key, document: bson::rawdoc! { "k": hash }.into_bytes() }
}

/// The hash at which a chunk starts.
fn start_of(extent: Extent) -> i64 {
    let bound = bson::RawDocument::from_bytes(&extent.chunk.min_document).expect("a bound is a document");
    bound.get_i64("k").unwrap_or(i64::MIN)
}

fn split_large(catalog: &Catalog, cuts: Vec<Cut>) -> Edit {
    let map = catalog.chunks(catalog.collection(&large()).expect("it is declared"));
    map.split(cuts, Deed::default()).expect("the catalog has room")
}

fn cut_large_collection(catalog: &mut Catalog) {
    let starts: Vec<_> =
        catalog.chunks(catalog.collection(&large()).expect("it is declared")).iter().map(start_of).collect();
    for start in starts {
        let cuts: Vec<_> = (1..LARGE_CHUNKS_PER_SHARD).map(|step| cut(start + (step << 32))).collect();
        for cuts in cuts.chunks(CUTS_AT_ONCE) {
            catalog.apply(split_large(catalog, cuts.to_vec()));
        }
    }
    while let edits @ [_, ..] = catalog.segment_edits(catalog).as_slice() {
        edits.iter().for_each(|edit| catalog.apply(edit.clone()));
    }
}

/// The most pages that one of a hundred splits rewrites.
fn pages_per_split(catalog: &Catalog) -> usize {
    let map = catalog.chunks(catalog.collection(&large()).expect("it is declared"));
    let pages = map.iter().step_by(map.count() / 100).map(|extent| {
        let mut after = catalog.clone();
        after.apply(split_large(catalog, vec![cut(start_of(extent) + 1)]));
        assert_eq!(after.chunks(after.collection(&large()).expect("it is declared")).count(), map.count() + 1);
        after.pages.iter().filter(|(id, page)| catalog.pages.get(id).is_none_or(|old| !Arc::ptr_eq(old, page))).count()
    });
    pages.max().unwrap_or_default()
}

/// All is up and measured. `measure` gives the bytes and the load of a chunk or partition from its shard's or topic's id.
fn observe(catalog: &Catalog, measure: impl Fn(u64) -> (u64, u64)) -> Observation {
    fastrand::seed(1);
    let mut observation = Observation { catalog: catalog.clone(), ..Observation::default() };
    let mut readings = Readings::default();
    for node in catalog.nodes() {
        observation.nodes.insert(node.id, NodeHealth { up: true, current: true, ..NodeHealth::default() });
    }
    for group in catalog.groups() {
        let (leader, in_sync) = (group.replicas.first().copied(), group.replicas.clone());
        observation
            .groups
            .insert(group.id, GroupHealth { leader, in_sync, has_settled_leader: true, ..GroupHealth::default() });
        let bytes = measure(group.id.owner.0).0 * if catalog.shard(group.id.owner).is_some() { 1000 } else { 10 };
        readings.groups.push((group.id, GroupReading { bytes, load: bytes / 1000, ..GroupReading::default() }));
    }
    for collection in catalog.collections() {
        for extent in catalog.chunks(collection).iter() {
            let (shard, middle) = (extent.chunk.shard, Some(cut(start_of(extent) + 1)));
            let (bytes, load) = measure(shard.0);
            let reading = ChunkReading {
                range: extent.range(),
                bytes,
                documents: bytes >> 10,
                load,
                hot_middle: middle.clone(),
                middle,
                ..ChunkReading::default()
            };
            readings.surveys.push(Survey { collection: collection.id, shard, chunks: vec![reading] });
        }
    }
    observation.gauges.record(readings);
    observation
}
