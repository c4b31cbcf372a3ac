//! `insert`.

use std::borrow::Cow;

use ballast_control::catalog::Collection;
use ballast_control::key;
use ballast_query::{Result, prepare_insert};
use ballast_shard::{Retry, Statement};
use bson::oid::ObjectId;
use bson::raw::cstr;
use bson::{RawBsonRef, RawDocument, RawDocumentBuf};

use crate::batch::Batch;
use crate::reply::Refusal;
use crate::request::Request;
use crate::route::Route;
use crate::target;

pub(super) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    let (documents, catalog) = (request.statements("documents")?, request.router.host.catalog());
    let batch = Batch::new(&mut request, &catalog)?;
    let collection = batch.collection;
    let routed_by_id = batch.retry.filter(|_| collection.shard_key.iter().any(|field| field.path == "_id"));
    let routes =
        (0..documents.len()).map(|number| route(&request, collection, documents[number], routed_by_id, number));
    Ok(batch.run(routes).await?.reply(&collection.namespace, false))
}

fn route(
    request: &Request<'_>,
    collection: &Collection,
    document: &RawDocument,
    routed_by_id: Option<Retry>,
    number: usize,
) -> Result<Route> {
    let prepared = match routed_by_id {
        Some(retry) if matches!(document.get("_id"), Ok(None)) => {
            let mut named = document.to_owned();
            named.append(cstr!("_id"), repeatable_id(retry, number));
            Cow::Owned(prepare_insert(&named)?.into_owned())
        }
        _ => prepare_insert(document)?,
    };
    let shard = target::of_document(collection, &prepared)?;
    let bytes = match prepared {
        Cow::Borrowed(document) => request.share(document),
        Cow::Owned(document) => document.into_bytes().into(),
    };
    Ok(Route::One(shard, Statement::Insert(bytes)))
}

/// A fresh `_id` could send a retry to another shard, which would insert the document a second time.
fn repeatable_id(retry: Retry, number: usize) -> ObjectId {
    let hash =
        |half| key::hash(RawBsonRef::String(&format!("{:?} {} {number} {half}", retry.session, retry.transaction)));
    let halves = [0, 1].map(|half| hash(half).to_le_bytes());
    ObjectId::from_bytes(std::array::from_fn(|index| halves.as_flattened()[index]))
}
