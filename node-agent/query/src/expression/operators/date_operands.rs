//! The operands that date operators share.

use std::borrow::Cow;

use super::prelude::*;
use crate::expression::calendar::{SECOND, Zone};

/// Always an operator's last argument.
pub(super) const TIMEZONE: (&str, i32) = ("timezone", OPTIONAL);
/// What most operators give for a value that holds no date.
pub(super) const NOT_A_DATE: i32 = 16006;

/// An operator whose last operand is a time zone. A constant zone is looked up once.
pub(super) const fn zoned(name: &'static str, syntax: Syntax, evaluate: Evaluate) -> Operator {
    operator(name, syntax, evaluate).prepared_by(prepare_zone)
}

pub(super) fn prepare_zone(call: &mut Call) -> Result<()> {
    if !call.is_fixed() && call.operands.last().is_some_and(Node::is_fixed) {
        let zone = call.ahead(|operands| Ok(zone(operands)?.map(Cow::into_owned)))?;
        call.prepared = zone.map_or(Prepared::Nothing, Prepared::Zone);
    }
    Ok(())
}

/// None if it is given, but nullish.
pub(super) fn zone<'a>(operands: &Operands<'a>) -> Result<Option<Cow<'a, Zone>>> {
    zone_or(operands, 40517)
}

pub(super) fn zone_or<'a>(operands: &Operands<'a>, not_string: i32) -> Result<Option<Cow<'a, Zone>>> {
    if let Prepared::Zone(zone) = operands.prepared() {
        return Ok(Some(Cow::Borrowed(zone)));
    }
    Ok(match operands.optional(operands.count() - 1)? {
        None => Some(Cow::Owned(Zone::UTC)),
        Some(name) if name.is_nullish() => None,
        Some(name) => Some(Cow::Owned(Zone::parse(operands.string(&name, not_string)?)?)),
    })
}

/// The milliseconds since 1970 of a date, a timestamp or an ObjectId.
pub(super) fn instant_of(value: Value<'_>) -> Option<i64> {
    match value {
        Value::DateTime(millis) => Some(millis),
        Value::Timestamp(timestamp) => Some((timestamp >> 32) as i64 * SECOND),
        Value::ObjectId(id) => id.bytes().first_chunk().map(|seconds| i64::from(i32::from_be_bytes(*seconds)) * SECOND),
        _ => None,
    }
}

pub(super) fn instant(operands: &Operands<'_>, date: &Evaluated<'_>, code: i32) -> Result<i64> {
    instant_of(date.or_null()).ok_or_else(|| operands.expected(code, "a date", date))
}
