//! Ballast's resource types, their validation, and the CRDs generated from them.
//!
//! The schema holds every rule once. The API server enforces it, and [`validate`] does the same without one.

#![expect(unreachable_pub, reason = "the KubeSchema derive copies each public struct into a function")]

mod cluster;
mod collection;
mod duration;
mod index;
mod manifest;
mod pods;
mod quantity;
mod replication;
mod resource;
mod security;
mod settings;
mod shape;
mod source;
mod status;
mod topic;
mod user;
mod zone;

#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

pub use cluster::{
    Amounts, BalancerSpec, DEFAULT_POOL, KafkaSpec, MAX_POOL_NODES, MongoSpec, Pool, Resources, Storage,
    StorageCluster, StorageClusterSpec, ZONE_LABEL,
};
pub use collection::{Collection, CollectionSpec, ShardKeyField, Writes, is_key_path};
pub use index::{CollectionIndex, IndexKey, MAX_FILTER_LENGTH, MAX_INDEX_NAME_LENGTH};
pub use manifest::{MAX_MANIFEST_BYTES, ManifestError, parse_manifest, validate};
pub use pods::{External, ExternalType, PodOverrides};
pub use quantity::Quantity;
pub use replication::{Durability, MAX_REPLICAS, ReplicationSpec};
pub use resource::{Kind, Resource, ResourceKey};
pub use security::Security;
pub use source::{Recovery, Source};
pub use status::ResourceStatus;
pub use topic::{Topic, TopicSpec};
pub use user::{Access, Grant, StorageUser, StorageUserSpec};
pub use zone::{Bound, KeyRange, ShardZone, ShardZoneSpec};

/// A CEL expression that must hold, and the message for when it does not.
type Check = (&'static str, &'static str);

const CLUSTER_IS_FIXED: Check = ("self.cluster == oldSelf.cluster", "cluster cannot be changed");
const DATA_NAME_IS_FIXED: Check = (
    "(has(self.spec.name) ? self.spec.name : self.metadata.name) == \
     (has(oldSelf.spec.name) ? oldSelf.spec.name : oldSelf.metadata.name)",
    "spec.name cannot be changed",
);

/// The default of a count.
fn one() -> u32 {
    1
}
