//! Parses the operators that apply to a field.

use std::collections::BTreeMap;
use std::sync::Arc;

use bson::RawDocument;

use super::parse::{Parser, Place};
use super::test::{Bits, Comparison};
use super::types::TypeSet;
use super::{Node, Test};
use crate::error::bad_value;
use crate::number::Number;
use crate::{Code, Error, Field, Result, Value, fields, find, is_truthy};

/// An `$all` of more values looks them up in one pass over the array.
const SHORT_ALL: usize = 16;

const NEAR_OPERATORS: &[&str] = &["$geoNear", "$near", "$nearSphere"];
const SHAPE_OPERATORS: &[&str] = &["$geoIntersects", "$geoWithin", "$within"];
const OPERATORS: &[&str] = &[
    "$all",
    "$bitsAllClear",
    "$bitsAllSet",
    "$bitsAnyClear",
    "$bitsAnySet",
    "$elemMatch",
    "$eq",
    "$exists",
    "$gt",
    "$gte",
    "$in",
    "$lt",
    "$lte",
    "$mod",
    "$ne",
    "$nin",
    "$options",
    "$regex",
    "$size",
    "$type",
];

/// A path, or None for the element that an `$elemMatch` has reached.
type At<'a> = Option<&'a [String]>;

impl Parser<'_> {
    pub(super) fn operators(&mut self, at: At<'_>, document: &RawDocument) -> Result<Node> {
        self.refuse_geometry(document)?;
        let mut nodes = Vec::new();
        let mut has_regex = false;
        for field in fields(document) {
            nodes.push(match field.name() {
                "$regex" | "$options" if std::mem::replace(&mut has_regex, true) => continue,
                "$regex" | "$options" => self.regex(document).and_then(|test| self.node(at, test))?,
                "$not" => self.not(at, field.value())?,
                "$all" => self.all(at, &field)?,
                "$elemMatch" => self.elem_match(at, field.value())?,
                _ => self.operator(at, &field)?,
            });
        }
        Ok(Node::all(nodes))
    }

    /// A value in a place where a regular expression is a pattern to match.
    pub(super) fn literal(&mut self, at: At<'_>, value: Value<'_>) -> Result<Node> {
        let test = self.one_of([value])?;
        self.node(at, test)
    }

    fn node(&mut self, at: At<'_>, test: Test) -> Result<Node> {
        self.allowance.spend(at.unwrap_or_default())?;
        Ok(match at {
            Some(path) => Node::Field(path.to_vec(), test),
            None => Node::Element(test),
        })
    }

    fn refuse_geometry(&self, document: &RawDocument) -> Result<()> {
        fields(document).try_for_each(|field| match field.name() {
            name if NEAR_OPERATORS.contains(&name) && self.place != Place::Query => {
                Err(Error::new(Code(5626500), format!("{name} is not allowed here")))
            }
            name if NEAR_OPERATORS.contains(&name) || SHAPE_OPERATORS.contains(&name) => {
                Err(Error::unsupported(format_args!("geo search ({name})")))
            }
            _ => Ok(()),
        })
    }

    fn operator(&mut self, at: At<'_>, field: &Field<'_>) -> Result<Node> {
        let (name, operand) = (field.name(), field.value());
        let compare = |above, inclusive| {
            defined(operand).map(|value| Test::Compare(Comparison { above, inclusive }, Arc::new(value.into())))
        };
        let test = match (name, operand) {
            ("$ne" | "$gt" | "$gte" | "$lt" | "$lte", Value::Regex { .. }) => {
                return Err(bad_value(format!("{name} cannot take a regular expression")));
            }
            ("$eq" | "$ne", _) => Test::OneOf([defined(operand)?].into_iter().collect(), Arc::default()),
            ("$gt", _) => compare(true, false)?,
            ("$gte", _) => compare(true, true)?,
            ("$lt", _) => compare(false, false)?,
            ("$lte", _) => compare(false, true)?,
            ("$in" | "$nin", _) => {
                let list = elements(field)?;
                if list.clone().any(|value| value.as_document().is_some_and(starts_with_operator)) {
                    return Err(bad_value(format!("cannot nest an operator under {name}")));
                }
                self.one_of(list)?
            }
            ("$exists", _) => Test::Exists,
            ("$type", _) => Test::Type(types(operand)?),
            ("$mod", _) => modulo(field)?,
            ("$size", _) => {
                Test::Size(count(operand).ok_or_else(|| bad_value("$size needs a whole number from 0"))? as _)
            }
            ("$bitsAllSet" | "$bitsAllClear" | "$bitsAnySet" | "$bitsAnyClear", _) => {
                Test::Bits(Bits { mask: mask(field)?, all: name.starts_with("$bitsAll"), set: name.ends_with("Set") })
            }
            _ => return Err(bad_value(format!("unknown operator: {name}"))),
        };
        let is_negated = matches!(name, "$ne" | "$nin") || (name == "$exists" && !is_truthy(operand));
        self.node(at, test).map(|node| if is_negated { node.negated() } else { node })
    }

    fn one_of<'v>(&mut self, list: impl IntoIterator<Item = Value<'v>>) -> Result<Test> {
        let mut patterns = Vec::new();
        let values = list.into_iter().filter_map(|value| match value {
            Value::Regex { pattern, options } => {
                self.allowance.regex(pattern, options).map(|regex| patterns.push(regex)).err().map(Err)
            }
            _ => Some(defined(value)),
        });
        let values = values.collect::<Result<_>>()?;
        Ok(Test::OneOf(values, if patterns.is_empty() { Arc::default() } else { patterns.into() }))
    }

    /// `$regex` with the `$options` beside it.
    fn regex(&mut self, document: &RawDocument) -> Result<Test> {
        let (mut pattern, mut options) = (None, "");
        let twice = |code| Err(Error::new(Code(code), "both $regex and $options give options"));
        for field in fields(document) {
            match (field.name(), field.value()) {
                ("$regex", Value::String(text) | Value::Regex { pattern: text, options: "" }) => pattern = Some(text),
                ("$regex", Value::Regex { .. }) if !options.is_empty() => return twice(51074),
                ("$regex", Value::Regex { pattern: text, options: own }) => (pattern, options) = (Some(text), own),
                ("$options", Value::String(_)) if !options.is_empty() => return twice(51075),
                ("$options", Value::String(text)) => options = text,
                (name @ ("$regex" | "$options"), _) => return Err(bad_value(format!("{name} needs a string"))),
                _ => {}
            }
        }
        self.one_of([Value::Regex { pattern: pattern.ok_or_else(|| bad_value("$options needs a $regex"))?, options }])
    }

    fn not(&mut self, at: At<'_>, operand: Value<'_>) -> Result<Node> {
        match operand {
            Value::Regex { .. } => self.literal(at, operand).map(Node::negated),
            Value::Document(inner) if !inner.is_empty() => self.operators(at, inner).map(Node::negated),
            _ => Err(bad_value("$not needs a regular expression or a non-empty document")),
        }
    }

    fn elem_match(&mut self, at: At<'_>, operand: Value<'_>) -> Result<Node> {
        let condition = operand.as_document().ok_or_else(|| bad_value("$elemMatch needs a document"))?;
        let filter = self.element_filter(condition)?;
        self.node(at, Test::ElemMatch(Arc::new(filter)))
    }

    fn all(&mut self, at: At<'_>, field: &Field<'_>) -> Result<Node> {
        let list: Vec<_> = elements(field)?.collect();
        let elem_match = |value| first_field(value).filter(|first| first.name() == "$elemMatch");
        let Some(&first) = list.first() else { return Ok(Node::Or(Vec::new())) };
        let mut nodes = Vec::new();
        let mut looked_up = Vec::new();
        for (position, &value) in list.iter().enumerate() {
            if elem_match(first).is_some() {
                let condition = elem_match(value).ok_or_else(|| bad_value("$all mixes $elemMatch with values"))?;
                nodes.push(self.elem_match(at, condition.value())?);
            } else if first_field(value).is_some_and(|first| is_field_operator(first.name())) {
                return Err(bad_value("cannot nest an operator under $all"));
            } else if at.is_some() && position + SHORT_ALL < list.len() && !matches!(value, Value::Regex { .. }) {
                looked_up.push(defined(value)?);
            } else {
                nodes.push(self.literal(at, value)?);
            }
        }
        if let Some(path) = at.filter(|_| !looked_up.is_empty()) {
            nodes.push(Node::Every(path.to_vec(), looked_up.into_iter().collect()));
        }
        Ok(Node::all(nodes))
    }
}

