//! Ranges of encoded keys.

use std::ops::Bound;

use serde::{Deserialize, Serialize};

use crate::OwnerId;
use crate::catalog::{Chunk, Extent};

/// From `min` up to, and without, `max`. The default holds every key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub min: Vec<u8>,
    pub max: Option<Vec<u8>>,
}

impl KeyRange {
    /// The keys that start with `prefix`.
    pub fn prefixed(prefix: &[u8]) -> Self {
        let max = prefix.iter().rposition(|&byte| byte != u8::MAX).map(|last| {
            let mut max = prefix[..=last].to_vec();
            max[last] += 1;
            max
        });
        Self { min: prefix.to_vec(), max }
    }

    /// The same range among the keys that start with `prefix`.
    pub fn under(&self, prefix: &[u8]) -> Self {
        let max = self.max.as_ref().map(|max| [prefix, max].concat()).or_else(|| Self::prefixed(prefix).max);
        Self { min: [prefix, &self.min].concat(), max }
    }

    pub fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (Bound::Included(&self.min), self.max.as_deref().map_or(Bound::Unbounded, Bound::Excluded))
    }

    #[inline]
    pub fn ends_after(&self, key: &[u8]) -> bool {
        self.max.as_deref().is_none_or(|max| key < max)
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.min.as_slice() <= key && self.ends_after(key)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.ends_after(&other.min) && other.ends_after(&self.min)
    }

    pub fn intersect(&self, other: &Self) -> Option<Self> {
        let max = self.max.iter().chain(&other.max).min().cloned();
        let both = Self { min: self.min.as_slice().max(&other.min).to_vec(), max };
        both.ends_after(&both.min).then_some(both)
    }
}

/// Ascending ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RangeSet(Vec<KeyRange>);

impl RangeSet {
    pub fn everything() -> Self {
        Self(vec![KeyRange::default()])
    }

    /// Its part of a whole map that is not yet in the catalog.
    pub fn of_shard(chunks: &[Chunk], shard: OwnerId) -> Self {
        let own = (0..chunks.len()).filter(|&index| chunks[index].shard == shard);
        own.map(|index| Extent { chunk: &chunks[index], next: chunks.get(index + 1) }.range()).collect()
    }

    /// Adds a range that neither starts nor ends before the last.
    pub fn push(&mut self, range: KeyRange) {
        match self.0.last_mut() {
            Some(last) if last.max.as_ref().is_none_or(|max| range.min <= *max) => last.max = range.max,
            _ => self.0.push(range),
        }
    }

    pub fn ranges(&self) -> &[KeyRange] {
        &self.0
    }

    pub fn is_everything(&self) -> bool {
        matches!(&self.0[..], [KeyRange { min, max: None }] if min.is_empty())
    }

    pub fn intersect(&self, other: &Self) -> Self {
        self.0
            .iter()
            .flat_map(|range| other.starting_at(&range.min).iter().map_while(|it| it.intersect(range)))
            .collect()
    }

    pub fn without(&self, range: &KeyRange) -> Self {
        let below = KeyRange { min: Vec::new(), max: Some(range.min.clone()) };
        let above = range.max.clone().map(|min| KeyRange { min, max: None });
        let sides = [below].into_iter().chain(above);
        sides.flat_map(|side| self.0.iter().filter_map(move |own| own.intersect(&side))).collect()
    }

    pub fn with(&self, range: &KeyRange) -> Self {
        let mut ranges = self.without(range).0;
        ranges.insert(ranges.partition_point(|other| other.min < range.min), range.clone());
        ranges.into_iter().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.starting_at(key).first().is_some_and(|range| range.min.as_slice() <= key)
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|inner| {
            self.starting_at(&inner.min).first().is_some_and(|outer| {
                outer.min <= inner.min && (outer.max.is_none() || (inner.max.is_some() && inner.max <= outer.max))
            })
        })
    }

    /// The ranges that hold `key` or lie after it.
    pub fn starting_at(&self, key: &[u8]) -> &[KeyRange] {
        &self.0[self.0.partition_point(|range| !range.ends_after(key))..]
    }
}

impl FromIterator<KeyRange> for RangeSet {
    fn from_iter<I: IntoIterator<Item = KeyRange>>(ranges: I) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|range| set.push(range));
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(min: &[u8], max: Option<&[u8]>) -> KeyRange {
        KeyRange { min: min.to_vec(), max: max.map(<[u8]>::to_vec) }
    }

    #[test]
    fn a_prefix_ends_before_the_next_one() {
        assert_eq!(KeyRange::prefixed(&[1, 255]), range(&[1, 255], Some(&[2])));
        assert_eq!(KeyRange::prefixed(&[255]), range(&[255], None));
        assert_eq!(range(&[3], None).under(&[7]), range(&[7, 3], Some(&[8])));
    }

    #[test]
    fn touching_ranges_share_no_key() {
        assert_eq!(range(b"a", Some(b"c")).intersect(&range(b"c", None)), None);
        assert_eq!(range(b"a", Some(b"c")).intersect(&range(b"b", None)), Some(range(b"b", Some(b"c"))));
    }

    #[test]
    fn a_set_covers_across_neighbours_but_not_across_gaps() {
        let owned: RangeSet =
            [range(b"a", Some(b"c")), range(b"c", Some(b"e")), range(b"g", None)].into_iter().collect();
        let covers = |inner| owned.covers(&[inner].into_iter().collect());
        assert!(covers(range(b"b", Some(b"e"))) && covers(range(b"h", None)));
        assert!(!covers(range(b"b", Some(b"h"))) && !covers(range(b"b", None)) && !covers(range(b"", Some(b"b"))));
        assert!(owned.contains(b"c") && !owned.contains(b"e") && !owned.contains(b""));
    }
}
