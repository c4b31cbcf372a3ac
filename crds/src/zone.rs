//! The ShardZone resource.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{CLUSTER_IS_FIXED, Check, ResourceStatus};

const NAME_FITS_SHARDS: Check = (
    "size(self.metadata.name) <= 63 && self.metadata.name != 'shard'",
    "metadata.name names the zone's shards: use at most 63 characters, and not 'shard'",
);

/// Shard key fields and their values in Extended JSON.
pub type Bound = serde_json::Map<String, serde_json::Value>;

/// Shards on chosen nodes, and the key ranges that they hold.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "ballast.dev",
    version = "v1alpha1",
    kind = "ShardZone",
    doc = "Shards whose replicas all stay on chosen nodes, and the key ranges of Collections that they hold.",
    namespaced,
    category = "ballast",
    status = "ResourceStatus",
    derive = "PartialEq",
    validation = NAME_FITS_SHARDS,
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.cluster"}"#,
    printcolumn = r#"{"name":"Shards","type":"integer","jsonPath":".spec.shards"}"#
)]
#[x_kube(validation = CLUSTER_IS_FIXED)]
#[serde(rename_all = "camelCase")]
pub struct ShardZoneSpec {
    /// The StorageCluster, in this namespace, that the zone belongs to. Cannot be changed.
    #[schemars(length(min = 1, max = 40))]
    pub cluster: String,
    /// The number of shards in the zone, named <zone>-0, <zone>-1 and so on.
    #[serde(default = "crate::one")]
    #[schemars(range(min = 1, max = 1000))]
    pub shards: u32,
    /// Labels that a node must have to hold the zone's shards: ballast.dev/pool, or those of its Kubernetes node.
    /// Default: every node.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "crate::pods::labels_schema")]
    pub node_selector: BTreeMap<String, String>,
    /// The key ranges that the zone holds. Keys move when the ranges change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub ranges: Vec<KeyRange>,
}

/// A range of one collection's shard key.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyRange {
    /// The metadata.name of a Collection.
    #[schemars(length(min = 1, max = 253))]
    pub collection: String,
    /// The inclusive lower bound: shard key fields with Extended JSON values. An omitted field is MinKey.
    /// A hashed field takes a hash, which is a 64-bit integer.
    #[schemars(schema_with = "bound_schema")]
    pub min: Bound,
    /// The exclusive upper bound, written like min.
    #[schemars(schema_with = "bound_schema")]
    pub max: Bound,
}

fn bound_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "maxProperties": 32, "x-kubernetes-preserve-unknown-fields": true})
}
