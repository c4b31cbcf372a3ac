//! Collections and their chunks.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Chunk, Collection, KeyField, Namespace, ShardKind};
use ballast_crds::ShardKeyField;
use bson::{Bson, Document};
use serde::{Deserialize, Serialize};

use super::Finding;
use super::derivations::{SourceStatus, source_status};
use crate::coordinator::Observation;

/// The most chunks that are listed: of one collection, and of all.
const LISTED_EACH: usize = 1000;
const LISTED_IN_ALL: usize = 10_000;
const SAMPLED: usize = 240;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CollectionStatus {
    /// `database.collection`.
    pub name: String,
    /// The Collection resource that declares or mirrors it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    #[serde(default)]
    pub kind: ShardKind,
    /// For AnyReplica: the versions that lost to a concurrent one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conflicts: Option<u64>,
    pub shard_key: Vec<ShardKeyField>,
    /// Of its documents as BSON, as far as they are measured.
    pub bytes: u64,
    pub shard_count: usize,
    pub chunk_count: usize,
    pub jumbo_count: usize,
    /// The first few.
    pub chunks: Vec<ChunkStatus>,
    /// If those are not all: the shards of some chunks, at even steps through the whole key range.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sample: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChunkStatus {
    /// The inclusive lower bound in Extended JSON. The chunk ends where the next begins.
    pub min: serde_json::Value,
    pub shard: String,
    /// `None` until it is measured.
    pub bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub jumbo: bool,
}

/// The collections by name, and the number of chunks on each shard.
pub(super) fn survey(
    resources: &BTreeMap<Namespace, &str>,
    observation: &Observation,
) -> (Vec<CollectionStatus>, BTreeMap<OwnerId, u64>) {
    let catalog = &observation.catalog;
    let mut collections: Vec<_> = catalog.collections().filter(|collection| !collection.is_view()).collect();
    collections.sort_by_cached_key(|collection| collection.namespace.to_string());
    let (mut statuses, mut chunk_counts, mut room) = (Vec::new(), BTreeMap::new(), LISTED_IN_ALL);
    for collection in collections {
        let field = |key: &KeyField| ShardKeyField { field: key.path.clone(), hashed: key.hashed };
        let mut status = CollectionStatus {
            name: collection.namespace.to_string(),
            resource: resources.get(&collection.namespace).map(|&name| name.to_owned()),
            shard_key: collection.shard_key.iter().map(field).collect(),
            kind: collection.kind,
            conflicts: conflicts(collection, observation),
            source: source_status(collection, observation),
            ..CollectionStatus::default()
        };
        let mut shards = BTreeSet::new();
        let (map, listed) = (catalog.chunks(collection), LISTED_EACH.min(room));
        let step = (map.count() > listed).then(|| map.count().div_ceil(SAMPLED));
        for (extent, reading) in observation.gauges.walk(collection.id, map) {
            let (chunk, bytes) = (extent.chunk, reading.map(|reading| reading.bytes));
            if step.is_some_and(|step| status.chunk_count.is_multiple_of(step)) {
                status.sample.push(shard_name(chunk.shard, catalog));
            }
            shards.insert(chunk.shard);
            *chunk_counts.entry(chunk.shard).or_default() += 1;
            status.bytes += bytes.unwrap_or(0);
            status.chunk_count += 1;
            status.jumbo_count += usize::from(chunk.is_jumbo);
            if status.chunks.len() < listed {
                let shard = shard_name(chunk.shard, catalog);
                status.chunks.push(ChunkStatus { min: lower_bound(chunk), shard, bytes, jumbo: chunk.is_jumbo });
            }
        }
        room -= status.chunks.len();
        statuses.push(CollectionStatus { shard_count: shards.len(), ..status });
    }
    (statuses, chunk_counts)
}

/// Each copy of a shard comes to count the same ones.
fn conflicts(collection: &Collection, observation: &Observation) -> Option<u64> {
    let of_copy = |id| observation.gauges.group(id)?.conflicts.iter().find(|it| it.0 == collection.id).map(|it| it.1);
    let of_shards = observation.catalog.shards().filter_map(|shard| shard.groups().filter_map(of_copy).max());
    (collection.kind == ShardKind::AnyReplica).then(|| of_shards.sum())
}

/// It gives only the power of ten, so that a resource's status is not written for each conflict.
pub(super) fn conflict_notice(collection: &Collection, observation: &Observation) -> Option<Finding> {
    let least = 10_u64.pow(conflicts(collection, observation)?.checked_ilog10()?);
    let message =
        format!("{}.conflicts keeps versions that lost to concurrent ones: {least} or more", collection.namespace);
    Some(Finding::new("Conflicts", true, "Conflicts", message))
}

pub(super) fn lower_bound(chunk: &Chunk) -> serde_json::Value {
    bound(&chunk.min_document)
}

pub(super) fn bound(document: &[u8]) -> serde_json::Value {
    Document::from_reader(document).map_or(Bson::Null, Bson::Document).into_relaxed_extjson()
}

pub(super) fn shard_name(id: OwnerId, catalog: &Catalog) -> String {
    catalog.shard(id).map_or_else(|| id.to_string(), |shard| shard.name.clone())
}
