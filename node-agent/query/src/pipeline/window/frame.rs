//! Which documents of a partition a window covers.

use std::ops::Range;

use super::column::Axis;
use crate::expression::TimeUnit;
use crate::number::Number;
use crate::pipeline::arguments::{Argument, FAILED_TO_PARSE, Options, constant, ensure, fail};
use crate::{Field, Result, Sort, Value, Variables, compare, fields};

/// The lower and the upper bound, both included. `None` is unbounded.
#[derive(Clone, Copy, Debug)]
pub(super) enum Frame {
    Documents([Option<i64>; 2]),
    Range([Option<Offset>; 2]),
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
    pub(super) const WHOLE: Self = Self::Documents([None, None]);

    pub(super) fn parse(window: &Field<'_>, sort: &Sort, variables: &Variables) -> Result<Self> {
        let options = Options::of(window, &["documents", "range", "unit"], (FAILED_TO_PARSE, FAILED_TO_PARSE))?;
        let whole = |bound: Option<Number>| match bound.map(Number::to_i64) {
            Some(None) => fail!(FAILED_TO_PARSE, "the bounds of this window must be integers"),
            whole => Ok(whole.flatten()),
        };
        match (options.get("documents"), options.get("range"), options.get("unit")) {
            (None, None, None) => Ok(Self::WHOLE),
            (Some(documents), None, None) => {
                let [lower, upper] = bounds(&documents, variables)?;
                let bounds = [whole(lower)?, whole(upper)?];
                ensure!(bounds == [None, None] || !sort.is_empty(), 5339901, "a window of documents needs a sortBy");
                Ok(Self::Documents(bounds))
            }
            (None, Some(range), unit) => {
                let unit = unit.map(|unit| TimeUnit::parse(unit.to_text(FAILED_TO_PARSE)?)).transpose()?;
                let offset = |bound: Option<Number>| match unit {
                    Some(unit) => whole(bound).map(|amount| amount.map(|amount| Offset::Time(unit, amount))),
                    None => Ok(bound.map(Offset::Number)),
                };
                let [lower, upper] = bounds(&range, variables)?;
                let frame = Self::Range([offset(lower)?, offset(upper)?]);
                ensure!(sort.fields().len() == 1, 5339902, "a range needs a sortBy with one field");
                ensure!(sort.fields().all(|(_, descends)| !descends), 8947401, "a range needs an ascending sortBy");
                Ok(frame)
            }
            _ => fail!(FAILED_TO_PARSE, "a window has either documents, or a range that may have a unit"),
        }
    }

    /// Whether documents ever leave the window.
    pub(super) fn slides(self) -> bool {
        matches!(self, Self::Documents([Some(_), _]) | Self::Range([Some(_), _]))
    }

    /// The window of the document at `index`. Neither end moves back from `previous`, the window before.
    pub(super) fn at(self, index: usize, axis: &Axis, previous: Range<usize>) -> Result<Range<usize>> {
        let length = axis.ties.len();
        let (start, end) = match self {
            Self::Documents([lower, upper]) => {
                let place = |from: usize, offset: i64| from.saturating_add_signed(offset as isize).min(length);
                (lower.map_or(0, |lower| place(index, lower)), upper.map_or(length, |upper| place(index + 1, upper)))
            }
            Self::Range([lower, upper]) => {
                let advance = |from: usize, offset: Offset, takes_equal: bool| {
                    let bound = offset.add_to(axis.positions[index].value())?;
                    let orders = axis.positions[from..].iter().map(|position| compare(position.value(), bound));
                    Result::<_>::Ok(
                        from + orders.take_while(|order| order.is_lt() || (takes_equal && order.is_eq())).count(),
                    )
                };
                let start = lower.map_or(Ok(0), |lower| advance(previous.start, lower, false))?;
                (start, upper.map_or(Ok(length), |upper| advance(previous.end, upper, true))?)
            }
        };
        Ok(start..end.max(start))
    }
}

fn bounds(pair: &Field<'_>, variables: &Variables) -> Result<[Option<Number>; 2]> {
    let bound = |bound: &Field<'_>| match bound.value() {
        Value::String("unbounded") => Ok(None),
        Value::String("current") => Ok(Some(Number::Int32(0))),
        _ => match Number::of(constant(bound, variables, FAILED_TO_PARSE)?.value()) {
            None => fail!(FAILED_TO_PARSE, "a bound must be 'unbounded', 'current' or a number"),
            number => Ok(number),
        },
    };
    let [lower, upper] = fields(pair.to_array(FAILED_TO_PARSE)?).take(3).collect::<Vec<_>>()[..] else {
        fail!(FAILED_TO_PARSE, "a window needs exactly two bounds")
    };
    let (lower, upper) = (bound(&lower)?, bound(&upper)?);
    let rises = lower.zip(upper).is_none_or(|(lower, upper)| compare(lower.value(), upper.value()).is_le());
    ensure!(rises, 5339900, "the lower bound of a window is above the upper");
    Ok([lower, upper])
}
