//! `listDatabases`. It gives names, and no sizes.

use std::collections::BTreeSet;

use ballast_query::Result;
use bson::{RawArrayBuf, RawDocumentBuf, rawdoc};

use crate::request::Request;

pub(super) fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    request.require_admin()?;
    let filter = request.listing_filter()?;
    request.fields.flag("nameOnly")?;
    // Every client may use every database.
    request.fields.flag("authorizedDatabases")?;
    request.finish()?;
    let catalog = request.router.host.catalog();
    let names: BTreeSet<_> = catalog.collections().map(|collection| collection.namespace.database.as_str()).collect();
    let databases =
        names.into_iter().map(|name| rawdoc! { "name": name }).filter(|database| filter.matches(database) == Ok(true));
    Ok(rawdoc! { "databases": RawArrayBuf::from_iter(databases) })
}
