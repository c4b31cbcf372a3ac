//! How data is copied.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Check;

pub const MAX_REPLICAS: u8 = 9;

const MIN_IN_SYNC_FITS: Check = (
    "!has(self.replicas) || !has(self.minInSync) || self.minInSync <= self.replicas",
    "minInSync cannot be above replicas",
);

#[derive(KubeSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[x_kube(validation = MIN_IN_SYNC_FITS)]
#[serde(rename_all = "camelCase")]
pub struct ReplicationSpec {
    /// The number of copies, each on another node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_REPLICAS))]
    pub replicas: Option<u8>,
    /// The fewest copies that hold a write before it is acknowledged. A majority of the voters always does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_REPLICAS))]
    pub min_in_sync: Option<u8>,
    /// When a copy counts: Disk, once it is synced; Replicated, once it is in the page cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub durability: Option<Durability>,
}

impl ReplicationSpec {
    pub(crate) fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Durability {
    Disk,
    Replicated,
}
