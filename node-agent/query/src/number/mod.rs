//! Arithmetic across the four number types.

pub(crate) mod decimal;
mod statistics;
mod sum;
#[cfg(test)]
mod tests;
pub(crate) mod wide;

use std::ops::{Add, Div, Mul, Sub};

use dec::Rounding;

use crate::Value;
pub use decimal::Decimal;
pub use statistics::{Deviation, percentile};
pub use sum::Sum;

/// A result has the wider of its operands' types. An int32 that overflows becomes an int64, and that a double.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Int32(i32),
    Int64(i64),
    Double(f64),
    Decimal(Decimal),
}

/// Two numbers in the wider of their types.
#[derive(Clone, Copy)]
pub(crate) enum Pair {
    Int32(i64, i64),
    Int64(i64, i64),
    Double(f64, f64),
    Decimal(Decimal, Decimal),
}

impl Number {
    #[inline]
    pub fn of(value: Value<'_>) -> Option<Number> {
        match value {
            Value::Int32(number) => Some(Number::Int32(number)),
            Value::Int64(number) => Some(Number::Int64(number)),
            Value::Double(number) => Some(Number::Double(number)),
            Value::Decimal128(number) => Some(Number::Decimal(decimal::from_bson(number))),
            _ => None,
        }
    }

    /// An int32 if it fits.
    #[inline]
    pub fn narrowest(integer: i64) -> Number {
        i32::try_from(integer).map_or(Number::Int64(integer), Number::Int32)
    }

    #[inline]
    pub fn value(self) -> Value<'static> {
        match self {
            Number::Int32(number) => Value::Int32(number),
            Number::Int64(number) => Value::Int64(number),
            Number::Double(number) => Value::Double(number),
            Number::Decimal(number) => Value::Decimal128(decimal::to_bson(number)),
        }
    }

    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Number::Int32(number) => number.into(),
            Number::Int64(number) => number as f64,
            Number::Double(number) => number,
            Number::Decimal(number) => decimal::to_f64(number),
        }
    }

    /// A double keeps 15 digits.
    pub fn to_decimal(self) -> Number {
        Number::Decimal(self.decimal())
    }

    pub(crate) fn decimal(self) -> Decimal {
        match self {
            Number::Int32(number) => number.into(),
            Number::Int64(number) => decimal::from_integer(number.into()),
            Number::Double(number) => decimal::from_f64_rounded(number),
            Number::Decimal(number) => number,
        }
    }

    /// None unless the number is whole and in range.
    #[inline]
    pub fn to_i64(self) -> Option<i64> {
        self.truncated().filter(|&whole| match self {
            Number::Int32(_) | Number::Int64(_) => true,
            Number::Double(number) => number == whole as f64,
            Number::Decimal(number) => number == decimal::from_integer(whole.into()),
        })
    }

    /// None unless the number is whole and in range.
    #[inline]
    pub fn to_i32(self) -> Option<i32> {
        self.to_i64()?.try_into().ok()
    }

    /// Rounds toward zero. None for NaN, and out of range.
    #[inline]
    pub fn truncated(self) -> Option<i64> {
        match self {
            Number::Int32(number) => Some(number.into()),
            Number::Int64(number) => Some(number),
            Number::Double(number) => (i64::MIN as f64..i64::MAX as f64).contains(&number).then_some(number as i64),
            Number::Decimal(number) => decimal::to_i64(number, Rounding::Down),
        }
    }

    /// The integer that MongoDB takes where it is lenient: a double is truncated, and a decimal rounded.
    pub(crate) fn coerced(self) -> Option<i64> {
        match self {
            Number::Decimal(number) => decimal::to_i64(number, Rounding::HalfEven),
            _ => self.truncated(),
        }
    }

    pub fn is_nan(self) -> bool {
        match self {
            Number::Decimal(number) => number.is_nan(),
            _ => self.to_f64().is_nan(),
        }
    }

    #[inline]
    pub fn is_zero(self) -> bool {
        match self {
            Number::Decimal(number) => number.is_zero(),
            _ => self.to_f64() == 0.0,
        }
    }

    pub fn is_finite(self) -> bool {
        match self {
            Number::Decimal(number) => number.is_finite(),
            _ => self.to_f64().is_finite(),
        }
    }

    /// None if an int64 overflows.
    #[inline]
    pub fn checked_add(self, other: Number) -> Option<Number> {
        self.combine(other, i64::checked_add, f64::add, Decimal::add)
    }

    /// None if an int64 overflows.
    #[inline]
    pub fn checked_mul(self, other: Number) -> Option<Number> {
        self.combine(other, i64::checked_mul, f64::mul, Decimal::mul)
    }

    #[inline]
    pub(crate) fn pair(self, other: Number) -> Pair {
        match (self, other) {
            (Number::Int32(a), Number::Int32(b)) => Pair::Int32(a.into(), b.into()),
            (Number::Int32(a), Number::Int64(b)) => Pair::Int64(a.into(), b),
            (Number::Int64(a), Number::Int32(b)) => Pair::Int64(a, b.into()),
            (Number::Int64(a), Number::Int64(b)) => Pair::Int64(a, b),
            (Number::Decimal(_), _) | (_, Number::Decimal(_)) => Pair::Decimal(self.decimal(), other.decimal()),
            _ => Pair::Double(self.to_f64(), other.to_f64()),
        }
    }

    #[inline]
    fn combine(
        self,
        other: Number,
        integers: impl Fn(i64, i64) -> Option<i64>,
        doubles: impl Fn(f64, f64) -> f64,
        decimals: impl Fn(Decimal, Decimal) -> Decimal,
    ) -> Option<Number> {
        match self.pair(other) {
            Pair::Int32(a, b) => integers(a, b).map(Number::narrowest),
            Pair::Int64(a, b) => integers(a, b).map(Number::Int64),
            Pair::Double(a, b) => Some(Number::Double(doubles(a, b))),
            Pair::Decimal(a, b) => Some(Number::Decimal(decimals(a, b))),
        }
    }
}

impl Add for Number {
    type Output = Number;

    #[inline]
    fn add(self, other: Number) -> Number {
        self.checked_add(other).unwrap_or_else(|| Number::Double(self.to_f64() + other.to_f64()))
    }
}

impl Sub for Number {
    type Output = Number;

    #[inline]
    fn sub(self, other: Number) -> Number {
        let exact = self.combine(other, i64::checked_sub, f64::sub, Decimal::sub);
        exact.unwrap_or_else(|| Number::Double(self.to_f64() - other.to_f64()))
    }
}

impl Mul for Number {
    type Output = Number;

    #[inline]
    fn mul(self, other: Number) -> Number {
        self.checked_mul(other).unwrap_or_else(|| Number::Double(self.to_f64() * other.to_f64()))
    }
}

impl Div for Number {
    type Output = Number;

    /// Gives a double or a decimal, so dividing by zero gives an infinity or NaN.
    #[inline]
    fn div(self, other: Number) -> Number {
        match self.pair(other) {
            Pair::Decimal(a, b) => Number::Decimal(a / b),
            _ => Number::Double(self.to_f64() / other.to_f64()),
        }
    }
}
