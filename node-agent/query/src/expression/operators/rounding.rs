//! Rounding to whole numbers and to decimal places.

use dec::Rounding;

use super::arithmetic::unary;
use super::prelude::*;
use crate::number::{Decimal, decimal};

pub(super) static OPERATORS: &[Operator] = &[
    operator("$ceil", exactly(1), |operands| whole(operands, f64::ceil, Rounding::Ceiling)),
    operator("$floor", exactly(1), |operands| whole(operands, f64::floor, Rounding::Floor)),
    operator("$round", between(1, 2), |operands| to_places(operands, f64::round_ties_even, Rounding::HalfEven)),
    operator("$trunc", between(1, 2), |operands| to_places(operands, f64::trunc, Rounding::Down)),
];

fn whole<'a>(operands: &Operands<'a>, round: fn(f64) -> f64, rounding: Rounding) -> Outcome<'a> {
    unary(operands, |number| {
        Ok(match number {
            Number::Double(double) => Number::Double(round(double)),
            Number::Decimal(decimal) => Number::Decimal(quantize(decimal, 0, rounding)),
            integer => integer,
        })
    })
}

/// NaN if the result would have more than 34 digits.
fn quantize(number: Decimal, places: i32, rounding: Rounding) -> Decimal {
    decimal::context(rounding).quantize(number, decimal::from_parts(false, 1, -places))
}

fn to_places<'a>(operands: &Operands<'a>, round: fn(f64) -> f64, rounding: Rounding) -> Outcome<'a> {
    let operand = operands.get(0)?;
    null_if_nullish!(operand);
    let number = operands.number(&operand, 51081)?;
    let places = operands.optional(1)?.unwrap_or(Value::Int32(0).into());
    null_if_nullish!(places);
    let places = read_places(operands, &places)?;
    let rounded = |exact| Some(quantize(exact, places, rounding)).filter(Decimal::is_finite);
    Ok(match number {
        Number::Int32(_) | Number::Int64(_) if places >= 0 => number,
        Number::Int32(_) | Number::Int64(_) => {
            let integer = rounded(number.decimal()).and_then(|rounded| Number::Decimal(rounded).to_i64());
            let integer = integer.ok_or_else(|| operands.error(51080, "overflows an int64"))?;
            if matches!(number, Number::Int32(_)) { Number::narrowest(integer) } else { Number::Int64(integer) }
        }
        Number::Double(double) if places == 0 => Number::Double(round(double)),
        Number::Double(double) => Number::Double(
            by_scaling(double, places, round)
                .unwrap_or_else(|| rounded(decimal::from_f64(double)).map_or(double, decimal::to_f64)),
        ),
        Number::Decimal(number) => Number::Decimal(rounded(number).unwrap_or_else(|| decimal::padded(number))),
    }
    .into())
}

/// Much faster than decimals. None if the error of scaling could change the result.
fn by_scaling(number: f64, places: i32, round: fn(f64) -> f64) -> Option<f64> {
    let scale = 10u64.checked_pow(places.try_into().ok()?)? as f64;
    let scaled = number * scale;
    (round(scaled.next_down()) == round(scaled.next_up())).then(|| round(scaled) / scale)
}

fn read_places(operands: &Operands<'_>, places: &Evaluated<'_>) -> Result<i32> {
    operands.coerced(places, 16004)?;
    match operands.int32(places, 51082)? {
        places @ -20..=100 => Ok(places),
        places => Err(operands.error(51083, format_args!("takes -20 to 100 places, not {places}"))),
    }
}
