//! Places in a shard key's space, as clients write them. The value for a hashed field is the hash itself.

use ballast_control::catalog::{ChunkMap, Cut, Extent, KeyField};
use ballast_control::key::{self, KeyRange};
use ballast_query::{Code, Error, Filter, Result, Value, Variables, Writer, encode_key_field, fields, find};
use bson::RawDocument;

use crate::fields::Fields;

/// A bound that names every field of the key.
pub(super) fn cut(key: &[KeyField], bound: &RawDocument) -> Result<Cut> {
    if fields(bound).count() != key.len() {
        return Err(misfit(key));
    }
    prefix_cut(key, bound)
}

/// A bound that names the first fields of the key. The rest are MinKey.
pub(super) fn prefix_cut(key: &[KeyField], bound: &RawDocument) -> Result<Cut> {
    let given = fields(bound).count();
    if !(1..=key.len()).contains(&given) {
        return Err(misfit(key));
    }
    let (mut encoded, mut document, mut is_start) = (Vec::new(), Writer::with_capacity(64), true);
    for (position, field) in key.iter().enumerate() {
        let value = match position < given {
            true => find(bound, &field.path).ok_or_else(|| misfit(key))?.value(),
            false => Value::MinKey,
        };
        check_value(field, value)?;
        is_start &= matches!(value, Value::MinKey);
        key::encode(value, &mut encoded);
        document.value(&field.path, value);
    }
    let cut = Cut { key: if is_start { Vec::new() } else { encoded }, document: document.finish().into_bytes() };
    cut.check_length().map(|()| cut).map_err(|problem| Error::new(Code::KEY_TOO_LONG, problem))
}

fn check_value(field: &KeyField, value: Value<'_>) -> Result<()> {
    let has_operator = |inner| fields(inner).any(|it| it.name().starts_with('$') && !is_reference(it.name()));
    let (code, problem) = match value {
        Value::MinKey | Value::MaxKey | Value::Int64(_) => return Ok(()),
        _ if field.hashed => (Code::INVALID_OPTIONS, "is hashed, so it takes a long, MinKey or MaxKey"),
        Value::Array(_) | Value::Regex { .. } | Value::Undefined => {
            (Code::BAD_VALUE, "cannot be an array, a regular expression or undefined")
        }
        Value::Document(inner) if has_operator(inner) => (Code::BAD_VALUE, "takes a value, not an operator"),
        _ => return Ok(()),
    };
    Err(Error::new(code, format!("the bound's field '{}' {problem}", field.path)))
}

fn is_reference(name: &str) -> bool {
    matches!(name, "$ref" | "$id" | "$db")
}

fn misfit(key: &[KeyField]) -> Error {
    let paths: Vec<_> = key.iter().map(|field| field.path.as_str()).collect();
    Error::new(Code::SHARD_KEY_NOT_FOUND, format!("a bound needs the fields of the shard key: {}", paths.join(", ")))
}

/// `None` for the end of the key space, where every value is MaxKey.
pub(super) fn unless_end(cut: Cut) -> Option<Cut> {
    let max_key = key::tag(Value::MaxKey);
    Some(cut).filter(|cut| cut.key.is_empty() || cut.key.iter().any(|&byte| byte != max_key))
}

/// From `[min, max]`.
pub(super) fn range(key: &[KeyField], pair: &RawDocument) -> Result<KeyRange> {
    let bounds: Vec<_> = fields(pair).take(3).map(|bound| bound.document()).collect();
    let [Some(min), Some(max)] = bounds[..] else {
        return Err(Error::new(Code::BAD_VALUE, "'bounds' must hold two documents, the lower and the upper bound"));
    };
    let (min, max) = ordered(cut(key, min)?, cut(key, max)?)?;
    Ok(KeyRange { min: min.key, max: max.map(|max| max.key) })
}

pub(super) fn ordered(min: Cut, max: Cut) -> Result<(Cut, Option<Cut>)> {
    match min.key < max.key {
        true => Ok((min, unless_end(max))),
        false => Err(Error::new(Code::FAILED_TO_PARSE, "the lower bound must be below the upper bound")),
    }
}

pub(super) fn start_of(extent: Extent<'_>) -> Cut {
    Cut { key: extent.chunk.min.clone(), document: extent.chunk.min_document.clone() }
}

pub(super) fn end_of(extent: Extent<'_>) -> Option<Cut> {
    extent.next.map(|next| Cut { key: next.min.clone(), document: next.min_document.clone() })
}

