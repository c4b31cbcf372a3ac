//! `aggregate`, on a collection or on a database.

use ballast_control::access::Access;
use ballast_control::catalog::Namespace;
use ballast_query::number::Number;
use ballast_query::pipeline::Pipeline;
use ballast_query::{Code, Error, Result, document};
use bson::RawDocument;
use bytes::Bytes;

use super::explain::{self, Verbosity};
use super::{change_stream, claim_keys, finish, subject};
use crate::access::Need;
use crate::concern::WriteConcern;
use crate::fields::Fields;
use crate::outgoing::Outgoing;
use crate::reads::cursor::Cursor;
use crate::reads::cursors::FirstBatch;
use crate::reads::job::Options;
use crate::reads::stream::Query;
use crate::request::Request;

pub(super) struct Command<'a> {
    /// What its cursor goes by.
    namespace: Namespace,
    pub(super) query: Query,
    pub(super) stages: &'a RawDocument,
    batch_size: Option<u64>,
    pub(super) explains: Option<bool>,
}

pub(crate) async fn run(mut request: Request<'_>) -> Result<Outgoing> {
    if let Some(spec) = change_stream::spec_of(request.body) {
        return Box::pin(change_stream::run(request, spec)).await;
    }
    let command = parse(&mut request, false).await?;
    if command.explains == Some(true) {
        return explain::pipeline(&request, command, Verbosity::QueryPlanner).await.map(Into::into);
    }
    // Writes do not wait for a `getMore`.
    let count = command.batch_size.filter(|_| !command.query.pipeline.writes());
    let cursor = Cursor::new(request.router, command.namespace, command.query)?;
    let first = FirstBatch { count, is_single: false, deadline: request.deadline };
    request.router.open_cursor(cursor, request.ticket(), first).await
}

/// `None` for the database.
pub(super) fn input(request: &Request<'_>) -> Result<Option<Namespace>> {
    match Number::of(request.argument).map(Number::to_i64) {
        None => subject(request).map(Some),
        Some(Some(1)) => Ok(None),
        Some(_) => Err(Error::new(Code::BAD_VALUE, "aggregate takes a collection's name, or 1")),
    }
}

pub(super) async fn parse<'a>(request: &mut Request<'a>, is_dry_run: bool) -> Result<Command<'a>> {
    let collection = input(request)?;
    let has_cursor = ballast_query::find(request.body, "cursor").is_some();
    let (batch_size, fields) = (request.cursor_options()?, &mut request.fields);
    let (stages, explains) = (fields.required("pipeline", Fields::array)?, fields.boolean("explain")?);
    if !has_cursor && explains.is_none() {
        return Err(Error::new(Code::FAILED_TO_PARSE, "aggregate needs the option 'cursor', unless it has 'explain'"));
    }
    let options = Options {
        forbids_disk_use: fields.boolean("allowDiskUse")? == Some(false),
        concern: WriteConcern::parse(fields.document("writeConcern")?)?,
        bypasses_validation: fields.flag("bypassDocumentValidation")?.unwrap_or(false),
        is_dry_run,
        ..Options::default()
    };
    let (hint, bindings) = (fields.hint()?, fields.document("let")?);
    let mut scope = finish(request, bindings, options)?;
    let copy = Bytes::copy_from_slice(stages.as_bytes());
    let pipeline = scope.compute(move |variables| Pipeline::parse(document(&copy)?, variables)).await?;
    request.require(|request| {
        let to_write = if options.bypasses_validation { Access::Admin } else { Access::Write };
        let mut needs = Need::of_stages(&pipeline, request.database, to_write);
        let input = collection.clone().filter(|_| !pipeline.reads_statistics());
        needs.extend(input.map(|input| Need::Collection(Access::Read, input)));
        needs
    })?;
    scope.shows_keys = claim_keys(request);
    let namespace = collection.clone().unwrap_or_else(|| request.namespace_of("$cmd.aggregate"));
    Ok(Command {
        namespace,
        query: Query { hint, ..Query::new(collection, pipeline, scope) },
        stages,
        batch_size,
        explains,
    })
}
