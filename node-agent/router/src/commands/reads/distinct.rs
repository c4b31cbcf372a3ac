//! `distinct`.

use ballast_query::Result;
use ballast_query::pipeline::Pipeline;

use super::{copy, finish, subject};
use crate::fields::Fields;
use crate::reads::job::Options;
use crate::reads::stream::Query;
use crate::request::Request;

pub(crate) async fn parse(request: &mut Request<'_>) -> Result<Query> {
    let (namespace, fields) = (subject(request)?, &mut request.fields);
    let key = fields.required("key", Fields::string)?.to_owned();
    let (filter, hint) = (copy(fields.document("query")?), fields.hint()?);
    let scope = finish(request, None, Options::default())?;
    let pipeline = scope.compute(move |variables| Pipeline::for_distinct(filter, &key, variables)).await?;
    Ok(Query { hint, ..Query::new(Some(namespace), pipeline, scope) })
}
