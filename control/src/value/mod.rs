//! BSON values, read in place.
//!
//! All bytes here have been validated on arrival. The `bson` crate would check each field again, at several times the
//! cost of a scan's other work, and cannot view bytes as an array.

mod field;

use bson::oid::ObjectId;
use bson::spec::{BinarySubtype, ElementType};
use bson::{Decimal128, RawDocument};

pub use field::{Field, Fields, are_same_bytes, fields, find};

/// `==` asks for the same type and content. MongoDB's equality is [`crate::key::compare`].
#[derive(Clone, Copy, Debug, PartialEq)]
// A narrower tag puts some payloads at odd offsets, and each copy of a value then stalls on the stores before it.
#[repr(u64)]
pub enum Value<'a> {
    Double(f64),
    String(&'a str),
    Document(&'a RawDocument),
    /// The elements, under their indexes.
    Array(&'a RawDocument),
    /// The old subtype repeats its length at the start of its bytes.
    Binary(BinarySubtype, &'a [u8]),
    Undefined,
    ObjectId(ObjectId),
    Boolean(bool),
    /// Milliseconds since 1970.
    DateTime(i64),
    Null,
    Regex {
        pattern: &'a str,
        options: &'a str,
    },
    /// Still encoded, since nothing looks inside.
    DbPointer(&'a [u8]),
    Code(&'a str),
    Symbol(&'a str),
    CodeWithScope(&'a str, &'a RawDocument),
    Int32(i32),
    /// Seconds in the upper half, and a counter in the lower.
    Timestamp(u64),
    Int64(i64),
    Decimal128(Decimal128),
    MinKey,
    MaxKey,
}

impl<'a> Value<'a> {
    /// The value that a document holds as exactly these bytes.
    #[inline]
    pub fn decode(kind: ElementType, bytes: &'a [u8]) -> Self {
        // Validation has ruled the failure out.
        Self::try_decode(kind, bytes).unwrap_or(Self::Undefined)
    }

    #[inline]
    fn try_decode(kind: ElementType, bytes: &'a [u8]) -> Option<Self> {
        let string = |bytes: &'a [u8]| str::from_utf8(bytes.get(4..bytes.len().checked_sub(1)?)?).ok();
        Some(match kind {
            ElementType::Double => Self::Double(f64::from_le_bytes(*bytes.first_chunk()?)),
            ElementType::String => Self::String(string(bytes)?),
            ElementType::EmbeddedDocument => Self::Document(RawDocument::from_bytes(bytes).ok()?),
            ElementType::Array => Self::Array(RawDocument::from_bytes(bytes).ok()?),
            ElementType::Binary => Self::Binary((*bytes.get(4)?).into(), bytes.get(5..)?),
            ElementType::Undefined => Self::Undefined,
            ElementType::ObjectId => Self::ObjectId(ObjectId::from_bytes(*bytes.first_chunk()?)),
            ElementType::Boolean => Self::Boolean(*bytes.first()? != 0),
            ElementType::DateTime => Self::DateTime(i64::from_le_bytes(*bytes.first_chunk()?)),
            ElementType::Null => Self::Null,
            ElementType::RegularExpression => {
                let (pattern, options) = str::from_utf8(bytes).ok()?.strip_suffix('\0')?.split_once('\0')?;
                Self::Regex { pattern, options }
            }
            ElementType::DbPointer => Self::DbPointer(bytes),
            ElementType::JavaScriptCode => Self::Code(string(bytes)?),
            ElementType::Symbol => Self::Symbol(string(bytes)?),
            ElementType::JavaScriptCodeWithScope => {
                let parts = bytes.get(4..)?;
                let (code, scope) = parts.split_at_checked(4 + field::length(parts)?)?;
                Self::CodeWithScope(string(code)?, RawDocument::from_bytes(scope).ok()?)
            }
            ElementType::Int32 => Self::Int32(i32::from_le_bytes(*bytes.first_chunk()?)),
            ElementType::Timestamp => Self::Timestamp(u64::from_le_bytes(*bytes.first_chunk()?)),
            ElementType::Int64 => Self::Int64(i64::from_le_bytes(*bytes.first_chunk()?)),
            ElementType::Decimal128 => Self::Decimal128(Decimal128::from_bytes(*bytes.first_chunk()?)),
            ElementType::MinKey => Self::MinKey,
            ElementType::MaxKey => Self::MaxKey,
        })
    }

    /// Appends the bytes that a document holds after the type and the name.
    pub fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Double(number) => out.extend(number.to_le_bytes()),
            Self::String(text) | Self::Code(text) | Self::Symbol(text) => {
                out.extend((text.len() as u32 + 1).to_le_bytes());
                terminated(text, out);
            }
            Self::Document(children) | Self::Array(children) => out.extend_from_slice(children.as_bytes()),
            Self::Binary(subtype, bytes) => {
                out.extend((bytes.len() as u32).to_le_bytes());
                out.push(subtype.into());
                out.extend_from_slice(bytes);
            }
            Self::Undefined | Self::Null | Self::MinKey | Self::MaxKey => {}
            Self::ObjectId(id) => out.extend(id.bytes()),
            Self::Boolean(boolean) => out.push(boolean.into()),
            Self::DateTime(number) | Self::Int64(number) => out.extend(number.to_le_bytes()),
            Self::Regex { pattern, options } => [pattern, options].iter().for_each(|text| terminated(text, out)),
            Self::DbPointer(bytes) => out.extend_from_slice(bytes),
            Self::CodeWithScope(code, scope) => {
                out.extend(((9 + code.len() + scope.as_bytes().len()) as u32).to_le_bytes());
                Self::Code(code).encode(out);
                Self::Document(scope).encode(out);
            }
            Self::Int32(number) => out.extend(number.to_le_bytes()),
            Self::Timestamp(number) => out.extend(number.to_le_bytes()),
            Self::Decimal128(number) => out.extend(number.bytes()),
        }
    }

    pub fn encoded(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.encode(&mut bytes);
        bytes
    }

    #[inline]
    pub fn kind(self) -> ElementType {
        match self {
            Self::Double(_) => ElementType::Double,
            Self::String(_) => ElementType::String,
            Self::Document(_) => ElementType::EmbeddedDocument,
            Self::Array(_) => ElementType::Array,
            Self::Binary(..) => ElementType::Binary,
            Self::Undefined => ElementType::Undefined,
            Self::ObjectId(_) => ElementType::ObjectId,
            Self::Boolean(_) => ElementType::Boolean,
            Self::DateTime(_) => ElementType::DateTime,
            Self::Null => ElementType::Null,
            Self::Regex { .. } => ElementType::RegularExpression,
            Self::DbPointer(_) => ElementType::DbPointer,
            Self::Code(_) => ElementType::JavaScriptCode,
            Self::Symbol(_) => ElementType::Symbol,
            Self::CodeWithScope(..) => ElementType::JavaScriptCodeWithScope,
            Self::Int32(_) => ElementType::Int32,
            Self::Timestamp(_) => ElementType::Timestamp,
            Self::Int64(_) => ElementType::Int64,
            Self::Decimal128(_) => ElementType::Decimal128,
            Self::MinKey => ElementType::MinKey,
            Self::MaxKey => ElementType::MaxKey,
        }
    }

    pub fn as_document(self) -> Option<&'a RawDocument> {
        if let Self::Document(document) = self { Some(document) } else { None }
    }

    pub fn as_array(self) -> Option<&'a RawDocument> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    pub fn as_str(self) -> Option<&'a str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    pub fn as_bool(self) -> Option<bool> {
        if let Self::Boolean(boolean) = self { Some(boolean) } else { None }
    }
}

fn terminated(text: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(text.as_bytes());
    out.push(0);
}
