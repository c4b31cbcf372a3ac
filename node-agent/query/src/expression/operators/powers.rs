//! Powers, roots and logarithms.

use super::arithmetic::{two_numbers, unary};
use super::prelude::*;
use crate::number::wide::Wide;
use crate::number::{Decimal, Pair, decimal};

pub(super) static OPERATORS: &[Operator] = &[
    operator("$pow", exactly(2), power),
    operator("$exp", exactly(1), |operands| unary(operands, |number| Ok(real(number, f64::exp, Wide::exp)))),
    operator("$sqrt", exactly(1), square_root),
    operator("$ln", exactly(1), |operands| {
        unary(operands, |number| Ok(real(positive(operands, number, 28766)?, f64::ln, Wide::ln)))
    }),
    operator("$log10", exactly(1), |operands| {
        unary(operands, |number| Ok(real(positive(operands, number, 28761)?, f64::log10, Wide::log10)))
    }),
    operator("$log", exactly(2), logarithm),
];

/// Applies a function to a decimal as a decimal, and to other numbers as doubles.
pub(super) fn real(number: Number, of_double: fn(f64) -> f64, of_decimal: fn(Wide) -> Wide) -> Number {
    match number {
        Number::Decimal(decimal) => Number::Decimal(of_decimal(decimal.into()).rounded()),
        _ => Number::Double(of_double(number.to_f64())),
    }
}

fn is_negative(number: Number) -> bool {
    !number.is_nan() && compare(number.value(), Value::Int32(0)).is_lt()
}

/// Lets NaN pass.
fn positive(operands: &Operands<'_>, number: Number, code: i32) -> Result<Number> {
    if number.is_zero() || is_negative(number) {
        Err(operands.error(code, "needs a positive number"))
    } else {
        Ok(number)
    }
}

fn square_root<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    unary(operands, |number| match is_negative(number) {
        true => Err(operands.error(28714, "cannot take a negative number")),
        false => Ok(real(number, f64::sqrt, Wide::sqrt)),
    })
}

fn logarithm<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let Some((number, base)) = two_numbers(operands, [28756, 28757])? else { return Ok(Evaluated::NULL) };
    let ln = |decimal: Decimal| Wide::from(decimal).ln().rounded();
    if let Pair::Decimal(number, base) = number.pair(base)
        && number > Decimal::ZERO
        && base > Decimal::ZERO
        && base != Decimal::ONE
    {
        return Ok(Number::Decimal(ln(number) / ln(base)).into());
    }
    let number = positive(operands, Number::Double(number.to_f64()), 28758)?.to_f64();
    match base.to_f64() {
        base if base <= 0.0 || base == 1.0 => Err(operands.error(28759, "needs a positive base other than 1")),
        base => Ok(Value::Double(number.ln() / base.ln()).into()),
    }
}

fn power<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let Some((base, exponent)) = two_numbers(operands, [28762, 28763])? else { return Ok(Evaluated::NULL) };
    if base.is_zero() && is_negative(exponent) {
        return Err(operands.error(28764, "cannot raise zero to a negative power"));
    }
    let exact = match base.pair(exponent) {
        Pair::Int32(base, exponent) => integer_power(base, exponent).map(Number::narrowest),
        Pair::Int64(base, exponent) => integer_power(base, exponent).map(Number::Int64),
        Pair::Double(..) => None,
        Pair::Decimal(base, exponent) => Some(Number::Decimal(decimal_power(base, exponent))),
    };
    Ok(exact.unwrap_or_else(|| Number::Double(base.to_f64().powf(exponent.to_f64()))).into())
}

/// None if the result is no int64.
fn integer_power(base: i64, exponent: i64) -> Option<i64> {
    match base {
        -1..=1 if exponent != 0 => Some(if exponent % 2 == 0 { base.abs() } else { base }),
        _ => base.checked_pow(exponent.try_into().ok()?),
    }
}

fn decimal_power(base: Decimal, exponent: Decimal) -> Decimal {
    let is_one = exponent.is_zero() || base == Decimal::ONE || (-base == Decimal::ONE && exponent.is_infinite());
    match if is_one { Decimal::ONE } else { Wide::from(base).pow(exponent.into()).rounded() } {
        zero if zero.is_zero() => decimal::from_parts(zero.is_signed(), 0, -decimal::EXPONENT_BIAS),
        power => decimal::padded(power),
    }
}
