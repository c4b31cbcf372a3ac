//! `create`, and making a collection on first use. Capped, time-series, clustered and encrypted collections are refused.

use std::sync::Arc;

use ballast_control::catalog::{Catalog, Namespace};
use ballast_control::messages::{Blueprint, Change, CollectionChange};
use ballast_query::index::IndexSpec;
use ballast_query::{Code, Error, Result};
use bson::RawDocumentBuf;

use super::options::{self, Options, invalid};
use super::{names, operator, views};
use crate::Router;
use crate::fields::Fields;
use crate::request::Request;

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let (namespace, fields) = (names::subject(&request)?, &mut request.fields);
    refuse_other_kinds(fields)?;
    let options = Options::take(fields)?.with_engine(fields)?.encode();
    let (source, stages, id_index) = (fields.string("viewOn")?, fields.array("pipeline")?, fields.document("idIndex")?);
    match (source, stages, id_index) {
        (None, Some(_), _) => return Err(invalid("pipeline needs viewOn")),
        (Some(_), _, Some(_)) => return Err(invalid("a view has no idIndex")),
        (_, _, Some(spec)) if !IndexSpec::parse(spec)?.is_id() => {
            return Err(Error::new(Code::BAD_VALUE, "the key of idIndex must be {_id: 1}"));
        }
        _ => {}
    }
    operator::finish(&mut request)?;
    let plan = |catalog: &Catalog| {
        let view = source
            .map(|source| views::define(&request, catalog, &namespace, source, stages.unwrap_or(options::empty())));
        let options = view.transpose()?.unwrap_or_else(|| options.clone());
        let change = match catalog.collection(&namespace) {
            None => Some(creation(
                catalog,
                &namespace,
                Blueprint { options, is_view: source.is_some(), ..Blueprint::default() },
            )?),
            Some(current) if current.options == options => None,
            Some(_) => {
                return Err(Error::new(
                    Code::NAMESPACE_EXISTS,
                    format!("{namespace} already exists with other options"),
                ));
            }
        };
        Ok(((), change))
    };
    request.router.propose(plan).await.map(|_| RawDocumentBuf::new())
}

fn refuse_other_kinds(fields: &mut Fields<'_>) -> Result<()> {
    if fields.flag("capped")? == Some(true) {
        return Err(Error::unsupported("a capped collection"));
    }
    let kinds =
        [("timeseries", "a time-series"), ("clusteredIndex", "a clustered"), ("encryptedFields", "an encrypted")];
    for (option, kind) in kinds {
        if fields.value(option).is_some_and(ballast_query::is_truthy) {
            return Err(Error::unsupported(format_args!("{kind} collection ({option})")));
        }
    }
    if let Some(option) = options::first_set(fields, &["size", "max", "temp"]) {
        return Err(invalid(format!("the option '{option}' does not go with an ordinary collection")));
    }
    if fields.flag("autoIndexId")? == Some(false) {
        return Err(Error::new(Code(50001), "every collection has an index on _id, so autoIndexId cannot be false"));
    }
    // Old dumps have it, and MongoDB no longer reads it.
    fields.value("flags");
    fields.simple_collation()
}

pub(super) fn creation(catalog: &Catalog, namespace: &Namespace, blueprint: Blueprint) -> Result<Change> {
    names::check_new(catalog, namespace)?;
    Ok(Change::Collection(namespace.clone(), CollectionChange::Create(blueprint)))
}

impl Router {
    /// A catalog that has the collection, which is made if it is missing. Refuses a view.
    pub(crate) async fn ensure_collection(&self, namespace: &Namespace) -> Result<Arc<Catalog>> {
        loop {
            let catalog = self.host.catalog();
            if names::lookup(&catalog, namespace)?.is_some() {
                return Ok(catalog);
            }
            let plan = |catalog: &Catalog| match catalog.collection(namespace) {
                Some(_) => Ok(((), None)),
                None => Ok(((), Some(creation(catalog, namespace, Blueprint::default())?))),
            };
            // Boxed, since every write would otherwise carry the size of this rare case.
            Box::pin(self.propose(plan)).await?;
        }
    }
}
