//! The StorageCluster resource.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::ResourceRequirements;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::duration::{self, duration_schema};
use crate::quantity::{cpu_schema, size_schema};
use crate::settings::config_schema;
use crate::{Check, External, PodOverrides, Quantity, ReplicationSpec, ResourceStatus, Security};

/// The pool that `spec.nodes` describes.
pub const DEFAULT_POOL: &str = "default";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub const MAX_POOL_NODES: u32 = 1000;
const DEFAULT_LOST_NODE_PATIENCE: Duration = Duration::from_secs(300);
const DEFAULT_RECOVERY_TIME: Duration = Duration::from_secs(24 * 3600);

// A Pod's name, <cluster>-<pool>-<number>, is a host name and so has at most 63 characters.
const NAME_FITS_PODS: Check = (
    "size(self.metadata.name) <= 40 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",
    "metadata.name names Pods and Services: use at most 40 lowercase letters, digits and '-', starting with a letter",
);
const POOL_NAME_FITS_PODS: Check = (
    "self.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",
    "a pool's name is part of Pod names: use lowercase letters, digits and '-', starting with a letter",
);
const POOL_IS_NOT_DEFAULT: Check = ("self.name != 'default'", "the pool named default is the one that spec.nodes sets");
const MIN_IN_SYNC_FITS_DEFAULT: Check = (
    "!has(self.replication) || has(self.replication.replicas) || !has(self.replication.minInSync) || \
     self.replication.minInSync <= 3",
    "minInSync cannot be above replicas, which defaults to 3",
);

/// A set of nodes that serves Topics to Kafka clients and Collections to MongoDB drivers.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "ballast.dev",
    version = "v1alpha1",
    kind = "StorageCluster",
    doc = "A set of nodes that serves Topics to Kafka clients and Collections to MongoDB drivers.",
    namespaced,
    category = "ballast",
    status = "ResourceStatus",
    scale(spec_replicas_path = ".spec.nodes", status_replicas_path = ".status.nodes"),
    derive = "PartialEq",
    validation = NAME_FITS_PODS,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".spec.nodes"}"#,
    printcolumn = r#"{"name":"Balanced","type":"string","jsonPath":".status.conditions[?(@.type==\"Balanced\")].status"}"#,
    printcolumn = r#"{"name":"Endpoint","type":"string","jsonPath":".status.endpoint","priority":1}"#,
    printcolumn = r#"{"name":"Image","type":"string","jsonPath":".status.image","priority":1}"#
)]
#[x_kube(validation = MIN_IN_SYNC_FITS_DEFAULT)]
#[serde(rename_all = "camelCase")]
pub struct StorageClusterSpec {
    /// The number of nodes in the pool named "default". Each is one Pod with one volume.
    #[schemars(range(min = 1, max = MAX_POOL_NODES))]
    pub nodes: u32,
    /// Each node's volume. A larger size grows the existing ones, and another class applies to those made later.
    #[serde(default)]
    pub storage: Storage,
    /// Each node's CPU and memory. Caches and buffers size themselves from the memory limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// Further nodes, labelled ballast.dev/pool=<name>.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub pools: Vec<Pool>,
    /// The number of shards outside every ShardZone. Default: one for each node of the default pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000))]
    pub shards: Option<u32>,
    /// How shards are copied, and the defaults for Topics: 3 replicas, minInSync 2 and Disk unless set here.
    /// Both counts are capped by the number of nodes.
    #[serde(default, skip_serializing_if = "ReplicationSpec::is_unset")]
    pub replication: ReplicationSpec,
    /// The label of Kubernetes nodes that names their zone or rack. Pods and copies are spread over its values.
    /// Default: topology.kubernetes.io/zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 317),
        pattern(r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$")
    )]
    pub zone_label: Option<String>,
    /// How data is moved among nodes and shards.
    #[serde(default, skip_serializing_if = "BalancerSpec::is_unset")]
    pub balancer: BalancerSpec,
    /// How long a node may be down before its replicas are rebuilt on others, such as 90s or 1h30m. Default: 5m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration_schema")]
    pub replace_lost_node_after: Option<String>,
    /// How long `ballast undelete` can bring a deleted topic or collection back, unless a disk needs the room.
    /// 0s erases at once. Default: 24h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration_schema")]
    pub keep_deleted_for: Option<String>,
    /// TLS and login. Both are on by default on Kubernetes; under `ballast dev`, only if this is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub security: Option<Box<Security>>,
    /// The agents' image. A change rolls one node at a time. Default: the operator's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub image: Option<String>,
    /// What to add to each Pod. A change rolls one node at a time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<Box<PodOverrides>>,
    /// A Service for each node, through which clients outside Kubernetes connect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external: Option<Box<External>>,
    /// Holds back rollouts, scaling, moves and replacements. Failover, users and certificates go on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// How the nodes serve Kafka clients.
    #[serde(default, skip_serializing_if = "KafkaSpec::is_unset")]
    pub kafka: KafkaSpec,
    /// How the nodes serve MongoDB drivers.
    #[serde(default, skip_serializing_if = "MongoSpec::is_unset")]
    pub mongodb: MongoSpec,
}

