//! From a `$jsonSchema` document to its rules.

use bson::RawDocument;

use super::{Check, Counted, Dependency, Known, Rule, Schema, with_sorted_fields};
use crate::filter::ValueSet;
use crate::filter::test::Comparison;
use crate::filter::types::TypeSet;
use crate::number::Number;
use crate::path::{self, Allowance, Path};
use crate::regex::Regex;
use crate::{Code, Error, Field, OwnedValue, Result, Value, Writer, fields, find};

/// In the order in which MongoDB reports them.
const KEYWORDS: &[&str] = &[
    "pattern",
    "maxLength",
    "minLength",
    "multipleOf",
    "maximum",
    "exclusiveMaximum",
    "minimum",
    "exclusiveMinimum",
    "minItems",
    "maxItems",
    "uniqueItems",
    "items",
    "additionalItems",
    "properties",
    "additionalProperties",
    "patternProperties",
    "required",
    "minProperties",
    "maxProperties",
    "dependencies",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "enum",
    "type",
    "bsonType",
    "title",
    "description",
];

/// Those of JSON Schema that MongoDB lacks.
const OMITTED_KEYWORDS: &[&str] = &["$ref", "$schema", "default", "definitions", "format", "id"];

impl Schema {
    pub(in crate::filter) fn parse(schema: Value<'_>, allowance: &mut Allowance) -> Result<Schema> {
        let keywords = keywords(schema.as_document().ok_or_else(|| mistyped("a schema", "a document"))?)?;
        let mut parser = Parser { keywords: &keywords, allowance };
        let mut schema = Schema::default();
        parser.allowance.spend(&[])?;
        for &(keyword, field) in &keywords {
            parser.allowance.spend(&[])?;
            if let "title" | "description" = keyword {
                schema.notes.push((keyword, text(&field)?.into()));
            } else if let Some(check) = parser.check(keyword, &field)? {
                schema.rules.push(Rule { keyword, specified: parser.specified(&check, &field), check });
            }
        }
        Ok(schema)
    }
}

type Keywords<'a> = Vec<(&'static str, Field<'a>)>;

fn keywords(schema: &RawDocument) -> Result<Keywords<'_>> {
    let mut found = [None; KEYWORDS.len()];
    for field in fields(schema) {
        let name = field.name();
        let problem = match KEYWORDS.iter().position(|&keyword| keyword == name) {
            Some(position) if found[position].replace(field).is_none() => continue,
            Some(_) => "is repeated",
            None if matches!(name, "encrypt" | "encryptMetadata") => {
                return Err(Error::unsupported(format_args!("the $jsonSchema keyword '{name}'")));
            }
            None if OMITTED_KEYWORDS.contains(&name) => "is not supported",
            None => "is unknown",
        };
        return Err(malformed(name, problem));
    }
    if find(schema, "type").is_some() && find(schema, "bsonType").is_some() {
        return Err(malformed("type", "cannot stand beside 'bsonType'"));
    }
    Ok(KEYWORDS.iter().zip(found).filter_map(|(&keyword, field)| Some((keyword, field?))).collect())
}

struct Parser<'a> {
    keywords: &'a Keywords<'a>,
    allowance: &'a mut Allowance,
}

impl<'a> Parser<'a> {
    /// None if the keyword asks for nothing by itself.
    fn check(&mut self, keyword: &str, field: &Field<'_>) -> Result<Option<Check>> {
        Ok(Some(match (keyword, field.value()) {
            ("items", Value::Array(_)) => Check::Tuple(self.schemas(field)?),
            ("items", schema) => Check::Items(0, Some(self.schema(schema)?)),
            ("additionalItems" | "additionalProperties", Value::Boolean(true)) => return Ok(None),
            ("additionalItems" | "additionalProperties", value) => return self.additional(keyword, value),
            ("properties", _) => Check::Properties(self.each(field, Self::path, Self::schema)?),
            ("patternProperties", _) => Check::PatternProperties(self.each(field, Self::name_pattern, Self::schema)?),
            ("dependencies", _) => Check::Dependencies(self.each(field, Self::path, Self::dependency)?),
            ("allOf" | "anyOf" | "oneOf", Value::Array(list)) if list.is_empty() => {
                return Err(Error { code: Code::BAD_VALUE, ..malformed(keyword, "cannot be empty") });
            }
            ("allOf", _) => Check::AllOf(self.schemas(field)?),
            ("anyOf", _) => Check::AnyOf(self.schemas(field)?),
            ("oneOf", _) => Check::OneOf(self.schemas(field)?),
            ("not", schema) => Check::Not(self.schema(schema)?),
            _ => return self.plain_check(keyword, field),
        }))
    }

