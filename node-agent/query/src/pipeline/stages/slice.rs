//! `$skip` and `$limit`.

use bytes::Bytes;

use crate::pipeline::arguments::{Argument, Options, ensure};
use crate::pipeline::run::{Next, Operator};
use crate::{Field, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slice {
    pub(crate) skip: u64,
    /// `u64::MAX` for none.
    pub(crate) limit: u64,
}

impl Slice {
    pub(crate) const ALL: Self = Self { skip: 0, limit: u64::MAX };

    pub(crate) fn parse_skip(stage: &Field<'_>) -> Result<Self> {
        Ok(Self { skip: count(stage, 5107200)?, ..Self::ALL })
    }

    pub(crate) fn parse_limit(stage: &Field<'_>) -> Result<Self> {
        let limit = count(stage, 5107201)?;
        ensure!(limit > 0, 15958, "$limit must be positive");
        Ok(Self { skip: 0, limit })
    }

    /// A sample is the start of a random order.
    pub(crate) fn parse_sample(stage: &Field<'_>) -> Result<Self> {
        let size = Options::of(stage, &["size"], (28745, 28748))?.require("size", 28749)?;
        let size = size.to_number(28746)?.to_f64() as i64;
        ensure!(size >= 0, 28747, "the size of $sample cannot be negative");
        Ok(Self { skip: 0, limit: size as u64 })
    }

    pub(crate) fn then(self, next: Self) -> Self {
        let left = if self.limit == u64::MAX { u64::MAX } else { self.limit.saturating_sub(next.skip) };
        Self { skip: self.skip.saturating_add(next.skip), limit: left.min(next.limit) }
    }

    /// How many documents it looks at.
    pub(crate) fn end(self) -> u64 {
        self.demand(u64::MAX)
    }

    pub(crate) fn demand(self, wanted: u64) -> u64 {
        self.skip.saturating_add(self.limit.min(wanted))
    }

    /// Counts a document, and tells whether it passes.
    #[inline]
    pub(crate) fn admit(&mut self) -> bool {
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        self.limit -= u64::from(self.limit != u64::MAX);
        true
    }

    pub(crate) fn start(self) -> Box<dyn Operator> {
        Box::new(Slicing { left: self, ready: None })
    }
}

fn count(stage: &Field<'_>, code: i32) -> Result<u64> {
    let count = stage.to_integer(code)?;
    ensure!(count >= 0, code, "{} cannot be negative", stage.name());
    Ok(count as u64)
}

struct Slicing {
    left: Slice,
    ready: Option<Bytes>,
}

impl Operator for Slicing {
    fn push(&mut self, document: Bytes) -> Result<()> {
        self.ready = self.left.admit().then_some(document);
        Ok(())
    }

    fn pull(&mut self, _: bool) -> Result<Next> {
        Ok(self.ready.take().map_or(if self.left.limit == 0 { Next::Done } else { Next::Hungry }, Next::Document))
    }

    fn demand(&self, wanted: u64) -> u64 {
        self.left.demand(wanted)
    }
}
