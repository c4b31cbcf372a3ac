//! `$jsonSchema`: draft 4 of JSON Schema, with MongoDB's types.

mod explain;
mod parse;

use bson::RawDocument;
use bson::spec::ElementType;

use super::ValueSet;
use super::matching::{try_all, try_any};
use super::search::Search;
use super::test::Comparison;
use super::types::TypeSet;
use crate::number::{Number, decimal};
use crate::path::Path;
use crate::regex::Regex;
use crate::{Field, OwnedValue, Result, Value, Writer, compare, fields};

#[derive(Clone, Debug, Default)]
pub(super) struct Schema {
    /// In the order in which MongoDB reports them.
    rules: Vec<Rule>,
    /// `title` and `description`, for reports.
    notes: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug)]
struct Rule {
    keyword: &'static str,
    /// The keyword's part of the schema, unless it holds other schemas.
    specified: Option<OwnedValue>,
    check: Check,
}

/// A check for one type lets values of other types pass.
#[derive(Clone, Debug)]
enum Check {
    Type(TypeSet),
    /// With the fields of documents sorted.
    Enum(ValueSet),
    Pattern(Regex),
    Count(Counted, Comparison, i64),
    MultipleOf(Number),
    Limit(Comparison, Number),
    UniqueItems,
    /// For each element from an index on. None allows no element there.
    Items(usize, Option<Schema>),
    /// One for each of the first elements.
    Tuple(Vec<Schema>),
    Properties(Vec<(Path, Schema)>),
    PatternProperties(Vec<(Regex, Schema)>),
    /// For each field that is not known. None allows no such field.
    AdditionalProperties(Known, Option<Schema>),
    Required(Vec<Path>),
    Dependencies(Vec<(Path, Dependency)>),
    AllOf(Vec<Schema>),
    AnyOf(Vec<Schema>),
    OneOf(Vec<Schema>),
    Not(Schema),
}

#[derive(Clone, Copy, Debug)]
enum Counted {
    Characters,
    Items,
    Properties,
}

/// The names that `properties` and `patternProperties` cover.
#[derive(Clone, Debug)]
struct Known {
    names: ValueSet,
    patterns: Vec<Regex>,
}

#[derive(Clone, Debug)]
enum Dependency {
    Properties(Vec<Path>),
    Schema(Schema),
}

impl Schema {
    pub(super) fn accepts(&self, value: Value<'_>) -> Result<bool> {
        try_all(&self.rules, |rule| rule.check.accepts(value))
    }

    /// The value at a path, unless there is none or the schema accepts one.
    fn refused_at<'a>(&self, document: Value<'a>, path: &[String]) -> Result<Option<Value<'a>>> {
        let mut refused = None;
        let accept = |found: Option<Value<'a>>| {
            refused = refused.or(found);
            found.map_or(Ok(false), |value| self.accepts(value))
        };
        let is_accepted = Search::new(true, accept).finds(document, path)?;
        Ok(refused.filter(|_| !is_accepted))
    }
}

impl Check {
    fn accepts(&self, value: Value<'_>) -> Result<bool> {
        match (self, value) {
            (Check::Items(first, schema), Value::Array(array)) => {
                try_all(fields(array).skip(*first), |item| accepts(schema, &item))
            }
            (Check::Tuple(schemas), Value::Array(array)) => {
                try_all(schemas.iter().zip(fields(array)), |(schema, item)| schema.accepts(item.value()))
            }
            (Check::Properties(properties), Value::Document(_)) => {
                try_all(properties, |(path, schema)| Ok(schema.refused_at(value, path)?.is_none()))
            }
            (Check::PatternProperties(patterns), Value::Document(document)) => {
                try_all(patterns, |(regex, schema)| Ok(first_refused(document, regex, schema)?.is_none()))
            }
            (Check::AdditionalProperties(known, schema), Value::Document(document)) => {
                try_all(fields(document), |field| Ok(known.has(&field)? || accepts(schema, &field)?))
            }
            (Check::Dependencies(dependencies), Value::Document(_)) => {
                try_all(dependencies, |(path, dependency)| Ok(!exists(value, path) || dependency.is_met(value)?))
            }
            (Check::AllOf(schemas), _) => try_all(schemas, |schema| schema.accepts(value)),
            (Check::AnyOf(schemas), _) => try_any(schemas, |schema| schema.accepts(value)),
            (Check::OneOf(schemas), _) => Ok(accepting(schemas, value)?.len() == 1),
            (Check::Not(schema), _) => Ok(!schema.accepts(value)?),
            (Check::Pattern(regex), Value::String(text)) => regex.is_match(text),
            _ => Ok(self.accepts_by_itself(value)),
        }
    }

