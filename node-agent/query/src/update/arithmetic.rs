//! Sums in the wider of two number types.

use bson::Decimal128;

use crate::raw::Field;
use crate::{Code, Error, Result, Value};

#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Int32(i32),
    Int64(i64),
    Double(f64),
    Decimal(Decimal128),
}

impl Number {
    pub(super) fn of(field: &Field<'_>) -> Result<Number> {
        match field.value() {
            Value::Int32(number) => Ok(Number::Int32(number)),
            Value::Int64(number) => Ok(Number::Int64(number)),
            Value::Double(number) => Ok(Number::Double(number)),
            Value::Decimal128(number) => Ok(Number::Decimal(number)),
            _ => {
                let message = format!("$inc needs numbers, but '{}' is of type {:?}", field.name(), field.kind());
                Err(Error::new(Code::TYPE_MISMATCH, message))
            }
        }
    }

    /// None if an int64 overflows. An int32 widens instead.
    pub(super) fn checked_add(self, other: Number) -> Option<Number> {
        use Number::{Decimal, Double, Int32, Int64};
        match (self, other) {
            (Decimal(_), _) | (_, Decimal(_)) => {
                let mut context = dec::Context::<dec::Decimal128>::default();
                // The two libraries lay out their bytes differently, so they meet in text.
                let a = context.parse(self.decimal_text()).ok()?;
                let b = context.parse(other.decimal_text()).ok()?;
                context.add(a, b).to_string().parse().ok().map(Decimal)
            }
            (Int32(a), Int32(b)) => Some(a.checked_add(b).map_or(Int64(i64::from(a) + i64::from(b)), Int32)),
            (Int32(a), _) => Int64(a.into()).checked_add(other),
            (_, Int32(b)) => self.checked_add(Int64(b.into())),
            (Int64(a), Int64(b)) => a.checked_add(b).map(Int64),
            (Int64(a), Double(b)) | (Double(b), Int64(a)) => Some(Double(a as f64 + b)),
            (Double(a), Double(b)) => Some(Double(a + b)),
        }
    }

    fn decimal_text(self) -> String {
        match self {
            Number::Int32(number) => number.to_string(),
            Number::Int64(number) => number.to_string(),
            Number::Double(number) if number == 0.0 => number.to_string(),
            // MongoDB keeps 15 digits of a double.
            Number::Double(number) => format!("{number:.14e}"),
            Number::Decimal(number) => number.to_string(),
        }
    }

    pub(super) fn as_bson(self) -> Value<'static> {
        match self {
            Number::Int32(number) => Value::Int32(number),
            Number::Int64(number) => Value::Int64(number),
            Number::Double(number) => Value::Double(number),
            Number::Decimal(number) => Value::Decimal128(number),
        }
    }
}
