//! The latest splits, merges and moves of chunks.

use std::cmp::Reverse;

use ballast_control::catalog::{Catalog, Happening, Phase, What};
use serde::{Deserialize, Serialize};

use super::collections::{bound, shard_name};

const LISTED: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangeStatus {
    /// Milliseconds since 1970.
    pub at: i64,
    pub collection: String,
    /// The chunk's lower bound in Extended JSON.
    pub min: serde_json::Value,
    pub what: String,
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// The newest first. A move is listed once it has ended.
pub(super) fn latest(catalog: &Catalog) -> Vec<ChangeStatus> {
    let is_over = |it: &&Happening| !matches!(it.what, What::Move { phase, .. } if phase < Phase::Done);
    let mut ended: Vec<_> = catalog.changelog().filter(is_over).collect();
    ended.reverse();
    ended.sort_by_key(|happening| Reverse(happening.deed.at));
    ended.into_iter().take(LISTED).map(|happening| describe(happening, catalog)).collect()
}

fn describe(happening: &Happening, catalog: &Catalog) -> ChangeStatus {
    let shard = shard_name(happening.shard, catalog);
    let (what, failure) = match &happening.what {
        What::Split(cuts) => (format!("split in {} on {shard}", cuts.len() + 1), None),
        What::Merge(count) => (format!("merged from {count} on {shard}"), None),
        What::Move { recipient, phase: Phase::Fail, failure, .. } => {
            let what = format!("failed to move from {shard} to {}", shard_name(*recipient, catalog));
            (what, Some(failure.clone().unwrap_or_else(|| "aborted".to_owned())))
        }
        What::Move { recipient, .. } => (format!("moved from {shard} to {}", shard_name(*recipient, catalog)), None),
    };
    ChangeStatus {
        at: happening.deed.at,
        collection: happening.namespace.to_string(),
        min: bound(&happening.min),
        what,
        reason: happening.deed.motive.name().to_owned(),
        failure,
    }
}
