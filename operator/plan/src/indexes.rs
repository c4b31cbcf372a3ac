//! An index as a resource writes it, and as the catalog stores it.

use std::collections::BTreeSet;

use ballast_control::catalog::{Index, KeyField};
use ballast_control::key::compare;
use ballast_control::value::{Field, Value, fields};
use ballast_crds::{CollectionIndex, IndexKey, MAX_FILTER_LENGTH, MAX_INDEX_NAME_LENGTH, is_key_path};
use bson::{Bson, Document, doc};

const FILTER: &str = "partialFilterExpression";
const LIFETIME: &str = "expireAfterSeconds";

/// Not yet part of a collection, so without an id.
pub(crate) fn stored(index: &CollectionIndex) -> Result<Index, String> {
    let name = name_of(index);
    let pattern: Document = index.keys.iter().map(|key| (key.field.clone(), kind_of(key))).collect();
    if pattern.len() < index.keys.len() {
        return Err(format!("index {name} names a field twice"));
    }
    let mut spec = doc! { "v": 2, "key": pattern, "name": &name };
    let flags = [("unique", index.unique), ("sparse", index.sparse)];
    spec.extend(flags.into_iter().filter(|&(_, is_set)| is_set).map(|(flag, _)| (flag.to_owned(), true.into())));
    if let Some(text) = &index.partial_filter_expression {
        let invalid = |cause| format!("the {FILTER} of index {name} is not a document in Extended JSON: {cause}");
        spec.insert(FILTER, parse_filter(text).map_err(invalid)?);
    }
    spec.extend(index.expire_after_seconds.map(|seconds| (LIFETIME.to_owned(), seconds.into())));
    let spec = spec.to_vec().map_err(|error| format!("index {name} is invalid: {error}"))?;
    Ok(Index { id: 0, name, spec, proposal: 0, unbuilt: BTreeSet::new() })
}

fn parse_filter(text: &str) -> Result<Document, String> {
    let json: serde_json::Map<_, _> = serde_json::from_str(text).map_err(|error| error.to_string())?;
    Document::try_from(json).map_err(|error| error.to_string())
}

fn kind_of(key: &IndexKey) -> Bson {
    if key.hashed { "hashed".into() } else { Bson::Int32(if key.descending { -1 } else { 1 }) }
}

pub(crate) fn name_of(index: &CollectionIndex) -> String {
    let part = |key: &IndexKey| format!("{}_{}", key.field, kind_of(key).to_string().trim_matches('"'));
    index.name.clone().unwrap_or_else(|| index.keys.iter().map(part).collect::<Vec<_>>().join("_"))
}

/// The index that MongoDB makes for a shard key.
pub(crate) fn for_shard_key(shard_key: &[KeyField]) -> CollectionIndex {
    let key = |field: &KeyField| IndexKey { field: field.path.clone(), descending: false, hashed: field.hashed };
    CollectionIndex {
        keys: shard_key.iter().map(key).collect(),
        name: None,
        unique: false,
        sparse: false,
        partial_filter_expression: None,
        expire_after_seconds: None,
    }
}

/// `None` for what a resource cannot say.
pub(crate) fn declared(index: &Index) -> Option<CollectionIndex> {
    let key = |part: Field<'_>| {
        let hashed = part.value() == Value::String("hashed");
        let descending = !hashed && compare(part.value(), Value::Int32(0)).is_lt();
        is_key_path(part.name()).then(|| IndexKey { field: part.name().to_owned(), descending, hashed })
    };
    let text = |filter: Value<'_>| Some(Bson::Document(filter.as_document()?.try_into().ok()?).into_relaxed_extjson());
    let declared = CollectionIndex {
        keys: fields(index.pattern()?).map(key).collect::<Option<_>>()?,
        name: Some(index.name.clone()),
        unique: index.has_flag("unique"),
        sparse: index.has_flag("sparse"),
        partial_filter_expression: index.option(FILTER).and_then(text).map(|json| json.to_string()),
        expire_after_seconds: index.option(LIFETIME).and_then(|seconds| match seconds {
            Value::Int32(seconds) => Some(seconds),
            _ => None,
        }),
    };
    let fits = (1..=MAX_INDEX_NAME_LENGTH).contains(&index.name.len())
        && declared.partial_filter_expression.as_ref().is_none_or(|text| text.len() <= MAX_FILTER_LENGTH)
        && (declared.keys.len() > 1 || declared.keys.iter().all(|key| key.hashed || key.field != "_id"));
    (fits && stored(&declared).is_ok_and(|again| are_equal(&again, index))).then_some(declared)
}

/// Whether they hold the same entries, so that MongoDB would not have both.
pub(crate) fn are_twins(a: &Index, b: &Index) -> bool {
    agree(a, b, "key") && agree(a, b, FILTER) && ["unique", "sparse"].iter().all(|it| a.has_flag(it) == b.has_flag(it))
}

/// In all that a resource can say, but the name.
pub(crate) fn are_equal(a: &Index, b: &Index) -> bool {
    are_twins(a, b) && agree(a, b, LIFETIME)
}

fn agree(a: &Index, b: &Index, option: &str) -> bool {
    compare(a.option(option).unwrap_or(Value::Null), b.option(option).unwrap_or(Value::Null)).is_eq()
}
