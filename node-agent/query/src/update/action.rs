//! What each operator does to the value at its path.

use std::fmt;

use bson::RawDocument;

use super::arrays::ArrayAction;
use super::rename;
use super::rewrite::Occasion;
use crate::document::next_timestamp;
use crate::error::bad_value;
use crate::expression::{Evaluated, type_name};
use crate::number::Number;
use crate::path::Path;
use crate::{Code, Error, Field, OwnedValue, Result, Value, compare};

#[derive(Clone, Debug)]
pub(super) enum Action {
    Set(OwnedValue),
    SetOnInsert(OwnedValue),
    /// An equality of an upsert's filter.
    Copy(OwnedValue),
    Unset,
    Arithmetic(Arithmetic, Number),
    Min(OwnedValue),
    Max(OwnedValue),
    /// Takes the value that the old document has at this path.
    Rename(Path),
    CurrentDate(i64),
    CurrentTimestamp,
    Bit(Vec<(Bitwise, Number)>),
    Array(Box<ArrayAction>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Arithmetic {
    Add,
    Multiply,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Bitwise {
    And,
    Or,
    Xor,
}

pub(super) enum Effect<'a> {
    /// MongoDB does not count the document as modified.
    Keep,
    Remove,
    Set(Evaluated<'a>),
    /// Adds to the end of an array that has elements.
    Append(&'a [OwnedValue]),
}

impl Action {
    /// The value for a field that does not exist. None if it stays missing.
    pub(super) fn create<'a>(&'a self, document: &'a RawDocument, occasion: Occasion) -> Result<Option<Evaluated<'a>>> {
        let value = match self {
            Action::SetOnInsert(_) if occasion == Occasion::Update => None,
            Action::Set(value) | Action::SetOnInsert(value) | Action::Copy(value) => Some(value.value()),
            Action::Min(value) | Action::Max(value) => Some(value.value()),
            Action::Unset => None,
            Action::Arithmetic(Arithmetic::Add, number) => Some(number.value()),
            Action::Arithmetic(Arithmetic::Multiply, number) => Some((*number * Number::Int32(0)).value()),
            Action::Rename(source) => rename::source(document, source)?,
            Action::CurrentDate(millis) => Some(Value::DateTime(*millis)),
            Action::CurrentTimestamp => Some(Value::Timestamp(next_timestamp())),
            Action::Bit(steps) => apply_bitwise(Value::Int32(0), steps),
            Action::Array(action) => return Ok(action.create().map(Evaluated::Owned)),
        };
        Ok(value.map(Evaluated::Borrowed))
    }

    /// Whether `create` gives a value.
    pub(super) fn gives_a_value(&self, document: &RawDocument, occasion: Occasion) -> Result<bool> {
        Ok(match self {
            Action::Unset => false,
            Action::SetOnInsert(_) => occasion == Occasion::Insert,
            Action::Rename(source) => rename::source(document, source)?.is_some(),
            Action::Array(action) => matches!(**action, ArrayAction::Push(_) | ArrayAction::AddToSet(..)),
            _ => true,
        })
    }

    /// `path` is that of the field, for errors.
    pub(super) fn update<'a>(
        &'a self,
        field: &Field<'_>,
        path: &str,
        document: &'a RawDocument,
        occasion: Occasion,
    ) -> Result<Effect<'a>> {
        let old = field.value();
        let mistyped = |code, operator: &dyn fmt::Display| {
            Error::new(code, format!("{operator} cannot apply to '{path}', of type {}", type_name(field.kind())))
        };
        let new = match self {
            Action::Unset => return Ok(Effect::Remove),
            Action::Array(action) => {
                let code = if let ArrayAction::Pop { .. } = **action { Code::TYPE_MISMATCH } else { Code::BAD_VALUE };
                return action.update(field.array().ok_or_else(|| mistyped(code, &"an array operator"))?);
            }
            Action::Set(new) | Action::SetOnInsert(new) if is_identical(new.value(), old) => None,
            Action::Min(new) if compare(new.value(), old).is_ge() => None,
            Action::Max(new) if compare(new.value(), old).is_le() => None,
            Action::Arithmetic(operation, operand) => {
                let number = Number::of(old).ok_or_else(|| mistyped(Code::TYPE_MISMATCH, operation))?;
                let new = match operation {
                    Arithmetic::Add => operand.checked_add(number),
                    Arithmetic::Multiply => operand.checked_mul(number),
                };
                let new = new.ok_or_else(|| bad_value(format!("{operation} would overflow the int64 at '{path}'")))?;
                let is_same = new.value().kind() == old.kind() && !new.is_nan() && compare(new.value(), old).is_eq();
                (!is_same).then(|| new.value().into())
            }
            Action::Bit(steps) => {
                let new = apply_bitwise(old, steps).ok_or_else(|| mistyped(Code::BAD_VALUE, &"$bit"))?;
                (new != old).then(|| new.into())
            }
            _ => self.create(document, occasion)?,
        };
        Ok(new.map_or(Effect::Keep, Effect::Set))
    }

    /// Whether it is an error that the path cannot exist, though the action would leave it missing.
    pub(super) fn needs_viable_path(&self) -> bool {
        matches!(self, Action::Array(_))
    }
}

impl From<ArrayAction> for Action {
    fn from(action: ArrayAction) -> Action {
        Action::Array(Box::new(action))
    }
}

/// Whether two values have the same type and bytes.
fn is_identical(a: Value<'_>, b: Value<'_>) -> bool {
    match (a, b) {
        (Value::Double(a), Value::Double(b)) => a.to_bits() == b.to_bits(),
        _ => a == b,
    }
}

/// None unless the value is an integer.
fn apply_bitwise(value: Value<'_>, steps: &[(Bitwise, Number)]) -> Option<Value<'static>> {
    let (mut bits, mut is_long) = match value {
        Value::Int32(bits) => (bits.into(), false),
        Value::Int64(bits) => (bits, true),
        _ => return None,
    };
    for &(operation, operand) in steps {
        is_long |= matches!(operand, Number::Int64(_));
        match operation {
            Bitwise::And => bits &= operand.to_i64()?,
            Bitwise::Or => bits |= operand.to_i64()?,
            Bitwise::Xor => bits ^= operand.to_i64()?,
        }
    }
    Some(if is_long { Value::Int64(bits) } else { Value::Int32(bits as i32) })
}

impl fmt::Display for Arithmetic {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if *self == Arithmetic::Add { "$inc" } else { "$mul" })
    }
}
