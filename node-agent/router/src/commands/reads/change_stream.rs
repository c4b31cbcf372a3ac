//! `aggregate` with `$changeStream`. As from a `mongos`, the first batch is empty.

use ballast_control::access::Access;
use ballast_query::{Code, Error, Result, Value, fields, find};
use ballast_shard::Watched;
use bson::RawDocument;

use super::aggregate::input;
use super::finish;
use crate::access::Need;
use crate::causality;
use crate::changes::{ChangeStream, Options, split_pipeline};
use crate::fields::Fields;
use crate::outgoing::Outgoing;
use crate::reads::job;
use crate::request::Request;

/// What the first stage of an `aggregate` holds, if it is `$changeStream`.
pub(super) fn spec_of(command: &RawDocument) -> Option<Value<'_>> {
    let mut first = fields(fields(find(command, "pipeline")?.array()?).next()?.document()?);
    first.next().filter(|stage| stage.name() == "$changeStream" && first.next().is_none()).map(|stage| stage.value())
}

pub(super) async fn run<'a>(mut request: Request<'a>, spec: Value<'a>) -> Result<Outgoing> {
    let collection = input(&request)?;
    let options = Options::parse(spec, request.database, collection.as_ref())?;
    request.require(|request| match (&collection, &options.watched) {
        (Some(collection), _) => vec![Need::Collection(Access::Read, collection.clone())],
        (_, Watched::Cluster) => vec![Need::all_data()],
        _ => vec![Need::PartOfDatabase(Access::Read, request.database.into())],
    })?;
    request.fields.unset(&["explain"])?;
    if find(request.body, "cursor").is_none() {
        return Err(Error::new(Code::FAILED_TO_PARSE, "aggregate needs the option 'cursor'"));
    }
    request.cursor_options()?;
    check_level(request.body)?;
    let stages = split_pipeline(request.fields.required("pipeline", Fields::array)?)?;
    // No stage of a change stream could use a disk.
    request.fields.boolean("allowDiskUse")?;
    let bindings = request.fields.document("let")?;
    let scope = finish(&mut request, bindings, job::Options::default())?;
    let namespace = collection.unwrap_or_else(|| request.namespace_of("$cmd.aggregate"));
    let stream = ChangeStream::open(request.router, namespace, options, stages, scope).await?;
    causality::observe(stream.latest_time());
    Ok(request.router.open_change_cursor(stream, request.ticket()))
}

fn check_level(command: &RawDocument) -> Result<()> {
    match command.get_document("readConcern").and_then(|concern| concern.get_str("level")) {
        Ok("majority") | Err(_) => Ok(()),
        Ok(level) => Err(Error::new(
            Code::INVALID_OPTIONS,
            format!("$changeStream needs the read concern majority, not {level}"),
        )),
    }
}
