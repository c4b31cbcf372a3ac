//! Commands that write documents.

mod bulk_write;
mod delete;
mod find_and_modify;
mod insert;
mod statement;
mod update;

use std::time::Duration;

use bson::RawDocumentBuf;

use crate::reply::Refusal;
use crate::request::Request;

entry_points!(Result<RawDocumentBuf, Refusal>: bulk_write, delete, find_and_modify, insert, update);

/// How long a command may outlast its `maxTimeMS`. Shards stop a batch in time, and its reply tells what was done.
pub(super) fn grace(name: &str) -> Duration {
    Duration::from_millis(if matches!(name, "insert" | "update" | "delete" | "bulkWrite") { 500 } else { 0 })
}
