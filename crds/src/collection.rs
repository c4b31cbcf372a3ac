//! The Collection resource.

use ballast_control::catalog::{MAX_INDEXES, ShardKind};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::quantity::chunk_size_schema;
use crate::{CLUSTER_IS_FIXED, Check, CollectionIndex, DATA_NAME_IS_FIXED, Quantity, Recovery, ResourceStatus, Source};

const NAMESPACE_FITS: Check = (
    "size(self.spec.database) + size(has(self.spec.name) ? self.spec.name : self.metadata.name) < 255",
    "<database>.<collection> has at most 255 characters",
);
const NAME_IS_NOT_INTERNAL: Check = (
    "!(has(self.spec.name) ? self.spec.name : self.metadata.name).startsWith('system.')",
    "collection names that start with 'system.' are reserved",
);
const NAME_IS_LEGAL: Check = (
    r"!has(self.name) || self.name.matches('^[^.$\\x00][^$\\x00]*$')",
    "name must be a MongoDB collection name: no '$' or NUL, and no '.' at the start",
);
const DATABASE_IS_LEGAL: Check = (
    r"self.database.matches('^[^/. $\\x22\\x5c\\x00]+$')",
    r#"database must be a MongoDB database name: no space or NUL, and none of / \ . " $"#,
);
const DATABASE_IS_NOT_INTERNAL: Check =
    ("!(self.database in ['admin', 'config', 'local'])", "the databases admin, config and local are reserved");
const DATABASE_IS_FIXED: Check = ("self.database == oldSelf.database", "database cannot be changed");
const SHARD_KEY_IS_FIXED: Check = (
    "!has(oldSelf.shardKey) || (has(self.shardKey) && self.shardKey == oldSelf.shardKey)",
    "shardKey cannot be changed once it is set",
);
const ONE_HASHED_FIELD: Check = (
    "!has(self.shardKey) || size(self.shardKey.filter(key, key.hashed)) <= 1",
    "at most one field of shardKey can be hashed",
);
const FIELDS_DIFFER: Check = (
    "!has(self.shardKey) || self.shardKey.all(a, self.shardKey.exists_one(b, a.field == b.field))",
    "shardKey names a field twice",
);
const FIELDS_DO_NOT_NEST: Check = (
    "!has(self.shardKey) || self.shardKey.all(a, !self.shardKey.exists(b, b.field.startsWith(a.field + '.')))",
    "a field of shardKey cannot lie inside another",
);
const WRITES_IS_FIXED: Check = (
    "(has(self.writes) && self.writes == 'AnyReplica') == (has(oldSelf.writes) && oldSelf.writes == 'AnyReplica')",
    "writes cannot be changed",
);
const SOURCE_STAYS: Check = ("has(self.source) == has(oldSelf.source)", "source cannot be added or removed");
const SOURCE_HAS_A_LEADER: Check = (
    "!has(self.source) || !has(self.writes) || self.writes != 'AnyReplica'",
    "a collection with a source takes no writes, so it cannot have writes: AnyReplica",
);
const CHANGES_HAVE_ONE_ORDER: Check = (
    "!has(self.changeTopic) || !has(self.writes) || self.writes != 'AnyReplica'",
    "changeTopic cannot go with writes: AnyReplica, since replicas see changes in different orders",
);
const CHANGES_HAPPEN_ONCE: Check = (
    "!has(self.changeTopic) || !has(self.source) || self.source.recovery != 'Replay'",
    "changeTopic cannot go with recovery: Replay, since a rebuild would publish every change again",
);
const DOES_NOT_FEED_ITSELF: Check = (
    "!has(self.changeTopic) || !has(self.source) || self.source.topic != self.changeTopic",
    "changeTopic cannot be the topic of source, since the collection would feed itself",
);
const UNIQUE_NEEDS_A_LEADER: Check = (
    "!has(self.indexes) || !has(self.writes) || self.writes != 'AnyReplica' || !self.indexes.exists(it, it.unique)",
    "an index cannot be unique with writes: AnyReplica, since two replicas could each accept the same key",
);
const SHARD_KEY_COMES_FIRST: Check = (
    "has(self.shardKey) == has(oldSelf.shardKey) || \
     (!has(self.source) && (!has(self.writes) || self.writes != 'AnyReplica'))",
    "shardKey cannot be added to a collection with a source or with writes: AnyReplica",
);
pub(crate) const FIELD_IS_A_PATH: Check = (
    r"self.field.matches('^[^.$\\x00][^.\\x00]*([.][^.$\\x00][^.\\x00]*)*$')",
    "field must be a dotted path with no part that is empty or starts with '$'",
);
pub(crate) const MAX_PATH_LENGTH: usize = 255;

