//! The memory and the temporary files that a running pipeline borrows.

use std::io;
use std::sync::Arc;

use crate::Result;
use crate::pipeline::arguments::ensure;
use crate::pipeline::limits::MAX_STAGE_BYTES;

/// Memory is claimed in steps of this size. A stage gets the first unasked, so that it always makes progress.
pub(super) const GRAIN_BYTES: usize = 1 << 20;

pub trait Workspace: Send + Sync {
    /// Asks for more memory. A stage that is refused spills to disk.
    fn claim(&self, bytes: usize) -> bool;
    fn release(&self, bytes: usize);
    /// The client's `allowDiskUse`.
    fn allows_disk_use(&self) -> bool;
    /// An empty file that goes away when it is dropped.
    fn file(&self) -> io::Result<Box<dyn SpillFile>>;
}

pub trait SpillFile: Send + Sync {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
    /// Fills all of `into`.
    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;
}

/// The memory that one stage holds.
pub(crate) struct Claim {
    pub(crate) workspace: Arc<dyn Workspace>,
    claimed: usize,
}

impl Claim {
    pub(crate) fn new(workspace: &Arc<dyn Workspace>) -> Self {
        Self { workspace: workspace.clone(), claimed: 0 }
    }

    /// Whether the stage may hold this much.
    #[inline]
    pub(crate) fn covers(&mut self, bytes: usize) -> bool {
        bytes <= self.claimed + GRAIN_BYTES || (bytes <= MAX_STAGE_BYTES && self.grow(bytes))
    }

    fn grow(&mut self, bytes: usize) -> bool {
        let more = bytes.next_multiple_of(GRAIN_BYTES) - GRAIN_BYTES - self.claimed;
        let is_granted = self.workspace.claim(more);
        self.claimed += if is_granted { more } else { 0 };
        is_granted
    }

    /// For what cannot spill.
    pub(crate) fn require(&mut self, bytes: usize, what: &str) -> Result<()> {
        ensure!(self.covers(bytes), 146, "{what} needs more memory than it can have");
        Ok(())
    }

    /// Up to MongoDB's limit a stage spills even without `allowDiskUse`, so that other queries cannot make it fail.
    pub(crate) fn check_disk_use(&self, total_bytes: usize) -> Result<()> {
        ensure!(
            total_bytes <= MAX_STAGE_BYTES || self.workspace.allows_disk_use(),
            292,
            "a sort or a group exceeded the memory limit of {MAX_STAGE_BYTES} bytes, and allowDiskUse is false"
        );
        Ok(())
    }

    pub(crate) fn release(&mut self) {
        if self.claimed > 0 {
            self.workspace.release(std::mem::take(&mut self.claimed));
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.release();
    }
}
