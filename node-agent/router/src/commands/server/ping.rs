//! `ping`.

use ballast_query::Result;
use bson::RawDocumentBuf;

use crate::request::Request;

pub(super) fn run(request: &Request<'_>) -> Result<RawDocumentBuf> {
    request.finish().map(|()| RawDocumentBuf::new())
}
