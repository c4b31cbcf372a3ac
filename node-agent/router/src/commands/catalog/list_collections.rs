//! `listCollections`.

use ballast_query::Result;
use bson::raw::cstr;
use bson::{RawDocumentBuf, rawdoc};

use crate::reads::scan::Scan;
use crate::request::Request;

pub(super) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let (filter, batch_size) = (request.listing_filter()?, request.cursor_options()?);
    let name_only = request.fields.flag("nameOnly")?.unwrap_or(false);
    // Every client may use every collection.
    request.fields.flag("authorizedCollections")?;
    request.finish()?;
    let catalog = request.router.host.catalog();
    let namespaces = catalog.collections().map(|collection| &collection.namespace);
    let mut namespaces: Vec<_> = namespaces.filter(|namespace| namespace.database == request.database).collect();
    namespaces.sort_unstable();
    let entries = namespaces.into_iter().filter_map(|namespace| {
        let short = rawdoc! { "name": namespace.collection.as_str(), "type": "collection" };
        let mut full = short.clone();
        full.append(cstr!("options"), rawdoc! {});
        full.append(cstr!("info"), rawdoc! { "readOnly": false });
        full.append(cstr!("idIndex"), rawdoc! { "v": 2, "key": { "_id": 1 }, "name": "_id_" });
        (filter.matches(&full) == Ok(true)).then(|| if name_only { short } else { full }.into_bytes().into())
    });
    let scan = Scan::of(request.router, request.namespace_of("$cmd.listCollections"), entries);
    request.router.open_cursor(scan, batch_size, false).await
}