/// Whether a document is a list of operators rather than a value. A DBRef is a value.
pub(super) fn starts_with_operator(document: &RawDocument) -> bool {
    fields(document).next().is_some_and(|first| first.name_bytes().starts_with(b"$"))
        && !(find(document, "$ref").is_some() && find(document, "$id").is_some())
}

pub(super) fn is_field_operator(name: &str) -> bool {
    [OPERATORS, NEAR_OPERATORS, SHAPE_OPERATORS].iter().any(|names| names.contains(&name))
}

fn first_field(value: Value<'_>) -> Option<Field<'_>> {
    fields(value.as_document()?).next()
}

fn elements<'a>(field: &Field<'a>) -> Result<impl Iterator<Item = Value<'a>> + Clone + use<'a>> {
    let array = field.array().ok_or_else(|| bad_value(format!("{} needs an array", field.name())))?;
    Ok(fields(array).map(|element| element.value()))
}

fn defined(value: Value<'_>) -> Result<Value<'_>> {
    match value {
        Value::Undefined => Err(bad_value("cannot compare to undefined")),
        _ => Ok(value),
    }
}

/// A whole number from 0 that fits an int32.
fn count(value: Value<'_>) -> Option<u32> {
    Number::of(value)?.to_i32()?.try_into().ok()
}

fn types(operand: Value<'_>) -> Result<TypeSet> {
    match operand {
        Value::Array(list) if list.is_empty() => {
            Err(Error::new(Code::FAILED_TO_PARSE, "$type needs at least one type"))
        }
        Value::Array(list) => {
            fields(list).try_fold(TypeSet::default(), |types, name| Ok(types.union(TypeSet::parse(name.value())?)))
        }
        _ => TypeSet::parse(operand),
    }
}

fn modulo(field: &Field<'_>) -> Result<Test> {
    let numbers: Vec<_> = elements(field)?.take(3).map(|value| Number::of(value)?.truncated()).collect();
    match numbers[..] {
        [Some(0), Some(_)] => Err(bad_value("the divisor of $mod cannot be 0")),
        [Some(divisor), Some(remainder)] => Ok(Test::Mod { divisor, remainder }),
        _ => Err(bad_value("$mod needs a divisor and a remainder, each a number within the range of an int64")),
    }
}

fn mask(field: &Field<'_>) -> Result<Arc<[(u32, u8)]>> {
    let of_bytes = |bytes: &[u8]| (0..).zip(bytes.iter().copied()).filter(|&(_, byte)| byte != 0).collect();
    let problem = |code, need| Error::new(code, format!("{} needs {need}", field.name()));
    match (field.value(), Number::of(field.value())) {
        (Value::Binary(_, bytes), _) => Ok(of_bytes(bytes)),
        (Value::Array(positions), _) => {
            let mut bytes = BTreeMap::<u32, u8>::new();
            for position in fields(positions) {
                let bit = count(position.value()).ok_or_else(|| problem(Code::BAD_VALUE, "whole positions from 0"))?;
                *bytes.entry(bit / 8).or_default() |= 1 << (bit % 8);
            }
            Ok(bytes.into_iter().collect())
        }
        (_, Some(number)) => match number.to_i64() {
            Some(bits @ 0..) => Ok(of_bytes(&bits.to_le_bytes())),
            _ => Err(problem(Code::FAILED_TO_PARSE, "a whole number from 0")),
        },
        _ => Err(problem(Code::BAD_VALUE, "a number, binary data or an array of positions")),
    }
}
