//! `count`. It is exact, also without a filter.

use ballast_query::number::Number;
use ballast_query::pipeline::Pipeline;
use ballast_query::{Code, Error, Result};

use super::{copy, finish, subject};
use crate::reads::job::Options;
use crate::reads::stream::Query;
use crate::request::Request;

pub(crate) async fn parse(request: &mut Request<'_>) -> Result<Query> {
    let (namespace, fields) = (subject(request)?, &mut request.fields);
    let (filter, hint) = (copy(fields.document("query")?), fields.hint()?);
    let skip = fields.count("skip")?.unwrap_or(0);
    let limit = match fields.value("limit").map(|limit| Number::of(limit).map(Number::to_i64)) {
        None | Some(Some(Some(0))) => u64::MAX,
        Some(Some(Some(limit))) => limit.unsigned_abs(),
        Some(Some(None)) => return Err(Error::new(Code::FAILED_TO_PARSE, "count's limit must be a whole number")),
        Some(None) => return Err(Error::new(Code::BAD_VALUE, "count's limit must be a number")),
    };
    // Old shells send it, and it has no effect in MongoDB either.
    fields.value("fields");
    let scope = finish(request, None, Options::default())?;
    let pipeline = scope.compute(move |variables| Pipeline::for_count(filter, skip, limit, variables)).await?;
    Ok(Query { hint, ..Query::new(Some(namespace), pipeline, scope) })
}
