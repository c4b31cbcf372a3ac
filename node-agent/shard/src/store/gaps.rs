//! Ranges that are known to hold no key.
//!
//! A deleted key stays in the tree until compaction takes it to the oldest table. A job queue or a TTL index deletes from
//! the front of an index, so without these each of its scans would begin by passing all that it has ever deleted.

use std::collections::VecDeque;

/// Each one costs every write a comparison.
const MAX_GAPS: usize = 8;

/// The latest in use comes first.
#[derive(Default)]
pub(super) struct Gaps(VecDeque<Gap>);

struct Gap {
    start: Vec<u8>,
    end: Vec<u8>,
    /// It holds for the views from this moment on.
    since: u64,
}

impl Gap {
    #[inline]
    fn contains(&self, key: &[u8]) -> bool {
        &self.start[..] <= key && key < &self.end[..]
    }
}

impl Gaps {
    /// Where a scan from `start` may begin instead.
    pub(super) fn end_of(&self, start: &[u8], moment: u64) -> Option<Vec<u8>> {
        self.0.iter().find(|gap| gap.since <= moment && gap.contains(start)).map(|gap| gap.end.clone())
    }

    /// Notes that the store has no key from `start` up to `end` at `now`, its latest moment.
    pub(super) fn note(&mut self, start: &[u8], end: &[u8], now: u64) {
        let known = self.0.iter().position(|gap| gap.contains(start)).and_then(|position| self.0.remove(position));
        let (start, end) = known.map_or_else(|| (start.into(), end.into()), |gap| (gap.start, gap.end.max(end.into())));
        self.0.truncate(MAX_GAPS - 1);
        self.0.push_front(Gap { start, end, since: now });
    }

    /// Ends any gap at a key that is being set.
    #[inline]
    pub(super) fn fill(&mut self, key: &[u8]) {
        self.0.iter_mut().filter(|gap| gap.contains(key)).for_each(|gap| key.clone_into(&mut gap.end));
    }
}
