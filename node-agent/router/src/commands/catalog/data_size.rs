//! `dataSize`. A whole collection's is known, and the documents of a range are read.

use ballast_control::catalog::{Collection, shard_key};
use ballast_control::key::{compare, is_nan, rank};
use ballast_query::pipeline::Pipeline;
use ballast_query::{ArrayWriter, Code, Error, Result, Value, Variables, Writer, document, fields, find};
use bson::{RawArrayBuf, RawDocument, RawDocumentBuf, rawbson, rawdoc};
use tokio::time::Instant;

use super::names;
use super::sizes::Totals;
use crate::fields::whole_number;
use crate::reads::job::{Options, Scope};
use crate::reads::stream::Query;
use crate::request::Request;

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let (began, namespace) = (Instant::now(), names::parse(names::argument(&request)?)?);
    let mut take = |name| Ok::<_, Error>(request.fields.document(name)?.filter(|it| !it.is_empty()));
    let (pattern, min, max) = (take("keyPattern")?, take("min")?, take("max")?);
    // The figures are exact either way.
    request.fields.flag("estimate")?;
    request.finish()?;
    let catalog = request.router.host.catalog();
    let totals = match (names::lookup(&catalog, &namespace)?, min, max) {
        (_, Some(_), None) | (_, None, Some(_)) => return Err(bad("'min' and 'max' go together")),
        (Some(collection), Some(min), Some(max)) => {
            measure(&request, collection, range_filter(&key_of(collection, pattern, min)?, min, max)?).await?
        }
        (collection, ..) => {
            request.router.totals(collection.as_slice()).await?.into_values().fold(Totals::default(), Totals::and)
        }
    };
    let millis = began.elapsed().as_millis() as i64;
    Ok(rawdoc! { "size": totals.bytes as i64, "numObjects": totals.documents as i64, "millis": millis })
}

fn bad(message: &str) -> Error {
    Error::new(Code::BAD_VALUE, message)
}

/// Only its names count, and which of them is hashed.
fn key_of(collection: &Collection, pattern: Option<&RawDocument>, min: &RawDocument) -> Result<RawDocumentBuf> {
    let key = shard_key::pattern(&collection.shard_key);
    match pattern {
        Some(pattern) if key.is_empty() => Ok(pattern.to_owned()),
        Some(pattern) if compare(Value::Document(pattern), Value::Document(&key)).is_ne() => {
            Err(bad("the keyPattern of a sharded collection must be its shard key"))
        }
        None if key.is_empty() => {
            let mut ascending = Writer::with_capacity(64);
            fields(min).for_each(|field| ascending.value(field.name(), Value::Int32(1)));
            Ok(ascending.finish())
        }
        _ => Ok(key),
    }
}

/// Matches the keys from `min` up to, and without, `max`, which compare as arrays do.
fn range_filter(key: &RawDocument, min: &RawDocument, max: &RawDocument) -> Result<RawDocumentBuf> {
    let is_hashed = |field: &ballast_query::Field<'_>| field.value() == Value::String("hashed");
    let parts = fields(key).map(|field| {
        let value = rawbson!({ "$ifNull": [format!("${}", field.name()), null] });
        if is_hashed(&field) { rawbson!({ "$toHashedIndexKey": value }) } else { value }
    });
    let parts: RawArrayBuf = parts.collect();
    let literal = |bound: &RawDocument| {
        if !fields(bound).all(|it| find(key, it.name()).is_some()) {
            return Err(bad("'min' and 'max' must have the fields of the key"));
        }
        let values = fields(key).map(|field| find(bound, field.name()).map_or(Value::MinKey, |it| it.value()));
        let mut literal = Writer::with_capacity(64);
        literal.value("$literal", ArrayWriter::from_iter(values).finish().value());
        Ok(literal.finish())
    };
    let exact = rawdoc! { "$and": [{ "$gte": [parts.clone(), literal(min)?] }, { "$lt": [parts, literal(max)?] }] };
    let mut filter = Writer::with_capacity(256);
    // Where a plain range says the same of the first field, it spares the other chunks.
    if let Some(first) = fields(key).next().filter(|first| !is_hashed(first))
        && let Some((low, high)) = find(min, first.name()).zip(find(max, first.name()))
        && rank(low.value()) == rank(high.value())
        && !is_nan(low.value())
        && !matches!(low.value(), Value::MinKey | Value::MaxKey)
    {
        let mut range = Writer::with_capacity(64);
        range.value("$gte", low.value());
        range.value("$lte", high.value());
        filter.value(first.name(), Value::Document(&range.finish()));
    }
    filter.value("$expr", Value::Document(&exact));
    Ok(filter.finish())
}

async fn measure(request: &Request<'_>, collection: &Collection, filter: RawDocumentBuf) -> Result<Totals> {
    let sums = rawdoc! { "_id": null, "documents": { "$sum": 1 }, "bytes": { "$sum": { "$bsonSize": "$$ROOT" } } };
    let (stages, variables) = (rawdoc! { "0": { "$match": filter }, "1": { "$group": sums } }, Variables::at_present());
    let pipeline = Pipeline::parse(&stages, &variables)?;
    let scope = Scope::new(request.router, request.database, variables, Options::default(), &stages);
    let mut stream = Query::new(Some(collection.namespace.clone()), pipeline, scope).open(request.router)?;
    let found = stream.next(request.router).await?.unwrap_or_default();
    let sums = found.first().map(|sums| document(sums)).transpose()?;
    let sum = |name| sums.and_then(|sums| whole_number(find(sums, name)?.value())).unwrap_or(0) as u64;
    Ok(Totals { documents: sum("documents"), bytes: sum("bytes"), ..Totals::default() })
}
