//! `insert`.

use std::borrow::Cow;

use ballast_control::catalog::Collection;
use ballast_query::Result;
use ballast_shard::{Retry, Statement};
use bson::{RawDocument, RawDocumentBuf};

use crate::reply::Refusal;
use crate::request::Request;
use crate::writes::batch::Batch;
use crate::writes::route::{Route, place};

pub(super) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    let (documents, catalog) = (request.statements("documents")?, request.router.host.catalog());
    let batch = Batch::new(&mut request, &catalog)?;
    let (collection, retry) = (batch.collection, batch.retry);
    let routes = (0..documents.len()).map(|number| route(&request, collection, documents[number], retry, number));
    Ok(batch.run(routes).await?.reply(&collection.namespace, false))
}

fn route(
    request: &Request<'_>,
    collection: &Collection,
    document: &RawDocument,
    retry: Option<Retry>,
    number: usize,
) -> Result<Route> {
    let (shard, prepared) = place(collection, document, retry, number)?;
    let bytes = match prepared {
        Cow::Borrowed(document) => request.share(document),
        Cow::Owned(document) => document.into_bytes().into(),
    };
    Ok(Route::One(shard, Statement::Insert(bytes)))
}