/// Whether a shard key or an index in a resource can name this field.
pub fn is_key_path(path: &str) -> bool {
    path.len() <= MAX_PATH_LENGTH && path.split('.').all(|part| !part.is_empty() && !part.starts_with('$'))
}

/// A MongoDB collection.
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "ballast.dev",
    version = "v1alpha1",
    kind = "Collection",
    doc = "A MongoDB collection in a StorageCluster.",
    namespaced,
    category = "ballast",
    status = "ResourceStatus",
    derive = "PartialEq",
    validation = NAMESPACE_FITS,
    validation = NAME_IS_NOT_INTERNAL,
    validation = DATA_NAME_IS_FIXED,
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.cluster"}"#,
    printcolumn = r#"{"name":"Database","type":"string","jsonPath":".spec.database"}"#
)]
#[x_kube(
    validation = CLUSTER_IS_FIXED,
    validation = NAME_IS_LEGAL,
    validation = DATABASE_IS_LEGAL,
    validation = DATABASE_IS_NOT_INTERNAL,
    validation = DATABASE_IS_FIXED,
    validation = SHARD_KEY_IS_FIXED,
    validation = ONE_HASHED_FIELD,
    validation = FIELDS_DIFFER,
    validation = FIELDS_DO_NOT_NEST,
    validation = WRITES_IS_FIXED,
    validation = SOURCE_STAYS,
    validation = SOURCE_HAS_A_LEADER,
    validation = CHANGES_HAVE_ONE_ORDER,
    validation = CHANGES_HAPPEN_ONCE,
    validation = DOES_NOT_FEED_ITSELF,
    validation = UNIQUE_NEEDS_A_LEADER,
    validation = SHARD_KEY_COMES_FIRST
)]
#[serde(rename_all = "camelCase")]
pub struct CollectionSpec {
    /// The StorageCluster, in this namespace, that holds the collection. Cannot be changed.
    #[schemars(length(min = 1, max = 40))]
    pub cluster: String,
    /// The MongoDB database. Cannot be changed.
    #[schemars(length(min = 1, max = 63))]
    pub database: String,
    /// The name that drivers use, for names that Kubernetes does not allow. Default: metadata.name. Cannot be changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
    /// The fields, in order, that decide which shard holds a document. Without them, one shard holds all.
    /// Can be set later, but not with a source or AnyReplica. Cannot be changed once set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 32))]
    pub shard_key: Vec<ShardKeyField>,
    /// A chunk splits when its documents pass this size: whole Mi, from 1Mi to 1Gi.
    /// Default: 64Mi, or what clients have set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "chunk_size_schema")]
    pub chunk_size: Option<Quantity>,
    /// The collection is Ready once these are built. One that is taken off the list is dropped.
    /// Clients may add others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_INDEXES))]
    pub indexes: Vec<CollectionIndex>,
    /// Leader: one replica of each shard takes the writes. AnyReplica: each does, also in a network partition, and
    /// concurrent versions are merged. Cannot be changed.
    #[serde(default, skip_serializing_if = "Writes::is_default")]
    pub writes: Writes,
    /// The Topic resource that gets one record for each change. Not with AnyReplica or Replay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub change_topic: Option<String>,
    /// Keeps the collection equal to a topic that is passed through a pipeline. Clients cannot write to it.
    /// Cannot be added or removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Writes {
    #[default]
    Leader,
    AnyReplica,
}

impl Writes {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// One field of a shard key.
#[derive(KubeSchema, Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[x_kube(validation = FIELD_IS_A_PATH)]
pub struct ShardKeyField {
    /// A dotted path, such as address.country.
    #[schemars(length(min = 1, max = MAX_PATH_LENGTH))]
    pub field: String,
    /// Whether documents are placed by the hash of the value, which spreads them evenly, or by its order.
    #[serde(default)]
    pub hashed: bool,
}

impl Collection {
    pub fn shard_kind(&self) -> ShardKind {
        match (self.spec.writes, self.spec.source.as_ref().map(|source| source.recovery)) {
            (Writes::AnyReplica, _) => ShardKind::AnyReplica,
            (Writes::Leader, Some(Recovery::Replay)) => ShardKind::Replay,
            (Writes::Leader, _) => ShardKind::Leader,
        }
    }

    /// The name that MongoDB drivers use, without the database.
    pub fn collection_name(&self) -> &str {
        self.spec.name.as_deref().or(self.metadata.name.as_deref()).unwrap_or_default()
    }
}