    /// The checks that hold no other schema, and cannot fail.
    fn accepts_by_itself(&self, value: Value<'_>) -> bool {
        match (self, value, Number::of(value)) {
            (Check::Type(types), ..) => types.contains(value.kind()),
            (Check::Enum(values), Value::Document(_) | Value::Array(_), _) => {
                values.contains(with_sorted_fields(value).value())
            }
            (Check::Enum(values), ..) => values.contains(value),
            (Check::Count(counted, comparison, limit), ..) => {
                counted.of(value).is_none_or(|count| comparison.holds(Value::Int32(count), Value::Int64(*limit)))
            }
            (Check::MultipleOf(divisor), _, Some(number)) => is_multiple(number, *divisor),
            (Check::Limit(comparison, limit), _, Some(_)) => comparison.holds(value, limit.value()),
            (Check::UniqueItems, Value::Array(array), _) => first_repeated(array).is_none(),
            (Check::Required(paths), Value::Document(_), _) => paths.iter().all(|path| exists(value, path)),
            _ => true,
        }
    }
}

impl Counted {
    fn of(self, value: Value<'_>) -> Option<i32> {
        match (self, value) {
            (Counted::Characters, Value::String(text)) => Some(text.chars().count() as i32),
            (Counted::Items, Value::Array(children)) | (Counted::Properties, Value::Document(children)) => {
                Some(fields(children).count() as i32)
            }
            _ => None,
        }
    }
}

impl Known {
    fn has(&self, field: &Field<'_>) -> Result<bool> {
        let name = field.name();
        Ok(self.names.contains(Value::String(name)) || try_any(&self.patterns, |regex| regex.is_match(name))?)
    }
}

impl Dependency {
    fn is_met(&self, document: Value<'_>) -> Result<bool> {
        match self {
            Dependency::Properties(paths) => Ok(paths.iter().all(|path| exists(document, path))),
            Dependency::Schema(schema) => schema.accepts(document),
        }
    }
}

fn accepts(schema: &Option<Schema>, field: &Field<'_>) -> Result<bool> {
    schema.as_ref().map_or(Ok(false), |schema| schema.accepts(field.value()))
}

/// The indexes of the schemas that accept a value.
fn accepting(schemas: &[Schema], value: Value<'_>) -> Result<Vec<i32>> {
    let verdicts = (0..).zip(schemas).map(|(index, schema)| Ok(schema.accepts(value)?.then_some(index)));
    verdicts.filter_map(Result::transpose).collect()
}

/// The first field whose name matches and whose value does not.
fn first_refused<'a>(document: &'a RawDocument, name: &Regex, schema: &Schema) -> Result<Option<Field<'a>>> {
    for field in fields(document) {
        if name.is_match(field.name())? && !schema.accepts(field.value())? {
            return Ok(Some(field));
        }
    }
    Ok(None)
}

fn exists(document: Value<'_>, path: &[String]) -> bool {
    Search::new(true, |found: Option<Value<'_>>| Ok(found.is_some())).finds(document, path) == Ok(true)
}

/// In decimal, so that 0.3 is a multiple of 0.1.
fn is_multiple(number: Number, divisor: Number) -> bool {
    decimal::remainder(number.decimal(), divisor.decimal()).is_zero()
}

/// The first element that equals an earlier one.
fn first_repeated(array: &RawDocument) -> Option<Value<'_>> {
    let mut items: Vec<_> = fields(array).map(|item| with_sorted_fields(item.value())).enumerate().collect();
    items.sort_by(|a, b| compare(a.1.value(), b.1.value()));
    let repeats = items.windows(2).filter(|pair| compare(pair[0].1.value(), pair[1].1.value()).is_eq());
    fields(array).nth(repeats.map(|pair| pair[1].0).min()?).map(|item| item.value())
}

/// To a schema, the order of fields means nothing.
fn with_sorted_fields(value: Value<'_>) -> OwnedValue {
    fn write(children: &RawDocument, kind: ElementType, out: &mut Writer) {
        let mut children: Vec<_> = fields(children).collect();
        if kind == ElementType::EmbeddedDocument {
            children.sort_by_key(Field::name_bytes);
        }
        for child in children {
            let Some(inner) = child.children() else {
                out.copy(&child);
                continue;
            };
            let start = out.open(child.kind(), child.name());
            write(inner, child.kind(), out);
            out.close(start);
        }
    }
    let (Value::Document(children) | Value::Array(children)) = value else { return value.into() };
    let mut out = Writer::with_capacity(children.as_bytes().len());
    write(children, value.kind(), &mut out);
    OwnedValue::decode(value.kind(), out.finish().into_bytes())
}
