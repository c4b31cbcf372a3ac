//! One window function over one partition.

use std::ops::Range;
use std::sync::Arc;

use bson::RawDocument;

use super::bags::{Members, Ordered};
use super::frame::Frame;
use super::function::{Function, Method};
use super::moments::{Covariance, Spread};
use super::queue::Queue;
use super::series::{self, Interpolation};
use crate::number::Number;
use crate::pipeline::empty_document;
use crate::pipeline::group::{Accumulator, Kind, State};
use crate::pipeline::stages::Tally;
use crate::raw::is_nullish;
use crate::{OwnedValue, Result, Value};

/// What the functions of a partition share.
#[derive(Default)]
pub(super) struct Axis {
    /// Whether each document sorts equal to the one before.
    pub(super) ties: Vec<bool>,
    /// The values of the sort's field, if a function needs them.
    pub(super) positions: Vec<OwnedValue>,
}

pub(super) struct Column {
    function: Arc<Function>,
    inputs: Inputs,
    window: Range<usize>,
    memory: Memory,
    /// The result for the document before.
    last: OwnedValue,
}

#[derive(Default)]
pub(super) struct Inputs {
    values: Vec<Option<OwnedValue>>,
    /// Empty unless the accumulator goes by keys.
    ranks: Vec<Vec<u8>>,
}

/// What a function carries from one document to the next, besides its last result.
enum Memory {
    Nothing,
    Queue(Queue),
    Members(Members),
    Ordered(Ordered),
    Spread(Spread),
    Covariance(Box<Covariance>),
    Interpolation(Interpolation),
    Average { decimal: Option<Number>, saw_decimal: bool },
}

impl Inputs {
    pub(super) fn get(&self, index: usize) -> Option<Value<'_>> {
        self.values.get(index)?.as_ref().map(OwnedValue::value)
    }

    pub(super) fn rank(&self, index: usize) -> &[u8] {
        self.ranks.get(index).map_or(&[], Vec::as_slice)
    }

    pub(super) fn present(&self, index: usize) -> Option<Value<'_>> {
        self.get(index).filter(|value| !is_nullish(*value))
    }
}

impl Column {
    pub(super) fn new(function: Arc<Function>) -> Result<Self> {
        let memory = match &*function {
            Function::Accumulate(accumulator, frame) => match accumulator.kind {
                Kind::Deviation { .. } if frame.slides() => Memory::Spread(Spread::default()),
                Kind::AddToSet => Memory::Members(Members::default()),
                Kind::Percentiles(_) => Memory::Ordered(Ordered::default()),
                _ => Memory::Queue(Queue::new(accumulator.start(empty_document())?)),
            },
            Function::Of(_, Method::Integral { .. }) => Memory::Queue(Queue::new(State::Sum(Default::default()))),
            Function::Of(_, Method::Covariance { .. }) => Memory::Covariance(Box::default()),
            Function::Of(_, Method::LinearFill) => Memory::Interpolation(Interpolation::default()),
            Function::Of(_, Method::MovingAverage(_)) => Memory::Average { decimal: None, saw_decimal: false },
            _ => Memory::Nothing,
        };
        Ok(Self { function, inputs: Inputs::default(), window: 0..0, memory, last: Value::Null.into() })
    }

    pub(super) fn reads_positions(&self) -> bool {
        self.function.frame().is_some_and(Frame::reads_positions)
            || matches!(
                *self.function,
                Function::Of(_, Method::LinearFill | Method::Derivative { .. } | Method::Integral { .. })
            )
    }

    /// Keeps the input of the partition's next document, and gives the memory that this takes.
    pub(super) fn read(&mut self, document: &RawDocument) -> Result<usize> {
        let mut rank = Vec::new();
        let value = match &*self.function {
            Function::Accumulate(accumulator, _) => accumulator.input(document, &mut rank)?.into_owned(),
            Function::Of(input, _) => input.evaluate(document)?.into_owned(),
            Function::Rank | Function::DenseRank | Function::DocumentNumber => return Ok(0),
        };
        let mut weight = value.as_ref().map_or(size_of::<OwnedValue>(), OwnedValue::weight);
        if !rank.is_empty() {
            weight += size_of_val(&rank) + rank.capacity();
            self.inputs.ranks.push(rank);
        }
        self.inputs.values.push(value);
        Ok(weight)
    }

