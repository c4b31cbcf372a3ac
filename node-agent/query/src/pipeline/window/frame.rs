//! Which documents of a partition a window covers.

use std::ops::Range;

use super::column::Axis;
use crate::expression::TimeUnit;
use crate::number::Number;
use crate::pipeline::arguments::{Argument, FAILED_TO_PARSE, Options, constant, ensure, fail};
use crate::{Field, Result, Sort, Value, Variables, compare, fields};

/// The lower and the upper bound, both included.
#[derive(Clone, Copy, Debug)]
pub(super) struct Frame([Bound; 2]);

#[derive(Clone, Copy, Debug)]
enum Bound {
    None,
    /// So many documents from the current one. Even in a range, `current` is a document and not its value.
    Documents(i64),
    /// So far from the current document's value.
    Range(Offset),
}

/// A distance between numbers or between dates.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Offset {
    Number(Number),
    Time(TimeUnit, i64),
}

impl Offset {
    pub(crate) fn add_to(self, value: Value<'_>) -> Result<Value<'static>> {
        match (self, value, Number::of(value)) {
            (Self::Number(offset), _, Some(number)) => Ok((number + offset).value()),
            (Self::Time(unit, amount), Value::DateTime(millis), _) => unit.add(millis, amount).map(Value::DateTime),
            (Self::Time(..), ..) => fail!(5429513, "a range with a unit needs dates to sort by"),
            (_, Value::DateTime(_), _) => fail!(5429413, "a range over dates needs a unit"),
            _ => fail!(5429414, "a range without a unit needs numbers to sort by"),
        }
    }
}

impl Frame {
    pub(super) const WHOLE: Self = Self([Bound::None; 2]);

    pub(super) fn parse(window: &Field<'_>, sort: &Sort, variables: &Variables) -> Result<Self> {
        let options = Options::of(window, &["documents", "range", "unit"], (FAILED_TO_PARSE, FAILED_TO_PARSE))?;
        let whole = |number: Number| match number.to_i64() {
            Some(whole) => Ok(whole),
            None => fail!(FAILED_TO_PARSE, "the bounds of this window must be integers"),
        };
        match (options.get("documents"), options.get("range"), options.get("unit")) {
            (None, None, None) => Ok(Self::WHOLE),
            (Some(pair), None, None) => {
                let frame = Self::of(&pair, variables, |number| whole(number).map(Bound::Documents))?;
                let is_whole = matches!(frame.0, [Bound::None, Bound::None]);
                ensure!(is_whole || !sort.is_empty(), 5339901, "a window of documents needs a sortBy");
                Ok(frame)
            }
            (None, Some(pair), unit) => {
                let unit = unit.map(|unit| TimeUnit::parse(unit.to_text(FAILED_TO_PARSE)?)).transpose()?;
                let frame = Self::of(&pair, variables, |number| match unit {
                    Some(unit) => Ok(Bound::Range(Offset::Time(unit, whole(number)?))),
                    None => Ok(Bound::Range(Offset::Number(number))),
                })?;
                ensure!(sort.fields().len() == 1, 5339902, "a range needs a sortBy with one field");
                ensure!(sort.fields().all(|(_, descends)| !descends), 8947401, "a range needs an ascending sortBy");
                Ok(frame)
            }
            _ => fail!(FAILED_TO_PARSE, "a window has either documents, or a range that may have a unit"),
        }
    }

    fn of(pair: &Field<'_>, variables: &Variables, bound_at: impl Fn(Number) -> Result<Bound>) -> Result<Self> {
        let parse = |spec: &Field<'_>| match spec.value() {
            Value::String("unbounded") => Ok((Bound::None, None)),
            Value::String("current") => Ok((Bound::Documents(0), Some(Number::Int32(0)))),
            _ => match Number::of(constant(spec, variables, FAILED_TO_PARSE)?.value()) {
                Some(number) => Ok((bound_at(number)?, Some(number))),
                None => fail!(FAILED_TO_PARSE, "a bound must be 'unbounded', 'current' or a number"),
            },
        };
        let [lower, upper] = fields(pair.to_array(FAILED_TO_PARSE)?).take(3).collect::<Vec<_>>()[..] else {
            fail!(FAILED_TO_PARSE, "a window needs exactly two bounds")
        };
        let ((lower, from), (upper, to)) = (parse(&lower)?, parse(&upper)?);
        let rises = from.zip(to).is_none_or(|(from, to)| compare(from.value(), to.value()).is_le());
        ensure!(rises, 5339900, "the lower bound of a window is above the upper");
        Ok(Self([lower, upper]))
    }

    /// Whether documents ever leave the window.
    pub(super) fn slides(self) -> bool {
        !matches!(self.0[0], Bound::None)
    }

    pub(super) fn reads_positions(self) -> bool {
        self.0.iter().any(|bound| matches!(bound, Bound::Range(_)))
    }

    /// The window of the document at `index`. Neither end moves back from `previous`, the window before.
    pub(super) fn at(self, index: usize, axis: &Axis, previous: Range<usize>) -> Result<Range<usize>> {
        let length = axis.ties.len();
        let place = |bound, from: usize, is_upper: bool| match bound {
            Bound::None => Ok(if is_upper { length } else { 0 }),
            Bound::Documents(offset) => {
                Ok((index + usize::from(is_upper)).saturating_add_signed(offset as isize).min(length))
            }
            Bound::Range(offset) => offset.add_to(axis.positions[index].value()).map(|edge| {
                let orders = axis.positions[from..].iter().map(|position| compare(position.value(), edge));
                from + orders.take_while(|order| order.is_lt() || (is_upper && order.is_eq())).count()
            }),
        };
        let start = place(self.0[0], previous.start, false)?;
        Ok(start..place(self.0[1], previous.end, true)?.max(start))
    }
}
