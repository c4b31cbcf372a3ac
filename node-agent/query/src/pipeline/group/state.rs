//! What an accumulator has seen. States merge, so shards, runs on disk and parts of a window can each have their own.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::accumulator::{End, Kind};
use crate::expression::type_name;
use crate::number::{Deviation, Number, Sum};
use crate::pipeline::arguments::fail;
use crate::raw::is_nullish;
use crate::{ArrayWriter, OwnedValue, Result, Value, Writer, compare, fields};

/// About what an entry of a map takes besides its key and value.
const ENTRY_BYTES: usize = 48;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum State {
    Sum(Sum),
    Deviation(Deviation),
    One(Option<OwnedValue>),
    List {
        size: usize,
        values: VecDeque<OwnedValue>,
    },
    /// By key, and then by arrival.
    Ranked {
        size: usize,
        arrivals: u64,
        values: BTreeMap<(Vec<u8>, u64), OwnedValue>,
    },
    Set(BTreeMap<Vec<u8>, OwnedValue>),
    /// Each with its place in the result.
    Fields(BTreeMap<String, (usize, OwnedValue)>),
    Numbers(Vec<f64>),
}

impl State {
    pub(super) fn new(kind: &Kind, size: usize) -> Self {
        match kind {
            Kind::Sum | Kind::Average => Self::Sum(Sum::default()),
            Kind::Deviation { .. } => Self::Deviation(Deviation::default()),
            Kind::Extreme(_) | Kind::Edge(_) => Self::One(None),
            Kind::EdgeN(_) => Self::List { size, values: VecDeque::new() },
            Kind::Push => Self::List { size: usize::MAX, values: VecDeque::new() },
            Kind::ExtremeN(_) | Kind::Top { .. } => Self::Ranked { size, arrivals: 0, values: BTreeMap::new() },
            Kind::AddToSet => Self::Set(BTreeMap::new()),
            Kind::MergeObjects => Self::Fields(BTreeMap::new()),
            Kind::Percentiles(_) => Self::Numbers(Vec::new()),
        }
    }

    /// `weight` follows the memory that the state holds.
    #[inline]
    pub(crate) fn add(&mut self, kind: &Kind, value: Option<Value<'_>>, rank: &[u8], weight: &mut usize) -> Result<()> {
        match (self, value.and_then(Number::of)) {
            (Self::Sum(sum), Some(number)) => sum.add(number),
            (Self::Deviation(deviation), Some(number)) => deviation.add(number),
            (Self::Numbers(numbers), Some(number)) => {
                numbers.push(number.to_f64());
                *weight += size_of::<f64>();
            }
            (Self::Sum(_) | Self::Deviation(_) | Self::Numbers(_), None) => {}
            (state, _) => {
                let is_ignored = match kind {
                    Kind::Extreme(_) | Kind::ExtremeN(_) | Kind::MergeObjects => value.is_none_or(is_nullish),
                    Kind::Push | Kind::AddToSet => value.is_none(),
                    _ => false,
                };
                if !is_ignored {
                    state.keep(kind, value.unwrap_or(Value::Null), rank, weight)?;
                }
            }
        }
        Ok(())
    }

    fn keep(&mut self, kind: &Kind, value: Value<'_>, rank: &[u8], weight: &mut usize) -> Result<()> {
        let keeps_high = matches!(
            kind,
            Kind::Extreme(End::High)
                | Kind::Edge(End::High)
                | Kind::EdgeN(End::High)
                | Kind::ExtremeN(End::High)
                | Kind::Top { end: End::High, .. }
        );
        match self {
            Self::One(kept) => {
                let wanted = if keeps_high { Ordering::Greater } else { Ordering::Less };
                let replaces = kept.as_ref().is_none_or(|kept| match kind {
                    Kind::Extreme(_) => compare(value, kept.value()) == wanted,
                    _ => keeps_high,
                });
                if replaces {
                    let dropped = kept.replace(own(value, weight));
                    forget(dropped, 0, weight);
                }
            }
            Self::List { size, values } if keeps_high || values.len() < *size => {
                if values.len() == *size {
                    forget(values.pop_front(), 0, weight);
                }
                values.push_back(own(value, weight));
            }
            Self::Ranked { size, arrivals, values } => {
                if values.len() == *size {
                    let weakest = if keeps_high { values.first_entry() } else { values.last_entry() };
                    let Some(weakest) = weakest.filter(|weakest| (rank >= &weakest.key().0[..]) == keeps_high) else {
                        return Ok(());
                    };
                    let ((key, _), dropped) = weakest.remove_entry();
                    forget(Some(dropped), ENTRY_BYTES + key.len(), weight);
                }
                *arrivals += 1;
                *weight += ENTRY_BYTES + rank.len();
                values.insert((rank.to_vec(), *arrivals), own(value, weight));
            }
            Self::Set(values) if !values.contains_key(rank) => {
                *weight += ENTRY_BYTES + rank.len();
                values.insert(rank.to_vec(), own(value, weight));
            }
            Self::Fields(merged) => {
                let Some(document) = value.as_document() else {
                    fail!(5911200, "$mergeObjects takes documents, but got {}", type_name(value.kind()))
                };
                fields(document).for_each(|field| set_field(merged, field.name(), field.value(), weight));
            }
            _ => {}
        }
        Ok(())
    }

