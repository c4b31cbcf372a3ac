//! The values of a sliding window, for the accumulators that need all of them.

use std::collections::BTreeMap;

use super::column::Inputs;
use crate::number::Number;
use crate::{ArrayWriter, OwnedValue};

/// For `$addToSet`: the last input that has each value.
#[derive(Default)]
pub(super) struct Members(BTreeMap<Vec<u8>, usize>);

impl Members {
    pub(super) fn add(&mut self, inputs: &Inputs, index: usize) {
        if inputs.get(index).is_some() {
            self.0.insert(inputs.rank(index).to_vec(), index);
        }
    }

    pub(super) fn remove(&mut self, inputs: &Inputs, index: usize) {
        if self.0.get(inputs.rank(index)) == Some(&index) {
            self.0.remove(inputs.rank(index));
        }
    }

    pub(super) fn array(&self, inputs: &Inputs) -> OwnedValue {
        self.0.values().filter_map(|&index| inputs.get(index)).collect::<ArrayWriter>().finish()
    }
}

/// For percentiles: the numbers in order.
#[derive(Default)]
pub(super) struct Ordered(pub(super) Vec<f64>);

impl Ordered {
    pub(super) fn add(&mut self, inputs: &Inputs, index: usize) {
        if let Some((number, place)) = self.find(inputs, index) {
            self.0.insert(place, number);
        }
    }

    pub(super) fn remove(&mut self, inputs: &Inputs, index: usize) {
        if let Some((_, place)) = self.find(inputs, index) {
            self.0.remove(place);
        }
    }

    fn find(&self, inputs: &Inputs, index: usize) -> Option<(f64, usize)> {
        let number = Number::of(inputs.get(index)?).filter(|number| !number.is_nan())?.to_f64();
        Some((number, self.0.partition_point(|other| other.total_cmp(&number).is_lt())))
    }
}
