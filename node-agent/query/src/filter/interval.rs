//! Ranges of encoded keys, and sets of them.

use ballast_control::key::{self, KeyRange};

use crate::Value;

/// A non-empty range of encoded keys. It also holds every compound key that starts with one of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    /// Inclusive.
    pub start: Vec<u8>,
    /// Exclusive.
    pub end: Vec<u8>,
}

impl From<Interval> for KeyRange {
    fn from(interval: Interval) -> Self {
        Self { min: interval.start, max: Some(interval.end) }
    }
}

impl Interval {
    /// The range that holds one value.
    pub fn point(value: Value<'_>) -> Interval {
        let mut start = Vec::new();
        key::encode(value, &mut start);
        Interval::prefixed(start)
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        &self.start[..] <= key && key < &self.end[..]
    }

    pub(super) fn new(start: Vec<u8>, end: Vec<u8>) -> Option<Interval> {
        (start < end).then_some(Interval { start, end })
    }

    pub(super) fn everything() -> Interval {
        Interval::prefixed(Vec::new())
    }

    /// All the values that compare with this one.
    pub(super) fn of_type(value: Value<'_>) -> Interval {
        Interval { start: vec![key::tag(value)], end: vec![key::tag(value) + 1] }
    }

    /// The strings that start with this one.
    pub(super) fn of_prefix(text: &str) -> Interval {
        let mut start = Interval::point(Value::String(text)).start;
        // Drops the byte that ends a string.
        start.pop();
        Interval::prefixed(start)
    }

    pub(super) fn is_point(&self) -> bool {
        self.end.strip_suffix(&[key::ABOVE_ALL]) == Some(&self.start)
    }

    fn prefixed(start: Vec<u8>) -> Interval {
        Interval { end: [&start[..], &[key::ABOVE_ALL]].concat(), start }
    }
}

/// Sorts ranges, and joins those that touch.
pub(super) fn unite(mut intervals: Vec<Interval>) -> Vec<Interval> {
    intervals.sort_unstable();
    intervals.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches && next.end > kept.end {
            std::mem::swap(&mut kept.end, &mut next.end);
        }
        touches
    });
    intervals
}

/// The gaps between sorted, disjoint ranges.
pub(super) fn complement(intervals: Vec<Interval>) -> Vec<Interval> {
    let Interval { mut start, end } = Interval::everything();
    let mut gaps = Vec::with_capacity(intervals.len() + 1);
    for interval in intervals {
        gaps.extend(Interval::new(std::mem::replace(&mut start, interval.end), interval.start));
    }
    gaps.extend(Interval::new(start, end));
    gaps
}

/// What all the sets hold. None if there is no set. Going by the gaps takes one sort, however many sets there are.
pub(super) fn intersect(mut sets: Vec<Vec<Interval>>) -> Option<Vec<Interval>> {
    if sets.len() < 2 {
        return sets.pop();
    }
    Some(complement(unite(sets.into_iter().flat_map(complement).collect())))
}
