//! Adding to dates, subtracting them and truncating them, in units of time.

use super::date_operands::{TIMEZONE, instant, prepare_zone, zone};
use super::prelude::*;
use crate::expression::calendar::{TimeUnit, weekday_named};

const START_OF_WEEK: (&str, i32) = ("startOfWeek", OPTIONAL);
const ADD: Syntax =
    named(5166400, 5166401, &[("startDate", 5166402), ("amount", 5166402), ("unit", 5166402), TIMEZONE]);
const DIFFERENCE: Syntax = named(
    5166301,
    5166302,
    &[("startDate", 5166303), ("endDate", 5166304), ("unit", 5166305), START_OF_WEEK, TIMEZONE],
);
const TRUNCATE: Syntax =
    named(5439007, 5439008, &[("date", 5439009), ("binSize", OPTIONAL), ("unit", 5439010), START_OF_WEEK, TIMEZONE]);

// Where the arguments stand.
const BIN_SIZE: usize = 1;
const UNIT: usize = 2;
const WEEKDAY: usize = 3;

const SUNDAY: i64 = 7;

pub(super) static OPERATORS: &[Operator] = &[
    operator("$dateAdd", ADD, |operands| add(operands, 1)).prepared_by(prepare_add),
    operator("$dateSubtract", ADD, |operands| add(operands, -1)).prepared_by(prepare_add),
    operator("$dateDiff", DIFFERENCE, difference).prepared_by(prepare_difference),
    operator("$dateTrunc", TRUNCATE, truncate).prepared_by(prepare_truncate),
];

/// Reads a constant argument ahead, even if no date will need it. A null one makes the whole call null.
fn check_ahead<T>(call: &mut Call, index: usize, read: fn(&Operands<'_>) -> Result<Option<T>>) -> Result<()> {
    if !call.is_fixed() && call.operands[index].is_fixed() && call.ahead(read)?.is_none() {
        call.operands.fill(Node::of(Value::Null));
    }
    Ok(())
}

fn prepare_add(call: &mut Call) -> Result<()> {
    check_ahead(call, UNIT, unit)?;
    prepare_zone(call)
}

fn prepare_difference(call: &mut Call) -> Result<()> {
    check_ahead(call, UNIT, unit)?;
    check_ahead(call, WEEKDAY, start_of_week)?;
    prepare_zone(call)
}

fn prepare_truncate(call: &mut Call) -> Result<()> {
    prepare_difference(call)?;
    check_ahead(call, BIN_SIZE, bin_size)
}

/// Like the two below, it gives None for a nullish argument.
fn unit(operands: &Operands<'_>) -> Result<Option<TimeUnit>> {
    let unit = operands.get(UNIT)?;
    (!unit.is_nullish()).then(|| TimeUnit::parse(operands.string(&unit, 5439013)?)).transpose()
}

fn bin_size(operands: &Operands<'_>) -> Result<Option<i64>> {
    let Some(size) = operands.optional(BIN_SIZE)? else { return Ok(Some(1)) };
    (!size.is_nullish()).then(|| Ok(operands.positive(operands.int64(&size, 5439017)?, 5439018)? as i64)).transpose()
}

/// Monday is 1.
fn start_of_week(operands: &Operands<'_>) -> Result<Option<i64>> {
    let Some(name) = operands.optional(WEEKDAY)? else { return Ok(Some(SUNDAY)) };
    let unknown = || operands.error(5439016, "needs a day of the week as 'startOfWeek'");
    (!name.is_nullish()).then(|| weekday_named(operands.string(&name, 5439015)?).ok_or_else(unknown)).transpose()
}

fn unit_and_first_weekday(operands: &Operands<'_>) -> Result<Option<(TimeUnit, i64)>> {
    Ok(match unit(operands)? {
        Some(TimeUnit::Week) => start_of_week(operands)?.map(|weekday| (TimeUnit::Week, weekday)),
        unit => unit.map(|unit| (unit, SUNDAY)),
    })
}

fn add<'a>(operands: &Operands<'a>, sign: i64) -> Outcome<'a> {
    let start = operands.get(0)?;
    null_if_nullish!(start);
    let Some(unit) = unit(operands)? else { return Ok(Evaluated::NULL) };
    let amount = operands.get(1)?;
    null_if_nullish!(amount);
    let Some(zone) = zone(operands)? else { return Ok(Evaluated::NULL) };
    let (start, amount) = (instant(operands, &start, 5166403)?, operands.int64(&amount, 5166405)?);
    let amount = amount.checked_mul(sign).ok_or_else(|| operands.error(6045000, "cannot negate the least int64"))?;
    Ok(Value::DateTime(unit.add_in(&zone, start, amount)?).into())
}

fn difference<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (start, end) = (operands.get(0)?, operands.get(1)?);
    null_if_nullish!(start, end);
    let Some((unit, first_weekday)) = unit_and_first_weekday(operands)? else { return Ok(Evaluated::NULL) };
    let Some(zone) = zone(operands)? else { return Ok(Evaluated::NULL) };
    let (start, end) = (instant(operands, &start, 5166307)?, instant(operands, &end, 5166307)?);
    Ok(Value::Int64(unit.between(&zone, start, end, first_weekday)?).into())
}

fn truncate<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let date = operands.get(0)?;
    null_if_nullish!(date);
    let Some(size) = bin_size(operands)? else { return Ok(Evaluated::NULL) };
    let Some((unit, first_weekday)) = unit_and_first_weekday(operands)? else { return Ok(Evaluated::NULL) };
    let Some(zone) = zone(operands)? else { return Ok(Evaluated::NULL) };
    Ok(Value::DateTime(unit.truncate(&zone, instant(operands, &date, 5439012)?, size, first_weekday)?).into())
}
