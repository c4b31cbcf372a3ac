//! What is known of one segment without reading it: its bounds, and a sparse index by offset and time.

use std::ops::Range;

use ballast_control::{Offset, ReplicaId};
use serde::{Deserialize, Serialize};

use crate::batch::Header;
use crate::files::SegmentKey;

/// Starts every segment file. The last byte is the format version.
pub(crate) const PREAMBLE: &[u8; 8] = b"ballast\x01";
pub(crate) const FIRST_POSITION: u64 = PREAMBLE.len() as u64;

/// Bytes between the marks that are stored, and kept for every segment.
pub(crate) const COARSE_SPACING: u64 = 4 << 20;
/// Bytes between the marks of a segment that is in use.
pub(crate) const FINE_SPACING: u64 = 32 << 10;

/// A boundary between batches. All three fields rise along a segment, so any of them can be searched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) position: u64,
    pub(crate) offset: Offset,
    /// Of all the segment's batches before this boundary.
    pub(crate) max_timestamp: i64,
}

impl Mark {
    pub(crate) fn first(base: Offset) -> Self {
        Self { position: FIRST_POSITION, offset: base, max_timestamp: i64::MIN }
    }

    /// The boundary after `batch`, if that batch belongs here. Its base offset has no CRC, so this is its check.
    pub(crate) fn after(self, batch: &Header) -> Option<Self> {
        (batch.base_offset == self.offset && batch.end_offset > self.offset).then(|| Self {
            position: self.position + batch.size as u64,
            offset: batch.end_offset,
            max_timestamp: self.max_timestamp.max(batch.max_timestamp),
        })
    }
}

/// A segment's age, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Times {
    /// When this node wrote its first batch.
    pub opened: i64,
    /// The timestamp of its first batch, and the newest. One that was unset or in the future counts as the time at
    /// which this node wrote it.
    pub first: Option<i64>,
    pub newest: i64,
}

impl Times {
    pub(crate) fn starting(now: i64) -> Self {
        Self { opened: now, first: None, newest: 0 }
    }

    pub(crate) fn note(&mut self, batch: &Header, now: i64) {
        if batch.record_count > 0 {
            let is_plausible = (0..now).contains(&batch.max_timestamp);
            let time = if is_plausible { batch.max_timestamp } else { now };
            *self = self.join(Self { opened: now, first: Some(time), newest: time });
        }
    }

    /// How long it has been open, or how much time its timestamps span if that is more.
    pub(crate) fn age(&self, now: i64) -> i64 {
        (now - self.opened).max(self.newest - self.first.unwrap_or(self.newest))
    }

    pub(crate) fn join(self, later: Self) -> Self {
        Self { opened: self.opened, first: self.first.or(later.first), newest: self.newest.max(later.newest) }
    }
}

/// What retention and compaction decide by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub offsets: Range<Offset>,
    pub size: u64,
    pub times: Times,
}

/// How far a segment reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) segment: u64,
    pub(crate) base: Offset,
    pub(crate) tip: Mark,
    pub(crate) times: Times,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Segment {
    /// Rises along a log. A rewritten run of segments keeps the id of its first.
    pub(crate) id: u64,
    /// Random for each rewrite, and 0 before any.
    pub(crate) revision: u64,
    pub(crate) base: Offset,
    pub(crate) tip: Mark,
    pub(crate) times: Times,
    marks: Vec<Mark>,
}

impl Segment {
    pub(crate) fn new(id: u64, base: Offset, times: Times) -> Self {
        Self { id, revision: 0, base, tip: Mark::first(base), times, marks: Vec::new() }
    }

    pub(crate) fn key(&self, replica: ReplicaId) -> SegmentKey {
        SegmentKey { replica, segment: self.id, revision: self.revision }
    }

    pub(crate) fn extent(&self) -> Extent {
        Extent { segment: self.id, base: self.base, tip: self.tip, times: self.times }
    }

    pub(crate) fn summary(&self) -> Summary {
        Summary { offsets: self.base..self.tip.offset, size: self.size(), times: self.times }
    }

    pub(crate) fn size(&self) -> u64 {
        self.tip.position - FIRST_POSITION
    }

    /// Moves the tip forward, never back.
    pub(crate) fn advance(&mut self, tip: Mark, spacing: u64) {
        if tip.position <= self.tip.position {
            return;
        }
        if tip.position / spacing != self.tip.position / spacing {
            self.marks.push(self.tip);
        }
        self.tip = tip;
    }

    pub(crate) fn cut(&mut self, tip: Mark) {
        self.marks.retain(|mark| mark.position < tip.position);
        self.tip = tip;
    }

    /// The last known boundary that is `within`, or else the first.
    pub(crate) fn floor(&self, within: impl Fn(&Mark) -> bool) -> Mark {
        if within(&self.tip) {
            return self.tip;
        }
        self.marks[..self.marks.partition_point(within)].last().copied().unwrap_or(Mark::first(self.base))
    }

    /// Adds ascending marks that lie between two neighbouring known ones.
    pub(crate) fn refine(&mut self, found: Vec<Mark>) {
        let Some(first) = found.first() else { return };
        let at = self.marks.partition_point(|mark| mark.position < first.position);
        self.marks.splice(at..at, found);
    }

    pub(crate) fn coarsen(&mut self) {
        self.marks.dedup_by_key(|mark| mark.position / COARSE_SPACING);
        self.marks.shrink_to_fit();
    }
}
