//! `$densify`. A sort comes before it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use ballast_control::key;
use bson::RawDocumentBuf;
use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::expression::TimeUnit;
use crate::number::Number;
use crate::path::Path;
use crate::pipeline::arguments::{Argument, FAILED_TO_PARSE, MISSING, Options, UNKNOWN, WRONG_TYPE, ensure, fail};
use crate::pipeline::limits::check_memory;
use crate::pipeline::run::{Next, Operator};
use crate::pipeline::window::Offset;
use crate::pipeline::{empty_document, nested, shared};
use crate::raw::is_nullish;
use crate::{Field, OwnedValue, Result, Value, Writer, compare, document, fields};

/// MongoDB's limit.
const MAX_GENERATED: u64 = 500_000;
const PARTITION_BYTES: usize = 128;

#[derive(Debug)]
pub(crate) struct Densify {
    field: Path,
    partition: Vec<Path>,
    step: Offset,
    bounds: Bounds,
}

#[derive(Debug)]
enum Bounds {
    /// From the lowest value of all to the highest.
    Full,
    Partition,
    /// The upper bound is left out.
    Given(OwnedValue, OwnedValue),
}

impl Densify {
    /// Also gives the sort that must come first.
    pub(crate) fn parse(stage: &Field<'_>) -> Result<(RawDocumentBuf, Self)> {
        let options = Options::of(stage, &["field", "partitionByFields", "range"], (FAILED_TO_PARSE, UNKNOWN))?;
        let field = options.require("field", MISSING)?.to_path(WRONG_TYPE)?;
        let range =
            Options::of(&options.require("range", MISSING)?, &["step", "unit", "bounds"], (WRONG_TYPE, UNKNOWN))?;
        let (amount, bounds) =
            (range.require("step", MISSING)?.to_number(WRONG_TYPE)?, range.require("bounds", MISSING)?);
        ensure!(amount.to_f64() > 0.0, 5733401, "the step of $densify must be positive");
        let step = match range.given("unit").map(|unit| TimeUnit::parse(unit.to_text(WRONG_TYPE)?)).transpose()? {
            Some(unit) => match amount.to_i64() {
                Some(amount) => Offset::Time(unit, amount),
                None => fail!(6586400, "with a unit, the step of $densify must be an integer"),
            },
            None => Offset::Number(amount),
        };
        let bounds = Bounds::parse(bounds.value(), step)?;
        let names = options.given("partitionByFields").map(|names| names.to_array(WRONG_TYPE)).transpose()?;
        let partition = names.into_iter().flat_map(fields).map(|name| name.to_path(WRONG_TYPE));
        let partition: Vec<_> = partition.collect::<Result<_>>()?;
        ensure!(!partition.contains(&field), 8993000, "$densify cannot partition by the field that it fills");
        let is_valid = !partition.is_empty() || !matches!(bounds, Bounds::Partition);
        ensure!(is_valid, 5733408, "the bounds 'partition' need partitionByFields");
        let mut sort = Writer::with_capacity(64);
        let sorted = partition.iter().filter(|_| !matches!(bounds, Bounds::Full)).chain([&field]);
        sorted.for_each(|path| sort.value(&path.join("."), Value::Int32(1)));
        Ok((sort.finish(), Self { field, partition, step, bounds }))
    }

    pub(crate) fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        names.extend(self.partition.iter().chain([&self.field]).map(|path| path[0].clone()));
        true
    }

    pub(crate) fn start(stage: Arc<Self>) -> Box<dyn Operator> {
        let (mut partitions, mut lowest) = (VecDeque::new(), None);
        let mut places = FxHashMap::default();
        if let Bounds::Given(lower, _) = &stage.bounds {
            lowest = Some(lower.clone());
            if stage.partition.is_empty() {
                places.insert(Vec::new(), 0);
                partitions.push_back(Partition { template: shared(empty_document().to_owned()), next: lower.clone() });
            }
        }
        Box::new(Densifying {
            stage,
            places,
            partitions,
            weight: 0,
            lowest,
            highest: None,
            waiting: None,
            generated: 0,
        })
    }
}

impl Bounds {
    fn parse(spec: Value<'_>, step: Offset) -> Result<Self> {
        let pair: Vec<_> = match spec {
            Value::String("full") => return Ok(Self::Full),
            Value::String("partition") => return Ok(Self::Partition),
            Value::String(_) => fail!(5946802, "the bounds of $densify must be 'full', 'partition' or two values"),
            Value::Array(pair) => fields(pair).map(|bound| bound.value()).take(3).collect(),
            _ => fail!(5733404, "the bounds of $densify must be a string or an array"),
        };
        let [lower, upper] = pair[..] else { fail!(5733403, "$densify needs exactly two bounds") };
        ensure!(compare(lower, upper).is_le(), 5733402, "the bounds of $densify must rise");
        match (lower, Number::of(lower), step) {
            (_, Some(_), Offset::Time(..)) => fail!(5733409, "bounds that are numbers take no unit"),
            (_, Some(_), Offset::Number(step)) => {
                ensure!(Number::of(upper).is_some(), 5733406, "both bounds must be numbers, or both dates");
                let is_uniform = lower.kind() == upper.kind() && lower.kind() == step.value().kind();
                ensure!(is_uniform, 5876900, "the bounds and the step must be of one type");
            }
            (Value::DateTime(_), ..) => {
                ensure!(matches!(upper, Value::DateTime(_)), 5733405, "both bounds must be numbers, or both dates");
                ensure!(matches!(step, Offset::Time(..)), 5733410, "bounds that are dates need a unit");
            }
            _ => fail!(5946800, "the bounds of $densify must be numbers or dates"),
        }
        Ok(Self::Given(lower.into(), upper.into()))
    }
}

