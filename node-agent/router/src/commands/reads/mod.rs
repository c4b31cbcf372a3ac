//! Commands that read documents.

pub(super) mod aggregate;
mod change_stream;
pub(super) mod count;
pub(super) mod distinct;
pub(super) mod explain;
pub(super) mod find;
pub(super) mod get_more;
pub(super) mod kill_cursors;

use ballast_control::catalog::Namespace;
use ballast_query::{Code, Error, Result, Variables};
use bson::RawDocument;
use bytes::Bytes;

use crate::access::Need;
use crate::reads::job::{Options, Scope};
use crate::request::Request;

/// The collection that a read is about.
fn subject(request: &Request<'_>) -> Result<Namespace> {
    let namespace = request.namespace_to_read()?;
    if namespace.collection.contains(['$', '\0']) {
        return Err(Error::new(Code::INVALID_NAMESPACE, "a collection's name must not have '$' or a null byte"));
    }
    Ok(namespace)
}

/// Takes the options that all reads have, and refuses any that is left.
fn finish(request: &mut Request<'_>, bindings: Option<&RawDocument>, options: Options) -> Result<Scope> {
    let consistency = request.read_options()?;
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
    let mut scope = Scope::new(request.router, request.database, variables, options, request.body);
    scope.consistency = consistency;
    scope.shows_keys = claim_keys(request);
    Ok(scope)
}

/// The bounds of chunks are values from documents, so `config` shows them only to a user who may read all of those.
fn claim_keys(request: &mut Request<'_>) -> bool {
    // Nothing is recorded for a user who may do everything.
    (request.needs.is_empty() || request.needs.iter().any(Need::is_about_config))
        && request.require(|_| vec![Need::all_data()]).is_ok()
}

/// A cursor would otherwise pin the connection's buffer. An empty document is none.
fn copy(document: Option<&RawDocument>) -> Option<Bytes> {
    document.filter(|document| !document.is_empty()).map(|document| Bytes::copy_from_slice(document.as_bytes()))
}
