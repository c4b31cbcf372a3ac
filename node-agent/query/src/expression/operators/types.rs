//! Operators that tell about a value: its type, its size, its hash, and the halves of a timestamp.

use ballast_control::key::hash;

use super::prelude::*;

pub(super) static OPERATORS: &[Operator] = &[
    operator("$type", exactly(1), |operands| Ok(Value::String(operands.get(0)?.type_name()).into())),
    operator("$isNumber", exactly(1), |operands| Ok(operands.get(0)?.number().is_some().into())),
    operator("$isArray", exactly(1), |operands| Ok(operands.get(0)?.or_null().as_array().is_some().into())),
    operator("$binarySize", exactly(1), binary_size),
    operator("$bsonSize", exactly(1), bson_size),
    operator("$toHashedIndexKey", Syntax::Custom(parse_whole), |operands| {
        Ok(Value::Int64(hash(operands.get(0)?.or_null())).into())
    }),
    operator("$tsSecond", exactly(1), |operands| timestamp_half(operands, 32, 5687301)),
    operator("$tsIncrement", exactly(1), |operands| timestamp_half(operands, 0, 5687302)),
];

/// An array is the operand, not a list of operands.
fn parse_whole(parser: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    Ok(operator.call(vec![parser.operand(spec)?]))
}

fn binary_size<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let input = operands.get(0)?;
    null_if_nullish!(input);
    match input.or_null() {
        Value::String(text) => Ok(text.len().into()),
        Value::Binary(_, bytes) => Ok(bytes.len().into()),
        _ => Err(operands.expected(51276, "a string or binary data", &input)),
    }
}

fn bson_size<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let input = operands.get(0)?;
    null_if_nullish!(input);
    Ok(operands.object(&input, 31393)?.as_bytes().len().into())
}

fn timestamp_half<'a>(operands: &Operands<'a>, shift: u32, code: i32) -> Outcome<'a> {
    let input = operands.get(0)?;
    null_if_nullish!(input);
    match input.or_null() {
        Value::Timestamp(timestamp) => Ok(Value::Int64(((timestamp >> shift) as u32).into()).into()),
        _ => Err(operands.expected(code, "a timestamp", &input)),
    }
}
