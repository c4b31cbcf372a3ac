//! `whatsmyuri`.

use ballast_query::Result;
use bson::{RawDocumentBuf, rawdoc};

use crate::request::Request;

pub(crate) fn run(request: &Request<'_>) -> Result<RawDocumentBuf> {
    request.finish().map(|()| rawdoc! { "you": request.router.clients.address(request.connection) })
}
