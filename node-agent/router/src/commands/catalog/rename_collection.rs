//! `renameCollection`. No document moves, so it works across databases and for sharded collections alike.

use ballast_control::catalog::{Catalog, Collection, Namespace};
use ballast_control::messages::{Change, CollectionChange, Seen};
use ballast_query::{Code, Error, Result};
use bson::RawDocumentBuf;

use super::{names, operator};
use crate::fields::Fields;
use crate::request::Request;

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    request.require_admin()?;
    let (from, to) = (names::argument(&request)?, request.fields.required("to", Fields::string)?);
    let (from, to) = (names::parse(from)?, names::parse(to)?);
    let drops_target = request.fields.flag("dropTarget")?.unwrap_or(false);
    // No client can make a temporary collection.
    request.fields.flag("stayTemp")?;
    operator::finish(&mut request)?;
    if from == to {
        return Err(Error::new(Code::ILLEGAL_OPERATION, "a collection cannot be renamed to its own name"));
    }
    let plan = |catalog: &Catalog| {
        let source = names::existing(catalog, &from)?;
        let target = catalog.collection(&to);
        if target.is_some_and(|target| !drops_target || target.is_view()) {
            return Err(Error::new(
                Code::NAMESPACE_EXISTS,
                format!("the target {to} exists, and is a view or dropTarget is not set"),
            ));
        }
        target.map_or(Ok(()), names::check_writable)?;
        names::check_new(catalog, &to).map_err(|error| match error.code {
            Code::INVALID_NAMESPACE => Error { code: Code::ILLEGAL_OPERATION, ..error },
            _ => error,
        })?;
        Ok(((), Some(renaming(source, &to, target))))
    };
    request.router.propose(plan).await.map(|_| RawDocumentBuf::new())
}

pub(super) fn renaming(source: &Collection, to: &Namespace, target: Option<&Collection>) -> Change {
    let change = CollectionChange::Rename { seen: source.into(), to: to.clone(), replaces: target.map(Seen::from) };
    Change::Collection(source.namespace.clone(), change)
}
