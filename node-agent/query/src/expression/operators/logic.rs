//! Comparisons, boolean operators and conditionals.

use std::cmp::Ordering;

use super::prelude::*;

pub(super) static OPERATORS: &[Operator] = &[
    operator("$eq", exactly(2), |operands| Ok(order(operands)?.is_eq().into())),
    operator("$ne", exactly(2), |operands| Ok(order(operands)?.is_ne().into())),
    operator("$gt", exactly(2), |operands| Ok(order(operands)?.is_gt().into())),
    operator("$gte", exactly(2), |operands| Ok(order(operands)?.is_ge().into())),
    operator("$lt", exactly(2), |operands| Ok(order(operands)?.is_lt().into())),
    operator("$lte", exactly(2), |operands| Ok(order(operands)?.is_le().into())),
    operator("$cmp", exactly(2), |operands| Ok(Value::Int32(order(operands)? as i32).into())),
    operator("$and", ANY_NUMBER, |operands| Ok((!any_is(operands, false)?).into()))
        .prepared_by(|call| decide_by_constant(call, false)),
    operator("$or", ANY_NUMBER, |operands| Ok(any_is(operands, true)?.into()))
        .prepared_by(|call| decide_by_constant(call, true)),
    operator("$not", exactly(1), |operands| Ok((!operands.get(0)?.is_true()).into())),
    operator("$cond", Syntax::Custom(parse_cond), cond),
    operator("$ifNull", Syntax::Custom(parse_if_null), if_null),
    operator("$switch", Syntax::Custom(parse_switch), switch).prepared_by(prepare_switch),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Eq,
    Ne,
    Gt,
    Gte,
    Lt,
    Lte,
}

pub(in crate::expression) fn comparisons(node: &Node) -> Vec<(&str, Comparison, Value<'_>)> {
    let Node::Call(call) = node else { return Vec::new() };
    let (forward, backward) = match call.operator.name {
        "$and" => return call.operands.iter().flat_map(comparisons).collect(),
        "$eq" => (Comparison::Eq, Comparison::Eq),
        "$ne" => (Comparison::Ne, Comparison::Ne),
        "$gt" => (Comparison::Gt, Comparison::Lt),
        "$gte" => (Comparison::Gte, Comparison::Lte),
        "$lt" => (Comparison::Lt, Comparison::Gt),
        "$lte" => (Comparison::Lte, Comparison::Gte),
        _ => return Vec::new(),
    };
    let (left, right) = (&call.operands[0], &call.operands[1]);
    [(left, forward, right), (right, backward, left)]
        .into_iter()
        .filter_map(|(path, comparison, constant)| Some((path.field_path()?, comparison, constant.constant()??)))
        .collect()
}

#[inline]
fn order(operands: &Operands<'_>) -> Result<Ordering> {
    Ok(compare(operands.get(0)?.or_undefined(), operands.get(1)?.or_undefined()))
}

fn any_is(operands: &Operands<'_>, wanted: bool) -> Result<bool> {
    for operand in operands.each() {
        if operand?.is_true() == wanted {
            return Ok(true);
        }
    }
    Ok(false)
}

fn constant_truth(node: &Node) -> Option<bool> {
    node.constant().map(|value| Evaluated::from(value).is_true())
}

/// A constant that decides the result does so wherever it stands, so the other operands cannot fail.
fn decide_by_constant(call: &mut Call, decisive: bool) -> Result<()> {
    if call.operands.iter().any(|operand| constant_truth(operand) == Some(decisive)) {
        call.operands = vec![Node::of(Value::Boolean(decisive))];
    }
    Ok(())
}

fn parse_cond(parser: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    const NAMED: Named =
        Named { not_object: 16020, unknown: 17083, arguments: &[("if", 17080), ("then", 17081), ("else", 17082)] };
    Ok(operator.call(match spec {
        Value::Document(_) => parser.named(operator, &NAMED, spec)?,
        _ => parser.positional(operator, 3, 3, spec)?,
    }))
}

fn cond<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    operands.get(if operands.get(0)?.is_true() { 1 } else { 2 })
}

fn parse_if_null(parser: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    parser.at_least_two(operator, spec, 1257300)
}

fn if_null<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let last = operands.count() - 1;
    let mut candidates = operands.each().take(last);
    candidates.find(|operand| !operand.as_ref().is_ok_and(Evaluated::is_nullish)).unwrap_or_else(|| operands.get(last))
}

/// The operands are each branch's case and result, and then the default.
fn parse_switch(parser: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    const SWITCH: Named =
        Named { not_object: 40060, unknown: 40067, arguments: &[("branches", 40068), ("default", OPTIONAL)] };
    const BRANCH: Named = Named { not_object: 40062, unknown: 40063, arguments: &[("case", 40064), ("then", 40065)] };
    let arguments = SWITCH.read(operator, spec)?;
    let branches = arguments[0].and_then(Value::as_array);
    let mut operands = Vec::new();
    for branch in elements(branches.ok_or_else(|| operator.error(40061, "takes an array of branches"))?) {
        operands.extend(parser.named(operator, &BRANCH, branch)?);
    }
    if operands.is_empty() {
        return Err(operator.error(40068, "needs at least one branch"));
    }
    operands.push(parser.optional(arguments[1])?);
    Ok(operator.call(operands))
}

/// Whether an operand is the result of a `$switch` case that is always false. Its errors do not count.
pub(in crate::expression) fn is_never_taken(call: &Call, index: usize) -> bool {
    call.operator.name == "$switch" && index % 2 == 1 && constant_truth(&call.operands[index - 1]) == Some(false)
}

fn prepare_switch(call: &mut Call) -> Result<()> {
    let (branches, default) = call.operands.as_chunks::<2>();
    if matches!(default, [Node::Absent]) && branches.iter().all(|[case, _]| constant_truth(case) == Some(false)) {
        return Err(call.operator.error(40069, "has no default, and no case that can be true"));
    }
    Ok(())
}

fn switch<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let default = operands.count() - 1;
    for case in (0..default).step_by(2) {
        if operands.get(case)?.is_true() {
            return operands.get(case + 1);
        }
    }
    operands.optional(default)?.ok_or_else(|| operands.error(40066, "has no default, and no case was true"))
}
