//! `getMore`, through any agent.

use ballast_query::{Code, Error, Result};
use bson::RawDocumentBuf;

use crate::cursors::Errand;
use crate::fields::Fields;
use crate::reply;
use crate::request::Request;

pub(super) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let id =
        request.argument.as_i64().ok_or_else(|| Error::new(Code::TYPE_MISMATCH, "a cursor id must be an int64"))?;
    let collection = request.fields.required("collection", Fields::string)?;
    let count = request.fields.count("batchSize")?.filter(|&count| count > 0);
    request.finish()?;
    let namespace = request.namespace_of(collection);
    let (documents, stays_open) = request.router.visit_cursor(id, &namespace, Errand::More { count }).await?;
    Ok(reply::cursor("nextBatch", &documents, if stays_open { id } else { 0 }, &namespace))
}
