//! `explain`. It runs the command's read, unless only the plan is asked for, and never writes.

mod reply;
mod write;

use ballast_query::{Code, Error, Result, document, fields, find};
use bson::raw::cstr;
use bson::{RawDocument, RawDocumentBuf, rawdoc};
use tokio::time::Instant;

use self::reply::{Outcome, Shape};
use super::{aggregate, count, distinct, find as find_command};
use crate::Router;
use crate::commands::{take_common_options, take_deadline, within};
use crate::fields::{Fields, whole_number};
use crate::reads::stream::Query;
use crate::reads::trace::Trace;
use crate::request::Request;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verbosity {
    QueryPlanner,
    ExecutionStats,
    AllPlansExecution,
}

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let body = request.argument.as_document();
    let body = body.ok_or_else(|| Error::new(Code::TYPE_MISMATCH, "explain takes a command as a document"))?;
    let verbosity = match request.fields.string("verbosity")? {
        Some("queryPlanner") => Verbosity::QueryPlanner,
        Some("executionStats") => Verbosity::ExecutionStats,
        Some("allPlansExecution") | None => Verbosity::AllPlansExecution,
        Some(other) => return Err(Error::new(Code::BAD_VALUE, format!("explain has no verbosity '{other}'"))),
    };
    request.read_options()?;
    request.finish()?;
    let first = fields(body).next().ok_or_else(|| Error::new(Code::COMMAND_NOT_FOUND, "explain needs a command"))?;
    let mut fields = Fields::new(first.name(), body)?;
    take_common_options(&mut fields)?;
    for taken in [first.name(), "$db", "lsid", "$readPreference"] {
        fields.value(taken);
    }
    let deadline = take_deadline(&mut fields)?;
    within(deadline, explain(first.name(), Request { argument: first.value(), fields, body, ..request }, verbosity))
        .await
}

async fn explain(name: &str, mut request: Request<'_>, verbosity: Verbosity) -> Result<RawDocumentBuf> {
    let router = request.router;
    let (outcome, shape) = match name {
        "find" => {
            let query = find_command::parse(&mut request).await?.query;
            (observe(router, query, verbosity, |_| Ok(())).await?, shape_of_find(request.body))
        }
        "count" => {
            let outcome = observe(router, count::parse(&mut request).await?, verbosity, |_| Ok(())).await?;
            (Outcome { returned: 0, ..outcome }, Shape::read(vec![rawdoc! { "stage": "COUNT" }]))
        }
        "distinct" => {
            let outcome = observe(router, distinct::parse(&mut request).await?, verbosity, |_| Ok(())).await?;
            let returned = outcome.parts.iter().map(|part| part.report.matched).sum();
            (Outcome { returned, ..outcome }, Shape::read(Vec::new()))
        }
        "aggregate" => {
            let command = aggregate::parse(&mut request, true).await?;
            if command.explains.is_some() {
                return Err(Error::new(
                    Code::FAILED_TO_PARSE,
                    "an explained aggregate cannot have the option 'explain'",
                ));
            }
            return pipeline(&request, command, verbosity).await;
        }
        "update" | "delete" | "findAndModify" | "findandmodify" => {
            write::observe(name, &mut request, verbosity).await?
        }
        _ => return Err(Error::new(Code::ILLEGAL_OPERATION, format!("explain is not supported for '{name}'"))),
    };
    Ok(with_command(reply::of_command(router, &outcome, &shape), request.body))
}

pub(super) async fn pipeline(
    request: &Request<'_>,
    command: aggregate::Command<'_>,
    verbosity: Verbosity,
) -> Result<RawDocumentBuf> {
    let outcome = observe(request.router, command.query, verbosity, |_| Ok(())).await?;
    Ok(with_command(reply::of_pipeline(request.router, &outcome, command.stages), request.body))
}

/// Shows `visit` each document of the result.
async fn observe(
    router: &Router,
    query: Query,
    verbosity: Verbosity,
    mut visit: impl FnMut(&RawDocument) -> Result<()>,
) -> Result<Outcome> {
    let (trace, start, mut returned) = (Trace::default(), Instant::now(), 0);
    let mut stream = Query { trace: Some(trace.clone()), ..query }.open(router)?;
    while verbosity != Verbosity::QueryPlanner
        && let Some(documents) = stream.next(router).await?
    {
        returned += documents.len() as u64;
        documents.iter().try_for_each(|found| visit(document(found)?))?;
    }
    let millis = start.elapsed().as_millis() as u64;
    let (namespace, parts) = trace.finish(router).await?;
    Ok(Outcome { verbosity, namespace, parts, returned, millis })
}

fn shape_of_find(command: &RawDocument) -> Shape {
    let amount = |name| find(command, name).and_then(|field| whole_number(field.value())).filter(|&amount| amount > 0);
    let projection = find(command, "projection").and_then(|field| field.document()).filter(|spec| !spec.is_empty());
    let stages = [
        amount("skip").map(|skip| rawdoc! { "stage": "SKIP", "skipAmount": crate::reply::count(skip as u64) }),
        amount("limit").map(|limit| rawdoc! { "stage": "LIMIT", "limitAmount": crate::reply::count(limit as u64) }),
        projection.map(|spec| rawdoc! { "stage": "PROJECTION_DEFAULT", "transformBy": spec.to_owned() }),
    ];
    Shape::read(stages.into_iter().flatten().collect())
}

fn with_command(mut reply: RawDocumentBuf, command: &RawDocument) -> RawDocumentBuf {
    reply.append(cstr!("command"), command);
    reply
}
