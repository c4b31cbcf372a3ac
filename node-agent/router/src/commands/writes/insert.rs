//! `insert`.

use bson::RawDocumentBuf;

use super::statement::{is_ordered, namespace};
use crate::reply::Refusal;
use crate::request::Request;
use crate::writes::{Operation, Options};

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    let (namespace, documents, ordered) =
        (namespace(&request)?, request.statements("documents")?, is_ordered(&mut request)?);
    let options = Options::take(&mut request, ordered)?;
    let operations: Vec<_> = documents.into_iter().map(|new| Operation::Insert(request.share(new))).collect();
    Ok(request.router.run_command(&namespace, &operations, &options).await?.reply(false))
}
