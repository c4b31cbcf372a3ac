//! Sums, products and their like, on numbers, dates and bits.

use std::ops::{Add, BitAnd, BitOr, BitXor, Mul};

use super::prelude::*;
use crate::number::{Pair, decimal};

const WRONG_TYPE: i32 = Code::TYPE_MISMATCH.0;
/// What the operators with one numeric operand give for another type.
pub(super) const NOT_A_NUMBER: i32 = 28765;

pub(super) static OPERATORS: &[Operator] = &[
    operator("$add", ANY_NUMBER, add),
    operator("$subtract", exactly(2), subtract),
    operator("$multiply", ANY_NUMBER, multiply),
    operator("$divide", exactly(2), divide),
    operator("$mod", exactly(2), remainder),
    operator("$abs", exactly(1), |operands| unary(operands, |number| absolute(operands, number))),
    operator("$bitAnd", ANY_NUMBER, |operands| bitwise(operands, -1, i64::bitand)).commutative(),
    operator("$bitOr", ANY_NUMBER, |operands| bitwise(operands, 0, i64::bitor)).commutative(),
    operator("$bitXor", ANY_NUMBER, |operands| bitwise(operands, 0, i64::bitxor)).commutative(),
    operator("$bitNot", exactly(1), |operands| unary(operands, |number| invert(operands, number))),
    operator("$rand", Syntax::Custom(parse_rand), |_| Ok(Value::Double(fastrand::f64()).into())),
];

#[inline]
pub(super) fn unary<'a>(operands: &Operands<'a>, function: impl FnOnce(Number) -> Result<Number>) -> Outcome<'a> {
    let operand = operands.get(0)?;
    null_if_nullish!(operand);
    Ok(function(operands.number(&operand, NOT_A_NUMBER)?)?.into())
}

/// Both operands as numbers. None if one is nullish.
#[inline]
pub(super) fn two_numbers(operands: &Operands<'_>, codes: [i32; 2]) -> Result<Option<(Number, Number)>> {
    let (left, right) = (operands.get(0)?, operands.get(1)?);
    if left.is_nullish() || right.is_nullish() {
        return Ok(None);
    }
    Ok(Some((operands.number(&left, codes[0])?, operands.number(&right, codes[1])?)))
}

/// A running result that is an int32 at the end if all operands were, and it fits.
struct Total {
    number: Number,
    all_int32: bool,
}

impl Total {
    fn new(start: i64) -> Total {
        Total { number: Number::Int64(start), all_int32: true }
    }

    #[inline]
    fn apply(&mut self, operand: Number, operation: impl Fn(Number, Number) -> Number) {
        self.all_int32 &= matches!(operand, Number::Int32(_));
        self.number = operation(self.number, operand);
    }

    #[inline]
    fn finish(&self) -> Number {
        match self.number {
            Number::Int64(integer) if self.all_int32 => Number::narrowest(integer),
            number => number,
        }
    }
}

fn add<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (mut total, mut date) = (Total::new(0), None);
    for operand in operands.each() {
        let operand = operand?;
        null_if_nullish!(operand);
        match (operand.or_null(), date) {
            (Value::DateTime(_), Some(_)) => return Err(operands.error(16612, "takes at most one date")),
            (Value::DateTime(millis), None) => date = Some(shift(operands, millis, total.number, i64::checked_add)?),
            (_, Some(millis)) => {
                date = Some(shift(operands, millis, operands.number(&operand, WRONG_TYPE)?, i64::checked_add)?);
            }
            (_, None) => total.apply(operands.number(&operand, WRONG_TYPE)?, Number::add),
        }
    }
    Ok(date.map_or_else(|| total.finish().value(), Value::DateTime).into())
}

/// Moves a date by the nearest whole number of milliseconds.
fn shift(operands: &Operands<'_>, date: i64, by: Number, operation: fn(i64, i64) -> Option<i64>) -> Result<i64> {
    let by = if let Number::Double(double) = by { Number::Double(double.round()) } else { by };
    let shifted = by.coerced().and_then(|by| operation(date, by));
    shifted.ok_or_else(|| operands.error(Code::OVERFLOW.0, "gives a date that is out of range"))
}

