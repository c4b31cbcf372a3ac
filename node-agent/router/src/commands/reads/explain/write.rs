//! Explains an update, a delete or a `findAndModify` by the read that finds its documents.

use std::collections::BTreeMap;

use ballast_query::pipeline::{Find, Pipeline};
use ballast_query::{Code, Error, Filter, Result, Update, Value};
use ballast_shard::Hint;
use bson::{RawDocument, RawDocumentBuf, rawdoc};

use super::Verbosity;
use super::reply::{Outcome, Shape};
use crate::commands::catalog::lookup;
use crate::commands::reads::{copy, finish};
use crate::fields::Fields;
use crate::owners::Owners;
use crate::reads::job::Options;
use crate::reads::stream::Query;
use crate::reply::count;
use crate::request::Request;
use crate::target;

struct Statement<'a> {
    filter: Option<&'a RawDocument>,
    sort: Option<&'a RawDocument>,
    /// `None` deletes.
    update: Option<Value<'a>>,
    array_filters: Option<&'a RawDocument>,
    constants: Option<&'a RawDocument>,
    hint: Option<Hint>,
    multi: bool,
    upsert: bool,
}

pub(super) async fn observe(name: &str, request: &mut Request<'_>, verbosity: Verbosity) -> Result<(Outcome, Shape)> {
    let (namespace, statement) = (request.namespace()?, take_statement(name, request)?);
    // None of these changes what is read.
    for option in ["writeConcern", "ordered", "bypassDocumentValidation", "txnNumber", "new", "fields", "remove"] {
        request.fields.value(option);
    }
    let bindings = request.fields.document("let")?;
    let scope = finish(request, bindings, Options::default())?;
    let variables = statement.constants.map_or(Ok(scope.variables.clone()), |c| scope.variables.with_command_let(c))?;
    let filter = Filter::parse(statement.filter.unwrap_or(&RawDocumentBuf::new()), &variables)?;
    let update = statement.update.map(|update| Update::parse_statement(update, statement.array_filters, &variables));
    let (update, limit) = (update.transpose()?, if statement.multi { u64::MAX } else { 1 });
    let find = Find { filter: copy(statement.filter), sort: copy(statement.sort), limit, ..Find::default() };
    let pipeline = Pipeline::for_find(find, &scope.variables)?;
    let catalog = request.router.host.catalog();
    let owners = lookup(&catalog, &namespace)?.map(|collection| Owners::new(&catalog, collection));
    let query = Query { hint: statement.hint, ..Query::new(Some(namespace), pipeline, scope) };
    let mut by_shard = BTreeMap::<_, (u64, u64)>::new();
    let outcome = super::observe(request.router, query, verbosity, |found| {
        let home = owners.as_ref().map(|owners| target::of_document(owners, found)).transpose()?;
        let (matched, modified) = by_shard.entry(home).or_default();
        *matched += 1;
        if let Some(update) = &update {
            *modified += u64::from(update.apply_to(found, &filter)?.is_some());
        }
        Ok(())
    });
    let outcome = outcome.await?;
    let mut upserts = statement.upsert && outcome.returned == 0;
    let counts = (0..outcome.parts.len().max(1)).map(|index| {
        let (matched, modified) = by_shard.remove(&outcome.parts.get(index).map(|part| part.shard)).unwrap_or_default();
        let (matched, modified, upserted) = (count(matched), count(modified), i32::from(std::mem::take(&mut upserts)));
        match update {
            None => rawdoc! { "nWouldDelete": matched },
            Some(_) => rawdoc! { "nMatched": matched, "nWouldModify": modified, "nWouldUpsert": upserted },
        }
    });
    let (stage, is_batch) = (if update.is_some() { "UPDATE" } else { "DELETE" }, matches!(name, "update" | "delete"));
    let shape = Shape { stages: vec![rawdoc! { "stage": stage }], counts: counts.collect(), is_batch };
    Ok((Outcome { returned: if is_batch { 0 } else { outcome.returned }, ..outcome }, shape))
}

fn take_statement<'a>(name: &str, request: &mut Request<'a>) -> Result<Statement<'a>> {
    let batch = match name {
        "update" => "updates",
        "delete" => "deletes",
        _ => return parse(&mut request.fields, "query", "update"),
    };
    let [statement] = request.statements(batch)?[..] else {
        return Err(Error::new(Code::INVALID_LENGTH, "explain takes a write with exactly one statement"));
    };
    let mut fields = Fields::new(batch, statement)?;
    let statement = parse(&mut fields, "q", "u")?;
    fields.finish().map(|()| statement)
}

fn parse<'a>(fields: &mut Fields<'a>, filter: &str, update: &str) -> Result<Statement<'a>> {
    fields.simple_collation()?;
    Ok(Statement {
        filter: fields.document(filter)?,
        sort: fields.document("sort")?,
        update: fields.value(update),
        array_filters: fields.array("arrayFilters")?,
        constants: fields.document("c")?,
        hint: fields.hint()?,
        multi: (fields.flag("multi")? == Some(true)) | (fields.integer("limit")? == Some(0)),
        upsert: fields.flag("upsert")? == Some(true),
    })
}