impl StorageClusterSpec {
    /// Each pool's name and node count, the default pool first.
    pub fn pool_sizes(&self) -> impl Iterator<Item = (&str, u32)> {
        [(DEFAULT_POOL, self.nodes)].into_iter().chain(self.pools.iter().map(|pool| (pool.name.as_str(), pool.nodes)))
    }

    pub fn storage_of(&self, pool: &str) -> Storage {
        let own = self.pool(pool).and_then(|pool| pool.storage.as_ref()).unwrap_or(&self.storage);
        let class = own.storage_class_name.as_ref().or(self.storage.storage_class_name.as_ref());
        Storage { size: own.size.clone(), storage_class_name: class.cloned() }
    }

    pub fn resources_of(&self, pool: &str) -> Option<&Resources> {
        self.pool(pool).and_then(|pool| pool.resources.as_ref()).or(self.resources.as_ref())
    }

    pub fn zone_label(&self) -> &str {
        self.zone_label.as_deref().unwrap_or(ZONE_LABEL)
    }

    pub fn lost_node_patience(&self) -> Duration {
        duration::parse(self.replace_lost_node_after.as_deref()).unwrap_or(DEFAULT_LOST_NODE_PATIENCE)
    }

    /// How long what is deleted can be brought back.
    pub fn recovery_time(&self) -> Duration {
        duration::parse(self.keep_deleted_for.as_deref()).unwrap_or(DEFAULT_RECOVERY_TIME)
    }

    pub fn pod_of(&self, pool: &str) -> Option<&PodOverrides> {
        self.pool(pool).and_then(|pool| pool.pod.as_deref()).or(self.pod.as_deref())
    }

    fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.name == name)
    }
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BalancerSpec {
    /// Whether data moves to even out bytes and load. Scaling in, zones and repairs move it anyway. Default: true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// The bytes a second that one node copies for moves. Default: 200Mi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "size_schema")]
    pub bandwidth: Option<Quantity>,
}

impl BalancerSpec {
    fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KafkaSpec {
    /// Kafka's broker settings, such as auto.create.topics.enable. One that is not supported makes Ready false.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "config_schema")]
    pub config: BTreeMap<String, Value>,
}

impl KafkaSpec {
    fn is_unset(&self) -> bool {
        self.config.is_empty()
    }
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MongoSpec {
    /// MongoDB's server parameters, such as ttlMonitorSleepSecs. One that is not supported makes Ready false.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "config_schema")]
    pub config: BTreeMap<String, Value>,
}

impl MongoSpec {
    fn is_unset(&self) -> bool {
        self.config.is_empty()
    }
}

/// Nodes that are alike.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = POOL_NAME_FITS_PODS, validation = POOL_IS_NOT_DEFAULT)]
pub struct Pool {
    /// The pool's Pods are named <cluster>-<name>-<number>.
    #[schemars(length(min = 1, max = 18))]
    pub name: String,
    /// The number of nodes in this pool.
    #[schemars(range(min = 1, max = MAX_POOL_NODES))]
    pub nodes: u32,
    /// Each node's volume. Default: the cluster's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
    /// Each node's CPU and memory. Default: the cluster's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// What to add to each Pod, in the place of the cluster's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<Box<PodOverrides>>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// The size of the claim, such as 100Gi.
    #[schemars(schema_with = "size_schema")]
    pub size: Quantity,
    /// The claim's StorageClass. Default: the cluster's, or else the default class of Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub storage_class_name: Option<String>,
}

impl Default for Storage {
    fn default() -> Self {
        Self { size: Quantity::Text("10Gi".to_owned()), storage_class_name: None }
    }
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    /// What the scheduler reserves for a node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requests: Option<Amounts>,
    /// The most that a node may use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<Amounts>,
}

impl Resources {
    /// The memory limit in bytes.
    pub fn memory_limit(&self) -> Option<u64> {
        self.limits.as_ref()?.memory.as_ref()?.bytes()
    }

    pub fn requirements(&self) -> ResourceRequirements {
        let by_name = |amounts: &Amounts| -> BTreeMap<_, _> {
            let amounts = [("cpu", &amounts.cpu), ("memory", &amounts.memory)].into_iter();
            amounts.filter_map(|(name, amount)| Some((name.to_owned(), amount.as_ref()?.into()))).collect()
        };
        ResourceRequirements {
            requests: self.requests.as_ref().map(by_name),
            limits: self.limits.as_ref().map(by_name),
            ..Default::default()
        }
    }
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amounts {
    /// Cores, such as 2 or 500m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "cpu_schema")]
    pub cpu: Option<Quantity>,
    /// Bytes, such as 1Gi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "size_schema")]
    pub memory: Option<Quantity>,
}
