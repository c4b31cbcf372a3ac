//! From a filter document to its tree.

use bson::RawDocument;

use super::{Comparison, Node, Test};
use crate::path::{self, Allowance, Path};
use crate::raw::{Field, fields, is_truthy};
use crate::{Code, Error, OwnedValue, Result, Value, compare};

const UNSUPPORTED_AT_TOP: &[&str] =
    &["$alwaysFalse", "$alwaysTrue", "$expr", "$jsonSchema", "$sampleRate", "$text", "$where"];

const UNSUPPORTED_ON_FIELD: &[&str] = &[
    "$all",
    "$bitsAllClear",
    "$bitsAllSet",
    "$bitsAnyClear",
    "$bitsAnySet",
    "$elemMatch",
    "$geoIntersects",
    "$geoNear",
    "$geoWithin",
    "$maxDistance",
    "$minDistance",
    "$mod",
    "$near",
    "$nearSphere",
    "$options",
    "$regex",
    "$size",
    "$type",
    "$within",
];

pub(super) fn filter(filter: &RawDocument, allowance: &mut Allowance) -> Result<Node> {
    let conditions =
        fields(filter).filter(|field| field.name() != "$comment").map(|field| condition(&field, allowance));
    Ok(join(Node::And, conditions.collect::<Result<_>>()?))
}

fn condition(field: &Field<'_>, allowance: &mut Allowance) -> Result<Node> {
    match field.name() {
        "$and" => Ok(join(Node::And, branches(field, allowance)?)),
        "$or" => Ok(join(Node::Or, branches(field, allowance)?)),
        "$nor" => Ok(not(join(Node::Or, branches(field, allowance)?))),
        name if UNSUPPORTED_AT_TOP.contains(&name) => Err(Error::unsupported(format_args!("the operator {name}"))),
        name if is_operator(name) => Err(bad_value(format!("unknown top level operator: {name}"))),
        name => {
            let path = path::split(name)?;
            match as_operators(field) {
                Some(document) => operators(&path, document, allowance),
                None => {
                    allowance.spend(&path)?;
                    Ok(Node::Field(path, Test::OneOf(vec![literal(field)?])))
                }
            }
        }
    }
}

fn branches(field: &Field<'_>, allowance: &mut Allowance) -> Result<Vec<Node>> {
    let misshapen = || bad_value(format!("{} needs a non-empty array of documents", field.name()));
    let array = field.array().filter(|array| !array.is_empty()).ok_or_else(misshapen)?;
    fields(array).map(|branch| filter(branch.document().ok_or_else(misshapen)?, allowance)).collect()
}

fn operators(path: &Path, document: &RawDocument, allowance: &mut Allowance) -> Result<Node> {
    Ok(join(Node::And, fields(document).map(|field| operator(path, &field, allowance)).collect::<Result<_>>()?))
}

fn operator(path: &Path, field: &Field<'_>, allowance: &mut Allowance) -> Result<Node> {
    allowance.spend(path)?;
    let on_path = |test| Node::Field(path.clone(), test);
    let comparison = |above, inclusive| Ok(on_path(Test::Compare(Comparison { above, inclusive }, operand(field)?)));
    match (field.name(), field.value()) {
        (name @ ("$ne" | "$gt" | "$gte" | "$lt" | "$lte"), Value::Regex { .. }) => {
            Err(bad_value(format!("{name} cannot take a regular expression")))
        }
        ("$eq", _) => Ok(on_path(Test::OneOf(vec![operand(field)?]))),
        ("$ne", _) => Ok(not(on_path(Test::OneOf(vec![operand(field)?])))),
        ("$gt", _) => comparison(true, false),
        ("$gte", _) => comparison(true, true),
        ("$lt", _) => comparison(false, false),
        ("$lte", _) => comparison(false, true),
        ("$in", _) => Ok(on_path(one_of(field)?)),
        ("$nin", _) => Ok(not(on_path(one_of(field)?))),
        ("$exists", flag) if is_truthy(flag) => Ok(on_path(Test::Exists)),
        ("$exists", _) => Ok(not(on_path(Test::Exists))),
        ("$not", Value::Regex { .. }) => Err(unsupported_regex()),
        ("$not", Value::Document(inner)) if !inner.is_empty() => Ok(not(operators(path, inner, allowance)?)),
        ("$not", _) => Err(bad_value("$not needs a regular expression or a non-empty document")),
        (name, _) if UNSUPPORTED_ON_FIELD.contains(&name) => {
            Err(Error::unsupported(format_args!("the operator {name}")))
        }
        (name, _) => Err(bad_value(format!("unknown operator: {name}"))),
    }
}

fn one_of(field: &Field<'_>) -> Result<Test> {
    let name = field.name();
    let array = field.array().ok_or_else(|| bad_value(format!("{name} needs an array")))?;
    let values = fields(array).map(|element| match as_operators(&element) {
        Some(_) => Err(bad_value(format!("cannot nest an operator under {name}"))),
        None => literal(&element),
    });
    let mut values = values.collect::<Result<Vec<_>>>()?;
    values.sort_by(|a, b| compare(a.value(), b.value()));
    values.dedup_by(|a, b| compare(a.value(), b.value()).is_eq());
    Ok(Test::OneOf(values))
}

/// A value in a place where a regular expression would be a pattern to match.
fn literal(field: &Field<'_>) -> Result<OwnedValue> {
    match field.value() {
        Value::Regex { .. } => Err(unsupported_regex()),
        _ => operand(field),
    }
}

fn operand(field: &Field<'_>) -> Result<OwnedValue> {
    match field.value() {
        Value::Undefined => Err(bad_value("cannot compare to undefined")),
        value => Ok(value.into()),
    }
}

/// A document is a list of operators if it starts with one.
fn as_operators<'a>(field: &Field<'a>) -> Option<&'a RawDocument> {
    field.document().filter(|document| fields(document).next().is_some_and(|first| is_operator(first.name())))
}

fn is_operator(name: &str) -> bool {
    name.starts_with('$') && !path::is_reference_field(name)
}

fn join(connective: fn(Vec<Node>) -> Node, nodes: Vec<Node>) -> Node {
    <[Node; 1]>::try_from(nodes).map_or_else(connective, |[only]| only)
}

fn not(node: Node) -> Node {
    Node::Not(Box::new(node))
}

fn bad_value(message: impl Into<String>) -> Error {
    Error::new(Code::BAD_VALUE, message)
}

fn unsupported_regex() -> Error {
    Error::unsupported("matching a regular expression ($regex)")
}
