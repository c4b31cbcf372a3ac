//! Accumulators used as expressions, over one array or over several operands.

use std::cmp::Ordering;

use super::prelude::*;
use crate::expression::{Expression, Variables};
use crate::number::{Deviation, Sum, percentile};
use crate::{ArrayWriter, OwnedValue};

pub(super) static OPERATORS: &[Operator] = &[
    operator("$sum", ANY_NUMBER, |operands| Ok(accumulate(operands, Sum::add)?.total().into())).commutative(),
    operator("$avg", ANY_NUMBER, |operands| {
        Ok(accumulate(operands, Sum::add)?.mean().map_or(Evaluated::NULL, Into::into))
    }),
    operator(
        "$stdDevPop",
        ANY_NUMBER,
        |operands| Ok(double(accumulate(operands, Deviation::add)?.population()).into()),
    ),
    operator("$stdDevSamp", ANY_NUMBER, |operands| Ok(double(accumulate(operands, Deviation::add)?.sample()).into())),
    operator("$min", ANY_NUMBER, |operands| extreme(operands, Ordering::Less)).commutative(),
    operator("$max", ANY_NUMBER, |operands| extreme(operands, Ordering::Greater)).commutative(),
    operator("$median", Syntax::Custom(parse_percentiles), percentiles),
    operator("$percentile", Syntax::Custom(parse_percentiles), percentiles),
];

fn double(number: Option<f64>) -> Value<'static> {
    number.map_or(Value::Null, Value::Double)
}

/// Feeds in the numbers, and passes over all else.
fn accumulate<T: Default>(operands: &Operands<'_>, add: impl Fn(&mut T, Number)) -> Result<T> {
    let mut state = T::default();
    for operand in operands.each() {
        match operand?.or_null() {
            Value::Array(array) if operands.count() == 1 => {
                elements(array).filter_map(Number::of).for_each(|number| add(&mut state, number));
            }
            value => Number::of(value).into_iter().for_each(|number| add(&mut state, number)),
        }
    }
    Ok(state)
}

fn extreme<'a>(operands: &Operands<'a>, wanted: Ordering) -> Outcome<'a> {
    let beats =
        |value: Value<'_>, best: Value<'_>| !is_nullish(value) && (is_nullish(best) || compare(value, best) == wanted);
    let mut best = Evaluated::NULL;
    for operand in operands.each() {
        let mut operand = operand?;
        if operands.count() == 1 && operand.or_null().as_array().is_some() {
            operand = operand.part(|array| {
                elements(array.as_array()?).reduce(|best, value| if beats(value, best) { value } else { best })
            });
        }
        if beats(operand.or_null(), best.or_null()) {
            best = operand;
        }
    }
    Ok(best)
}

/// What `$median` or `$percentile` asks for.
#[derive(Clone, Debug)]
pub enum Percentiles {
    Median,
    Shares(Vec<f64>),
}

impl Percentiles {
    /// Gives the input too.
    pub fn parse(spec: Value<'_>, is_median: bool, variables: &Variables) -> Result<(Expression, Percentiles)> {
        let mut parser = Parser::new(variables);
        let operator = super::find(if is_median { "$median" } else { "$percentile" })?;
        let (input, percentiles) = Self::read(&mut parser, operator, spec)?;
        Ok((Expression(parser.finish(input)?), percentiles))
    }

    /// Sorts the numbers, and passes over NaN.
    pub fn of(&self, numbers: &mut [f64]) -> OwnedValue {
        numbers.sort_unstable_by(|a, b| a.is_nan().cmp(&b.is_nan()).then(a.total_cmp(b)));
        self.of_sorted(&numbers[..numbers.partition_point(|number| !number.is_nan())])
    }

    pub fn of_sorted(&self, sorted: &[f64]) -> OwnedValue {
        let at = |share: &f64| double(percentile(sorted, *share));
        match self {
            Percentiles::Median => at(&0.5).into(),
            Percentiles::Shares(shares) => shares.iter().map(at).collect::<ArrayWriter>().finish(),
        }
    }

    fn read(parser: &mut Parser<'_>, operator: &Operator, spec: Value<'_>) -> Result<(Node, Percentiles)> {
        const REQUIRED: i32 = Code::IDL_FAILED_TO_PARSE.0;
        const ARGUMENTS: &[(&str, i32)] = &[("input", REQUIRED), ("method", REQUIRED), ("p", REQUIRED)];
        let (not_object, arguments) =
            if operator.name == "$median" { (7436201, &ARGUMENTS[..2]) } else { (7436200, ARGUMENTS) };
        let arguments = Named { not_object, unknown: Code::IDL_UNKNOWN_FIELD.0, arguments }.read(operator, spec)?;
        match arguments[1].and_then(Value::as_str) {
            Some("approximate") => {}
            Some(_) => return Err(operator.error(Code::BAD_VALUE.0, "has only the method 'approximate'")),
            None if arguments[1] == Some(Value::Null) => return Err(operator.error(REQUIRED, "needs a method")),
            None => return Err(operator.error(Code::TYPE_MISMATCH.0, "needs a string as its method")),
        }
        let input = parser.optional(arguments[0])?;
        let Some(&shares) = arguments.get(2) else { return Ok((input, Percentiles::Median)) };
        let mut shares = parser.optional(shares)?;
        parser.fold(&mut shares)?;
        let invalid = |code| operator.error(code, "needs a constant array of numbers from 0 to 1 as 'p'");
        let shares = shares.constant().ok_or_else(|| invalid(7750300))?.and_then(Value::as_array);
        let shares = shares.filter(|shares| !shares.is_empty()).ok_or_else(|| invalid(7750301))?;
        let shares = elements(shares).map(|share| {
            let share = Number::of(share).ok_or_else(|| invalid(7750302))?.to_f64();
            if (0.0..=1.0).contains(&share) { Ok(share) } else { Err(invalid(7750303)) }
        });
        Ok((input, Percentiles::Shares(shares.collect::<Result<_>>()?)))
    }
}

fn parse_percentiles(parser: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    let (input, percentiles) = Percentiles::read(parser, operator, spec)?;
    Ok(Node::Call(Box::new(Call { operator, operands: vec![input], prepared: Prepared::Percentiles(percentiles) })))
}

fn percentiles<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let Prepared::Percentiles(percentiles) = operands.prepared() else { unreachable!("the parser gives the shares") };
    let mut numbers = accumulate(operands, |numbers: &mut Vec<f64>, number| numbers.push(number.to_f64()))?;
    Ok(Evaluated::Owned(percentiles.of(&mut numbers)))
}
