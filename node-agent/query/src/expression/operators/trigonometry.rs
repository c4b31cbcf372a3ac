//! Circular and hyperbolic functions.

use std::f64::consts::PI;
use std::ops::RangeInclusive;

use super::arithmetic::unary;
use super::powers::real;
use super::prelude::*;
use crate::number::wide::{MAX_ANGLE_DIGITS, Wide};
use crate::number::{Decimal, Pair, decimal};

const UNIT: RangeInclusive<f64> = -1.0..=1.0;
const ALL: RangeInclusive<f64> = f64::NEG_INFINITY..=f64::INFINITY;
const OUT_OF_DOMAIN: i32 = 50989;

pub(super) static OPERATORS: &[Operator] = &[
    operator("$sin", exactly(1), |operands| of_angle(operands, f64::sin, Wide::sin)),
    operator("$cos", exactly(1), |operands| of_angle(operands, f64::cos, Wide::cos)),
    operator("$tan", exactly(1), |operands| of_angle(operands, f64::tan, Wide::tan)),
    operator("$asin", exactly(1), |operands| within(operands, UNIT, f64::asin, Wide::asin)),
    operator("$acos", exactly(1), |operands| within(operands, UNIT, f64::acos, Wide::acos)),
    operator("$atan", exactly(1), |operands| within(operands, ALL, f64::atan, Wide::atan)),
    operator("$atan2", exactly(2), atan2),
    operator("$sinh", exactly(1), |operands| within(operands, ALL, f64::sinh, Wide::sinh)),
    operator("$cosh", exactly(1), |operands| within(operands, ALL, f64::cosh, Wide::cosh)),
    operator("$tanh", exactly(1), |operands| within(operands, ALL, f64::tanh, Wide::tanh)),
    operator("$asinh", exactly(1), |operands| within(operands, ALL, asinh, Wide::asinh)),
    operator("$acosh", exactly(1), |operands| within(operands, 1.0..=f64::INFINITY, acosh, Wide::acosh)),
    operator("$atanh", exactly(1), |operands| within(operands, UNIT, atanh, Wide::atanh)),
    operator("$degreesToRadians", exactly(1), |operands| {
        scale(operands, PI / 180.0, || decimal_pi() / Decimal::from(180))
    }),
    operator("$radiansToDegrees", exactly(1), |operands| {
        scale(operands, 180.0 / PI, || Decimal::from(180) / decimal_pi())
    }),
];

fn inexact(number: Number, of_double: fn(f64) -> f64, of_decimal: fn(Wide) -> Wide) -> Number {
    match real(number, of_double, of_decimal) {
        Number::Decimal(result) => Number::Decimal(decimal::padded(result)),
        result => result,
    }
}

fn within<'a>(
    operands: &Operands<'a>,
    domain: RangeInclusive<f64>,
    of_double: fn(f64) -> f64,
    of_decimal: fn(Wide) -> Wide,
) -> Outcome<'a> {
    unary(operands, |number| {
        let [to_start, to_end] = [domain.start(), domain.end()].map(|end| compare(number.value(), Value::Double(*end)));
        if !number.is_nan() && (to_start.is_lt() || to_end.is_gt()) {
            return Err(operands.error(OUT_OF_DOMAIN, format_args!("takes numbers in {domain:?}")));
        }
        Ok(inexact(number, of_double, of_decimal))
    })
}

fn of_angle<'a>(operands: &Operands<'a>, of_double: fn(f64) -> f64, of_decimal: fn(Wide) -> Wide) -> Outcome<'a> {
    unary(operands, |angle| match angle {
        _ if angle.is_nan() => Ok(angle),
        _ if !angle.is_finite() => Err(operands.error(OUT_OF_DOMAIN, "needs a finite angle")),
        Number::Decimal(angle) if Wide::from(angle).magnitude() > MAX_ANGLE_DIGITS => {
            Err(Error::unsupported(format_args!("a decimal angle of 1E+{MAX_ANGLE_DIGITS} or more")))
        }
        _ => Ok(inexact(angle, of_double, of_decimal)),
    })
}

fn atan2<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let y = operands.get(0)?;
    null_if_nullish!(y);
    let (y, x) = (operands.number(&y, 51044)?, operands.get(1)?);
    null_if_nullish!(x);
    let x = operands.number(&x, 51045)?;
    Ok(match y.pair(x) {
        Pair::Decimal(y, x) => Number::Decimal(Wide::from(y).atan2(x.into()).rounded()),
        _ => Number::Double(y.to_f64().atan2(x.to_f64())),
    }
    .into())
}

fn scale<'a>(operands: &Operands<'a>, for_double: f64, for_decimal: fn() -> Decimal) -> Outcome<'a> {
    unary(operands, |angle| match angle {
        Number::Decimal(angle) => Ok(Number::Decimal(angle * for_decimal())),
        _ => Ok(Number::Double(angle.to_f64() * for_double)),
    })
}

fn decimal_pi() -> Decimal {
    decimal::from_parts(false, 3_141_592_653_589_793_238_462_643_383_279_503, -33)
}

// Rust's own inverse hyperbolic functions often differ from C's in the last digit. These forms agree with C's.

/// From here on, `x * x + 1` equals `x * x`.
const LARGE: f64 = (1 << 28) as f64;

fn asinh(number: f64) -> f64 {
    let magnitude = match number.abs() {
        x if x > LARGE => x.ln() + std::f64::consts::LN_2,
        x if x > 2.0 => (2.0 * x + 1.0 / ((x * x + 1.0).sqrt() + x)).ln(),
        x => (x + x * x / (1.0 + (1.0 + x * x).sqrt())).ln_1p(),
    };
    magnitude.copysign(number)
}

fn acosh(x: f64) -> f64 {
    match x - 1.0 {
        _ if x >= LARGE => x.ln() + std::f64::consts::LN_2,
        _ if x > 2.0 => (2.0 * x - 1.0 / (x + (x * x - 1.0).sqrt())).ln(),
        excess => (excess + (2.0 * excess + excess * excess).sqrt()).ln_1p(),
    }
}

fn atanh(number: f64) -> f64 {
    let x = number.abs();
    let ratio = if x < 0.5 { 2.0 * x + 2.0 * x * x / (1.0 - x) } else { 2.0 * x / (1.0 - x) };
    (0.5 * ratio.ln_1p()).copysign(number)
}
