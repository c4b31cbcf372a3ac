//! `ping`.

use ballast_query::Result;
use bson::RawDocumentBuf;

use crate::request::Request;

pub(crate) fn run(request: &Request<'_>) -> Result<RawDocumentBuf> {
    request.finish().map(|()| RawDocumentBuf::new())
}
