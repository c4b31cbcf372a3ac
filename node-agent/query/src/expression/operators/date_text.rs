//! Dates to and from strings.

use super::date_operands::{NOT_A_DATE, TIMEZONE, instant, zone, zoned};
use super::prelude::*;
use crate::expression::calendar::{self, ISO_FORMAT, PARSED_SPECIFIERS, PRINTED_SPECIFIERS};

const FORMAT: (&str, i32) = ("format", OPTIONAL);
const ON_NULL: (&str, i32) = ("onNull", OPTIONAL);

pub(super) static OPERATORS: &[Operator] = &[
    zoned("$dateToString", named(18629, 18534, &[("date", 18628), FORMAT, ON_NULL, TIMEZONE]), to_string),
    zoned(
        "$dateFromString",
        named(40540, 40541, &[("dateString", 40542), FORMAT, ON_NULL, ("onError", OPTIONAL), TIMEZONE]),
        from_string,
    ),
];

/// None if it is nullish or not given.
fn checked<'v>(
    operands: &Operands<'_>,
    format: &'v Evaluated<'_>,
    code: i32,
    specifiers: &str,
) -> Result<Option<&'v str>> {
    if format.is_nullish() {
        return Ok(None);
    }
    let format = operands.string(format, code)?;
    calendar::check_format(format, specifiers).map(|()| Some(format))
}

fn to_string<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (date, format) = (operands.get(0)?, operands.get(1)?);
    let (format, zone) = (checked(operands, &format, 18533, PRINTED_SPECIFIERS)?, zone(operands)?);
    if date.is_nullish() {
        return Ok(operands.optional(2)?.unwrap_or(Evaluated::NULL));
    }
    let Some(zone) = zone.filter(|_| format.is_some() || !operands.has(1)) else { return Ok(Evaluated::NULL) };
    let format = format.unwrap_or(if zone.is_utc() { ISO_FORMAT } else { ISO_FORMAT.trim_end_matches('Z') });
    Ok(calendar::format(format, instant(operands, &date, NOT_A_DATE)?, &zone)?.into())
}

fn from_string<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (input, format) = (operands.get(0)?, operands.get(1)?);
    let (format, zone) = (checked(operands, &format, 40684, PARSED_SPECIFIERS)?, zone(operands)?);
    if input.is_nullish() {
        return Ok(operands.optional(2)?.unwrap_or(Evaluated::NULL));
    }
    let date = operands.string(&input, Code::CONVERSION_FAILURE.0).and_then(|text| {
        let zone = zone.filter(|_| format.is_some() || !operands.has(1));
        zone.map_or(Ok(Value::Null), |zone| calendar::parse(text, format, &zone).map(Value::DateTime))
    });
    match date {
        Err(_) if operands.has(3) => operands.get(3),
        date => Ok(date?.into()),
    }
}
