//! Segments, the node's journal and crash recovery. `docs/storage-format.md` has the formats and the rules.
//!
//! ```text
//! Log::append ── pwrite ──> segment
//!      └─ queue ──> committer: sync large writes, write and sync one journal frame ──> Disk::durable
//!                       └─> housekeeper: sync the other segments, store the table, delete files
//! ```

pub mod batch;
mod committer;
mod disk;
mod files;
mod housekeeper;
mod journal;
mod log;
mod metrics;
mod recovery;
mod rewrite;
mod round;
mod segment;
mod shared;
mod sizes;
mod space;
mod state;
mod table;
#[cfg(test)]
mod tests;
mod walker;

pub use std::io::{Error, Result};

use rustix::process::{Resource, getrlimit};

pub use crate::disk::{Disk, Recovered};
pub use crate::log::{Log, Span};
pub use crate::rewrite::{Closed, Reader, Rewrite, Rewritten};
pub use crate::segment::{Summary, Times};
pub use crate::sizes::{Level, Usage};
pub use crate::space::{Room, Space, is_out_of_room};
pub use crate::state::Cleaned;
pub use crate::walker::is_damage;

/// A place in the node's one order of writes. When a ticket is durable, so is every earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug)]
pub struct Options {
    /// A segment is closed before it passes this size, unless one append alone does. A log may set a lower limit.
    pub segment_bytes: u64,
    /// A segment that gets this much in one round is synced itself, and its bytes skip the journal.
    pub direct_bytes: usize,
    /// A checkpoint starts after this much journal.
    pub journal_bytes: u64,
    /// `Disk::room` waits while more than this is waiting for a sync.
    pub backlog_bytes: usize,
    /// Replicated appends are synced in the background after this much, which bounds what a restart scans.
    pub unsynced_bytes: u64,
    /// How many segment files stay open.
    pub open_files: usize,
}

impl Options {
    /// A log frees whole segments and the journal never shrinks, so both must be small beside their disk.
    fn fitted_to(self, usage: Usage) -> Self {
        let (segment_bytes, journal_bytes) =
            (self.segment_bytes.min(usage.unit()), self.journal_bytes.min(usage.unit() / 2));
        Self { segment_bytes, journal_bytes, ..self }
    }
}

impl Default for Options {
    fn default() -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            segment_bytes: 64 << 20,
            direct_bytes: 256 << 10,
            journal_bytes: 32 << 20,
            backlog_bytes: 32 << 20,
            unsynced_bytes: 512 << 20,
            open_files: (descriptors / 4).min(4096) as usize,
        }
    }
}
