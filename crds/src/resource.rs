//! A resource of any kind.

use std::fmt;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::CustomResourceExt;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::{Collection, ResourceStatus, ShardZone, StorageCluster, StorageUser, Topic};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    StorageCluster,
    Topic,
    Collection,
    ShardZone,
    StorageUser,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::StorageCluster, Self::Topic, Self::Collection, Self::ShardZone, Self::StorageUser];

    /// The CRD, with the printer columns that all kinds share.
    pub fn definition(self) -> CustomResourceDefinition {
        let mut definition = match self {
            Self::StorageCluster => StorageCluster::crd(),
            Self::Topic => Topic::crd(),
            Self::Collection => Collection::crd(),
            Self::ShardZone => ShardZone::crd(),
            Self::StorageUser => StorageUser::crd(),
        };
        let column = |name: &str, type_: &str, path: &str, priority| CustomResourceColumnDefinition {
            name: name.to_owned(),
            type_: type_.to_owned(),
            json_path: path.to_owned(),
            priority,
            ..Default::default()
        };
        for version in &mut definition.spec.versions {
            version.additional_printer_columns.get_or_insert_default().extend([
                column("Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#, None),
                column("Reason", "string", r#".status.conditions[?(@.type=="Ready")].reason"#, None),
                column("Applied", "string", r#".status.conditions[?(@.type=="Applied")].status"#, None),
                column("Message", "string", r#".status.conditions[?(@.type=="Ready")].message"#, Some(1)),
                column("Age", "date", ".metadata.creationTimestamp", None),
            ]);
        }
        definition
    }

    /// Names the resource of this kind that has `metadata`.
    pub fn key(self, metadata: &ObjectMeta) -> ResourceKey {
        self.named(metadata.name.as_deref().unwrap_or_default())
    }

    pub fn named(self, name: &str) -> ResourceKey {
        ResourceKey { kind: self, name: name.to_owned() }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Names a resource within one namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ResourceKey {
    pub kind: Kind,
    pub name: String,
}

impl fmt::Display for ResourceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// Serializes as the resource itself, with its `apiVersion` and `kind`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Resource {
    StorageCluster(StorageCluster),
    Topic(Topic),
    Collection(Collection),
    ShardZone(ShardZone),
    StorageUser(StorageUser),
}

macro_rules! with_any_kind {
    ($resource:expr, $inner:ident => $body:expr) => {
        match $resource {
            Resource::StorageCluster($inner) => $body,
            Resource::Topic($inner) => $body,
            Resource::Collection($inner) => $body,
            Resource::ShardZone($inner) => $body,
            Resource::StorageUser($inner) => $body,
        }
    };
}

impl Resource {
    pub fn kind(&self) -> Kind {
        match self {
            Self::StorageCluster(_) => Kind::StorageCluster,
            Self::Topic(_) => Kind::Topic,
            Self::Collection(_) => Kind::Collection,
            Self::ShardZone(_) => Kind::ShardZone,
            Self::StorageUser(_) => Kind::StorageUser,
        }
    }

    pub fn key(&self) -> ResourceKey {
        self.kind().key(self.metadata())
    }

    /// The name of the StorageCluster that this is or belongs to.
    pub fn cluster(&self) -> &str {
        match self {
            Self::StorageCluster(cluster) => cluster.metadata.name.as_deref().unwrap_or_default(),
            Self::Topic(topic) => &topic.spec.cluster,
            Self::Collection(collection) => &collection.spec.cluster,
            Self::ShardZone(zone) => &zone.spec.cluster,
            Self::StorageUser(user) => &user.spec.cluster,
        }
    }

    pub fn metadata(&self) -> &ObjectMeta {
        with_any_kind!(self, resource => &resource.metadata)
    }

    pub fn metadata_mut(&mut self) -> &mut ObjectMeta {
        with_any_kind!(self, resource => &mut resource.metadata)
    }

    pub fn status(&self) -> Option<&ResourceStatus> {
        with_any_kind!(self, resource => resource.status.as_ref())
    }
}

impl<'de> Deserialize<'de> for Resource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let resource = Kind::deserialize(&value["kind"]).and_then(|kind| match kind {
            Kind::StorageCluster => serde_json::from_value(value).map(Self::StorageCluster),
            Kind::Topic => serde_json::from_value(value).map(Self::Topic),
            Kind::Collection => serde_json::from_value(value).map(Self::Collection),
            Kind::ShardZone => serde_json::from_value(value).map(Self::ShardZone),
            Kind::StorageUser => serde_json::from_value(value).map(Self::StorageUser),
        });
        resource.map_err(serde::de::Error::custom)
    }
}
