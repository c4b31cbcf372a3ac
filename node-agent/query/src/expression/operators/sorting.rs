//! Sorting an array, and taking some elements from an end of it.

use std::cmp::Ordering;

use super::prelude::*;
use crate::find;

const ARGUMENTS: &[(&str, i32)] = &[("n", 5787906), ("input", 5787907)];
const BY_POSITION: Syntax = named(5787801, 5787901, ARGUMENTS);
const BY_VALUE: Syntax = named(5787900, 5787901, ARGUMENTS);

pub(super) static OPERATORS: &[Operator] = &[
    operator("$sortArray", Syntax::Custom(parse_sort), sort),
    operator("$firstN", BY_POSITION, |operands| take(operands, |array, n| build::array(elements(array).take(n)))),
    operator("$lastN", BY_POSITION, |operands| {
        take(operands, |array, n| build::array(elements(array).skip(fields(array).count().saturating_sub(n))))
    }),
    operator("$minN", BY_VALUE, |operands| take(operands, |array, n| build::array(ascending(array)?.take(n)))),
    operator("$maxN", BY_VALUE, |operands| take(operands, |array, n| build::array(ascending(array)?.rev().take(n)))),
];

fn take<'a>(operands: &Operands<'a>, choose: fn(&RawDocument, usize) -> Outcome<'static>) -> Outcome<'a> {
    let n = operands.get(0)?;
    operands.coerced(&n, 5787902)?;
    let n = operands.positive(operands.int64(&n, 5787903)?, 5787908)?;
    choose(operands.array(&operands.get(1)?, 5788200)?, n)
}

/// Leaves out nulls.
fn ascending(array: &RawDocument) -> Result<std::vec::IntoIter<Value<'_>>> {
    let mut values = build::list(array)?;
    values.retain(|value| !is_nullish(*value));
    values.sort_by(|a, b| compare(*a, *b));
    Ok(values.into_iter())
}

fn parse_sort(parser: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    const ARGUMENTS: &[(&str, i32)] = &[("input", 2942502), ("sortBy", 2942503)];
    let arguments = Named { not_object: 2942500, unknown: 2942501, arguments: ARGUMENTS }.read(operator, spec)?;
    let input = parser.optional(arguments[0])?;
    let is_direction = |value: Value<'_>| matches!(Number::of(value).map(Number::to_f64), Some(1.0 | -1.0));
    let is_key = |key: crate::Field<'_>| is_direction(key.value()) && !key.name().split('.').any(str::is_empty);
    let order = arguments[1].unwrap_or(Value::Null);
    let code = match order {
        Value::Document(keys) if keys.is_empty() || !fields(keys).all(is_key) => 2942505,
        Value::Document(_) => return Ok(operator.call(vec![input, Node::of(order)])),
        _ if is_direction(order) => return Ok(operator.call(vec![input, Node::of(order)])),
        _ if Number::of(order).is_some() => 2942506,
        _ => 2942507,
    };
    Err(operator.error(code, "sorts by 1, -1, or an object of paths with these values"))
}

fn sort<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (input, order) = (operands.get(0)?, operands.get(1)?);
    null_if_nullish!(input);
    let mut values = build::list(operands.array(&input, 2942504)?)?;
    let is_descending = |direction| compare(direction, Value::Int32(0)).is_lt();
    let directed = |ordering: Ordering, descending| if descending { ordering.reverse() } else { ordering };
    match order.or_null() {
        Value::Document(keys) => {
            let keys: Vec<_> = fields(keys).map(|key| (key.name(), is_descending(key.value()))).collect();
            values.sort_by(|a, b| {
                let by_key = |&(path, descending)| directed(compare(key_of(*a, path), key_of(*b, path)), descending);
                keys.iter().map(by_key).find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
            });
        }
        direction => values.sort_by(|a, b| directed(compare(*a, *b), is_descending(direction))),
    }
    build::array(values)
}

/// An array on the way is entered only by an index, and one at the end is compared whole.
fn key_of<'v>(element: Value<'v>, path: &str) -> Value<'v> {
    let mut names = path.split('.');
    let first = element.as_document().zip(names.next()).and_then(|(document, name)| find(document, name));
    let last = first.and_then(|first| names.try_fold(first, |field, name| find(field.children()?, name)));
    last.map_or(Value::Null, |field| field.value())
}
