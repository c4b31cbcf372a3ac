//! Operators that treat arrays as sets.

use rustc_hash::FxHashSet;

use super::prelude::*;
use crate::{OwnedValue, is_truthy};

pub(super) static OPERATORS: &[Operator] = &[
    operator("$in", exactly(2), is_in).prepared_by(prepare_in),
    operator("$setUnion", ANY_NUMBER, union).commutative(),
    operator("$setIntersection", ANY_NUMBER, intersection).commutative(),
    operator("$setDifference", exactly(2), difference),
    operator("$setEquals", Syntax::Custom(parse_equals), equals)
        .prepared_by(|call| check_constants(call, &call.operands, 5887502)),
    operator("$setIsSubset", exactly(2), is_subset).prepared_by(prepare_subset),
    operator("$anyElementTrue", exactly(1), |operands| {
        Ok(elements(operands.array(&operands.get(0)?, 17041)?).any(is_truthy).into())
    }),
    operator("$allElementsTrue", exactly(1), |operands| {
        Ok(elements(operands.array(&operands.get(0)?, 17040)?).all(is_truthy).into())
    }),
];

/// Sorted. Of equal values, such as 1 and 1.0, it keeps the first.
struct Set<'v>(Vec<Value<'v>>);

impl<'v> Set<'v> {
    fn of(array: &'v RawDocument) -> Result<Set<'v>> {
        Set::of_values(build::list(array)?)
    }

    fn of_values(mut values: Vec<Value<'v>>) -> Result<Set<'v>> {
        values.sort_by(|a, b| compare(*a, *b));
        values.dedup_by(|a, b| compare(*a, *b).is_eq());
        check_size(size_of_val(values.as_slice())).map(|()| Set(values))
    }

    fn position(&self, value: Value<'_>) -> Option<usize> {
        self.0.binary_search_by(|member| compare(*member, value)).ok()
    }

    fn contains(&self, value: Value<'_>) -> bool {
        self.position(value).is_some()
    }
}

fn prepare_in(call: &mut Call) -> Result<()> {
    if let Some(Some(Value::Array(array))) = call.operands[1].constant() {
        call.prepared = Prepared::Sorted(Set::of(array)?.0.into_iter().map(OwnedValue::from).collect());
    }
    Ok(())
}

fn is_in<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let sought = operands.get(0)?;
    let sought = sought.or_undefined();
    Ok(match operands.prepared() {
        Prepared::Sorted(members) => members.binary_search_by(|member| compare(member.value(), sought)).is_ok(),
        _ => elements(operands.array(&operands.get(1)?, 40081)?).any(|element| compare(element, sought).is_eq()),
    }
    .into())
}

type Arrays<'i, 'v> = &'i mut dyn Iterator<Item = &'v RawDocument>;

/// Null if one of the operands is nullish.
fn combine<'a>(
    operands: &Operands<'a>,
    not_array: i32,
    join: for<'v> fn(Arrays<'_, 'v>) -> Result<Set<'v>>,
) -> Outcome<'a> {
    let Some(inputs) = operands.all_present(|input| operands.array(input, not_array).map(drop))? else {
        return Ok(Evaluated::NULL);
    };
    build::array(join(&mut inputs.iter().filter_map(|input| input.or_null().as_array()))?.0)
}

fn union<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    combine(operands, 17043, |arrays| {
        let (mut values, mut distinct) = (Vec::new(), 0);
        for array in arrays {
            // Sorting after each array would take quadratic time, and only at the end, memory for every repeat.
            if values.len() > 2 * distinct {
                values = Set::of_values(values)?.0;
                distinct = values.len();
            }
            values.extend(build::list(array)?);
        }
        Set::of_values(values)
    })
}

fn intersection<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    combine(operands, 17047, |arrays| {
        let mut common = arrays.next().map_or(Ok(Set(Vec::new())), Set::of)?;
        for array in arrays {
            let mut other = Set::of(array)?;
            if other.0.len() < common.0.len() {
                std::mem::swap(&mut common, &mut other);
            }
            common.0.retain(|member| other.contains(*member));
        }
        Ok(common)
    })
}

/// Keeps the order of the first array.
fn difference<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (left, right) = (operands.get(0)?, operands.get(1)?);
    null_if_nullish!(left, right);
    let (left, right) = (operands.array(&left, 17048)?, operands.array(&right, 17049)?);
    let (members, excluded, mut seen) = (Set::of(left)?, Set::of(right)?, FxHashSet::default());
    build::array(elements(left).filter(|value| !excluded.contains(*value) && seen.insert(members.position(*value))))
}

/// MongoDB has codes of its own for constants that are no arrays.
fn check_constants(call: &Call, operands: &[Node], code: i32) -> Result<()> {
    match operands.iter().filter_map(Node::constant).all(|constant| constant.and_then(Value::as_array).is_some()) {
        true => Ok(()),
        false => Err(call.operator.error(code, "needs arrays")),
    }
}

fn parse_equals(parser: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    parser.at_least_two(operator, spec, 17045)
}

fn equals<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let first = operands.get(0)?;
    let first = Set::of(operands.array(&first, 17044)?)?;
    for index in 1..operands.count() {
        let other = operands.get(index)?;
        let other = Set::of(operands.array(&other, 17044)?)?;
        if first.0.len() != other.0.len() || !other.0.iter().all(|member| first.contains(*member)) {
            return Ok(false.into());
        }
    }
    Ok(true.into())
}

fn prepare_subset(call: &mut Call) -> Result<()> {
    if call.is_fixed() { Ok(()) } else { check_constants(call, &call.operands[1..], 17311) }
}

fn is_subset<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (part, whole) = (operands.get(0)?, operands.get(1)?);
    let part = operands.array(&part, if operands.is_fixed(1) && !operands.is_fixed(0) { 17310 } else { 17046 })?;
    let whole = Set::of(operands.array(&whole, 17042)?)?;
    Ok(elements(part).all(|value| whole.contains(value)).into())
}
