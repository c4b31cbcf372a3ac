//! Commands that read documents.

mod aggregate;
mod count;
mod distinct;
mod explain;
mod find;
mod get_more;
mod kill_cursors;

use ballast_control::catalog::Namespace;
use ballast_query::{Code, Error, Result, Variables};
use bson::{RawDocument, RawDocumentBuf};
use bytes::Bytes;

use crate::reads::job::{Options, Scope};
use crate::reply::Refusal;
use crate::request::Request;

pub(super) async fn dispatch(name: &str, mut request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    Ok(match name {
        "find" => find::run(request).await?,
        "getMore" => get_more::run(request).await?,
        "killCursors" => kill_cursors::run(request).await?,
        "count" => count::parse(&mut request).await?.only_document(request.router).await?,
        "distinct" => distinct::parse(&mut request).await?.only_document(request.router).await?,
        "aggregate" => Box::pin(aggregate::run(request)).await?,
        "explain" => Box::pin(explain::run(request)).await?,
        _ => super::writes::dispatch(name, request).await?,
    })
}

/// The collection that a read is about.
fn subject(request: &Request<'_>) -> Result<Namespace> {
    let namespace = request.namespace()?;
    if namespace.collection.contains(['$', '\0']) {
        return Err(Error::new(Code::INVALID_NAMESPACE, "a collection's name must not have '$' or a null byte"));
    }
    Ok(namespace)
}

/// Takes the options that all reads have, and refuses any that is left.
fn finish(request: &mut Request<'_>, bindings: Option<&RawDocument>, options: Options) -> Result<Scope> {
    let options = Options { linearizable: request.read_options()?, ..options };
    request.fields.simple_collation()?;
    if request.fields.value("writeConcern").is_some() {
        return Err(Error::new(Code::INVALID_OPTIONS, "this command writes nothing, and takes no writeConcern"));
    }
    request.finish()?;
    let present = Variables::at_present();
    let variables = match bindings {
        Some(bindings) => present.with_command_let(bindings)?,
        None => present,
    };
    Ok(Scope::new(request.router, request.database, variables, options, request.body))
}

/// A cursor would otherwise pin the connection's buffer. An empty document is none.
fn copy(document: Option<&RawDocument>) -> Option<Bytes> {
    document.filter(|document| !document.is_empty()).map(|document| Bytes::copy_from_slice(document.as_bytes()))
}
