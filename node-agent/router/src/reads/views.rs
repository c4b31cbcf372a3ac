//! Reads a view as the collection behind it, with the view's stages in front.

use ballast_control::catalog::{Catalog, Namespace};
use ballast_query::pipeline::Pipeline;
use ballast_query::{Code, Error, Result};

use super::job::{Scope, may_run_long};
use crate::commands::catalog::view_of;

/// MongoDB's limit.
const MAX_DEPTH: usize = 20;

/// The collection to read instead, if `namespace` is a view, and the pipeline to run on it.
pub(super) fn resolve(
    catalog: &Catalog,
    namespace: &Namespace,
    mut pipeline: Pipeline,
    scope: &mut Scope,
) -> Result<(Option<Namespace>, Pipeline)> {
    let mut source = None;
    for _ in 0..=MAX_DEPTH {
        let view = catalog.collection(source.as_ref().unwrap_or(namespace)).and_then(view_of);
        let Some((view_on, stages)) = view.filter(|_| !pipeline.reads_statistics()) else {
            return Ok((source, pipeline));
        };
        scope.may_run_long |= may_run_long(stages);
        pipeline = Pipeline::parse(stages, &scope.variables)?.then(pipeline);
        source = Some(Namespace { database: namespace.database.clone(), collection: view_on.into() });
    }
    Err(Error::new(Code::VIEW_DEPTH_LIMIT_EXCEEDED, format!("{namespace} rests on more than {MAX_DEPTH} views")))
}
