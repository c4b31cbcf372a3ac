//! Merges `$inc`. Each origin keeps a running total of what it has added to each field of a document, so whichever
//! version wins can be given the part that its writer had not seen.

use std::collections::BTreeMap;

use ballast_control::catalog::KeyField;
use ballast_query::number::Number;
use ballast_query::{Code, Error, Filter, Update, Value, Variables, Writer, document, fields, find};
use bson::spec::ElementType;
use bson::{Decimal128, RawDocument, RawDocumentBuf};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::version::{Origin, Past, Stamp};
use crate::protocol::Modification;

pub(super) type Tallies = BTreeMap<Counter, Tally>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Counter {
    path: String,
    origin: Origin,
    /// Each type of number has a total of its own, so that integers stay exact.
    kind: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Tally {
    /// The times of its first and its latest increment.
    since: u64,
    time: u64,
    total: Amount,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Amount {
    Integer(i128),
    /// Its bits, so that a record always equals itself.
    Double(u64),
    Decimal([u8; 16]),
}

/// The `$inc` of one update.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Increments {
    amounts: Vec<(String, Amount)>,
    /// The update does nothing else.
    pub(super) are_all: bool,
}

impl Increments {
    /// Refuses those that could not be added to another version of the document. `update` must have been parsed.
    pub(crate) fn of(update: &Modification, shard_key: &[KeyField]) -> Result<Self, Error> {
        let spec = document(&update.spec)?;
        let is_operators = !update.is_pipeline && fields(spec).next().is_some_and(|it| it.name().starts_with('$'));
        let mut amounts = Vec::new();
        for operator in fields(spec).filter(|operator| is_operators && operator.name() == "$inc") {
            for field in operator.document().into_iter().flat_map(fields) {
                let number = Number::of(field.value()).filter(|number| number.is_finite());
                let path = field.name();
                let is_key = |key: &str| path.strip_prefix(key).is_some_and(|it| it.is_empty() || it.starts_with('.'));
                let reason = match number {
                    None => "its amount is not finite",
                    _ if path.split('.').any(|part| part == "$" || part.starts_with("$[")) => {
                        "a positional operator can mean another element on each replica"
                    }
                    _ if is_key("_id") || shard_key.iter().any(|key| is_key(&key.path)) => {
                        "the field is part of the document's key"
                    }
                    Some(number) => {
                        amounts.push((path.to_owned(), Amount::of(number)));
                        continue;
                    }
                };
                let message = format!("$inc of '{path}' cannot be merged under writes: AnyReplica, since {reason}");
                return Err(Error::new(Code::ILLEGAL_OPERATION, message));
            }
        }
        let are_all = !amounts.is_empty() && fields(spec).all(|it| matches!(it.name(), "$inc" | "$setOnInsert"));
        Ok(Self { amounts, are_all })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.amounts.is_empty()
    }

    /// What takes back those that `origin` still has a total for.
    pub(super) fn reversed(&self, origin: Origin, tallies: &Tallies) -> Self {
        let counted = self.amounts.iter().filter(|(path, amount)| tallies.contains_key(&amount.counter(path, origin)));
        Self { amounts: counted.map(|(path, amount)| (path.clone(), amount.negated())).collect(), are_all: true }
    }

    pub(super) fn added_to(&self, old: Bytes) -> Option<Bytes> {
        self.amounts.iter().try_fold(old, |old, (path, amount)| amount.added_to(&old, path))
    }
}

impl Amount {
    fn of(number: Number) -> Self {
        match number.value() {
            Value::Int32(integer) => Self::Integer(integer.into()),
            Value::Int64(integer) => Self::Integer(integer.into()),
            Value::Decimal128(decimal) => Self::Decimal(decimal.bytes()),
            _ => Self::Double(number.to_f64().to_bits()),
        }
    }

    /// `None` for an integer that no field can hold.
    fn number(self) -> Option<Number> {
        match self {
            Self::Integer(integer) => integer.try_into().ok().map(Number::narrowest),
            Self::Double(bits) => Some(Number::Double(f64::from_bits(bits))),
            Self::Decimal(bytes) => Number::of(Value::Decimal128(Decimal128::from_bytes(bytes))),
        }
    }

    fn counter(self, path: &str, origin: Origin) -> Counter {
        let kind = match self {
            Self::Integer(_) => 0,
            Self::Double(_) => 1,
            Self::Decimal(_) => 2,
        };
        Counter { path: path.to_owned(), origin, kind }
    }

    /// Both are of one kind.
    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Integer(one), Self::Integer(other)) => Self::Integer(one.wrapping_add(other)),
            _ => self.number().zip(other.number()).map_or(self, |(one, other)| Self::of(one + other)),
        }
    }

    fn negated(self) -> Self {
        match self {
            Self::Integer(integer) => Self::Integer(integer.wrapping_neg()),
            _ => self.number().map_or(self, |number| Self::of(number * Number::Int32(-1))),
        }
    }

    /// `None` where `$inc` would fail.
    fn added_to(self, old: &Bytes, path: &str) -> Option<Bytes> {
        let (mut spec, variables) = (Writer::with_capacity(32 + path.len()), Variables::default());
        let operator = spec.open(ElementType::EmbeddedDocument, "$inc");
        spec.value(path, self.number()?.value());
        spec.close(operator);
        let update = Update::parse_statement(Value::Document(&spec.finish()), None, &variables).ok()?;
        let any = Filter::parse(&RawDocumentBuf::new(), &variables).ok()?;
        let updated = update.apply_to(document(old).ok()?, &any).ok()?;
        Some(updated.map_or_else(|| old.clone(), |updated| updated.document.into_bytes().into()))
    }
}

