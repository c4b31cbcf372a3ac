//! The functions that see their inputs as a curve over the sort's field.

use std::ops::Range;

use super::column::{Axis, Inputs};
use super::queue::Queue;
use crate::number::Number;
use crate::pipeline::arguments::{WRONG_TYPE, ensure, fail};
use crate::pipeline::group::Kind;
use crate::{Result, Value};

/// A number, or a date as its milliseconds.
fn coordinate(value: Value<'_>) -> Option<Number> {
    if let Value::DateTime(millis) = value { Some(Number::Int64(millis)) } else { Number::of(value) }
}

fn is_date(value: Value<'_>) -> bool {
    matches!(value, Value::DateTime(_))
}

pub(super) fn derivative(
    inputs: &Inputs,
    axis: &Axis,
    window: Range<usize>,
    unit: Option<i64>,
) -> Result<Option<Number>> {
    if window.is_empty() {
        return Ok(None);
    }
    let ends = [window.start, window.end - 1];
    let xs = ends.map(|at| axis.positions[at].value());
    ensure!(unit.is_none() || xs.into_iter().all(is_date), 5624900, "with a unit, $derivative needs dates to sort by");
    ensure!(unit.is_some() || !xs.into_iter().any(is_date), 5624901, "over dates, $derivative needs a unit");
    let [Some(x1), Some(x2)] = xs.map(coordinate) else {
        fail!(5624902, "$derivative needs numbers or dates to sort by")
    };
    let [Some(y1), Some(y2)] = ends.map(|at| inputs.present(at)) else {
        fail!(5624903, "an input of $derivative is null")
    };
    let (Some(y1), Some(y2)) = (coordinate(y1), coordinate(y2)) else {
        fail!(WRONG_TYPE, "$derivative takes numbers or dates")
    };
    let slope = Some(x2 - x1).filter(|run| !run.is_zero()).map(|run| (y2 - y1) / run);
    Ok(slope.map(|slope| unit.map_or(slope, |unit| slope * Number::Int64(unit))))
}

/// By the trapezoidal rule. `queue` sums the area from each document to the next.
pub(super) fn integral(
    inputs: &Inputs,
    axis: &Axis,
    window: Range<usize>,
    unit: Option<i64>,
    queue: &mut Queue,
) -> Result<Option<Number>> {
    if window.is_empty() {
        return Ok(None);
    }
    let point = |at: usize| {
        let position = axis.positions[at].value();
        let (Some(x), Some(y)) = (coordinate(position), inputs.get(at).and_then(Number::of)) else {
            fail!(5423900, "$integral takes numbers, and needs numbers or dates to sort by")
        };
        ensure!(unit.is_none() || is_date(position), 5423901, "with a unit, $integral needs dates to sort by");
        ensure!(unit.is_some() || !is_date(position), 5423902, "over dates, $integral needs a unit");
        Ok((x, y))
    };
    point(window.start)?;
    let area = queue.result(&Kind::Sum, window.start..window.end - 1, |at, sum, weight| {
        let ((x1, y1), (x2, y2)) = (point(at)?, point(at + 1)?);
        sum.add(&Kind::Sum, Some(((y1 + y2) * (x2 - x1) / Number::Double(2.0)).value()), &[], weight)
    })?;
    Ok(Number::of(area.value()).map(|area| unit.map_or(area, |unit| area / Number::Int64(unit))))
}

/// `$linearFill`.
#[derive(Default)]
pub(super) struct Interpolation {
    /// The last point that had a value.
    known: Option<(Number, Number)>,
    /// No document before this one, and after the current one, has a value.
    ahead: usize,
}

impl Interpolation {
    pub(super) fn at(&mut self, index: usize, inputs: &Inputs, axis: &Axis) -> Result<Option<Number>> {
        let point = |at: usize| {
            let y = inputs.present(at).map(Number::of);
            ensure!(y.is_none_or(|y| y.is_some()), WRONG_TYPE, "$linearFill takes numbers or null");
            let position = axis.positions[at].value();
            let Some(x) = coordinate(position).filter(|_| is_date(position) == is_date(axis.positions[0].value()))
            else {
                fail!(WRONG_TYPE, "$linearFill needs only numbers or only dates to sort by")
            };
            Ok((x, y.flatten()))
        };
        let (x, y) = point(index)?;
        ensure!(!axis.ties[index], 6050106, "$linearFill cannot have two documents at one place in the sort");
        if let Some(y) = y {
            self.known = Some((x, y));
            return Ok(Some(y));
        }
        let length = axis.ties.len();
        self.ahead = (self.ahead.max(index)..length).find(|&at| inputs.present(at).is_some()).unwrap_or(length);
        let Some((x1, y1)) = self.known.filter(|_| self.ahead < length) else { return Ok(None) };
        let (x2, y2) = point(self.ahead)?;
        Ok(y2.map(|y2| (y2 - y1) / (x2 - x1) * (x - x1) + y1))
    }
}
