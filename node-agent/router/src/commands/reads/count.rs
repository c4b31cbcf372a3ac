//! `count`. It is exact, also without a filter.

use ballast_query::Result;
use bson::{RawDocumentBuf, rawdoc};

use crate::reads::scan::Query;
use crate::reply;
use crate::request::Request;

pub(super) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let query = Query {
        namespace: request.namespace()?,
        filter: request.fields.document("query")?.map(|filter| request.share(filter)),
        skip: request.fields.count("skip")?.unwrap_or(0),
        limit: request.fields.integer("limit")?.filter(|&limit| limit != 0).map_or(u64::MAX, i64::unsigned_abs),
        linearizable: request.read_options()?,
    };
    request.finish()?;
    Ok(rawdoc! { "n": reply::count(query.count(request.router).await?) })
}