    /// The keywords that hold no other schema.
    fn plain_check(&mut self, keyword: &str, field: &Field<'_>) -> Result<Option<Check>> {
        let above = keyword.starts_with("min");
        let count = |counted| match Number::of(field.value()).and_then(Number::to_i64) {
            Some(limit @ 0..) => Ok(Check::Count(counted, Comparison { above, inclusive: true }, limit)),
            _ => Err(malformed(keyword, "needs a whole number from 0")),
        };
        let number = || Number::of(field.value()).ok_or_else(|| mistyped(keyword, "a number"));
        Ok(Some(match keyword {
            "pattern" => Check::Pattern(self.allowance.regex(text(field)?, "")?),
            "minLength" | "maxLength" => count(Counted::Characters)?,
            "minItems" | "maxItems" => count(Counted::Items)?,
            "minProperties" | "maxProperties" => count(Counted::Properties)?,
            "multipleOf" => Check::MultipleOf(divisor(number()?)?),
            "minimum" | "maximum" => {
                let is_exclusive = self.exclusion(keyword).map_or(Ok(false), flag)?;
                Check::Limit(Comparison { above, inclusive: !is_exclusive }, number()?)
            }
            "exclusiveMinimum" if self.beside("minimum").is_none() => {
                return Err(malformed(keyword, "needs 'minimum'"));
            }
            "exclusiveMaximum" if self.beside("maximum").is_none() => {
                return Err(malformed(keyword, "needs 'maximum'"));
            }
            "uniqueItems" if flag(field)? => Check::UniqueItems,
            "required" => {
                let mut paths = self.paths(keyword, field.value())?;
                paths.sort();
                Check::Required(paths)
            }
            "enum" => {
                let list = distinct(keyword, field.value())?;
                Check::Enum(fields(list).map(|value| with_sorted_fields(value.value())).collect())
            }
            "type" | "bsonType" => Check::Type(types(keyword, field.value())?),
            _ => return Ok(None),
        }))
    }

    fn additional(&mut self, keyword: &str, value: Value<'_>) -> Result<Option<Check>> {
        let schema = if value == Value::Boolean(false) { None } else { Some(self.schema(value)?) };
        if keyword == "additionalItems" {
            let tuple = self.beside("items").and_then(Field::array);
            return Ok(tuple.map(|tuple| Check::Items(fields(tuple).count(), schema)));
        }
        let [names, patterns] = ["properties", "patternProperties"]
            .map(|keyword| self.beside(keyword).and_then(Field::document).into_iter().flat_map(fields));
        let known = Known {
            names: names.map(|field| Value::String(field.name())).collect(),
            patterns: patterns.map(|field| self.name_pattern(field.name())).collect::<Result<_>>()?,
        };
        Ok(Some(Check::AdditionalProperties(known, schema)))
    }

    fn specified(&self, check: &Check, field: &Field<'_>) -> Option<OwnedValue> {
        use Check::{
            AdditionalProperties, Count, Enum, Items, Limit, MultipleOf, Pattern, Required, Type, UniqueItems,
        };
        let is_plain = matches!(check, Type(_) | Enum(_) | Pattern(_) | Count(..) | MultipleOf(_) | Limit(..))
            || matches!(check, UniqueItems | Required(_) | Items(_, None) | AdditionalProperties(_, None));
        is_plain.then(|| {
            let mut out = Writer::with_capacity(field.bytes.len() + 5);
            [field].into_iter().chain(self.exclusion(field.name())).for_each(|field| out.copy(field));
            out.finish().into()
        })
    }

    fn beside(&self, keyword: &str) -> Option<&'a Field<'a>> {
        self.keywords.iter().find(|(name, _)| *name == keyword).map(|(_, field)| field)
    }

    fn exclusion(&self, limit: &str) -> Option<&'a Field<'a>> {
        match limit {
            "minimum" => self.beside("exclusiveMinimum"),
            "maximum" => self.beside("exclusiveMaximum"),
            _ => None,
        }
    }

