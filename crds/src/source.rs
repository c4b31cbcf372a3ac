//! What a derived collection is computed from.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Check;

const RECOVERY_IS_FIXED: Check = ("self.recovery == oldSelf.recovery", "recovery cannot be changed");

/// A record's key becomes `_id` and its JSON value the document. A null value deletes it.
#[derive(KubeSchema, Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[x_kube(validation = RECOVERY_IS_FIXED)]
pub struct Source {
    /// The name of the Topic resource.
    #[schemars(length(min = 1, max = 253))]
    pub topic: String,
    /// A JSON array of stages that each look at one document. A change rebuilds the collection beside the old one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 65536))]
    pub pipeline: Option<String>,
    /// Replicas: stored like any collection. Replay: stored once, and a lost shard is recomputed from the topic.
    /// Cannot be changed.
    #[serde(default)]
    pub recovery: Recovery,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Recovery {
    #[default]
    Replicas,
    Replay,
}
