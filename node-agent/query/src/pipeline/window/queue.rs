//! An accumulator over a sliding window, in time that does not depend on the window's size.
//!
//! Nothing is ever taken out of a state. The older part of the window has one state for each place from which it
//! could start, and the newer part has a single one. When the older part is used up, the newer takes its role.

use std::ops::Range;

use crate::pipeline::group::{Kind, State};
use crate::pipeline::limits::check_memory;
use crate::{OwnedValue, Result};

pub(super) struct Queue {
    empty: State,
    /// From the end of the older part backwards.
    older: Vec<State>,
    newer: State,
    newer_range: Range<usize>,
    weight: usize,
}

impl Queue {
    pub(super) fn new(empty: State) -> Self {
        Self { newer: empty.clone(), empty, older: Vec::new(), newer_range: 0..0, weight: 0 }
    }

    /// Neither end of `window` may move back. `add` adds the input at an index to a state.
    pub(super) fn result(
        &mut self,
        kind: &Kind,
        window: Range<usize>,
        add: impl Fn(usize, &mut State, &mut usize) -> Result<()>,
    ) -> Result<OwnedValue> {
        if window.start > self.newer_range.start {
            self.older.clear();
            (self.newer, self.weight) = (self.empty.clone(), 0);
            // The states of `$push` would take the square of the window. Its result is as large as a fresh start.
            let middle = if kind.is_compact() { window.end } else { window.start };
            for at in (window.start..middle).rev() {
                let mut state = self.empty.clone();
                add(at, &mut state, &mut self.weight)?;
                self.older.last().map_or(Ok(()), |later| state.merge(kind, later, &mut self.weight))?;
                self.older.push(state);
                self.check()?;
            }
            self.newer_range = middle..middle;
        }
        self.older.truncate(self.newer_range.start - window.start);
        for at in self.newer_range.end..window.end {
            add(at, &mut self.newer, &mut self.weight)?;
            self.check()?;
        }
        self.newer_range.end = window.end;
        let Some(mut whole) = self.older.last().cloned() else { return Ok(self.newer.result(kind)) };
        whole.merge(kind, &self.newer, &mut 0)?;
        Ok(whole.result(kind))
    }

    fn check(&self) -> Result<()> {
        check_memory(self.weight + size_of_val(self.older.as_slice()), 146, "a window")
    }
}
