//! `getDefaultRWConcern`. The defaults are MongoDB's, and cannot be changed.

use ballast_query::Result;
use bson::{RawDocumentBuf, rawdoc};

use crate::request::Request;

pub(crate) fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    request.require_admin()?;
    request.fields.flag("inMemory")?;
    request.finish()?;
    Ok(rawdoc! {
        "defaultReadConcern": { "level": "local" },
        "defaultWriteConcern": { "w": "majority", "wtimeout": 0 },
        "defaultWriteConcernSource": "implicit",
        "defaultReadConcernSource": "implicit",
        "localUpdateWallClockTime": request.router.clients.since,
    })
}
