//! `killCursors`, through any agent.

use ballast_query::{Code, Error, Result, Value, fields};
use bson::{RawArrayBuf, RawDocumentBuf, rawdoc};

use crate::fields::Fields;
use crate::reads::cursors::Errand;
use crate::request::Request;

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let ids = request.fields.required("cursors", Fields::array)?;
    request.finish()?;
    let (mut killed, mut not_found) = (RawArrayBuf::new(), RawArrayBuf::new());
    let visitor = request.visitor()?;
    for id in fields(ids) {
        let Value::Int64(id) = id.value() else {
            return Err(Error::new(Code::TYPE_MISMATCH, "a cursor id must be an int64"));
        };
        match request.router.visit_cursor(id, &visitor, Errand::Kill).await {
            Ok(_) => killed.push(id),
            Err(error) if error.code == Code::UNAUTHORIZED => return Err(error),
            Err(_) => not_found.push(id),
        }
    }
    Ok(rawdoc! { "cursorsKilled": killed, "cursorsNotFound": not_found, "cursorsAlive": [], "cursorsUnknown": [] })
}