fn subtract<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (left, right) = (operands.get(0)?, operands.get(1)?);
    null_if_nullish!(left, right);
    Ok(match (left.or_null(), right.or_null()) {
        (Value::DateTime(end), Value::DateTime(start)) => Value::Int64(end.wrapping_sub(start)),
        (Value::DateTime(date), _) => {
            Value::DateTime(shift(operands, date, operands.number(&right, WRONG_TYPE)?, i64::checked_sub)?)
        }
        _ => (operands.number(&left, WRONG_TYPE)? - operands.number(&right, WRONG_TYPE)?).value(),
    }
    .into())
}

fn multiply<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let mut total = Total::new(1);
    for operand in operands.each() {
        let operand = operand?;
        null_if_nullish!(operand);
        total.apply(operands.number(&operand, WRONG_TYPE)?, Number::mul);
    }
    Ok(total.finish().into())
}

fn divide<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    match two_numbers(operands, [WRONG_TYPE; 2])? {
        None => Ok(Evaluated::NULL),
        Some((_, divisor)) if divisor.is_zero() => Err(operands.error(Code::BAD_VALUE.0, "cannot divide by zero")),
        Some((dividend, divisor)) => Ok((dividend / divisor).into()),
    }
}

fn remainder<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let Some((dividend, divisor)) = two_numbers(operands, [16611; 2])? else { return Ok(Evaluated::NULL) };
    Ok(match dividend.pair(divisor) {
        Pair::Decimal(..) if divisor.is_zero() => return Err(operands.error(5733415, "cannot divide by zero")),
        _ if divisor.is_zero() => return Err(operands.error(16610, "cannot divide by zero")),
        Pair::Int32(a, b) => Number::narrowest(a % b),
        Pair::Int64(a, b) => Number::Int64(a.wrapping_rem(b)),
        Pair::Double(a, b) => Number::Double(a % b),
        Pair::Decimal(a, b) => Number::Decimal(decimal::remainder(a, b)),
    }
    .into())
}

fn absolute(operands: &Operands<'_>, number: Number) -> Result<Number> {
    Ok(match number {
        Number::Int32(integer) => Number::narrowest(i64::from(integer).abs()),
        Number::Int64(integer) => {
            Number::Int64(integer.checked_abs().ok_or_else(|| operands.error(28680, "overflows on the least int64"))?)
        }
        Number::Double(double) => Number::Double(double.abs()),
        Number::Decimal(number) => Number::Decimal(decimal::absolute(number)),
    })
}

fn bitwise<'a>(operands: &Operands<'a>, neutral: i64, operation: fn(i64, i64) -> i64) -> Outcome<'a> {
    let mut result = Number::narrowest(neutral);
    for operand in operands.each() {
        let operand = operand?;
        null_if_nullish!(operand);
        result = match operand.number().map(|number| result.pair(number)) {
            Some(Pair::Int32(a, b)) => Number::narrowest(operation(a, b)),
            Some(Pair::Int64(a, b)) => Number::Int64(operation(a, b)),
            _ => return Err(operands.expected(WRONG_TYPE, "an int or a long", &operand)),
        };
    }
    Ok(result.into())
}

fn invert(operands: &Operands<'_>, number: Number) -> Result<Number> {
    match number {
        Number::Int32(integer) => Ok(Number::Int32(!integer)),
        Number::Int64(integer) => Ok(Number::Int64(!integer)),
        _ => Err(operands.expected(WRONG_TYPE, "an int or a long", &number.into())),
    }
}

fn parse_rand(_: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    match spec {
        Value::Document(none) | Value::Array(none) if none.is_empty() => Ok(operator.call(Vec::new())),
        Value::Document(_) | Value::Array(_) => Err(operator.error(3040501, "takes no arguments")),
        _ => Err(operator.error(10065, "takes an empty object")),
    }
}
