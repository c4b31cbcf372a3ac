//! `$bucketAuto`.

use std::collections::BTreeSet;
use std::sync::Arc;

use ballast_control::key;
use bytes::Bytes;

use super::Outputs;
use super::granularity::Granularity;
use crate::expression::Expression;
use crate::number::Number;
use crate::pipeline::arguments::{Argument, Options, ensure, fail, is_computed};
use crate::pipeline::limits::check_memory;
use crate::pipeline::run::{Blocking, Operator, Sorted, Sorter, Stream, Workspace};
use crate::{Field, OwnedValue, Result, Value, Variables, Writer, compare, document};

#[derive(Debug)]
pub(crate) struct BucketAuto {
    value: Expression,
    count: u64,
    granularity: Option<Granularity>,
    outputs: Outputs,
}

impl BucketAuto {
    pub(crate) fn parse(stage: &Field<'_>, variables: &Variables) -> Result<Self> {
        let options = Options::of(stage, &["groupBy", "buckets", "output", "granularity"], (40240, 40245))?;
        let (value, count) = (options.require("groupBy", 40246)?.value(), options.require("buckets", 40246)?);
        ensure!(is_computed(value), 40239, "the groupBy of $bucketAuto must be a field path or an operator");
        let Some(count) = count.to_number(40241)?.to_i32() else { fail!(40242, "'buckets' must be a 32-bit integer") };
        ensure!(count > 0, 40243, "'buckets' must be positive");
        let granularity =
            options.get("granularity").map(|name| Granularity::parse(name.to_text(40261)?)).transpose()?;
        let outputs = match options.get("output").map(|output| output.to_document(40244)).transpose()? {
            Some(output) if !output.is_empty() => Outputs::parse(output, variables)?,
            _ => Outputs::count(variables)?,
        };
        let are_constant = outputs.0.iter().all(|(_, accumulator)| accumulator.has_constant_size());
        ensure!(are_constant, 4544714, "in $bucketAuto, 'n' must be a constant");
        Ok(Self { value: Expression::parse(value, variables)?, count: count as u64, granularity, outputs })
    }

    pub(crate) fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        self.value.dependencies(names) && self.outputs.dependencies(names)
    }

    pub(crate) fn start(stage: Arc<Self>, workspace: &Arc<dyn Workspace>) -> Box<dyn Operator> {
        Collecting {
            stage,
            sorter: Sorter::new(u64::MAX, workspace),
            workspace: workspace.clone(),
            total: 0,
            key: Vec::new(),
        }
        .start()
    }

    fn value_of(&self, input: &[u8]) -> Result<OwnedValue> {
        Ok(self.value.evaluate(document(input)?)?.or_null().into())
    }
}

struct Collecting {
    stage: Arc<BucketAuto>,
    sorter: Sorter,
    workspace: Arc<dyn Workspace>,
    total: u64,
    key: Vec<u8>,
}

impl Blocking for Collecting {
    fn add(&mut self, input: Bytes) -> Result<()> {
        let value = self.stage.value.evaluate(document(&input)?)?;
        if self.stage.granularity.is_some() {
            Granularity::check(value.or_null())?;
        }
        self.key.clear();
        key::encode(value.or_null(), &mut self.key);
        self.key.extend(self.total.to_be_bytes());
        self.total += 1;
        self.sorter.push(&self.key, &input)
    }

    fn finish(self) -> Result<Stream> {
        let Self { stage, sorter, workspace, total, .. } = self;
        let size = (total as f64 / stage.count as f64).round() as u64;
        let mut cutting =
            Cutting { left: stage.count, stage, sorted: sorter.finish()?, workspace, size, previous_max: None };
        Ok(Box::new(move || cutting.next()))
    }
}

/// Cuts the sorted documents into buckets of about one size. Equal values stay together.
struct Cutting {
    stage: Arc<BucketAuto>,
    sorted: Sorted,
    workspace: Arc<dyn Workspace>,
    size: u64,
    left: u64,
    previous_max: Option<OwnedValue>,
}

impl Cutting {
    fn peek(&self) -> Result<Option<OwnedValue>> {
        self.sorted.peek().map(|row| self.stage.value_of(row.value)).transpose()
    }

    fn next(&mut self) -> Result<Option<Bytes>> {
        let Some(first) = self.peek()? else { return Ok(None) };
        self.left = self.left.saturating_sub(1);
        let mut members = Sorter::new(u64::MAX, &self.workspace);
        let size = if self.left == 0 { u64::MAX } else { self.size.max(1) };
        let highest = self.take_while(&mut members, |taken, _| taken < size)?.unwrap_or_else(|| first.clone());
        let (min, max) = match self.stage.granularity {
            Some(granularity) => {
                let bound = granularity.above(highest.value());
                self.take_while(&mut members, |_, value| compare(value, bound.value()).is_lt())?;
                // Zero rounds up to itself, and a bucket's maximum lies outside it.
                let after_zeros = self.peek()?.filter(|_| Number::of(bound.value()).is_some_and(Number::is_zero));
                let min = self.previous_max.take().unwrap_or_else(|| granularity.below(first.value()));
                (min, after_zeros.map_or(bound, |next| granularity.below(next.value())))
            }
            None => {
                let last = self.take_while(&mut members, |_, value| compare(value, highest.value()).is_eq())?;
                (first, self.peek()?.or(last).unwrap_or(highest))
            }
        };
        let mut id = Writer::with_capacity(32);
        id.value("min", min.value());
        id.value("max", max.value());
        self.previous_max = Some(max);
        self.accumulate(Value::Document(&id.finish()), members.finish()?).map(Some)
    }

    /// Moves documents to `members`, which puts them back in the order of their arrival. Gives the last one's value.
    fn take_while(
        &mut self,
        members: &mut Sorter,
        belongs: impl Fn(u64, Value<'_>) -> bool,
    ) -> Result<Option<OwnedValue>> {
        let (mut taken, mut last) = (0, None);
        while let Some((value, row)) =
            self.peek()?.filter(|value| belongs(taken, value.value())).zip(self.sorted.peek())
        {
            members.push(&row.key[row.key.len() - size_of::<u64>()..], row.value)?;
            self.sorted.take()?;
            (taken, last) = (taken + 1, Some(value));
        }
        Ok(last)
    }

    fn accumulate(&self, id: Value<'_>, mut members: Sorted) -> Result<Bytes> {
        let (outputs, mut states, mut weight, mut rank) = (&self.stage.outputs, Vec::new(), 0, Vec::new());
        outputs.start(Value::Null, &mut states)?;
        while let Some(input) = members.take()? {
            outputs.add(document(&input)?, &mut states, &mut rank, &mut weight)?;
            check_memory(weight, 146, "one bucket")?;
        }
        outputs.document(id, &mut states)
    }
}
