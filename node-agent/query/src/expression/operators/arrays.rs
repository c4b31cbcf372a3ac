//! Operators that read, cut and join arrays.

use std::ops::Range;

use super::prelude::*;

pub(super) static OPERATORS: &[Operator] = &[
    operator("$size", exactly(1), |operands| Ok(fields(operands.array(&operands.get(0)?, 17124)?).count().into())),
    operator("$arrayElemAt", exactly(2), |operands| element_at(operands, operands.get(0)?, operands.get(1)?)),
    operator("$first", exactly(1), |operands| element_at(operands, operands.get(0)?, Value::Int32(0).into())),
    operator("$last", exactly(1), |operands| element_at(operands, operands.get(0)?, Value::Int32(-1).into())),
    operator("$indexOfArray", between(2, 4), index_of),
    operator("$slice", between(2, 3), slice),
    operator("$concatArrays", ANY_NUMBER, concat),
    operator("$reverseArray", exactly(1), reverse),
    operator("$range", between(2, 3), range),
    operator("$zip", Syntax::Custom(parse_zip), zip),
];

fn element_at<'a>(operands: &Operands<'a>, input: Evaluated<'a>, index: Evaluated<'a>) -> Outcome<'a> {
    null_if_nullish!(input, index);
    let array = operands.array(&input, 28689)?;
    operands.number(&index, 28690)?;
    let index = match operands.int32(&index, 28691)? as isize {
        index @ 0.. => Some(index as usize),
        from_end => fields(array).count().checked_add_signed(from_end),
    };
    Ok(input.part(|array| fields(array.as_array()?).nth(index?).map(|element| element.value())))
}

/// The optional third and fourth operands of the `$indexOf` operators.
pub(super) fn search_range(operands: &Operands<'_>) -> Result<Range<usize>> {
    let bound = |at, default| operands.optional(at)?.map_or(Ok(default), |bound| operands.index(&bound, 40096, 40097));
    Ok(bound(2, 0)?..bound(3, usize::MAX)?)
}

fn index_of<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let input = operands.get(0)?;
    null_if_nullish!(input);
    let array = operands
        .array(&input, if operands.is_fixed(0) && !(1..4).all(|at| operands.is_fixed(at)) { 50809 } else { 40090 })?;
    let (range, sought) = (search_range(operands)?, operands.get(1)?);
    let mut candidates = elements(array).take(range.end).skip(range.start);
    let found = candidates.position(|element| compare(element, sought.or_undefined()).is_eq());
    Ok(Evaluated::position(found.map(|index| range.start + index)))
}

fn slice<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (input, position) = (operands.get(0)?, operands.get(1)?);
    null_if_nullish!(input, position);
    let array = operands.array(&input, 28724)?;
    operands.number(&position, 28725)?;
    let position = operands.int32(&position, 28726)? as isize;
    let start = || if position < 0 { fields(array).count().saturating_add_signed(position) } else { position as usize };
    let (start, count) = match operands.optional(2)? {
        None if position >= 0 => (0, position as usize),
        None => (start(), usize::MAX),
        Some(count) => {
            null_if_nullish!(count);
            operands.number(&count, 28727)?;
            (start(), operands.positive(operands.int32(&count, 28728)?.into(), 28729)?)
        }
    };
    build::array(elements(array).skip(start).take(count))
}

fn concat<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let Some(parts) = operands.all_present(|part| operands.array(part, 28664).map(drop))? else {
        return Ok(Evaluated::NULL);
    };
    build::array(parts.iter().filter_map(|part| part.or_null().as_array()).flat_map(elements))
}

fn reverse<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let input = operands.get(0)?;
    null_if_nullish!(input);
    build::array(build::list(operands.array(&input, 34435)?)?.into_iter().rev())
}

fn range<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let whole = |operand: &Evaluated<'_>, [not_number, not_whole]: [i32; 2]| {
        operands.number(operand, not_number).and_then(|_| operands.int32(operand, not_whole)).map(i64::from)
    };
    let (start, end) = (operands.get(0)?, operands.get(1)?);
    let (start, end) = (whole(&start, [34443, 34444])?, whole(&end, [34445, 34446])?);
    let step = operands.optional(2)?.map_or(Ok(1), |step| whole(&step, [34447, 34448]))?;
    if step == 0 {
        return Err(operands.error(34449, "needs a step other than 0"));
    }
    let count = ((end - start + step - step.signum()) / step).max(0);
    // Spares building an array that will be refused. This is about the size of an element and its index.
    check_size(count as usize * 13)?;
    build::array((0..count).map(|index| Value::Int32((start + index * step) as i32)))
}

/// The operands are the inputs, and then, only for the longest length, as many defaults. A flag for that comes last.
fn parse_zip(parser: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    const ARGUMENTS: &[(&str, i32)] = &[("inputs", OPTIONAL), ("defaults", OPTIONAL), ("useLongestLength", OPTIONAL)];
    let arguments = Named { not_object: 34460, unknown: 34464, arguments: ARGUMENTS }.read(operator, spec)?;
    let mut list = |index: usize, code| match arguments[index] {
        None => Ok(Vec::new()),
        Some(array @ Value::Array(_)) => parser.list(array),
        Some(_) => Err(operator.error(code, format_args!("takes an array as '{}'", ARGUMENTS[index].0))),
    };
    let (mut operands, defaults) = (list(0, 34461)?, list(1, 34462)?);
    let longest = arguments[2].map_or(Some(false), Value::as_bool);
    let longest = longest.ok_or_else(|| operator.error(34463, "takes a boolean as 'useLongestLength'"))?;
    match (operands.len(), defaults.len()) {
        (0, _) => return Err(operator.error(34465, "needs at least one input")),
        (_, 1..) if !longest => return Err(operator.error(34466, "takes 'defaults' only with 'useLongestLength'")),
        (inputs, 0) if longest => operands.resize(2 * inputs, Node::Absent),
        (inputs, count) if count == 0 || count == inputs => operands.extend(defaults),
        _ => return Err(operator.error(34467, "needs as many defaults as inputs")),
    }
    operands.push(Node::of(Value::Boolean(longest)));
    Ok(operator.call(operands))
}

fn zip<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let flag = operands.count() - 1;
    let longest = operands.get(flag)?.is_true();
    let width = if longest { flag / 2 } else { flag };
    let mut inputs = Vec::new();
    for input in operands.each().take(width) {
        let input = input?;
        null_if_nullish!(input);
        operands.array(&input, 34468)?;
        inputs.push(input);
    }
    let mut columns: Vec<_> = inputs.iter().filter_map(|input| input.or_null().as_array()).map(elements).collect();
    let lengths = || columns.iter().map(|column| column.clone().count());
    let (least, most) = (lengths().min().unwrap_or(0), lengths().max().unwrap_or(0));
    let length = if longest { most } else { least };
    let defaults: Vec<_> =
        (width..flag).filter(|_| length > least).map(|index| operands.get(index)).collect::<Result<_>>()?;
    let mut rows = ArrayBuilder::default();
    for _ in 0..length {
        let cells = columns.iter_mut().enumerate();
        let row = cells.map(|(index, column)| column.next().unwrap_or_else(|| defaults[index].or_null()));
        rows.push(build::array(row)?.or_null())?;
    }
    Ok(rows.finish())
}
