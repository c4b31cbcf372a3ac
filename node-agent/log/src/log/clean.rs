//! The calls of retention and compaction.

use std::io::Result;

use super::Log;
use crate::rewrite::{Closed, Rewritten};
use crate::segment::{Segment, Summary};
use crate::state::{Cleaned, Edit};

impl Log {
    /// From now on, an append starts a new segment rather than take one past this size, or to this age. Age counts
    /// both by the clock and by the span of timestamps.
    pub fn limit_segments(&mut self, bytes: u64, milliseconds: i64) {
        self.limits = (bytes.min(self.disk.shared.options.segment_bytes), milliseconds);
    }

    /// The size at which segments close.
    pub fn segment_bytes(&self) -> u64 {
        self.limits.0
    }

    /// Makes the next append start a new segment.
    pub fn close_segment(&mut self) {
        self.closed = self.content.active().map(|active| active.id);
    }

    /// All of them, oldest first.
    pub fn segments(&self) -> impl Iterator<Item = Summary> + Clone {
        self.content.segments.iter().map(Segment::summary)
    }

    /// The last segment, if it may still grow.
    pub fn active_segment(&self) -> Option<Summary> {
        self.active().map(Segment::summary)
    }

    /// All others, oldest first.
    pub fn closed_segments(&self) -> impl Iterator<Item = Closed> {
        let count = self.content.segments.len() - usize::from(self.active().is_some());
        self.content.segments[..count].iter().map(|segment| Closed {
            summary: segment.summary(),
            shared: self.disk.shared.clone(),
            key: segment.key(self.replica),
            cuts: self.cuts,
        })
    }

    /// Whether the log has been neither cut, reset nor erased since it gave `closed`.
    pub fn is_uncut_since(&self, closed: &Closed) -> bool {
        (closed.key.replica, closed.cuts) == (self.replica, self.cuts)
    }

    /// Atomically puts a rewritten segment in the place of its run. If the log was cut since, or has lost a segment
    /// of the run, it deletes the new file and returns false. A crash may undo it, along with all later calls.
    pub fn replace(&mut self, rewritten: Rewritten) -> Result<bool> {
        let is_current = |closed: &Closed| {
            let segment = self.content.index_of(closed.key.segment).map(|index| &self.content.segments[index]);
            self.is_uncut_since(closed) && segment.is_some_and(|segment| segment.revision == closed.key.revision)
        };
        if !rewritten.run().iter().all(is_current) {
            return Ok(false);
        }
        self.writable()?;
        self.reshape(rewritten.into_edit());
        Ok(true)
    }

    pub fn cleaned(&self) -> Cleaned {
        self.content.cleaned
    }

    /// It becomes durable soon, and no sooner than an earlier `replace`.
    pub fn store_cleaned(&mut self, cleaned: Cleaned) -> Result<()> {
        self.writable()?;
        self.edit(Edit::Cleaned(Cleaned { to: cleaned.to.min(self.end()), ..cleaned }));
        Ok(())
    }
}
