//! Operators that define variables.

use super::prelude::*;
use crate::expression::check_variable_name;

pub(super) static OPERATORS: &[Operator] = &[
    operator("$let", Syntax::Custom(parse_let), evaluate_let),
    operator("$map", Syntax::Custom(parse_map), map),
    operator("$filter", Syntax::Custom(parse_filter), filter),
    operator("$reduce", Syntax::Custom(parse_reduce), reduce),
];

/// The operands are the variables' values, and then the body.
fn parse_let(parser: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    const NAMED: Named = Named { not_object: 16874, unknown: 16875, arguments: &[("vars", 16876), ("in", 16877)] };
    let arguments = NAMED.read(operator, spec)?;
    let Some(Value::Document(variables) | Value::Array(variables)) = arguments[0] else {
        return Err(operator.error(10065, "takes an object as 'vars'"));
    };
    let (mut names, mut operands) = (Vec::new(), Vec::new());
    for variable in fields(variables) {
        check_variable_name(variable.name())?;
        names.push(variable.name());
        operands.push(parser.operand(variable.value())?);
    }
    operands.push(parser.operand_with(&names, arguments[1])?);
    Ok(operator.call(operands))
}

fn evaluate_let<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let body = operands.count() - 1;
    operands.with_variables(body, &operands.first(body)?, 0, |result| Ok(result.detached()))
}

/// The argument `as`.
fn element_name(name: Option<Value<'_>>) -> Result<&str> {
    let name = name.map_or("this", |name| name.as_str().unwrap_or_default());
    check_variable_name(name).map(|()| name)
}

fn parse_map(parser: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    const ARGUMENTS: &[(&str, i32)] = &[("input", 16880), ("as", OPTIONAL), ("in", 16882)];
    let arguments = Named { not_object: 16878, unknown: 16879, arguments: ARGUMENTS }.read(operator, spec)?;
    let input = parser.optional(arguments[0])?;
    Ok(operator.call(vec![input, parser.operand_with(&[element_name(arguments[1])?], arguments[2])?]))
}

fn map<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let input = operands.get(0)?;
    null_if_nullish!(input);
    let mut mapped = ArrayBuilder::default();
    for element in operands.repeat_for(operands.array(&input, 16883)?)? {
        operands.with_variables(1, &[element.into()], mapped.bytes(), |result| mapped.push(result.or_null()))?;
    }
    Ok(mapped.finish())
}

fn parse_filter(parser: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    const ARGUMENTS: &[(&str, i32)] = &[("input", 28648), ("as", OPTIONAL), ("cond", 28650), ("limit", OPTIONAL)];
    let arguments = Named { not_object: 28646, unknown: 28647, arguments: ARGUMENTS }.read(operator, spec)?;
    let input = parser.optional(arguments[0])?;
    let condition = parser.operand_with(&[element_name(arguments[1])?], arguments[2])?;
    Ok(operator.call(vec![input, condition, parser.optional(arguments[3])?]))
}

fn filter<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let input = operands.get(0)?;
    null_if_nullish!(input);
    let array = operands.array(&input, 28651)?;
    if array.is_empty() {
        return Ok(input);
    }
    let limit = match operands.get(2)? {
        limit if limit.is_nullish() => usize::MAX,
        limit => operands.positive(operands.int32(&limit, 327391)?.into(), 327392)?,
    };
    let mut kept = ArrayBuilder::default();
    for element in operands.repeat_for(array)? {
        if kept.length() == limit {
            break;
        }
        if operands.with_variables(1, &[element.into()], kept.bytes(), |condition| Ok(condition.is_true()))? {
            kept.push(element)?;
        }
    }
    Ok(kept.finish())
}

fn parse_reduce(parser: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    const ARGUMENTS: &[(&str, i32)] = &[("input", 40077), ("initialValue", 40078), ("in", 40079)];
    let arguments = Named { not_object: 40075, unknown: 40076, arguments: ARGUMENTS }.read(operator, spec)?;
    let (input, initial) = (parser.optional(arguments[0])?, parser.optional(arguments[1])?);
    Ok(operator.call(vec![input, initial, parser.operand_with(&["this", "value"], arguments[2])?]))
}

fn reduce<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let input = operands.get(0)?;
    null_if_nullish!(input);
    let array = operands.array(&input, 40080)?;
    let mut value = operands.get(1)?;
    for element in operands.repeat_for(array)? {
        let held = value.heap_bytes();
        value = operands.with_variables(2, &[element.into(), value], held, |result| Ok(result.detached()))?;
    }
    Ok(value)
}
