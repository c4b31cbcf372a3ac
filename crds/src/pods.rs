//! What users add to a cluster's Pods, and how those are reached from outside Kubernetes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, LocalObjectReference, Toleration};
use kube::KubeSchema;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::Check;

const LABELS_ARE_THE_USERS: Check = (
    "!has(self.labels) || self.labels.all(key, !key.startsWith('ballast.dev/') && \
     !(key in ['app.kubernetes.io/name', 'app.kubernetes.io/component', 'app.kubernetes.io/managed-by']))",
    "the operator sets the labels ballast.dev/* and app.kubernetes.io/name, component and managed-by",
);
const RANGES_NEED_A_BALANCER: Check =
    ("!has(self.sourceRanges) || self.type == 'LoadBalancer'", "sourceRanges needs type: LoadBalancer");

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = LABELS_ARE_THE_USERS)]
#[serde(rename_all = "camelCase")]
pub struct PodOverrides {
    /// Further labels of the Pods. Claims never get them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "labels_schema")]
    pub labels: BTreeMap<String, String>,
    /// Annotations of the Pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// As in a Pod. Without a podAntiAffinity here, the Pods prefer different machines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "bare::<Affinity>")]
    pub affinity: Option<Affinity>,
    /// As in a Pod.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// As in a Pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "bare::<Vec<Toleration>>")]
    pub tolerations: Vec<Toleration>,
    /// As in a Pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "bare::<Vec<LocalObjectReference>>")]
    pub image_pull_secrets: Vec<LocalObjectReference>,
    /// As in a Pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub priority_class_name: Option<String>,
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = RANGES_NEED_A_BALANCER)]
#[serde(rename_all = "camelCase")]
pub struct External {
    /// The type of each node's Service: NodePort or LoadBalancer.
    #[serde(rename = "type")]
    pub type_: ExternalType,
    /// The name that outside clients are given for each node, in which {pod} stands for its Pod's.
    /// Default: the load balancer's address, or for NodePort that of the Pod's machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 190), regex(pattern = r"^([-.a-z0-9]|\{pod\})+$"))]
    pub host: Option<String>,
    /// Annotations of the Services, in whose values {pod} stands for the Pod's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// The only CIDR ranges from which a load balancer lets clients in. Default: any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub source_ranges: Vec<String>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExternalType {
    NodePort,
    LoadBalancer,
}

pub(crate) fn labels_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "maxProperties": 32, "additionalProperties": {"type": "string", "maxLength": 63}})
}

/// The schema of one of Kubernetes' own types without its descriptions, which would be most of the CRD.
fn bare<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = generator.subschema_for::<T>();
    RecursiveTransform(|schema: &mut Schema| drop(schema.remove("description"))).transform(&mut schema);
    schema
}
