//! The indexes that a Collection declares.

use kube::KubeSchema;
use serde::{Deserialize, Serialize};

use crate::Check;
use crate::collection::{FIELD_IS_A_PATH, MAX_PATH_LENGTH};

pub const MAX_INDEX_NAME_LENGTH: usize = 255;
pub const MAX_FILTER_LENGTH: usize = 4096;

const NAME_IS_FREE: Check =
    ("!has(self.name) || !(self.name in ['_id_', '*'])", "an index cannot be named '_id_' or '*'");
const IS_NOT_ON_ID: Check = (
    "size(self.keys) > 1 || self.keys[0].field != '_id' || self.keys[0].hashed",
    "the index on _id always exists, and cannot be declared",
);
const ONE_HASHED_KEY: Check =
    ("size(self.keys.filter(key, key.hashed)) <= 1", "at most one of an index's keys can be hashed");
const HASHED_IS_NOT_UNIQUE: Check =
    ("!self.unique || !self.keys.exists(key, key.hashed)", "a hashed index cannot be unique");
const SPARSE_OR_PARTIAL: Check = (
    "!self.sparse || !has(self.partialFilterExpression)",
    "an index cannot have both sparse and partialFilterExpression",
);
const TTL_HAS_ONE_KEY: Check = (
    "!has(self.expireAfterSeconds) || (size(self.keys) == 1 && self.keys[0].field != '_id')",
    "expireAfterSeconds needs an index with one key, which is not _id",
);
const HASHES_HAVE_NO_ORDER: Check = ("!(self.hashed && self.descending)", "a hashed key cannot be descending");

/// An index of a collection.
#[derive(KubeSchema, Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[x_kube(
    validation = NAME_IS_FREE,
    validation = IS_NOT_ON_ID,
    validation = ONE_HASHED_KEY,
    validation = HASHED_IS_NOT_UNIQUE,
    validation = SPARSE_OR_PARTIAL,
    validation = TTL_HAS_ONE_KEY
)]
#[serde(rename_all = "camelCase")]
pub struct CollectionIndex {
    /// The indexed fields, in order.
    #[schemars(length(min = 1, max = 32))]
    pub keys: Vec<IndexKey>,
    /// Default: the name that drivers would give it, such as email_1_createdAt_-1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_INDEX_NAME_LENGTH))]
    pub name: Option<String>,
    /// Whether two documents may not have the same keys. In a sharded collection, the keys must start with the shard key.
    #[serde(default)]
    pub unique: bool,
    /// Whether it leaves out documents that have none of its fields.
    #[serde(default)]
    pub sparse: bool,
    /// A filter as Extended JSON text, such as '{"status": "open"}'. Only documents that match it are indexed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 2, max = MAX_FILTER_LENGTH))]
    pub partial_filter_expression: Option<String>,
    /// Deletes each document this long after the date in its indexed field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = i32::MAX))]
    pub expire_after_seconds: Option<i32>,
}

/// One field of an index.
#[derive(KubeSchema, Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[x_kube(validation = FIELD_IS_A_PATH, validation = HASHES_HAVE_NO_ORDER)]
pub struct IndexKey {
    /// A dotted path, such as address.country.
    #[schemars(length(min = 1, max = MAX_PATH_LENGTH))]
    pub field: String,
    /// Whether large values come first.
    #[serde(default)]
    pub descending: bool,
    /// Whether it holds the hash of the value, which serves only tests for equality.
    #[serde(default)]
    pub hashed: bool,
}
