//! `$convert` and its short forms.

use std::num::FpCategory;

use bson::oid::ObjectId;
use bson::spec::{BinarySubtype, ElementType};
use dec::Rounding;

use super::binary::{self, Format};
use super::date_operands::instant_of;
use super::prelude::*;
use crate::expression::calendar::{self, Zone};
use crate::expression::{text, type_name};
use crate::is_truthy;
use crate::number::decimal;

const BAD_SYNTAX: i32 = Code::FAILED_TO_PARSE.0;
const ARGUMENTS: &[(&str, i32)] =
    &[("input", BAD_SYNTAX), ("to", BAD_SYNTAX), ("format", OPTIONAL), ("onError", OPTIONAL), ("onNull", OPTIONAL)];
const SHORT: Syntax = Syntax::Custom(parse_short);

pub(super) static OPERATORS: &[Operator] = &[
    operator("$convert", named(BAD_SYNTAX, BAD_SYNTAX, ARGUMENTS), convert),
    operator("$toBool", SHORT, |operands| short(operands, ElementType::Boolean)),
    operator("$toInt", SHORT, |operands| short(operands, ElementType::Int32)),
    operator("$toLong", SHORT, |operands| short(operands, ElementType::Int64)),
    operator("$toDouble", SHORT, |operands| short(operands, ElementType::Double)),
    operator("$toDecimal", SHORT, |operands| short(operands, ElementType::Decimal128)),
    operator("$toString", SHORT, |operands| short(operands, ElementType::String)),
    operator("$toDate", SHORT, |operands| short(operands, ElementType::DateTime)),
    operator("$toObjectId", SHORT, |operands| short(operands, ElementType::ObjectId)),
    operator("$toUUID", SHORT, |operands| short(operands, ElementType::Binary)),
];

struct Target<'v> {
    /// None for `missing`, which nothing converts to.
    kind: Option<ElementType>,
    /// Not yet checked.
    subtype: Option<Value<'v>>,
    format: Option<Format>,
}

fn parse_short(parser: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    match parser.list(spec)? {
        operands if operands.len() == 1 => Ok(operator.call(operands)),
        _ => Err(operator.error(50723, "takes one operand")),
    }
}

fn short<'a>(operands: &Operands<'a>, kind: ElementType) -> Outcome<'a> {
    let input = operands.get(0)?;
    null_if_nullish!(input);
    let format = if kind == ElementType::Binary { Format::Uuid } else { Format::Auto };
    cast(
        operands,
        input,
        &Target {
            kind: Some(kind),
            subtype: Some(Value::Int32(u8::from(BinarySubtype::Uuid).into())),
            format: Some(format),
        },
    )
}

fn convert<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (to, input, format) = (operands.get(1)?, operands.get(0)?, operands.get(2)?);
    let target = (!to.is_nullish()).then(|| read_target(operands, to.or_null())).transpose()?;
    if input.is_nullish() {
        return Ok(operands.optional(4)?.unwrap_or(Evaluated::NULL));
    }
    let Some(target) = target else { return Ok(Evaluated::NULL) };
    match cast(operands, input, &Target { format: Format::read(operands, &format)?, ..target }) {
        Err(error) if error.code == Code::CONVERSION_FAILURE && operands.has(3) => operands.get(3),
        outcome => outcome,
    }
}

fn read_target<'v>(operands: &Operands<'_>, to: Value<'v>) -> Result<Target<'v>> {
    let part = |to, name| crate::find(to, name).map(|field| field.value());
    let (to, subtype) = to.as_document().map_or((Some(to), None), |to| (part(to, "type"), part(to, "subtype")));
    let to = Evaluated::from(to);
    let unknown = |code| operands.error(code, "got no type's name or number as 'to'");
    let kind = match to.or_null() {
        Value::String("missing") => None,
        Value::String(name) => {
            let mut kinds = (1..=19).chain([127, 255]).filter_map(ElementType::from);
            Some(kinds.find(|kind| type_name(*kind) == name).ok_or_else(|| unknown(Code::BAD_VALUE.0))?)
        }
        _ => match i8::try_from(operands.int32(&to, BAD_SYNTAX)?).map_err(|_| unknown(BAD_SYNTAX))? {
            0 => None,
            number => Some(ElementType::from(number as u8).ok_or_else(|| unknown(BAD_SYNTAX))?),
        },
    };

    Ok(Target { kind, subtype, format: None })
}

