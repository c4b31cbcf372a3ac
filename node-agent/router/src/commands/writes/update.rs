//! `update`, with operators or a replacement.

use ballast_query::{Code, Error, Result, Value};
use bson::{RawDocument, RawDocumentBuf};

use crate::fields::Fields;
use crate::reply::Refusal;
use crate::request::Request;
use crate::writes::batch::Batch;
use crate::writes::route::Change;

pub(super) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    let (statements, catalog) = (request.statements("updates")?, request.router.host.catalog());
    let changes = statements.into_iter().map(|statement| parse(&request, statement)).collect::<Result<_>>()?;
    let batch = Batch::new(&mut request, &catalog)?;
    let namespace = &batch.collection.namespace;
    Ok(batch.run_changes(changes).await?.reply(namespace, true))
}

fn parse(request: &Request<'_>, statement: &RawDocument) -> Result<Change> {
    let mut fields = Fields::new("update.updates", statement)?;
    let filter = request.share(fields.required("q", Fields::document)?);
    let update = match fields.required("u", |fields, name| Ok(fields.value(name)))? {
        Value::Document(update) => Some(request.share(update)),
        Value::Array(_) => return Err(Error::unsupported("an update with a pipeline in 'u'")),
        _ => return Err(Error::new(Code::FAILED_TO_PARSE, "BSON field 'update.updates.u' must be a document")),
    };
    let (multi, upsert) = (fields.flag("multi")?.unwrap_or(false), fields.flag("upsert")?.unwrap_or(false));
    fields.finish()?;
    Ok(Change { filter, update, multi, upsert })
}
