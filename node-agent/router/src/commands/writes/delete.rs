//! `delete`.

use ballast_query::number::Number;
use ballast_query::{Code, Error, Result};
use bson::{RawDocument, RawDocumentBuf};

use super::statement::{Reader, is_ordered, namespace};
use crate::fields::Fields;
use crate::reply::Refusal;
use crate::request::Request;
use crate::writes::{Operation, Options};

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    let (namespace, statements, ordered) =
        (namespace(&request)?, request.statements("deletes")?, is_ordered(&mut request)?);
    let reader = Reader::new(&mut request)?;
    let options = Options::take(&mut request, ordered)?;
    let operations: Vec<_> =
        statements.into_iter().map(|statement| parse(&reader, statement)).collect::<Result<_>>()?;
    Ok(request.router.run_command(&namespace, &operations, &options).await?.reply(false))
}

/// MongoDB reads a limit that is no number as 0, and deletes every match. That is refused here.
fn parse(reader: &Reader<'_>, statement: &RawDocument) -> Result<Operation> {
    let mut fields = Fields::new("delete.deletes", statement)?;
    let limit = fields.required("limit", |fields, name| Ok(fields.value(name)))?;
    match Number::of(limit).and_then(|limit| limit.to_i64()) {
        Some(limit @ (0 | 1)) => reader.delete(fields, "q", limit == 0),
        _ => Err(Error::new(Code::FAILED_TO_PARSE, "the limit of a delete must be 0 or 1")),
    }
}
