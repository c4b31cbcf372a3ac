//! The values of a list such as `$in`, for lookup.

use std::cmp::Ordering;
use std::sync::Arc;

use super::scalar::Scalar;
use crate::{OwnedValue, Value, compare};

/// Sorted, and distinct by MongoDB's equality. Of equal values, the first is kept.
#[derive(Clone, Debug, Default)]
pub(crate) struct ValueSet(Arc<[OwnedValue]>);

impl ValueSet {
    #[inline]
    pub(crate) fn position(&self, value: Value<'_>) -> Option<usize> {
        self.0.binary_search_by(|member| compare(member.value(), value)).ok()
    }

    #[inline]
    pub(crate) fn contains(&self, value: Value<'_>) -> bool {
        match (self.only(), value) {
            (Some(Value::Int32(member)), Value::Int32(number)) => member == number,
            (Some(Value::String(member)), Value::String(text)) => member == text,
            _ => self.position(value).is_some(),
        }
    }

    /// None if it takes `contains` to tell.
    #[inline(always)]
    pub(super) fn contains_scalar(&self, scalar: Scalar<'_>) -> Option<bool> {
        if let [only] = &self.0[..] { scalar.equals(only) } else { self.search(scalar) }
    }

    fn search(&self, scalar: Scalar<'_>) -> Option<bool> {
        let mut members = &self.0[..];
        while let (below, [middle, above @ ..]) = members.split_at(members.len() / 2) {
            members = match scalar.compare(middle)? {
                Ordering::Less => below,
                Ordering::Equal => return Some(true),
                Ordering::Greater => above,
            };
        }
        Some(false)
    }

    #[inline]
    pub(crate) fn only(&self) -> Option<Value<'_>> {
        if let [only] = &self.0[..] { Some(only.value()) } else { None }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Value<'_>> {
        self.0.iter().map(OwnedValue::value)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T: Into<OwnedValue>> FromIterator<T> for ValueSet {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut values: Vec<OwnedValue> = values.into_iter().map(Into::into).collect();
        values.sort_by(|a, b| compare(a.value(), b.value()));
        values.dedup_by(|a, b| compare(a.value(), b.value()).is_eq());
        Self(values.into())
    }
}
