//! Commands that write documents.

mod delete;
mod insert;
mod update;

use bson::RawDocumentBuf;

use crate::reply::Refusal;
use crate::request::Request;

pub(super) async fn dispatch(name: &str, request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    Ok(match name {
        "insert" => insert::run(request).await?,
        "update" => update::run(request).await?,
        "delete" => delete::run(request).await?,
        _ => Box::pin(super::catalog::dispatch(name, request)).await?,
    })
}
