//! `getDefaultRWConcern`. The defaults cannot be changed.

use ballast_query::Result;
use bson::{RawDocumentBuf, rawdoc};

use crate::request::Request;

pub(crate) fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    request.require_admin()?;
    request.fields.flag("inMemory")?;
    request.finish()?;
    Ok(rawdoc! {
        "defaultReadConcern": { "level": "majority" },
        "defaultWriteConcern": { "w": "majority", "wtimeout": 0 },
        "defaultWriteConcernSource": "implicit",
        "defaultReadConcernSource": "implicit",
        "localUpdateWallClockTime": request.router.clients.since,
    })
}
