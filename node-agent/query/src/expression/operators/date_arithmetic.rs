//! Adding to dates, subtracting them and truncating them, in units of time.

use super::date_operands::{TIMEZONE, instant, prepare_zone, zone};
use super::prelude::*;
use crate::expression::calendar::{TimeUnit, weekday_named};

/// The unit is always the first operand.
const ADD: Syntax =
    named(5166400, 5166401, &[("unit", 5166402), ("startDate", 5166402), ("amount", 5166402), TIMEZONE]);
const START_OF_WEEK: (&str, i32) = ("startOfWeek", OPTIONAL);
const DIFFERENCE: Syntax = named(
    5166301,
    5166302,
    &[("unit", 5166305), ("startDate", 5166303), ("endDate", 5166304), START_OF_WEEK, TIMEZONE],
);
const TRUNCATE: Syntax =
    named(5439007, 5439008, &[("unit", 5439010), ("date", 5439009), ("binSize", OPTIONAL), START_OF_WEEK, TIMEZONE]);

pub(super) static OPERATORS: &[Operator] = &[
    operator("$dateAdd", ADD, |operands| add(operands, 1)).prepared_by(prepare),
    operator("$dateSubtract", ADD, |operands| add(operands, -1)).prepared_by(prepare),
    operator("$dateDiff", DIFFERENCE, difference).prepared_by(prepare),
    operator("$dateTrunc", TRUNCATE, truncate).prepared_by(prepare),
];

/// Refuses a wrong constant even if every date turns out to be null.
fn prepare(call: &mut Call) -> Result<()> {
    if call.operands.iter().all(Node::is_fixed) {
        return Ok(());
    }
    if call.operands[0].is_fixed() {
        call.ahead(unit)?;
    }
    prepare_zone(call)
}

/// None if it is nullish.
fn unit(operands: &Operands<'_>) -> Result<Option<TimeUnit>> {
    let unit = operands.get(0)?;
    (!unit.is_nullish()).then(|| TimeUnit::parse(operands.string(&unit, 5439013)?)).transpose()
}

/// Monday is 1. None if it is nullish, and matters.
fn first_weekday(operands: &Operands<'_>, unit: TimeUnit) -> Result<Option<i64>> {
    const SUNDAY: i64 = 7;
    if unit != TimeUnit::Week || !operands.has(3) {
        return Ok(Some(SUNDAY));
    }
    let name = operands.get(3)?;
    let unknown = || operands.error(5439016, "needs a day of the week as 'startOfWeek'");
    (!name.is_nullish()).then(|| weekday_named(operands.string(&name, 5439015)?).ok_or_else(unknown)).transpose()
}

fn add<'a>(operands: &Operands<'a>, sign: i64) -> Outcome<'a> {
    let start = operands.get(1)?;
    null_if_nullish!(start);
    let Some(unit) = unit(operands)? else { return Ok(Evaluated::NULL) };
    let amount = operands.get(2)?;
    null_if_nullish!(amount);
    let Some(zone) = zone(operands)? else { return Ok(Evaluated::NULL) };
    let (start, amount) = (instant(operands, &start, 5166403)?, operands.int64(&amount, 5166405)?);
    let amount = amount.checked_mul(sign).ok_or_else(|| operands.error(6045000, "cannot negate the least int64"))?;
    Ok(Value::DateTime(unit.add_in(&zone, start, amount)?).into())
}

fn difference<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (start, end) = (operands.get(1)?, operands.get(2)?);
    null_if_nullish!(start, end);
    let Some(unit) = unit(operands)? else { return Ok(Evaluated::NULL) };
    let Some(first_weekday) = first_weekday(operands, unit)? else { return Ok(Evaluated::NULL) };
    let Some(zone) = zone(operands)? else { return Ok(Evaluated::NULL) };
    let (start, end) = (instant(operands, &start, 5166307)?, instant(operands, &end, 5166307)?);
    Ok(Value::Int64(unit.between(&zone, start, end, first_weekday)?).into())
}

fn truncate<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let date = operands.get(1)?;
    null_if_nullish!(date);
    let Some(unit) = unit(operands)? else { return Ok(Evaluated::NULL) };
    let size = operands.optional(2)?.unwrap_or(Value::Int32(1).into());
    null_if_nullish!(size);
    let size = operands.positive(operands.int64(&size, 5439017)?, 5439018)? as i64;
    let Some(first_weekday) = first_weekday(operands, unit)? else { return Ok(Evaluated::NULL) };
    let Some(zone) = zone(operands)? else { return Ok(Evaluated::NULL) };
    Ok(Value::DateTime(unit.truncate(&zone, instant(operands, &date, 5439012)?, size, first_weekday)?).into())
}
