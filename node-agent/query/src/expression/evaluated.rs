//! The result of an expression.

use bson::spec::ElementType;

use crate::number::Number;
use crate::raw::is_nullish;
use crate::{OwnedValue, Value, is_truthy};

#[derive(Clone, Debug)]
pub enum Evaluated<'a> {
    Missing,
    Borrowed(Value<'a>),
    Owned(OwnedValue),
}

impl Evaluated<'_> {
    pub const NULL: Evaluated<'static> = Evaluated::Borrowed(Value::Null);

    #[inline]
    pub fn value(&self) -> Option<Value<'_>> {
        match self {
            Evaluated::Missing => None,
            Evaluated::Borrowed(value) => Some(*value),
            Evaluated::Owned(owned) => Some(owned.value()),
        }
    }

    #[inline]
    pub fn or_null(&self) -> Value<'_> {
        self.value().unwrap_or(Value::Null)
    }

    /// For comparisons, in which a missing value equals `undefined`.
    #[inline]
    pub fn or_undefined(&self) -> Value<'_> {
        self.value().unwrap_or(Value::Undefined)
    }

    /// Whether it is missing, null or undefined.
    #[inline]
    pub fn is_nullish(&self) -> bool {
        is_nullish(self.or_null())
    }

    #[inline]
    pub fn is_true(&self) -> bool {
        is_truthy(self.or_null())
    }

    #[inline]
    pub fn number(&self) -> Option<Number> {
        Number::of(self.or_null())
    }

    #[inline]
    pub fn into_owned(self) -> Option<OwnedValue> {
        match self {
            Evaluated::Missing => None,
            Evaluated::Borrowed(value) => Some(value.into()),
            Evaluated::Owned(owned) => Some(owned),
        }
    }

    /// The same value, free of what it was read from.
    #[inline]
    pub fn detached(self) -> Evaluated<'static> {
        self.into_owned().map_or(Evaluated::Missing, Evaluated::Owned)
    }

    pub fn type_name(&self) -> &'static str {
        self.value().map_or("missing", |value| type_name(value.kind()))
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        if let Evaluated::Owned(owned) = self { owned.heap_bytes() } else { 0 }
    }
}

impl<'a> Evaluated<'a> {
    /// What a search found, or -1.
    pub(super) fn position(index: Option<usize>) -> Evaluated<'a> {
        index.map_or(Value::Int32(-1).into(), Evaluated::from)
    }

    /// A part of the value, which is copied only if the value is owned.
    #[inline]
    pub(super) fn part(self, pick: impl for<'v> FnOnce(Value<'v>) -> Option<Value<'v>>) -> Evaluated<'a> {
        match self {
            Evaluated::Missing => Evaluated::Missing,
            Evaluated::Borrowed(value) => pick(value).into(),
            Evaluated::Owned(owned) => Evaluated::from(pick(owned.value())).detached(),
        }
    }
}

impl<'a> From<Value<'a>> for Evaluated<'a> {
    #[inline]
    fn from(value: Value<'a>) -> Self {
        Evaluated::Borrowed(value)
    }
}

impl<'a> From<Option<Value<'a>>> for Evaluated<'a> {
    #[inline]
    fn from(value: Option<Value<'a>>) -> Self {
        value.map_or(Evaluated::Missing, Evaluated::Borrowed)
    }
}

impl From<Number> for Evaluated<'_> {
    #[inline]
    fn from(number: Number) -> Self {
        number.value().into()
    }
}

/// A length or an index.
impl From<usize> for Evaluated<'_> {
    fn from(count: usize) -> Self {
        Number::narrowest(count as i64).into()
    }
}

impl From<bool> for Evaluated<'_> {
    #[inline]
    fn from(boolean: bool) -> Self {
        Value::Boolean(boolean).into()
    }
}

impl From<String> for Evaluated<'_> {
    fn from(text: String) -> Self {
        Evaluated::Owned(text.into())
    }
}

/// What `$type` calls a type.
pub fn type_name(kind: ElementType) -> &'static str {
    match kind {
        ElementType::Double => "double",
        ElementType::String => "string",
        ElementType::EmbeddedDocument => "object",
        ElementType::Array => "array",
        ElementType::Binary => "binData",
        ElementType::Undefined => "undefined",
        ElementType::ObjectId => "objectId",
        ElementType::Boolean => "bool",
        ElementType::DateTime => "date",
        ElementType::Null => "null",
        ElementType::RegularExpression => "regex",
        ElementType::DbPointer => "dbPointer",
        ElementType::JavaScriptCode => "javascript",
        ElementType::Symbol => "symbol",
        ElementType::JavaScriptCodeWithScope => "javascriptWithScope",
        ElementType::Int32 => "int",
        ElementType::Timestamp => "timestamp",
        ElementType::Int64 => "long",
        ElementType::Decimal128 => "decimal",
        ElementType::MinKey => "minKey",
        ElementType::MaxKey => "maxKey",
    }
}
