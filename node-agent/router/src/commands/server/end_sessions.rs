//! `endSessions`. It only allows a server to forget sessions early; here their records and cursors time out.

use ballast_query::{Code, Error, Result};
use bson::RawDocumentBuf;

use crate::request::Request;

pub(super) fn run(request: &Request<'_>) -> Result<RawDocumentBuf> {
    request
        .argument
        .as_array()
        .ok_or_else(|| Error::new(Code::TYPE_MISMATCH, "endSessions takes an array of sessions"))?;
    request.finish().map(|()| RawDocumentBuf::new())
}
