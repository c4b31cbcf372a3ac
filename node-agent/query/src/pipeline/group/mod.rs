//! `$group`, and the stages that are groups in disguise.

mod accumulator;
mod bucket;
mod bucket_auto;
mod granularity;
mod state;
mod table;

use std::collections::BTreeSet;

use ballast_control::key;
use bson::RawDocument;

pub(super) use self::accumulator::{Accumulator, Kind};
use self::bucket::Buckets;
pub(super) use self::bucket_auto::BucketAuto;
pub(super) use self::state::State;
pub(super) use self::table::{Grouping, Table};
use super::arguments::{Argument, ensure, fail, is_computed, is_operator, only_field};
use super::stages::Tally;
use crate::expression::{Evaluated, Expression, check_field_name};
use crate::number::Number;
use crate::{Field, OwnedValue, Result, Value, Variables, Writer, fields};

#[derive(Debug)]
pub(super) struct Group {
    id: Id,
    outputs: Outputs,
}

#[derive(Debug)]
enum Id {
    Value(Expression),
    /// A document, which is built only once for each group.
    Fields(Vec<(String, Expression)>),
    Bucket(Buckets),
}

/// The accumulators, each with the name of its field.
#[derive(Debug)]
struct Outputs(Vec<(String, Accumulator)>);

impl Group {
    pub(super) fn parse(stage: &Field<'_>, variables: &Variables) -> Result<Self> {
        let (mut id, mut outputs) = (None, Vec::new());
        for field in fields(stage.to_document(15947)?) {
            if field.name() != "_id" {
                outputs.push(Outputs::parse_one(&field, variables)?);
            } else {
                ensure!(id.replace(Id::parse(field.value(), variables)?).is_none(), 15948, "$group has two _id fields");
            }
        }
        let Some(id) = id else { fail!(15955, "$group needs an _id") };
        Ok(Self { id, outputs: Outputs(outputs) })
    }

    /// The group of `$sortByCount`.
    pub(super) fn parse_by_count(stage: &Field<'_>, variables: &Variables) -> Result<Self> {
        let (is_valid, code) = match stage.value() {
            Value::String(text) => (text.starts_with('$') && text.len() > 1, 40148),
            other @ Value::Document(_) => (is_computed(other), 40147),
            _ => (false, 40149),
        };
        ensure!(is_valid, code, "$sortByCount takes a field path or an operator");
        Ok(Self { id: Id::Value(Expression::parse(stage.value(), variables)?), outputs: Outputs::count(variables)? })
    }

    /// If all that it does is count its input.
    pub(super) fn as_tally(&self) -> Option<Tally> {
        let Id::Value(id) = &self.id else { return None };
        let id = Some(id.constant()?.unwrap_or(Value::Null).into());
        let names = self.outputs.0.iter().map(|(name, accumulator)| accumulator.counts().then(|| name.clone()));
        Some(Tally { id, names: names.collect::<Option<_>>()?, reports_zero: false })
    }

    /// Whether a group stays small however many documents it takes.
    pub(super) fn is_compact(&self) -> bool {
        self.outputs.0.iter().all(|(_, accumulator)| accumulator.kind.is_compact())
    }

    pub(super) fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        self.outputs.dependencies(names)
            && match &self.id {
                Id::Value(value) | Id::Bucket(Buckets { value, .. }) => value.dependencies(names),
                Id::Fields(parts) => parts.iter().all(|(_, part)| part.dependencies(names)),
            }
    }
}

type IdParts<'a> = smallvec::SmallVec<[Evaluated<'a>; 4]>;

