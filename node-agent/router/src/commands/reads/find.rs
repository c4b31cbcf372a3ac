//! `find`. Tailable cursors, `min`, `max`, `returnKey` and `showRecordId` are refused.

use ballast_control::catalog::Namespace;
use ballast_query::pipeline::{Find, Pipeline};
use ballast_query::{Code, Error, Result, Value, document};
use ballast_shard::Hint;
use bson::RawDocument;

use super::{copy, finish, subject};
use crate::fields::{Fields, natural_direction};
use crate::outgoing::Outgoing;
use crate::reads::cursor::Cursor;
use crate::reads::cursors::FirstBatch;
use crate::reads::job::Options;
use crate::reads::stream::Query;
use crate::request::Request;

pub(super) struct Command {
    namespace: Namespace,
    pub(super) query: Query,
    first: FirstBatch,
    never_times_out: bool,
}

pub(crate) async fn run(mut request: Request<'_>) -> Result<Outgoing> {
    let Command { namespace, query, first, never_times_out } = parse(&mut request).await?;
    let mut cursor = Cursor::new(request.router, namespace, query)?;
    cursor.never_times_out = never_times_out;
    request.router.open_cursor(cursor, request.ticket(), first).await
}

pub(super) async fn parse(request: &mut Request<'_>) -> Result<Command> {
    let (namespace, fields) = (subject(request)?, &mut request.fields);
    let (filter, projection) = (copy(clause(fields, "filter")?), copy(clause(fields, "projection")?));
    let (sort, hint) = sort_and_hint(clause(fields, "sort")?, fields.hint()?)?;
    let (skip, limit) = (fields.count("skip")?.unwrap_or(0), fields.count("limit")?.filter(|&limit| limit > 0));
    if skip + limit.unwrap_or(0) > i64::MAX as u64 {
        return Err(Error::new(Code::OVERFLOW, "skip and limit together do not fit in 64 bits"));
    }
    let is_single = fields.boolean("singleBatch")?.unwrap_or(false);
    let count = fields.count("batchSize")?.or(limit.filter(|_| is_single));
    let never_times_out = fields.boolean("noCursorTimeout")?.unwrap_or(false);
    let options = Options {
        forbids_disk_use: fields.boolean("allowDiskUse")? == Some(false),
        allows_partial_results: fields.boolean("allowPartialResults")?.unwrap_or(false),
        ..Options::default()
    };
    refuse_unsupported(fields)?;
    let bindings = fields.document("let")?;
    let scope = finish(request, bindings, options)?;
    let find = Find { filter, sort: copy(sort), projection, skip, limit: limit.unwrap_or(u64::MAX) };
    let pipeline = scope.compute(|variables| Pipeline::for_find(find, variables)).await?;
    let query = Query { hint, ..Query::new(Some(namespace.clone()), pipeline, scope) };
    Ok(Command {
        namespace,
        query,
        first: FirstBatch { count, is_single, deadline: request.deadline },
        never_times_out,
    })
}

/// Unlike other options, these cannot be null.
fn clause<'a>(fields: &mut Fields<'a>, name: &str) -> Result<Option<&'a RawDocument>> {
    let mismatch = || Error::new(Code::TYPE_MISMATCH, format!("BSON field 'find.{name}' must be a document"));
    fields.value(name).map(|value| Value::as_document(value).ok_or_else(mismatch)).transpose()
}

/// A sort by `$natural` is a hint.
fn sort_and_hint(sort: Option<&RawDocument>, hint: Option<Hint>) -> Result<(Option<&RawDocument>, Option<Hint>)> {
    let Some(direction) = sort.map(natural_direction).transpose()?.flatten() else { return Ok((sort, hint)) };
    match &hint {
        None => Ok((None, copy(sort).map(Hint::Pattern))),
        Some(Hint::Pattern(pattern)) if natural_direction(document(pattern)?)? == Some(direction) => Ok((None, hint)),
        Some(_) => Err(Error::new(Code::BAD_VALUE, "a sort by $natural allows only the same hint")),
    }
}

fn refuse_unsupported(fields: &mut Fields<'_>) -> Result<()> {
    fields.unset(&["returnKey", "showRecordId"])?;
    // MongoDB's code for a collection that is not capped, as none is here.
    fields.unset(&["tailable"]).map_err(|error| Error { code: Code::BAD_VALUE, ..error })?;
    if fields.boolean("awaitData")? == Some(true) {
        return Err(Error::new(Code::FAILED_TO_PARSE, "awaitData needs a tailable cursor"));
    }
    for bound in ["min", "max"] {
        if clause(fields, bound)?.is_some_and(|bound| !bound.is_empty()) {
            return Err(Error::unsupported(format_args!("the option 'find.{bound}'")));
        }
    }
    // It has no effect in MongoDB either.
    fields.flag("oplogReplay").map(drop)
}
