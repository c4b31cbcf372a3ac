//! `aggregate`, only as drivers use it to count: `$match`, `$skip` and `$limit`, then a `$group` with one key.

use ballast_query::{Code, Error, Result};
use bson::raw::CStr;
use bson::{RawArray, RawBsonRef, RawDocument, RawDocumentBuf, rawdoc};

use crate::fields::{Fields, invalid_bson, whole_number};
use crate::reply;
use crate::request::Request;
use crate::scan::{Query, Scan};

#[derive(Debug, PartialEq)]
struct Counting<'a> {
    filter: Option<&'a RawDocument>,
    skip: u64,
    limit: u64,
    key: RawBsonRef<'a>,
    count_field: &'a CStr,
}

pub(super) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let Counting { filter, skip, limit, key, count_field } =
        parse(request.fields.required("pipeline", Fields::array)?)?;
    let (batch_size, linearizable) = (request.cursor_options()?, request.read_options()?);
    request.fields.flag("allowDiskUse")?;
    request.finish()?;
    let filter = filter.map(|filter| request.share(filter));
    let query = Query { namespace: request.namespace()?, filter, skip, limit, linearizable };
    let count = query.count(request.router).await?;
    let mut group = rawdoc! { "_id": key };
    group.append(count_field, reply::count(count));
    let scan = Scan::of(request.router, query.namespace, (count > 0).then(|| group.into_bytes().into()));
    request.router.open_cursor(scan, batch_size, false).await
}

fn parse(pipeline: &RawArray) -> Result<Counting<'_>> {
    let (mut filter, mut skip, mut limit, mut group) = (None, 0_u64, u64::MAX, None);
    let mut last = "[]";
    for (position, stage) in pipeline.into_iter().enumerate() {
        let malformed = || Error::new(Code(40323), "a pipeline stage must be a document with exactly one field");
        let (name, value) = stage.map_err(invalid_bson)?.as_document().and_then(only_field).ok_or_else(malformed)?;
        let count = whole_number(value).and_then(|count| u64::try_from(count).ok());
        last = name.as_str();
        match (last, value, count) {
            _ if group.is_some() => return Err(unsupported(last)),
            ("$match", RawBsonRef::Document(document), _) if position == 0 => filter = Some(document),
            ("$skip", _, Some(count)) => (skip, limit) = (skip.saturating_add(count), limit.saturating_sub(count)),
            ("$limit", _, Some(count @ 1..)) => limit = limit.min(count),
            ("$group", RawBsonRef::Document(spec), _) => {
                group = Some(constant_group(spec).ok_or_else(|| unsupported(last))?)
            }
            _ => return Err(unsupported(last)),
        }
    }
    let (key, count_field) = group.ok_or_else(|| unsupported(last))?;
    Ok(Counting { filter, skip, limit, key, count_field })
}

/// The key and the field's name in `{_id: <constant>, <field>: {$sum: 1}}`.
fn constant_group(spec: &RawDocument) -> Option<(RawBsonRef<'_>, &CStr)> {
    let mut fields = spec.iter().map(Result::ok);
    let (Some((id, key)), Some((field, sum)), None) = (fields.next()?, fields.next()?, fields.next()) else {
        return None;
    };
    let constant = match key {
        RawBsonRef::String(text) => !text.starts_with('$'),
        RawBsonRef::Document(_) | RawBsonRef::Array(_) => false,
        _ => true,
    };
    let plain = field.as_str() != "_id" && !field.as_str().contains(['.', '$']);
    let counts =
        only_field(sum.as_document()?).is_some_and(|(name, value)| name == "$sum" && value.as_i32() == Some(1));
    (id == "_id" && constant && plain && counts).then_some((key, field))
}

fn only_field(document: &RawDocument) -> Option<(&CStr, RawBsonRef<'_>)> {
    let mut fields = document.iter();
    fields.next()?.ok().filter(|_| fields.next().is_none())
}

fn unsupported(stage: &str) -> Error {
    Error::unsupported(format_args!("aggregate serves only countDocuments, so this use of {stage}"))
}

#[cfg(test)]
mod tests {
    use bson::{RawBson, rawbson};

    use super::*;

    #[test]
    fn skips_and_limits_apply_in_their_order() {
        let pipeline = rawbson!([{ "$limit": 10 }, { "$skip": 4 }, { "$group": { "_id": 1, "n": { "$sum": 1 } } }]);
        let counting = parse(pipeline.as_array().unwrap()).unwrap();
        assert_eq!((counting.skip, counting.limit, counting.count_field.as_str()), (4, 6, "n"));
    }

    #[test]
    fn any_other_pipeline_is_refused_by_its_stage() {
        let cases: [(RawBson, _); 4] = [
            (rawbson!([{ "$match": {} }]), "$match"),
            (rawbson!([{ "$unwind": "$a" }]), "$unwind"),
            (rawbson!([{ "$group": { "_id": "$a", "n": { "$sum": 1 } } }]), "$group"),
            (rawbson!([{ "$group": { "_id": 1, "n": { "$sum": 1 } } }, { "$skip": 1 }]), "$skip"),
        ];
        for (pipeline, stage) in cases {
            let error = parse(pipeline.as_array().unwrap()).unwrap_err();
            assert!(error.message.contains(stage) && error.code == Code::NOT_IMPLEMENTED, "{error:?}");
        }
    }
}
