//! Reads the arguments of stages. MongoDB has a code of its own for nearly every mistake in them.

use bson::RawDocument;

use crate::expression::Expression;
use crate::number::Number;
use crate::path::{self, Path};
use crate::raw::is_nullish;
use crate::{Error, Field, OwnedValue, Result, Value, Variables, fields, find};

/// Returns an error with this number and message.
macro_rules! fail {
    ($code:expr, $($message:tt)+) => {
        return Err($crate::Error::new($crate::Code($code), format!($($message)+)))
    };
}

macro_rules! ensure {
    ($condition:expr, $code:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::pipeline::arguments::fail!($code, $($message)+);
        }
    }};
}

pub(crate) use {ensure, fail};

pub(crate) fn is_operator(document: &RawDocument) -> bool {
    fields(document).next().is_some_and(|first| first.name_bytes().starts_with(b"$"))
}

pub(crate) fn only_field(document: &RawDocument) -> Option<Field<'_>> {
    let mut all = fields(document);
    all.next().filter(|_| all.next().is_none())
}

/// A field path or an operator, as opposed to a constant or a document of expressions.
pub(super) fn is_computed(value: Value<'_>) -> bool {
    value.as_str().is_some_and(|text| text.starts_with('$')) || value.as_document().is_some_and(is_operator)
}

/// A path that is given as a string. Unlike the name of a field, that could hold a null byte.
pub(super) fn field_path(dotted: &str) -> Result<Path> {
    ensure!(!dotted.contains('\0'), 16411, "a field path cannot hold a null byte");
    path::split_strictly(dotted)
}

/// The value of an expression that must not depend on a document. Missing counts as null.
pub(super) fn constant(field: &Field<'_>, variables: &Variables, code: i32) -> Result<OwnedValue> {
    let expression = Expression::parse(field.value(), variables)?;
    let value = expression.constant().ok_or_else(|| mismatch(field, code, "a constant"))?;
    Ok(value.unwrap_or(Value::Null).into())
}

fn mismatch(field: &Field<'_>, code: i32, wanted: &str) -> Error {
    Error::new(crate::Code(code), format!("'{}' must be {wanted}", field.name()))
}

/// Each method gives the value, or the error `code` if it has another type.
pub(super) trait Argument<'a> {
    fn to_document(&self, code: i32) -> Result<&'a RawDocument>;
    fn to_array(&self, code: i32) -> Result<&'a RawDocument>;
    fn to_text(&self, code: i32) -> Result<&'a str>;
    fn to_number(&self, code: i32) -> Result<Number>;
    fn to_integer(&self, code: i32) -> Result<i64>;

    fn to_path(&self, code: i32) -> Result<Path> {
        field_path(self.to_text(code)?)
    }
}

impl<'a> Argument<'a> for Field<'a> {
    fn to_document(&self, code: i32) -> Result<&'a RawDocument> {
        self.document().ok_or_else(|| mismatch(self, code, "a document"))
    }

    fn to_array(&self, code: i32) -> Result<&'a RawDocument> {
        self.array().ok_or_else(|| mismatch(self, code, "an array"))
    }

    fn to_text(&self, code: i32) -> Result<&'a str> {
        self.value().as_str().ok_or_else(|| mismatch(self, code, "a string"))
    }

    fn to_number(&self, code: i32) -> Result<Number> {
        Number::of(self.value()).ok_or_else(|| mismatch(self, code, "a number"))
    }

    fn to_integer(&self, code: i32) -> Result<i64> {
        self.to_number(code)?.to_i64().ok_or_else(|| mismatch(self, code, "a 64-bit integer"))
    }
}

/// A document of named options.
#[derive(Clone, Copy)]
pub(super) struct Options<'a> {
    owner: &'a str,
    document: &'a RawDocument,
}

impl<'a> Options<'a> {
    /// The codes are for a value that is no document, and for an option that is not `known`.
    pub(super) fn of(field: &Field<'a>, known: &[&str], (not_document, unknown): (i32, i32)) -> Result<Self> {
        let (owner, document) = (field.name(), field.to_document(not_document)?);
        match fields(document).find(|option| !known.contains(&option.name())) {
            Some(option) => fail!(unknown, "{owner} has no option '{}'", option.name()),
            None => Ok(Self { owner, document }),
        }
    }

    pub(super) fn get(self, name: &str) -> Option<Field<'a>> {
        find(self.document, name)
    }

    /// Like `get`, where null stands for an option that was left out.
    pub(super) fn given(self, name: &str) -> Option<Field<'a>> {
        self.get(name).filter(|option| !is_nullish(option.value()))
    }

    pub(super) fn require(self, name: &str, code: i32) -> Result<Field<'a>> {
        self.get(name).ok_or_else(|| Error::new(crate::Code(code), format!("{} needs '{name}'", self.owner)))
    }
}

// The codes of the stages that have none of their own.
pub(super) const FAILED_TO_PARSE: i32 = 9;
pub(super) const WRONG_TYPE: i32 = 14;
pub(super) const MISSING: i32 = 40414;
pub(super) const UNKNOWN: i32 = 40415;
