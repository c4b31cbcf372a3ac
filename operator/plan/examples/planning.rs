//! Times one round of planning for 1,000 nodes, 100,000 groups and 1,000,000 chunks, and prints it as JSON.
//!
//! `seconds` is the slower of a cluster at rest and one with much to do. An argument gives another number of nodes,
//! and the rest scales with it.

use std::sync::Arc;
use std::time::Instant;

use ballast_control::catalog::{Catalog, Cut, Deed, Edit, Extent, Namespace, Node};
use ballast_control::messages::{ChunkReading, GroupReading, Readings, Survey};
use ballast_control::value::Value;
use ballast_control::{ClusterId, Member, Membership, ReplicaId, key};
use ballast_crds::{Resource, parse_manifest};
use ballast_plan::balance::{Scene, round};
use ballast_plan::coordinator::{GroupHealth, NodeHealth, Observation};
use ballast_plan::{Declared, Numbering, Slot, catalog_edits, node_slots};
use serde_json::json;

const PARTITIONS_PER_NODE: u32 = 99;
/// Each has a chunk on every shard. One more collection has the other half of all chunks.
const SMALL_COLLECTIONS: u32 = 500;
const LARGE_CHUNKS_PER_SHARD: i64 = 500;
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
    let at_rest = time_round(&declared, &observe(&catalog, |_| 40 * MIB));

    // A tenth of the nodes and shards go, and sizes are all over the place: chunks must split, merge and move.
    declared.cluster.spec.nodes -= nodes / 10;
    settle(&declared, &mut catalog);
    let busy = time_round(&declared, &observe(&catalog, |owner| fastrand::u64(..=(20 + owner % 50) * MIB)));

    let report = json!({
        "seconds": at_rest.seconds.max(busy.seconds),
        "pages_per_split": pages_per_split(&catalog),
        "nodes": catalog.nodes().count(),
        "groups": catalog.groups().count(),
        "chunks": catalog.collections().map(|it| catalog.chunks(it).count()).sum::<usize>(),
        "at_rest": at_rest,
        "busy": busy,
    });
    println!("{report}");
}

#[derive(serde::Serialize)]
struct Timing {
    seconds: f64,
    /// The part of `seconds` that compares the resources with the catalog.
    layout_seconds: f64,
    edits: usize,
}

fn time_round(declared: &Declared, observation: &Observation) -> Timing {
    let (catalog, began) = (&observation.catalog, Instant::now());
    let layout = catalog_edits(declared, catalog);
    let layout_seconds = began.elapsed().as_secs_f64();
    let round = round(&Scene { declared, catalog, observation, now: NOW });
    Timing { seconds: began.elapsed().as_secs_f64(), layout_seconds, edits: layout.len() + round.edits.len() }
}

fn resource(kind: &str, name: &str, spec: serde_json::Value) -> Resource {
    let manifest =
        json!({"apiVersion": "ballast.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    parse_manifest(&manifest.to_string()).expect("a valid manifest").remove(0)
}

fn declaration(nodes: u32) -> Declared {
    let Resource::StorageCluster(cluster) = resource("StorageCluster", "demo", json!({"nodes": nodes})) else {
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

/// All is up and measured. `size` gives the bytes of a chunk or partition from its shard's or topic's id.
fn observe(catalog: &Catalog, size: impl Fn(u64) -> u64) -> Observation {
    fastrand::seed(1);
    let mut observation = Observation { catalog: catalog.clone(), ..Observation::default() };
    let mut readings = Readings::default();
    for node in catalog.nodes() {
        observation.nodes.insert(node.id, NodeHealth { up: true, current: true, ..NodeHealth::default() });
    }
    for group in catalog.groups() {
        let (leader, in_sync) = (group.replicas.first().copied(), group.replicas.clone());
        observation.groups.insert(group.id, GroupHealth { leader, in_sync, ..GroupHealth::default() });
        let bytes = size(group.id.owner.0) * if catalog.shard(group.id.owner).is_some() { 1000 } else { 10 };
        readings.groups.push((group.id, GroupReading { bytes, load: bytes / 1000, ..GroupReading::default() }));
    }
    for collection in catalog.collections() {
        for extent in catalog.chunks(collection).iter() {
            let (shard, middle) = (extent.chunk.shard, Some(cut(start_of(extent) + 1)));
            let bytes = size(shard.0);
            let reading = ChunkReading {
                range: extent.range(),
                bytes,
                documents: bytes >> 10,
                middle,
                ..ChunkReading::default()
            };
            readings.surveys.push(Survey { collection: collection.id, shard, chunks: vec![reading] });
        }
    }
    observation.gauges.record(readings);
    observation
}
