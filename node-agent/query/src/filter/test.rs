//! What an operator asks of one value.

use std::cmp::Ordering;
use std::sync::Arc;

use ballast_control::key::{is_nan, rank};

use super::scalar::Scalar;
use super::search::Accept;
use super::types::TypeSet;
use super::{ElementFilter, ValueSet};
use crate::number::Number;
use crate::regex::Regex;
use crate::{Field, OwnedValue, Result, Value, compare, fields};

/// Cheap to clone.
#[derive(Clone, Debug)]
pub(super) enum Test {
    /// `$eq`, `$in` or `$regex`: one of the values, or a match for one of the patterns.
    OneOf(ValueSet, Arc<[Regex]>),
    Compare(Comparison, Arc<OwnedValue>),
    Exists,
    Type(TypeSet),
    Mod {
        divisor: i64,
        remainder: i64,
    },
    Bits(Bits),
    Size(usize),
    ElemMatch(Arc<ElementFilter>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Comparison {
    /// Whether matching values are above the operand, or below it.
    pub(super) above: bool,
    pub(super) inclusive: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Bits {
    /// The bytes of the mask that are not zero, with their positions.
    pub(super) mask: Arc<[(u32, u8)]>,
    /// Whether all the bits must be as wanted, or one is enough.
    pub(super) all: bool,
    /// Whether bits are wanted set, or clear.
    pub(super) set: bool,
}

impl Test {
    /// None is a missing value.
    pub(super) fn passes(&self, found: Option<Value<'_>>) -> Result<bool> {
        let value = found.unwrap_or(Value::Null);
        Ok(match self {
            Test::OneOf(values, patterns) => {
                values.contains(value) || (!patterns.is_empty() && matches_a_pattern(value, patterns)?)
            }
            Test::Compare(comparison, operand) => comparison.holds(value, operand.value()),
            Test::Exists => found.is_some(),
            Test::Type(types) => found.is_some() && types.contains(value.kind()),
            Test::Mod { divisor, remainder } => {
                Number::of(value).and_then(Number::truncated).map(|whole| whole.wrapping_rem(*divisor))
                    == Some(*remainder)
            }
            Test::Bits(bits) => bits.hold(value),
            Test::Size(size) => value.as_array().is_some_and(|array| fields(array).take(size + 1).count() == *size),
            Test::ElemMatch(filter) => filter.first_match(value)?.is_some(),
        })
    }

    /// What `passes` says, where that shows without decoding the field.
    #[inline(always)]
    fn passes_undecoded(&self, field: Field<'_>) -> Option<bool> {
        match self {
            Test::OneOf(values, patterns) if patterns.is_empty() => values.contains_scalar(Scalar::of(field)?),
            Test::Compare(comparison, operand) => Some(comparison.allows(Scalar::of(field)?.compare(operand)?)),
            Test::Exists => Some(true),
            _ => None,
        }
    }

    #[inline(never)]
    fn passes_decoded(&self, field: Field<'_>) -> Result<bool> {
        self.passes(Some(field.value()))
    }

    /// Whether `passes` can give an error, as a pattern does that takes too long.
    pub(super) fn may_fail(&self) -> bool {
        match self {
            Test::OneOf(_, patterns) => !patterns.is_empty(),
            Test::ElemMatch(_) => true,
            Test::Compare(..) | Test::Exists | Test::Type(_) | Test::Mod { .. } | Test::Bits(_) | Test::Size(_) => {
                false
            }
        }
    }

    /// Whether an array at the end of the path is tested only as a whole, and not also element by element.
    #[inline]
    pub(super) fn takes_whole_arrays(&self) -> bool {
        matches!(self, Test::Size(_) | Test::ElemMatch(_))
    }

    pub(super) fn passes_missing(&self) -> bool {
        self.passes(None) == Ok(true)
    }
}

impl<'a> Accept<'a> for &Test {
    #[inline]
    fn value(&mut self, found: Option<Value<'a>>) -> Result<bool> {
        self.passes(found)
    }

    #[inline(always)]
    fn field(&mut self, field: Field<'a>) -> Result<bool> {
        match self.passes_undecoded(field) {
            Some(passes) => Ok(passes),
            None => self.passes_decoded(field),
        }
    }
}

fn matches_a_pattern(value: Value<'_>, patterns: &[Regex]) -> Result<bool> {
    for regex in patterns {
        let found = match value {
            Value::String(text) | Value::Symbol(text) => regex.is_match(text)?,
            Value::Regex { pattern, options } => (pattern, options) == (regex.pattern(), regex.options()),
            _ => return Ok(false),
        };
        if found {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Comparison {
    #[inline]
    pub(super) fn holds(self, value: Value<'_>, operand: Value<'_>) -> bool {
        let order = match (value, operand) {
            (Value::Int32(value), Value::Int32(operand)) => value.cmp(&operand),
            (_, Value::MinKey | Value::MaxKey) => compare(value, operand),
            _ if are_comparable(value, operand) => compare(value, operand),
            _ => return false,
        };
        self.allows(order)
    }

    #[inline]
    fn allows(self, order: Ordering) -> bool {
        match order {
            Ordering::Less => !self.above,
            Ordering::Equal => self.inclusive,
            Ordering::Greater => self.above,
        }
    }
}

/// A range stays within one type, and NaN is in no range but its own.
#[inline]
pub(super) fn are_comparable(a: Value<'_>, b: Value<'_>) -> bool {
    rank(a) == rank(b) && is_nan(a) == is_nan(b)
}

impl Bits {
    fn hold(&self, value: Value<'_>) -> bool {
        match (value, Number::of(value).and_then(Number::to_i64)) {
            (Value::Binary(_, bytes), _) => self.hold_in(bytes, 0),
            (_, Some(number)) => self.hold_in(&number.to_le_bytes(), if number < 0 { u8::MAX } else { 0 }),
            _ => false,
        }
    }

    /// `beyond` is what follows the bytes, without end.
    fn hold_in(&self, bytes: &[u8], beyond: u8) -> bool {
        let mut wanted = self.mask.iter().map(|&(position, mask)| {
            let byte = bytes.get(position as usize).copied().unwrap_or(beyond);
            (mask & if self.set { byte } else { !byte }, mask)
        });
        if self.all { wanted.all(|(bits, mask)| bits == mask) } else { wanted.any(|(bits, _)| bits != 0) }
    }
}
