//! `isdbgrid`, by which older tools recognise a `mongos`.

use ballast_query::Result;
use bson::{RawDocumentBuf, rawdoc};

use crate::request::Request;

pub(crate) fn run(request: &Request<'_>) -> Result<RawDocumentBuf> {
    request.finish().map(|()| rawdoc! { "isdbgrid": 1, "hostname": super::address(request.router).0 })
}