    /// Adds what `later` has seen, as if it had come after all that this one has.
    pub(crate) fn merge(&mut self, kind: &Kind, later: &Self, weight: &mut usize) -> Result<()> {
        match (self, later) {
            (Self::Sum(sum), Self::Sum(later)) => sum.merge(later),
            (Self::Deviation(deviation), Self::Deviation(later)) => deviation.merge(later),
            (Self::Numbers(numbers), Self::Numbers(later)) => {
                numbers.extend(later);
                *weight += size_of_val(later.as_slice());
            }
            (Self::Fields(merged), Self::Fields(later)) => {
                in_order(later).for_each(|(name, value)| set_field(merged, name, value, weight));
            }
            (state, Self::One(value)) => {
                value.iter().try_for_each(|value| state.keep(kind, value.value(), &[], weight))?
            }
            (state, Self::List { values, .. }) => {
                values.iter().try_for_each(|value| state.keep(kind, value.value(), &[], weight))?;
            }
            (state, Self::Ranked { values, .. }) => {
                values.iter().try_for_each(|((rank, _), value)| state.keep(kind, value.value(), rank, weight))?;
            }
            (state, Self::Set(values)) => {
                values.iter().try_for_each(|(rank, value)| state.keep(kind, value.value(), rank, weight))?;
            }
            _ => fail!(1, "two partial groups do not fit together"),
        }
        Ok(())
    }

    pub(crate) fn result(&mut self, kind: &Kind) -> OwnedValue {
        let or_null = |value: Option<Value<'_>>| OwnedValue::from(value.unwrap_or(Value::Null));
        match (self, kind) {
            (Self::Sum(sum), Kind::Average) => or_null(sum.mean().map(Number::value)),
            (Self::Sum(sum), _) => sum.total().value().into(),
            (Self::Deviation(deviation), Kind::Deviation { of_sample: true }) => {
                or_null(deviation.sample().map(Value::Double))
            }
            (Self::Deviation(deviation), _) => or_null(deviation.population().map(Value::Double)),
            (Self::One(value), _) => or_null(value.as_ref().map(OwnedValue::value)),
            (Self::List { values, .. }, _) => array(values.iter()),
            (Self::Ranked { values, .. }, Kind::Top { is_single: true, .. }) => {
                or_null(values.values().next().map(OwnedValue::value))
            }
            (Self::Ranked { values, .. }, Kind::ExtremeN(End::High)) => array(values.values().rev()),
            (Self::Ranked { values, .. }, _) => array(values.values()),
            (Self::Set(values), _) => array(values.values()),
            (Self::Fields(merged), _) => {
                let mut out = Writer::with_capacity(64);
                in_order(merged).for_each(|(name, value)| out.value(name, value));
                out.finish().into()
            }
            (Self::Numbers(numbers), Kind::Percentiles(percentiles)) => percentiles.of(numbers),
            (Self::Numbers(_), _) => or_null(None),
        }
    }
}

fn own(value: Value<'_>, weight: &mut usize) -> OwnedValue {
    let owned = OwnedValue::from(value);
    *weight += owned.weight();
    owned
}

fn forget(dropped: Option<OwnedValue>, more_bytes: usize, weight: &mut usize) {
    *weight = weight.saturating_sub(more_bytes + dropped.map_or(0, |dropped| dropped.weight()));
}

fn array<'a>(values: impl Iterator<Item = &'a OwnedValue>) -> OwnedValue {
    values.map(OwnedValue::value).collect::<ArrayWriter>().finish()
}

fn set_field(merged: &mut BTreeMap<String, (usize, OwnedValue)>, name: &str, value: Value<'_>, weight: &mut usize) {
    let value = own(value, weight);
    if let Some((_, old)) = merged.get_mut(name) {
        forget(Some(std::mem::replace(old, value)), 0, weight);
    } else {
        *weight += ENTRY_BYTES + name.len();
        merged.insert(name.into(), (merged.len(), value));
    }
}

fn in_order(merged: &BTreeMap<String, (usize, OwnedValue)>) -> impl Iterator<Item = (&str, Value<'_>)> {
    let mut entries: Vec<_> = merged.iter().collect();
    entries.sort_unstable_by_key(|(_, (place, _))| *place);
    entries.into_iter().map(|(name, (_, value))| (name.as_str(), value.value()))
}