/// How a command names one chunk.
#[derive(Clone, Copy)]
pub(super) enum Pointer<'a> {
    Find(&'a RawDocument),
    Bounds(&'a RawDocument),
}

/// Each command has codes of its own for the same faults.
pub(super) struct Codes {
    pub no_key: Code,
    pub bad_bounds: Code,
    pub no_chunk: Code,
}

impl<'a> Pointer<'a> {
    pub(super) fn take(options: &mut Fields<'a>) -> Result<Option<Self>> {
        match (options.document("find")?.map(Self::Find), options.array("bounds")?.map(Self::Bounds)) {
            (Some(_), Some(_)) => Err(Error::new(Code::INVALID_OPTIONS, "'find' and 'bounds' do not go together")),
            (find, bounds) => Ok(find.or(bounds)),
        }
    }

    pub(super) fn require(options: &mut Fields<'a>) -> Result<Self> {
        Self::take(options)?.ok_or_else(|| Error::new(Code::INVALID_OPTIONS, "name a chunk with 'find' or 'bounds'"))
    }

    pub(super) fn follow<'c>(self, key: &[KeyField], chunks: ChunkMap<'c>, codes: &Codes) -> Result<Extent<'c>> {
        match self {
            Self::Find(filter) => {
                let missing = || Error::new(codes.no_key, "'find' must give one value for each field of the shard key");
                let (filter, mut encoded) = (Filter::parse(filter, &Variables::at_present())?, Vec::new());
                for field in key {
                    let value = filter.equality(&field.path).filter(|value| !matches!(value, Value::Array(_)));
                    encode_key_field(field, value.ok_or_else(missing)?, &mut encoded);
                }
                Ok(chunks.containing(&encoded))
            }
            Self::Bounds(pair) => {
                let range = range(key, pair).map_err(|error| Error { code: codes.bad_bounds, ..error })?;
                let found = Some(chunks.containing(&range.min)).filter(|extent| extent.range() == range);
                found.ok_or_else(|| Error::new(codes.no_chunk, "no chunk has these bounds"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use bson::{RawBson, rawdoc};

    use super::*;

    fn key() -> Vec<KeyField> {
        [("a", false), ("b", true)].map(|(path, hashed)| KeyField { path: path.into(), hashed }).into()
    }

    #[test]
    fn a_bound_gets_the_order_and_the_length_of_the_key() {
        let whole = cut(&key(), &rawdoc! { "b": RawBson::MinKey, "a": 1 }).unwrap();
        assert_eq!(whole.document, rawdoc! { "a": 1, "b": RawBson::MinKey }.into_bytes());
        assert_eq!(prefix_cut(&key(), &rawdoc! { "a": 1 }), Ok(whole));
    }

    #[test]
    fn only_a_bound_of_nothing_but_extremes_is_an_end() {
        let at = |a, b| cut(&key(), &rawdoc! { "a": a, "b": b }).unwrap();
        assert!(at(RawBson::MinKey, RawBson::MinKey).key.is_empty());
        assert!(!at(RawBson::MinKey, RawBson::MaxKey).key.is_empty());
        assert!(unless_end(at(RawBson::MaxKey, RawBson::MaxKey)).is_none());
        assert!(unless_end(at(RawBson::MaxKey, RawBson::MinKey)).is_some());
        assert!(unless_end(at(RawBson::MinKey, RawBson::MinKey)).is_some());
    }

    #[test]
    fn a_bound_that_no_key_can_have_is_refused() {
        let cases = [
            (rawdoc! {}, Code::SHARD_KEY_NOT_FOUND),
            (rawdoc! { "b": 1_i64 }, Code::SHARD_KEY_NOT_FOUND),
            (rawdoc! { "a": 1, "a": 2 }, Code::SHARD_KEY_NOT_FOUND),
            (rawdoc! { "a": 1, "b": 1_i64, "c": 1 }, Code::SHARD_KEY_NOT_FOUND),
            (rawdoc! { "a": 1, "b": 1 }, Code::INVALID_OPTIONS),
            (rawdoc! { "a": [1] }, Code::BAD_VALUE),
            (rawdoc! { "a": { "$gt": 1 } }, Code::BAD_VALUE),
            (rawdoc! { "a": "x".repeat(Cut::MAX_BYTES / 2) }, Code::KEY_TOO_LONG),
        ];
        for (bound, code) in cases {
            assert_eq!(prefix_cut(&key(), &bound).unwrap_err().code, code, "{bound:?}");
        }
    }
}
