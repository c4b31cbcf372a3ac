//! `update`, with operators, a replacement or a pipeline.

use ballast_query::Result;
use bson::RawDocumentBuf;

use super::statement::{Names, Reader, is_ordered, namespace};
use crate::fields::Fields;
use crate::reply::Refusal;
use crate::request::Request;
use crate::writes::Options;

const NAMES: Names = Names { filter: "q", update: "u", constants: "c" };

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    let (namespace, statements, ordered) =
        (namespace(&request)?, request.statements("updates")?, is_ordered(&mut request)?);
    let reader = Reader::new(&mut request)?;
    let options = Options::take(&mut request, ordered)?;
    let parse = |statement| reader.update(Fields::new("update.updates", statement)?, &NAMES);
    let operations: Vec<_> = statements.into_iter().map(parse).collect::<Result<_>>()?;
    Ok(request.router.run_command(&namespace, &operations, &options).await?.reply(true))
}
