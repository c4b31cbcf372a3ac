//! What is known of one segment without reading it: its bounds, and a sparse index by offset and time.

use ballast_control::Offset;
use serde::{Deserialize, Serialize};

use crate::batch::Header;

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

/// How far a segment reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) segment: u64,
    pub(crate) base: Offset,
    pub(crate) tip: Mark,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub(crate) id: u64,
    pub(crate) base: Offset,
    pub(crate) tip: Mark,
    marks: Vec<Mark>,
}

impl Segment {
    pub(crate) fn new(id: u64, base: Offset) -> Self {
        Self { id, base, tip: Mark::first(base), marks: Vec::new() }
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