impl Id {
    fn parse(spec: Value<'_>, variables: &Variables) -> Result<Self> {
        let Some(document) = spec.as_document().filter(|document| !document.is_empty() && !is_operator(document))
        else {
            return Expression::parse(spec, variables).map(Self::Value);
        };
        let is_flag = |value| matches!(value, Value::Boolean(_)) || Number::of(value).is_some();
        ensure!(
            !fields(document).any(|field| is_flag(field.value())),
            17390,
            "the _id of $group cannot include fields"
        );
        let mut names = BTreeSet::new();
        let part = |field: Field<'_>| {
            check_field_name(field.name())?;
            ensure!(
                names.insert(field.name().to_owned()),
                16406,
                "the _id of $group has two fields '{}'",
                field.name()
            );
            Ok((field.name().into(), Expression::parse(field.value(), variables)?))
        };
        fields(document).map(part).collect::<Result<_>>().map(Self::Fields)
    }

    /// Fills `parts`, and appends bytes to `key` that are equal within a group.
    #[inline]
    fn evaluate<'a>(&'a self, document: &'a RawDocument, parts: &mut IdParts<'a>, key: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Value(value) => parts.push(value.evaluate(document)?),
            Self::Bucket(buckets) => parts.push(Evaluated::Borrowed(buckets.of(document)?)),
            Self::Fields(fields) => {
                for (_, part) in fields {
                    parts.push(part.evaluate(document)?);
                }
            }
        }
        // MongoDB tells missing from null only among several fields.
        let missing = if parts.len() > 1 { Value::Undefined } else { Value::Null };
        parts.iter().for_each(|part| key::encode(part.value().unwrap_or(missing), key));
        Ok(())
    }

    fn build(&self, parts: &IdParts<'_>) -> OwnedValue {
        let Self::Fields(fields) = self else { return parts[0].or_null().into() };
        let mut out = Writer::with_capacity(64);
        for ((name, _), part) in fields.iter().zip(parts) {
            if let Some(value) = part.value().or((parts.len() == 1).then_some(Value::Null)) {
                out.value(name, value);
            }
        }
        out.finish().into()
    }
}

impl Outputs {
    fn parse(spec: &RawDocument, variables: &Variables) -> Result<Self> {
        fields(spec).map(|field| Self::parse_one(&field, variables)).collect::<Result<_>>().map(Self)
    }

    fn count(variables: &Variables) -> Result<Self> {
        Self::parse(&bson::rawdoc! {"count": {"$sum": 1}}, variables)
    }

    fn parse_one(field: &Field<'_>, variables: &Variables) -> Result<(String, Accumulator)> {
        let name = field.name();
        let Some(spec) = field.document().filter(|spec| is_operator(spec)) else {
            fail!(40234, "the field '{name}' must hold an accumulator")
        };
        ensure!(!name.contains('.'), 40235, "the name '{name}' cannot hold a dot");
        ensure!(!name.starts_with('$'), 40236, "the name '{name}' cannot start with '$'");
        check_field_name(name)?;
        let Some(operator) = only_field(spec) else { fail!(40238, "the field '{name}' must hold one accumulator") };
        ensure!(operator.array().is_none(), 40237, "{} takes one argument", operator.name());
        let Some(accumulator) = Accumulator::parse(&operator, variables)? else {
            fail!(15952, "unknown accumulator {}", operator.name())
        };
        Ok((name.into(), accumulator))
    }

    fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        self.0.iter().all(|(_, accumulator)| accumulator.dependencies(names))
    }

    /// Empty states for the group with this `_id`, whose fields an `n` can read.
    fn start(&self, id: Value<'_>, states: &mut Vec<State>) -> Result<()> {
        let root = id.as_document().unwrap_or(super::empty_document());
        for (_, accumulator) in &self.0 {
            let code = if accumulator.has_constant_size() { 7548606 } else { 7548607 };
            states.push(accumulator.start(root).map_err(|error| crate::Error { code: crate::Code(code), ..error })?);
        }
        Ok(())
    }

    #[inline]
    fn add(&self, document: &RawDocument, states: &mut [State], rank: &mut Vec<u8>, weight: &mut usize) -> Result<()> {
        for ((_, accumulator), state) in self.0.iter().zip(states) {
            let value = accumulator.input(document, rank)?;
            state.add(&accumulator.kind, value.value(), rank, weight)?;
        }
        Ok(())
    }

    fn document(&self, id: Value<'_>, states: &mut [State]) -> Result<bytes::Bytes> {
        let mut out = Writer::with_capacity(64);
        if self.0.iter().all(|(name, _)| name != "_id") {
            out.value("_id", id);
        }
        for ((name, accumulator), state) in self.0.iter().zip(states) {
            out.value(name, state.result(&accumulator.kind).value());
            super::limits::check_bytes(out.position())?;
        }
        super::limits::checked(out)
    }
}