/// Counts a write. The totals of fields that it removes go, so they take room in proportion to their document.
pub(super) fn count(tallies: &mut Tallies, stamp: Stamp, increments: &Increments, new: Option<&[u8]>) {
    if !increments.are_all {
        let new = new.and_then(|new| document(new).ok());
        tallies.retain(|counter, _| new.is_some_and(|new| has_number(new, &counter.path)));
    }
    for &(ref path, amount) in &increments.amounts {
        tallies
            .entry(amount.counter(path, stamp.origin))
            .and_modify(|tally| (tally.time, tally.total) = (stamp.time, tally.total.plus(amount)))
            .or_insert(Tally { since: stamp.time, time: stamp.time, total: amount });
    }
}

fn has_number(whole: &RawDocument, path: &str) -> bool {
    let value = path.split('.').try_fold(Value::Document(whole), |value, part| {
        Some(find(value.as_document().or(value.as_array())?, part)?.value())
    });
    value.and_then(Number::of).is_some()
}

/// A total goes if the other side has seen it, and has since replaced or removed it.
pub(super) fn join(one: &Past, other: &Past) -> Tallies {
    let mut joined = Tallies::new();
    for (own, rival) in [(one, other), (other, one)] {
        for (counter, tally) in &own.tallies {
            let is_shared = rival.tallies.get(counter).is_some_and(|it| it.time == tally.time);
            if is_shared || !rival.covers(Stamp { time: tally.time, origin: counter.origin }) {
                joined.insert(counter.clone(), *tally);
            }
        }
    }
    joined
}

/// Adds to a document that was written knowing `base` the further increments of `past`. Also gives those that do not
/// fit: the document or the field is gone, the field is no number, or it would overflow.
pub(super) fn add_unseen(mut shown: Option<Bytes>, base: &Past, past: &Past) -> (Option<Bytes>, Vec<Stamp>) {
    let mut misfits = Vec::new();
    for (counter, tally) in &past.tallies {
        let stamp = |time| Stamp { time, origin: counter.origin };
        let unseen = match base.tallies.get(counter) {
            _ if base.covers(stamp(tally.time)) => continue,
            Some(known) if known.since == tally.since => Some(tally.total.plus(known.total.negated())),
            _ if base.covers(stamp(tally.since)) => None,
            _ => Some(tally.total),
        };
        match unseen.zip(shown.as_ref()).and_then(|(amount, old)| amount.added_to(old, &counter.path)) {
            Some(new) => shown = Some(new),
            None => misfits.push(stamp(tally.time)),
        }
    }
    (shown, misfits)
}
