//! Dates to and from their parts.

use std::ops::RangeInclusive;

use super::date_operands::{NOT_A_DATE, TIMEZONE, instant, zone, zone_or, zoned};
use super::prelude::*;
use crate::expression::calendar::{Date, HOUR, Local, MINUTE, SECOND};

const PART: Syntax = Syntax::Custom(parse_part);

pub(super) static OPERATORS: &[Operator] = &[
    zoned("$year", PART, |operands| part(operands, |local| local.date().year)),
    zoned("$month", PART, |operands| part(operands, |local| local.date().month)),
    zoned("$dayOfMonth", PART, |operands| part(operands, |local| local.date().day)),
    zoned("$hour", PART, |operands| part(operands, Local::hour)),
    zoned("$minute", PART, |operands| part(operands, Local::minute)),
    zoned("$second", PART, |operands| part(operands, Local::second)),
    zoned("$millisecond", PART, |operands| part(operands, Local::millisecond)),
    zoned("$dayOfYear", PART, |operands| part(operands, Local::day_of_year)),
    zoned("$dayOfWeek", PART, |operands| part(operands, Local::weekday)),
    zoned("$week", PART, |operands| part(operands, Local::week)),
    zoned("$isoDayOfWeek", PART, |operands| part(operands, Local::iso_weekday)),
    zoned("$isoWeek", PART, |operands| part(operands, Local::iso_week)),
    zoned("$isoWeekYear", PART, |operands| {
        part(operands, Local::iso_year)
            .map(|year| year.number().and_then(Number::to_i64).map_or(Value::Null, Value::Int64).into())
    }),
    zoned("$dateToParts", named(40524, 40520, &[("date", 40522), ("iso8601", OPTIONAL), TIMEZONE]), to_parts),
    zoned("$dateFromParts", Syntax::Custom(parse_from_parts), from_parts),
];

fn parse_part(parser: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    const NAMED: Named = Named { not_object: 40536, unknown: 40535, arguments: &[("date", 40539), TIMEZONE] };
    if is_arguments(spec) {
        return Ok(operator.call(parser.named(operator, &NAMED, spec)?));
    }
    let [date] = parser.list(spec)?.try_into().map_err(|_| operator.error(40536, "takes one operand"))?;
    Ok(operator.call(vec![date, Node::Absent]))
}

fn part<'a>(operands: &Operands<'a>, pick: fn(Local) -> i64) -> Outcome<'a> {
    let date = operands.get(0)?;
    null_if_nullish!(date);
    let instant = instant(operands, &date, NOT_A_DATE)?;
    Ok(zone_or(operands, 40533)?.map_or(Evaluated::NULL, |zone| Number::narrowest(pick(zone.local(instant))).into()))
}

const CALENDAR: [&str; 3] = ["year", "month", "day"];
const ISO: [&str; 3] = ["isoWeekYear", "isoWeek", "isoDayOfWeek"];
const TIME: [&str; 4] = ["hour", "minute", "second", "millisecond"];

fn to_parts<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let date = operands.get(0)?;
    let Some(zone) = zone(operands)? else { return Ok(Evaluated::NULL) };
    let is_iso = operands.optional(1)?.unwrap_or(false.into());
    null_if_nullish!(is_iso);
    let is_iso =
        is_iso.or_null().as_bool().ok_or_else(|| operands.expected(40521, "a boolean as 'iso8601'", &is_iso))?;
    null_if_nullish!(date);
    let local = zone.local(instant(operands, &date, NOT_A_DATE)?);
    let Date { year, month, day } = local.date();
    let (names, date) = match is_iso {
        true => (ISO, [local.iso_year(), local.iso_week(), local.iso_weekday()]),
        false => (CALENDAR, [year, month, day]),
    };
    let numbers = date.into_iter().chain([local.hour(), local.minute(), local.second(), local.millisecond()]);
    build::object(names.into_iter().chain(TIME).zip(numbers.map(|number| Number::narrowest(number).value())))
}

const FROM_PARTS: &[(&str, i32)] = &[
    (CALENDAR[0], OPTIONAL),
    (CALENDAR[1], OPTIONAL),
    (CALENDAR[2], OPTIONAL),
    (ISO[0], OPTIONAL),
    (ISO[1], OPTIONAL),
    (ISO[2], OPTIONAL),
    (TIME[0], OPTIONAL),
    (TIME[1], OPTIONAL),
    (TIME[2], OPTIONAL),
    (TIME[3], OPTIONAL),
    TIMEZONE,
];

fn parse_from_parts(parser: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    let operands = parser.named(operator, &Named { not_object: 40519, unknown: 40518, arguments: FROM_PARTS }, spec)?;
    let has = |range: RangeInclusive<usize>| operands[range].iter().any(|part| !matches!(part, Node::Absent));
    match (has(0..=0), has(3..=3)) {
        (false, false) => Err(operator.error(40516, "needs 'year' or 'isoWeekYear'")),
        (true, _) if has(3..=5) => Err(operator.error(40489, "cannot mix 'year' with the parts of an ISO date")),
        (_, true) if has(0..=2) => Err(operator.error(40525, "cannot mix 'isoWeekYear' with 'month' or 'day'")),
        _ => Ok(operator.call(operands)),
    }
}

/// A part beyond its usual range carries over into the next larger one.
fn from_parts<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    const SMALL: (RangeInclusive<i64>, i32) = (-32768..=32767, 31034);
    const ANY: (RangeInclusive<i64>, i32) = (i64::MIN..=i64::MAX, 31034);
    let read = |index: usize, default, (range, code): (RangeInclusive<i64>, i32)| {
        let part = operands.optional(index)?.unwrap_or(Value::Int64(default).into());
        match (!part.is_nullish()).then(|| operands.int64(&part, 40515)).transpose()? {
            Some(number) if !range.contains(&number) => {
                Err(operands.error(code, format_args!("takes {range:?} as '{}'", FROM_PARTS[index].0)))
            }
            number => Ok(number),
        }
    };
    let mut millis = 0;
    for (index, limits, unit) in [(6, SMALL, HOUR), (7, SMALL, MINUTE), (8, ANY, SECOND), (9, ANY, 1)] {
        let Some(count) = read(index, 0, limits)? else { return Ok(Evaluated::NULL) };
        millis += i128::from(count) * i128::from(unit);
    }
    let Some(zone) = zone(operands)? else { return Ok(Evaluated::NULL) };
    let is_iso = !operands.has(0);
    let (first, bad_year) = if is_iso { (3, 31095) } else { (0, 40523) };
    let Some(year) = read(first, 1970, ANY)? else { return Ok(Evaluated::NULL) };
    let Some(month) = read(first + 1, 1, SMALL)? else { return Ok(Evaluated::NULL) };
    let Some(day) = read(first + 2, 1, SMALL)? else { return Ok(Evaluated::NULL) };
    read(first, 1970, (1..=9999, bad_year))?;
    let date = if is_iso { Date::of_iso_week(year, month, day) } else { Date { year, month, day } };
    let instant = millis.try_into().ok().and_then(|millis| zone.instant(Local::new(date.days(), millis), None));
    Ok(Value::DateTime(instant.ok_or_else(|| operands.error(159, "gives a date that is out of range"))?).into())
}
