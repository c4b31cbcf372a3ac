//! The Topic resource.

use std::collections::BTreeMap;

use ballast_control::settings::MAX_TOPIC_PARTITIONS;
use kube::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::settings::config_schema;
use crate::{CLUSTER_IS_FIXED, Check, DATA_NAME_IS_FIXED, ReplicationSpec, ResourceStatus};

const DEFAULT_NAME_FITS: Check = (
    "has(self.spec.name) || size(self.metadata.name) <= 249",
    "a Kafka topic's name has at most 249 characters: shorten metadata.name or set spec.name",
);
const NAME_IS_LEGAL: Check = (
    "!has(self.name) || (self.name.matches('^[a-zA-Z0-9._-]+$') && !(self.name in ['.', '..']))",
    "name must be a Kafka topic name: ASCII letters, digits, '.', '_' and '-', and neither '.' nor '..'",
);
const NAME_IS_NOT_INTERNAL: Check = (
    "!has(self.name) || \
     !(self.name in ['__consumer_offsets', '__transaction_state', '__share_group_state', '__cluster_metadata'])",
    "name is that of one of Kafka's internal topics",
);
const PARTITIONS_ONLY_GROW: Check = ("self.partitions >= oldSelf.partitions", "partitions cannot be reduced");

/// A Kafka topic.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "ballast.dev",
    version = "v1alpha1",
    kind = "Topic",
    doc = "A Kafka topic in a StorageCluster.",
    namespaced,
    category = "ballast",
    status = "ResourceStatus",
    derive = "PartialEq",
    validation = DEFAULT_NAME_FITS,
    validation = DATA_NAME_IS_FIXED,
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.cluster"}"#,
    printcolumn = r#"{"name":"Partitions","type":"integer","jsonPath":".spec.partitions"}"#
)]
#[x_kube(
    validation = CLUSTER_IS_FIXED,
    validation = NAME_IS_LEGAL,
    validation = NAME_IS_NOT_INTERNAL,
    validation = PARTITIONS_ONLY_GROW
)]
pub struct TopicSpec {
    /// The StorageCluster, in this namespace, that holds the topic. Cannot be changed.
    #[schemars(length(min = 1, max = 40))]
    pub cluster: String,
    /// The name that clients use, for names that Kubernetes does not allow. Default: metadata.name. Cannot be changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249))]
    pub name: Option<String>,
    /// The number of partitions. It can grow but not shrink.
    #[serde(default = "crate::one")]
    #[schemars(range(min = 1, max = MAX_TOPIC_PARTITIONS))]
    pub partitions: u32,
    /// How each partition is copied. What is not set here comes from the StorageCluster.
    #[serde(default, skip_serializing_if = "ReplicationSpec::is_unset")]
    pub replication: ReplicationSpec,
    /// Kafka's topic settings, such as retention.ms. One that is not supported makes Ready false.
    /// Kafka clients may change those that are not listed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "config_schema")]
    pub config: BTreeMap<String, Value>,
}

impl Topic {
    /// The name that Kafka clients use.
    pub fn topic_name(&self) -> &str {
        self.spec.name.as_deref().or(self.metadata.name.as_deref()).unwrap_or_default()
    }
}