    /// Must be asked for each index in turn.
    pub(super) fn value(&mut self, index: usize, axis: &Axis) -> Result<&OwnedValue> {
        let old = self.window.clone();
        if let Some(frame) = self.function.frame() {
            self.window = frame.at(index, axis, old.clone())?;
            if index > 0 && self.window == old {
                return Ok(&self.last);
            }
        }
        if let Some(value) = self.compute(index, axis, old)? {
            self.last = value;
        }
        Ok(&self.last)
    }

    /// `None` if the last result stands. `old` is the window before.
    fn compute(&mut self, index: usize, axis: &Axis, old: Range<usize>) -> Result<Option<OwnedValue>> {
        let (inputs, window) = (&self.inputs, self.window.clone());
        let (entering, leaving) = (old.end.max(window.start)..window.end, old.start..window.start.min(old.end));
        let number = |number: Option<Number>| number.map_or(Value::Null, Number::value);
        let value = match (&*self.function, &mut self.memory) {
            (Function::Rank | Function::DenseRank, _) if axis.ties[index] => return Ok(None),
            (Function::Rank | Function::DocumentNumber, _) => Tally::value(index as u64 + 1),
            (Function::DenseRank, _) => {
                (Number::of(self.last.value()).unwrap_or(Number::Int32(0)) + Number::Int32(1)).value()
            }
            (Function::Accumulate(accumulator, frame), Memory::Queue(queue)) => {
                let kind = &accumulator.kind;
                let result = queue.result(kind, window, |at, state, weight| {
                    state.add(kind, inputs.get(at), inputs.rank(at), weight)
                })?;
                match (kind, result.value()) {
                    // A sum from which MongoDB can remove terms forgets that they were 64-bit integers.
                    (Kind::Sum, Value::Int64(sum)) if frame.slides() => Number::narrowest(sum).value(),
                    _ => return Ok(Some(result)),
                }
            }
            (_, Memory::Members(members)) => {
                entering.for_each(|at| members.add(inputs, at));
                leaving.for_each(|at| members.remove(inputs, at));
                return Ok(Some(members.array(inputs)));
            }
            (
                Function::Accumulate(Accumulator { kind: Kind::Percentiles(shares), .. }, _),
                Memory::Ordered(ordered),
            ) => {
                entering.for_each(|at| ordered.add(inputs, at));
                leaving.for_each(|at| ordered.remove(inputs, at));
                return Ok(Some(shares.of_sorted(&ordered.0)));
            }
            (Function::Accumulate(accumulator, _), Memory::Spread(spread)) => {
                entering.for_each(|at| spread.change(inputs.get(at), 1));
                leaving.for_each(|at| spread.change(inputs.get(at), -1));
                number(spread.deviation(matches!(accumulator.kind, Kind::Deviation { of_sample: true })))
            }
            (Function::Of(_, Method::Covariance { of_sample, .. }), Memory::Covariance(covariance)) => {
                entering.for_each(|at| covariance.change(inputs.get(at), 1));
                leaving.for_each(|at| covariance.change(inputs.get(at), -1));
                number(covariance.result(*of_sample))
            }
            (Function::Of(_, Method::Integral { unit, .. }), Memory::Queue(queue)) => {
                number(series::integral(inputs, axis, window, *unit, queue)?)
            }
            (Function::Of(_, Method::Derivative { unit, .. }), _) => {
                number(series::derivative(inputs, axis, window, *unit)?)
            }
            (Function::Of(_, Method::LinearFill), Memory::Interpolation(line)) => number(line.at(index, inputs, axis)?),
            (Function::Of(_, Method::MovingAverage(alpha)), Memory::Average { decimal, saw_decimal }) => {
                let Some(input) = inputs.get(index).and_then(Number::of) else { return Ok(None) };
                *saw_decimal |= matches!(input, Number::Decimal(_));
                let input = input.to_decimal();
                let average = decimal.map_or(input, |old| input * *alpha + old * (Number::Int32(1) - *alpha));
                *decimal = Some(average);
                if *saw_decimal { average.value() } else { Value::Double(average.to_f64()) }
            }
            (Function::Of(_, Method::Shift { by, default }), _) => {
                index.checked_add_signed(*by as isize).and_then(|at| inputs.get(at)).unwrap_or(default.value())
            }
            _ => return Ok(inputs.present(index).map(OwnedValue::from)),
        };
        Ok(Some(value.into()))
    }
}
