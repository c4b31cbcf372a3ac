//! The accumulators of groups and windows, as parsed.

use std::collections::BTreeSet;

use ballast_control::key;
use bson::RawDocument;

use super::State;
use crate::expression::{Evaluated, Expression, Percentiles};
use crate::number::Number;
use crate::pipeline::arguments::{Argument, Options, WRONG_TYPE, ensure, fail};
use crate::{Field, Result, Sort, Value, Variables};

#[derive(Debug)]
pub(crate) struct Accumulator {
    pub(crate) kind: Kind,
    input: Expression,
    /// How many values it keeps, where that is an argument.
    size: Option<Expression>,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Sum,
    Average,
    Deviation {
        of_sample: bool,
    },
    Extreme(End),
    /// By arrival.
    Edge(End),
    EdgeN(End),
    /// By value.
    ExtremeN(End),
    /// By a sort of the documents.
    Top {
        end: End,
        sort: Sort,
        is_single: bool,
    },
    Push,
    AddToSet,
    MergeObjects,
    Percentiles(Percentiles),
}

/// Which end of an order is kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    Low,
    High,
}

impl Kind {
    /// Whether its state stays small however many values it takes.
    pub(crate) fn is_compact(&self) -> bool {
        !matches!(self, Self::Push | Self::AddToSet | Self::MergeObjects | Self::Percentiles(_))
    }
}

impl Accumulator {
    /// `None` for an unknown name.
    pub(crate) fn parse(operator: &Field<'_>, variables: &Variables) -> Result<Option<Self>> {
        let name = operator.name();
        let is_low = ["$min", "$first", "$top"].iter().any(|prefix| name.starts_with(prefix));
        let end = if is_low { End::Low } else { End::High };
        let (kind, input, size) = match name {
            "$sum" => (Kind::Sum, *operator, None),
            "$avg" => (Kind::Average, *operator, None),
            "$stdDevPop" | "$stdDevSamp" => (Kind::Deviation { of_sample: name == "$stdDevSamp" }, *operator, None),
            "$min" | "$max" => (Kind::Extreme(end), *operator, None),
            "$first" | "$last" => (Kind::Edge(end), *operator, None),
            "$push" => (Kind::Push, *operator, None),
            "$addToSet" => (Kind::AddToSet, *operator, None),
            "$mergeObjects" => (Kind::MergeObjects, *operator, None),
            "$firstN" | "$lastN" | "$minN" | "$maxN" => {
                let by_arrival = matches!(name, "$firstN" | "$lastN");
                let (kind, code) =
                    if by_arrival { (Kind::EdgeN(end), 5787801) } else { (Kind::ExtremeN(end), 5787900) };
                let options = Options::of(operator, &["n", "input"], (code, 5787901))?;
                let size = options.require("n", 5787906)?;
                (kind, options.require("input", 5787907)?, Some(size))
            }
            "$top" | "$bottom" | "$topN" | "$bottomN" => {
                let is_single = !name.ends_with('N');
                let options =
                    Options::of(operator, &["n", "output", "sortBy"][is_single.into()..], (5788001, 5788002))?;
                let size = (!is_single).then(|| options.require("n", 5788003)).transpose()?;
                let output = options.require("output", 5788004)?;
                let sort = Sort::parse(options.require("sortBy", 5788005)?.to_document(10065)?)?;
                (Kind::Top { end, sort, is_single }, output, size)
            }
            "$count" => {
                ensure!(operator.to_document(WRONG_TYPE)?.is_empty(), WRONG_TYPE, "$count takes an empty document");
                return Ok(Some(Self {
                    kind: Kind::Sum,
                    input: Expression::parse(Value::Int32(1), variables)?,
                    size: None,
                }));
            }
            "$median" | "$percentile" => {
                operator.to_document(if name == "$median" { 7436100 } else { 7429703 })?;
                let (input, percentiles) = Percentiles::parse(operator.value(), name == "$median", variables)?;
                return Ok(Some(Self { kind: Kind::Percentiles(percentiles), input, size: None }));
            }
            "$accumulator" => return Err(crate::Error::unsupported("$accumulator, which runs JavaScript,")),
            _ => return Ok(None),
        };
        let parse = |field: Field<'_>| Expression::parse(field.value(), variables);
        Ok(Some(Self { kind, input: parse(input)?, size: size.map(parse).transpose()? }))
    }

    /// Whether it gives the number of documents.
    pub(super) fn counts(&self) -> bool {
        matches!(self.kind, Kind::Sum) && self.input.constant() == Some(Some(Value::Int32(1)))
    }

    pub(crate) fn has_constant_size(&self) -> bool {
        self.size.as_ref().is_none_or(|size| size.constant().is_some())
    }

    pub(crate) fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        if let Kind::Top { sort, .. } = &self.kind {
            sort.dependencies(names);
        }
        self.input.dependencies(names)
    }

    /// An empty state. `n` is evaluated on `root`.
    pub(crate) fn start(&self, root: &RawDocument) -> Result<State> {
        let Some(size) = &self.size else { return Ok(State::new(&self.kind, 1)) };
        let Some(size) = size.evaluate(root)?.value().and_then(Number::of) else {
            fail!(5787902, "'n' must be a number")
        };
        let Some(size) = size.to_i64() else { fail!(5787903, "'n' must be an integer") };
        ensure!(size > 0, 5787908, "'n' must be positive");
        Ok(State::new(&self.kind, size as usize))
    }

    /// The value to add. Where the state goes by a key, `rank` gets it.
    #[inline]
    pub(crate) fn input<'a>(&'a self, document: &'a RawDocument, rank: &mut Vec<u8>) -> Result<Evaluated<'a>> {
        let value = self.input.evaluate(document)?;
        rank.clear();
        match &self.kind {
            Kind::Top { sort, .. } => sort.key_into(document, rank)?,
            Kind::ExtremeN(_) | Kind::AddToSet => key::encode(value.or_null(), rank),
            _ => {}
        }
        Ok(value)
    }
}