    fn schema(&mut self, schema: Value<'_>) -> Result<Schema> {
        Schema::parse(schema, self.allowance)
    }

    fn schemas(&mut self, field: &Field<'_>) -> Result<Vec<Schema>> {
        let mut schemas = Vec::new();
        for schema in fields(field.array().ok_or_else(|| mistyped(field.name(), "an array"))?) {
            schemas.push(self.schema(schema.value())?);
        }
        Ok(schemas)
    }

    /// Parses the names and values of a document.
    fn each<N, V>(
        &mut self,
        field: &Field<'_>,
        name: fn(&mut Self, &str) -> Result<N>,
        value: fn(&mut Self, Value<'_>) -> Result<V>,
    ) -> Result<Vec<(N, V)>> {
        let mut pairs = Vec::new();
        for entry in fields(field.document().ok_or_else(|| mistyped(field.name(), "a document"))?) {
            pairs.push((name(self, entry.name())?, value(self, entry.value())?));
        }
        Ok(pairs)
    }

    /// MongoDB reads a property's name as a path.
    fn path(&mut self, name: &str) -> Result<Path> {
        let path = path::split(name)?;
        self.allowance.spend(&path).map(|()| path)
    }

    fn paths(&mut self, keyword: &str, list: Value<'_>) -> Result<Vec<Path>> {
        let names = fields(distinct(keyword, list)?).map(|name| name.value().as_str());
        names.map(|name| self.path(name.ok_or_else(|| mistyped(keyword, "an array of strings"))?)).collect()
    }

    fn name_pattern(&mut self, pattern: &str) -> Result<Regex> {
        self.allowance.regex(pattern, "").map_err(|error| Error { code: Code::BAD_VALUE, ..error })
    }

    fn dependency(&mut self, value: Value<'_>) -> Result<Dependency> {
        match value {
            Value::Document(_) => self.schema(value).map(Dependency::Schema),
            _ => self.paths("dependencies", value).map(Dependency::Properties),
        }
    }
}

fn types(keyword: &str, value: Value<'_>) -> Result<TypeSet> {
    let one = |name: Value<'_>| match (keyword, name.as_str()) {
        (_, None) => Err(mistyped(keyword, "a string or an array of strings")),
        (_, Some("integer")) => Err(malformed(keyword, "cannot be 'integer', which is not supported")),
        ("type", Some("boolean")) => TypeSet::parse(Value::String("bool")),
        ("type", Some("object" | "array" | "number" | "string" | "null")) | ("bsonType", _) => TypeSet::parse(name),
        (_, Some(name)) => Err(Error::new(Code::BAD_VALUE, format!("'{name}' is not a JSON type"))),
    };
    if value.as_array().is_none() {
        return one(value);
    }
    fields(distinct(keyword, value)?).try_fold(TypeSet::default(), |types, name| Ok(types.union(one(name.value())?)))
}

fn divisor(number: Number) -> Result<Number> {
    if number.is_zero() || number.to_f64().is_sign_negative() {
        return Err(malformed("multipleOf", "must be positive"));
    }
    if !number.is_finite() {
        return Err(Error { code: Code::BAD_VALUE, ..malformed("multipleOf", "must be finite") });
    }
    Ok(number)
}

/// An array that has elements, no two of them equal.
fn distinct<'v>(keyword: &str, value: Value<'v>) -> Result<&'v RawDocument> {
    let list = value.as_array().ok_or_else(|| mistyped(keyword, "an array"))?;
    let values: ValueSet = fields(list).map(|element| with_sorted_fields(element.value())).collect();
    if list.is_empty() || values.len() != fields(list).count() {
        return Err(malformed(keyword, "needs at least one element, and none twice"));
    }
    Ok(list)
}

fn text<'v>(field: &Field<'v>) -> Result<&'v str> {
    field.value().as_str().ok_or_else(|| mistyped(field.name(), "a string"))
}

fn flag(field: &Field<'_>) -> Result<bool> {
    field.value().as_bool().ok_or_else(|| mistyped(field.name(), "a boolean"))
}

fn mistyped(what: &str, wanted: &str) -> Error {
    Error::new(Code::TYPE_MISMATCH, format!("in $jsonSchema, {what} must be {wanted}"))
}

fn malformed(keyword: &str, problem: &str) -> Error {
    Error::new(Code::FAILED_TO_PARSE, format!("the $jsonSchema keyword '{keyword}' {problem}"))
}
