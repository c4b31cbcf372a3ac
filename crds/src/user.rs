//! The StorageUser resource.

use ballast_control::access::{self, Scope};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CLUSTER_IS_FIXED, Check, ResourceStatus};

const NAME_FITS_SECRET: Check = (
    "size(self.metadata.name) <= 63 && self.metadata.name.matches('^[-a-z0-9]+$')",
    "metadata.name is the login, and part of a Secret's name: use at most 63 lowercase letters, digits and '-'",
);
const NAME_IS_FREE: Check = ("self.metadata.name != 'admin'", "every cluster already has the user admin");
const ONE_SCOPE: Check = (
    "[has(self.topic), has(self.group), has(self.transactionalId), has(self.collection), \
     has(self.cluster) && self.cluster].filter(it, it).size() == 1",
    "a grant has exactly one of topic, group, transactionalId, collection and cluster: true",
);

/// One login for Kafka clients and MongoDB drivers.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "ballast.dev",
    version = "v1alpha1",
    kind = "StorageUser",
    doc = "One login for Kafka clients and MongoDB drivers. The Secret <cluster>-<name> says how to connect.",
    namespaced,
    category = "ballast",
    status = "ResourceStatus",
    derive = "PartialEq",
    validation = NAME_FITS_SECRET,
    validation = NAME_IS_FREE,
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.cluster"}"#
)]
#[x_kube(validation = CLUSTER_IS_FIXED)]
pub struct StorageUserSpec {
    /// The StorageCluster, in this namespace, that the user logs in to. Cannot be changed.
    #[schemars(length(min = 1, max = 40))]
    pub cluster: String,
    /// What the user may do. Anything else is denied. A change takes effect on open connections.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub grants: Vec<Grant>,
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = ONE_SCOPE)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    /// Topics, by the name that clients use. Here and below, * stands for any text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub topic: Option<String>,
    /// Consumer groups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub group: Option<String>,
    /// Producers' transactional ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub transactional_id: Option<String>,
    /// Collections and views as database.collection, such as shop.orders or shop.*; or * for all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 255), regex(pattern = r"^(\*|[^.]+\..+)$"))]
    pub collection: Option<String>,
    /// The cluster's settings, placement and statistics, but none of its data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<bool>,
    /// Read, Write or Admin. Each includes those before it.
    pub access: Access,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
    Admin,
}

impl Grant {
    /// `None` if it names nothing, which the schema refuses.
    pub fn for_catalog(&self) -> Option<access::Grant> {
        let scopes = [
            self.topic.clone().map(Scope::Topics),
            self.group.clone().map(Scope::Groups),
            self.transactional_id.clone().map(Scope::TransactionalIds),
            self.collection.as_deref().map(Scope::collections),
            (self.cluster == Some(true)).then_some(Scope::Cluster),
        ];
        let access = match self.access {
            Access::Read => access::Access::Read,
            Access::Write => access::Access::Write,
            Access::Admin => access::Access::Admin,
        };
        Some(access::Grant { scope: scopes.into_iter().flatten().next()?, access })
    }
}