struct Densifying {
    stage: Arc<Densify>,
    places: FxHashMap<Vec<u8>, usize>,
    partitions: VecDeque<Partition>,
    weight: usize,
    /// Where a new partition starts, unless that is at its first document.
    lowest: Option<OwnedValue>,
    highest: Option<OwnedValue>,
    /// The document that follows the gap being filled; with its partition and value, if it has a value.
    waiting: Option<(Bytes, Option<(usize, OwnedValue)>)>,
    generated: u64,
}

struct Partition {
    /// The fields that its documents share.
    template: Bytes,
    next: OwnedValue,
}

impl Densifying {
    /// The next document of a partition, if its value passes the test and the upper bound.
    fn generate(&mut self, place: usize, is_due: impl Fn(Value<'_>) -> bool) -> Result<Option<Bytes>> {
        let Partition { template, next } = &mut self.partitions[place];
        let is_past =
            matches!(&self.stage.bounds, Bounds::Given(_, upper) if compare(next.value(), upper.value()).is_ge());
        if is_past || !is_due(next.value()) {
            return Ok(None);
        }
        self.generated += 1;
        ensure!(self.generated <= MAX_GENERATED, 5897900, "$densify would add more than {MAX_GENERATED} documents");
        let generated = nested::with(document(template)?, &self.stage.field, Some(next.value()))?;
        *next = self.stage.step.add_to(next.value())?.into();
        Ok(Some(generated))
    }
}

impl Operator for Densifying {
    fn push(&mut self, input: Bytes) -> Result<()> {
        let (stage, current) = (&*self.stage, document(&input)?);
        let Some(value) = nested::get(current, &stage.field).filter(|value| !is_nullish(*value)) else {
            self.waiting = Some((input, None));
            return Ok(());
        };
        let is_date = matches!(value, Value::DateTime(_));
        ensure!(is_date || Number::of(value).is_some(), 5733201, "$densify fills only numbers and dates");
        ensure!(is_date == matches!(stage.step, Offset::Time(..)), 6053600, "dates need a unit, and numbers take none");
        if let Bounds::Full = stage.bounds {
            self.lowest.get_or_insert_with(|| value.into());
            self.highest = Some(value.into());
        }
        let shared_fields = stage.partition.iter().map(|path| (path, nested::get(current, path)));
        let mut key = Vec::new();
        shared_fields.clone().for_each(|(_, value)| key::encode(value.unwrap_or(Value::Undefined), &mut key));
        let place = match self.places.get(&key) {
            Some(&place) => place,
            None => {
                let mut template = shared(empty_document().to_owned());
                for (path, value) in shared_fields {
                    template = nested::with(document(&template)?, path, value)?;
                }
                self.weight += PARTITION_BYTES + key.len() + template.len();
                check_memory(self.weight, 6007200, "$densify")?;
                self.partitions
                    .push_back(Partition { template, next: self.lowest.clone().unwrap_or_else(|| value.into()) });
                *self.places.entry(key).or_insert(self.partitions.len() - 1)
            }
        };
        let position = Some((place, value.into()));
        self.waiting = Some((input, position));
        Ok(())
    }

    fn pull(&mut self, ended: bool) -> Result<Next> {
        if let Some((input, position)) = self.waiting.take() {
            let Some((place, value)) = position else { return Ok(Next::Document(input)) };
            if let Some(generated) = self.generate(place, |next| compare(next, value.value()).is_lt())? {
                self.waiting = Some((input, Some((place, value))));
                return Ok(Next::Document(generated));
            }
            let next = &mut self.partitions[place].next;
            if compare(next.value(), value.value()).is_eq() {
                *next = self.stage.step.add_to(value.value())?.into();
            }
            return Ok(Next::Document(input));
        }
        while ended && !self.partitions.is_empty() && !matches!(self.stage.bounds, Bounds::Partition) {
            let highest = self.highest.clone();
            let is_due =
                |next: Value<'_>| highest.as_ref().is_none_or(|highest| compare(next, highest.value()).is_le());
            if let Some(generated) = self.generate(0, is_due)? {
                return Ok(Next::Document(generated));
            }
            self.partitions.pop_front();
        }
        Ok(Next::Hungry)
    }
}
