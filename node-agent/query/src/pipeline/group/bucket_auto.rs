//! `$bucketAuto`.

use std::collections::BTreeSet;
use std::sync::Arc;

use ballast_control::key;
use bytes::Bytes;

use super::granularity::Granularity;
use super::{Outputs, State};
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
        Collecting { stage, sorter: Sorter::new(u64::MAX, workspace), total: 0, key: Vec::new() }.start()
    }

    fn value_of(&self, input: &[u8]) -> Result<OwnedValue> {
        Ok(self.value.evaluate(document(input)?)?.or_null().into())
    }
}

struct Collecting {
    stage: Arc<BucketAuto>,
    sorter: Sorter,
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
        self.total += 1;
        self.sorter.push(&self.key, &input)
    }

    fn finish(self) -> Result<Stream> {
        let Self { stage, sorter, total, .. } = self;
        let size = (total as f64 / stage.count as f64).round() as u64;
        let mut cutting = Cutting { left: stage.count, stage, sorted: sorter.finish()?, size, previous_max: None };
        Ok(Box::new(move || cutting.next()))
    }
}

/// Cuts the sorted documents into buckets of about one size. Equal values stay together.
struct Cutting {
    stage: Arc<BucketAuto>,
    sorted: Sorted,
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
        let stage = self.stage.clone();
        self.left = self.left.saturating_sub(1);
        let (mut states, mut weight, mut rank) = (Vec::<State>::new(), 0, Vec::new());
        stage.outputs.start(Value::Null, &mut states)?;
        let (mut taken, mut highest, mut bound) = (0, first.clone(), None::<OwnedValue>);
        let next = loop {
            let next = self.peek()?;
            if taken > 0 && (next.is_none() || (taken >= self.size && self.left > 0)) && bound.is_none() {
                bound = stage.granularity.map(|granularity| granularity.above(highest.value()));
                bound.get_or_insert_with(|| highest.clone());
            }
            let belongs = |value: &OwnedValue| match &bound {
                Some(bound) if stage.granularity.is_some() => compare(value.value(), bound.value()).is_lt(),
                Some(bound) => compare(value.value(), bound.value()).is_eq(),
                None => true,
            };
            match next {
                Some(value) if belongs(&value) => highest = value,
                next => break next,
            }
            let input = self.sorted.take()?.unwrap_or_default();
            stage.outputs.add(document(&input)?, &mut states, &mut rank, &mut weight)?;
            check_memory(weight, 146, "one bucket")?;
            taken += 1;
        };
        let (min, max) = match stage.granularity.zip(bound) {
            Some((granularity, bound)) => {
                let min = self.previous_max.take().unwrap_or_else(|| granularity.below(first.value()));
                // Zero rounds up to itself, and a bucket's maximum lies outside it.
                let after_zeros = next.filter(|_| Number::of(bound.value()).is_some_and(Number::is_zero));
                (min, after_zeros.map_or(bound, |next| granularity.below(next.value())))
            }
            None => (first, next.unwrap_or(highest)),
        };
        let mut id = Writer::with_capacity(32);
        id.value("min", min.value());
        id.value("max", max.value());
        self.previous_max = Some(max);
        stage.outputs.document(Value::Document(&id.finish()), &mut states).map(Some)
    }
}
