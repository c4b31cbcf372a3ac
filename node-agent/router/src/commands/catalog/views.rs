//! A view is a record without chunks, whose options hold its source and its pipeline.

use std::collections::BTreeSet;

use ballast_control::access::Access;
use ballast_control::catalog::{Catalog, Collection, Namespace};
use ballast_query::pipeline::Pipeline;
use ballast_query::{Code, Error, Result, Value, Variables, fields, find};
use bson::RawDocument;

use super::{names, options};
use crate::access::{self, Need};
use crate::request::Request;

const MAX_DEPTH: usize = 20;

/// Its `viewOn` and `pipeline`.
pub(crate) fn view_of(collection: &Collection) -> Option<(&str, &RawDocument)> {
    let options = collection.is_view().then(|| options::of(collection))?;
    Some((find(options, "viewOn")?.value().as_str()?, find(options, "pipeline")?.array()?))
}

/// Checks a view, and returns its options. Its readers need no grant on what it reads, so its author must have them all.
pub(super) fn define(
    request: &Request<'_>,
    catalog: &Catalog,
    view: &Namespace,
    source: &str,
    stages: &RawDocument,
) -> Result<Vec<u8>> {
    if source.is_empty() {
        return Err(Error::new(Code::BAD_VALUE, "viewOn cannot be empty"));
    }
    names::check_collection(source)?;
    if fields(stages).any(|stage| stage.document().is_none()) {
        return Err(Error::new(Code::TYPE_MISMATCH, "each stage of a pipeline must be a document"));
    }
    let mut needs = Need::of_stages(&parse(stages)?, &view.database, Access::Write);
    needs.push(Need::Collection(Access::Read, request.namespace_of(source)));
    access::check(request.rights(catalog)?, &needs)?;
    let mut level = sources(source, stages)?;
    for _ in 1..MAX_DEPTH {
        if level.contains(&view.collection) {
            return Err(Error::new(Code::GRAPH_CONTAINS_CYCLE, format!("the view {view} would read itself")));
        }
        let found = level.into_iter().map(|collection| Namespace { database: view.database.clone(), collection });
        let views: Vec<_> = found.filter_map(|namespace| view_of(catalog.collection(&namespace)?)).collect();
        if views.is_empty() {
            let definition = [("viewOn", Some(Value::String(source))), ("pipeline", Some(Value::Array(stages)))];
            return Ok(options::encode(&definition));
        }
        level = BTreeSet::new();
        for (source, stages) in views {
            level.append(&mut sources(source, stages)?);
        }
    }
    Err(Error::new(Code::VIEW_DEPTH_LIMIT_EXCEEDED, format!("views can be nested at most {MAX_DEPTH} deep")))
}

/// The names that a view reads.
fn sources(source: &str, stages: &RawDocument) -> Result<BTreeSet<String>> {
    Ok(parse(stages)?.targets().into_iter().map(|target| target.collection).chain([source.to_owned()]).collect())
}

fn parse(stages: &RawDocument) -> Result<Pipeline> {
    let pipeline = Pipeline::parse(stages, &Variables::at_present())?;
    if pipeline.writes() {
        return Err(Error::new(Code::OPTION_NOT_SUPPORTED_ON_VIEW, "a view's pipeline cannot have $out or $merge"));
    }
    Ok(pipeline)
}
