//! Which documents a read or a write is about.

use ballast_query::Variables;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use ballast_control::key::{KeyRange, RangeSet};

/// The documents that match a filter within some ranges of the shard key. A shard must own all of the ranges.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    pub filter: Bytes,
    pub variables: Variables,
    pub ranges: RangeSet,
    /// The filter matches nothing outside the ranges.
    pub has_all_matches: bool,
    /// A sort that an index should give, if one can.
    pub sort: Option<Bytes>,
    pub hint: Option<Hint>,
    /// It is about `<collection>.conflicts`.
    pub of_conflicts: bool,
}

/// The client's choice of index.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Hint {
    Name(String),
    /// A key pattern, or `{$natural: 1}` or `-1`.
    Pattern(Bytes),
}

impl Selection {
    /// About the memory that it holds.
    pub fn weight(&self) -> usize {
        let weigh = |range: &KeyRange| size_of_val(range) + range.min.len() + range.max.as_ref().map_or(0, Vec::len);
        self.filter.len() + self.ranges.starting_at(&[]).iter().map(weigh).sum::<usize>()
    }
}
