//! `whatsmyuri`.

use ballast_query::Result;
use bson::{RawDocumentBuf, rawdoc};

use crate::request::Request;

pub(crate) fn run(request: &Request<'_>) -> Result<RawDocumentBuf> {
    let address = request.router.seats.address(request.client.connection);
    request.finish().map(|()| rawdoc! { "you": address.map(|address| address.to_string()).unwrap_or_default() })
}
