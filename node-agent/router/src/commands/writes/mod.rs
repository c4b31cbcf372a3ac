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

/// How long a command may outlast its `maxTimeMS`. Shards stop a batch in time, and its reply tells what was done.
pub(super) fn grace(name: &str) -> Duration {
    Duration::from_millis(if matches!(name, "insert" | "update" | "delete" | "bulkWrite") { 500 } else { 0 })
}

pub(super) async fn dispatch(name: &str, request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    Ok(match name {
        "insert" => insert::run(request).await?,
        "update" => update::run(request).await?,
        "delete" => delete::run(request).await?,
        "findAndModify" | "findandmodify" => Box::pin(find_and_modify::run(request)).await?,
        "bulkWrite" => Box::pin(bulk_write::run(request)).await?,
        _ => Box::pin(super::catalog::dispatch(name, request)).await?,
    })
}