fn cast<'a>(operands: &Operands<'a>, input: Evaluated<'a>, target: &Target<'_>) -> Outcome<'a> {
    use ElementType as To;
    let value = input.or_null();
    let format =
        || target.format.ok_or_else(|| operands.error(4341115, "needs a 'format' between strings and binData"));
    let subtype = || binary::read_subtype(operands, &target.subtype.into());
    let converted: Option<Evaluated<'static>> = match (value, target.kind) {
        (_, Some(To::Boolean)) => Some(is_truthy(value).into()),
        (_, Some(kind @ (To::Int32 | To::Int64 | To::Double | To::Decimal128))) => {
            to_number(value, kind).map(Into::into)
        }
        (Value::String(_), Some(To::String)) | (Value::ObjectId(_), Some(To::ObjectId)) => return Ok(input),
        (Value::Binary(_, bytes), Some(To::Binary)) => binary::labelled(subtype()?, bytes),
        (Value::Binary(subtype, bytes), Some(To::String)) => format()?.print(subtype, bytes).map(Into::into),
        (Value::String(text), Some(To::Binary)) => format()?.parse(subtype()?, text),
        (Value::String(text), Some(To::ObjectId)) => {
            ObjectId::parse_str(text).ok().map(|id| Value::ObjectId(id).into())
        }
        (Value::String(text), Some(To::DateTime)) => {
            Some(Value::DateTime(calendar::parse(text, None, &Zone::UTC)?).into())
        }
        (Value::Int64(_) | Value::Double(_) | Value::Decimal128(_), Some(To::DateTime)) => {
            input.number().and_then(Number::truncated).map(|millis| Value::DateTime(millis).into())
        }
        (_, Some(To::DateTime)) => instant_of(value).map(|millis| Value::DateTime(millis).into()),
        (_, Some(To::String)) => to_string(value)?.map(Into::into),
        _ => None,
    };
    converted.ok_or_else(|| {
        let (from, to) = (input.type_name(), target.kind.map_or("missing", type_name));
        operands.error(Code::CONVERSION_FAILURE.0, format_args!("cannot turn this {from} into type {to}"))
    })
}

fn to_string(value: Value<'_>) -> Result<Option<String>> {
    Ok(match value {
        Value::Double(number) => Some(text::shortest(number)),
        Value::Boolean(boolean) => Some(boolean.to_string()),
        Value::ObjectId(id) => Some(id.to_hex()),
        Value::Int32(_) | Value::Int64(_) | Value::Decimal128(_) | Value::DateTime(_) => {
            Some(text::coerce(value)?.into())
        }
        _ => None,
    })
}

fn to_number(value: Value<'_>, kind: ElementType) -> Option<Number> {
    let number = match value {
        Value::String(text) => parse_number(text, kind)?,
        Value::Boolean(boolean) => Number::Int32(boolean.into()),
        Value::DateTime(millis) if kind != ElementType::Int32 => Number::Int64(millis),
        _ => Number::of(value)?,
    };
    match (number, kind) {
        (Number::Double(double), ElementType::Int32) if double < i32::MIN.into() || double > i32::MAX.into() => None,
        (_, ElementType::Int32) => number.truncated()?.try_into().ok().map(Number::Int32),
        (_, ElementType::Int64) => number.truncated().map(Number::Int64),
        (Number::Decimal(_), ElementType::Double) => {
            let is_lost = number.is_finite() && !number.is_zero() && !number.to_f64().is_normal();
            (!is_lost).then(|| Number::Double(number.to_f64()))
        }
        (_, ElementType::Double) => Some(Number::Double(number.to_f64())),
        _ => Some(number.to_decimal()),
    }
}

/// None also if the number is too large or too small for the type.
fn parse_number(text: &str, kind: ElementType) -> Option<Number> {
    match kind {
        ElementType::Double => {
            let double: f64 = text.parse().ok()?;
            let mut mantissa = text.bytes().take_while(|byte| !byte.is_ascii_alphabetic());
            let is_lost = double.classify() != FpCategory::Normal && mantissa.any(|byte| matches!(byte, b'1'..=b'9'));
            (!is_lost).then_some(Number::Double(double))
        }
        ElementType::Decimal128 => {
            let mut context = decimal::context(Rounding::Down);
            let decimal = context.parse(text).ok()?;
            // decNumber also reads `sNaN`, and digits after `NaN`.
            let is_odd_nan = decimal.is_nan() && !text.trim_start_matches(['+', '-']).eq_ignore_ascii_case("nan");
            (!is_odd_nan && !context.status().overflow() && !context.status().underflow())
                .then_some(Number::Decimal(decimal))
        }
        _ => text.parse().ok().map(Number::Int64),
    }
}
