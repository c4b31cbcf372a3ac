//! Commands that read documents.

mod count;
mod find;
mod get_more;
mod kill_cursors;

use bson::RawDocumentBuf;

use crate::reply::Refusal;
use crate::request::Request;

pub(super) async fn dispatch(name: &str, request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    Ok(match name {
        "find" => find::run(request).await?,
        "getMore" => get_more::run(request).await?,
        "killCursors" => kill_cursors::run(request).await?,
        "count" => count::run(request).await?,
        _ => super::writes::dispatch(name, request).await?,
    })
}
