//! `delete`.

use ballast_query::{Code, Error, Result};
use bson::{RawDocument, RawDocumentBuf};

use crate::fields::Fields;
use crate::reply::Refusal;
use crate::request::Request;
use crate::writes::batch::Batch;
use crate::writes::route::Change;

pub(super) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    let (statements, catalog) = (request.statements("deletes")?, request.router.host.catalog());
    let changes = statements.into_iter().map(|statement| parse(&request, statement)).collect::<Result<_>>()?;
    let batch = Batch::new(&mut request, &catalog)?;
    let namespace = &batch.collection.namespace;
    Ok(batch.run_changes(changes).await?.reply(namespace, false))
}

fn parse(request: &Request<'_>, statement: &RawDocument) -> Result<Change> {
    let mut fields = Fields::new("delete.deletes", statement)?;
    let filter = request.share(fields.required("q", Fields::document)?);
    let limit = fields.required("limit", Fields::integer)?;
    if !matches!(limit, 0 | 1) {
        return Err(Error::new(Code::FAILED_TO_PARSE, format!("the limit of a delete must be 0 or 1, not {limit}")));
    }
    fields.finish()?;
    Ok(Change { filter, update: None, multi: limit == 0, upsert: false })
}
