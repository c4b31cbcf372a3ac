//! `bulkWrite`: inserts, updates and deletes on any collections, with a cursor over their results.

use ballast_control::catalog::Namespace;
use ballast_query::{Code, Error, Result};
use bson::raw::cstr;
use bson::{RawDocument, RawDocumentBuf, rawdoc};

use super::statement::{Names, Reader, is_ordered};
use crate::fields::Fields;
use crate::reply::{self, Refusal};
use crate::request::Request;
use crate::writes::{Effect, Operation, Options, Tally};

const NAMES: Names = Names { filter: "filter", update: "updateMods", constants: "constants" };

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Insert,
    Update,
    Delete,
}

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    request.require_admin()?;
    let (statements, ordered) = (request.statements("ops")?, is_ordered(&mut request)?);
    let namespaces = match request.statements("nsInfo") {
        Err(error) if error.code == Code::INVALID_LENGTH => Vec::new(),
        entries => entries?.into_iter().map(parse_namespace).collect::<Result<_>>()?,
    };
    let (errors_only, batch_size) = (request.fields.boolean("errorsOnly")? == Some(true), request.cursor_options()?);
    let reader = Reader::new(&mut request)?;
    let options = Options::take(&mut request, ordered)?;
    let parsed = statements.into_iter().map(|statement| parse(&reader, statement, &namespaces));
    let (kinds, targets, operations): (Vec<_>, Vec<_>, Vec<_>) = parsed.collect::<Result<_>>()?;

    let mut numbers: Vec<_> = (0..operations.len() as u32).collect();
    let target = |number: &u32| targets[*number as usize];
    if !ordered {
        numbers.sort_by_key(target);
    }
    let mut tally = Tally::new(operations.len(), &options);
    for run in numbers.chunk_by(|one, next| target(one) == target(next)) {
        if !tally.is_stopped() {
            request.router.run_some(target(&run[0]), &operations, run.to_vec(), &options, &mut tally).await?;
        }
    }

    let listed = tally.effects().filter(|(_, effect)| !errors_only || effect.error.is_some());
    let results = listed.map(|(index, effect)| result(index, kinds[index as usize], effect)).collect();
    let listing = request
        .router
        .open_listing(request.namespace_of("$cmd.bulkWrite"), request.ticket(), results, batch_size)
        .await?;
    let mut out = listing.into_document()?;
    let sum = |kind: Option<Kind>, count: fn(&Effect) -> u64| {
        let effects = tally.effects().filter(|(index, _)| kind.is_none_or(|kind| kinds[*index as usize] == kind));
        reply::count(effects.map(|(_, effect)| count(effect)).sum())
    };
    out.append(cstr!("nErrors"), sum(None, |effect| effect.error.is_some().into()));
    out.append(cstr!("nInserted"), sum(Some(Kind::Insert), |effect| effect.matched));
    out.append(cstr!("nMatched"), sum(Some(Kind::Update), |effect| effect.matched));
    out.append(cstr!("nModified"), sum(Some(Kind::Update), |effect| effect.changed));
    out.append(cstr!("nUpserted"), sum(None, |effect| effect.upserted.is_some().into()));
    out.append(cstr!("nDeleted"), sum(Some(Kind::Delete), |effect| effect.matched));
    Ok(tally.with_concern_error(out))
}

fn parse_namespace(entry: &RawDocument) -> Result<Namespace> {
    let mut fields = Fields::new("bulkWrite.nsInfo", entry)?;
    let name = fields.required("ns", Fields::string)?;
    fields.finish()?;
    match name.split_once('.') {
        Some((crate::config::DATABASE, _)) => Err(Error::unsupported("bulkWrite on the database 'config'")),
        Some((database, collection)) if !database.is_empty() && !collection.is_empty() => {
            Ok(Namespace { database: database.into(), collection: collection.into() })
        }
        _ => Err(Error::new(Code::INVALID_NAMESPACE, format!("'{name}' is not a database and a collection"))),
    }
}

fn parse<'a>(
    reader: &Reader<'_>,
    statement: &RawDocument,
    namespaces: &'a [Namespace],
) -> Result<(Kind, &'a Namespace, Operation)> {
    let mut fields = Fields::new("bulkWrite.ops", statement)?;
    let name = ballast_query::fields(statement).next().map_or("", |first| first.name());
    let kind = match name {
        "insert" => Kind::Insert,
        "update" => Kind::Update,
        "delete" => Kind::Delete,
        _ => return Err(fields.unknown(name)),
    };
    let position = fields.required(name, Fields::count)?;
    let operation = match kind {
        Kind::Insert => {
            let new = reader.share(fields.required("document", Fields::document)?);
            fields.finish().map(|()| Operation::Insert(new))?
        }
        Kind::Update => reader.update(fields, &NAMES)?,
        Kind::Delete => {
            let multi = fields.boolean("multi")? == Some(true);
            reader.delete(fields, "filter", multi)?
        }
    };
    let missing = || Error::new(Code::BAD_VALUE, format!("nsInfo has no entry {position}"));
    Ok((kind, namespaces.get(position as usize).ok_or_else(missing)?, operation))
}

fn result(index: i32, kind: Kind, effect: &Effect) -> RawDocumentBuf {
    let mut out = effect.with_error(rawdoc! { "ok": if effect.error.is_none() { 1.0 } else { 0.0 }, "idx": index });
    out.append(cstr!("n"), reply::count(effect.count()));
    if kind == Kind::Update {
        out.append(cstr!("nModified"), reply::count(effect.changed));
    }
    effect.upserted_id().into_iter().for_each(|id| out.append(cstr!("upserted"), rawdoc! { "_id": id }));
    out
}
