//! Commands about databases, collections, indexes and shards.

mod list_collections;
mod list_databases;
mod list_shards;

use bson::RawDocumentBuf;

use crate::reply::Refusal;
use crate::request::Request;

pub(super) async fn dispatch(name: &str, request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    Ok(match name {
        "listCollections" => list_collections::run(request).await?,
        "listDatabases" => list_databases::run(request)?,
        "listShards" | "listshards" => list_shards::run(&request)?,
        _ => Box::pin(super::server::dispatch(name, request)).await?,
    })
}
