//! Commands that write documents.

pub(super) mod bulk_write;
pub(super) mod delete;
pub(super) mod find_and_modify;
pub(super) mod insert;
mod statement;
pub(super) mod update;

use std::time::Duration;

/// How long a command may outlast its `maxTimeMS`. Shards stop a batch in time, and its reply tells what was done.
pub(super) fn grace(name: &str) -> Duration {
    Duration::from_millis(if matches!(name, "insert" | "update" | "delete" | "bulkWrite") { 500 } else { 0 })
}
