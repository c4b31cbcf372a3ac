//! `dataSize`, of a whole collection.

use ballast_query::{Error, Result};
use bson::{RawDocumentBuf, rawdoc};

use super::names;
use super::sizes::Totals;
use crate::request::Request;

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let namespace = names::parse(names::argument(&request)?)?;
    if request.fields.document("min")?.or(request.fields.document("max")?).is_some() {
        return Err(Error::unsupported("the dataSize of a range (min, max)"));
    }
    // The exact figures cost no more, and a pattern alone selects nothing.
    request.fields.flag("estimate")?;
    request.fields.document("keyPattern")?;
    request.finish()?;
    let catalog = request.router.host.catalog();
    let by_shard = request.router.totals(names::lookup(&catalog, &namespace)?.as_slice()).await?;
    let totals = by_shard.into_values().fold(Totals::default(), Totals::and);
    Ok(rawdoc! { "size": totals.bytes as i64, "numObjects": totals.documents as i64, "millis": 0_i64 })
}
