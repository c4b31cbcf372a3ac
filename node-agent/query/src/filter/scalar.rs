//! Compares the common types as a document holds them, without checking text or building a `Value`.
//!
//! Each answer is that of `compare`. None leaves the question to it: for NaN, mixed types and rare ones.

use std::cmp::Ordering;

use ballast_control::value::are_same_bytes;
use bson::spec::ElementType;

use crate::{Field, OwnedValue, Value};

#[derive(Clone, Copy)]
pub(super) enum Scalar<'a> {
    Text(&'a [u8]),
    Integer(i64),
    Double(f64),
    DateTime(i64),
    ObjectId(&'a [u8; 12]),
    Boolean(bool),
}

impl<'a> Scalar<'a> {
    #[inline(always)]
    pub(super) fn of(field: Field<'a>) -> Option<Self> {
        let bytes = field.value_bytes();
        Some(match field.kind() {
            ElementType::String => Self::Text(bytes.get(4..)?.split_last()?.1),
            ElementType::Int32 => Self::Integer(i32::from_le_bytes(*bytes.first_chunk()?).into()),
            ElementType::Int64 => Self::Integer(i64::from_le_bytes(*bytes.first_chunk()?)),
            ElementType::Double => Self::Double(f64::from_le_bytes(*bytes.first_chunk()?)),
            ElementType::DateTime => Self::DateTime(i64::from_le_bytes(*bytes.first_chunk()?)),
            ElementType::ObjectId => Self::ObjectId(bytes.first_chunk()?),
            ElementType::Boolean => Self::Boolean(*bytes.first()? != 0),
            _ => return None,
        })
    }

    #[inline(always)]
    pub(super) fn compare(self, operand: &OwnedValue) -> Option<Ordering> {
        if let Self::Text(text) = self {
            return Some(text.cmp(operand.text()?.as_bytes()));
        }
        // A double cannot hold every larger integer.
        let exactly = |integer: i64| (integer.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS).then_some(integer as f64);
        match (self, operand.fixed()?) {
            (Self::Integer(a), &Value::Int32(b)) => Some(a.cmp(&b.into())),
            (Self::Integer(a), Value::Int64(b)) | (Self::DateTime(a), Value::DateTime(b)) => Some(a.cmp(b)),
            (Self::Integer(a), Value::Double(b)) => exactly(a)?.partial_cmp(b),
            (Self::Double(a), &Value::Int32(b)) => a.partial_cmp(&b.into()),
            (Self::Double(a), &Value::Int64(b)) => a.partial_cmp(&exactly(b)?),
            (Self::Double(a), Value::Double(b)) => a.partial_cmp(b),
            (Self::ObjectId(a), Value::ObjectId(b)) => Some(a.cmp(&b.bytes())),
            (Self::Boolean(a), Value::Boolean(b)) => Some(a.cmp(b)),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn equals(self, operand: &OwnedValue) -> Option<bool> {
        match self {
            Self::Text(text) => Some(are_same_bytes(text, operand.text()?.as_bytes())),
            _ => self.compare(operand).map(Ordering::is_eq),
        }
    }
}
