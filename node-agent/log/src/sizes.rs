//! What follows from the size of a file system and from how much of it is free. No decision here does I/O.

use std::fs::File;
use std::io::Result;

use serde::{Deserialize, Serialize};

const MIN_RESERVE_BYTES: u64 = 16 << 20;
/// Low, since a large disk is often shared with other programs, and nearly full for good.
const MAX_RESERVE_BYTES: u64 = 512 << 20;
const MAX_SPARE_BYTES: u64 = 32 << 20;

/// One measurement of a file system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub total: u64,
    pub free: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Level {
    #[default]
    Ample,
    /// Only the reserve is left, which is not for new data.
    Full,
    /// The reserve is down to its floor, which is not for any new entry.
    Spent,
}

impl Usage {
    /// Of the file system that holds `file`. One that reports no size has no limit.
    pub fn of(file: &File) -> Result<Self> {
        let found = rustix::fs::fstatvfs(file)?;
        let blocks = if found.f_blocks == 0 { [u64::MAX; 2] } else { [found.f_blocks, found.f_bavail] };
        let [total, free] = blocks.map(|blocks| blocks.saturating_mul(found.f_frsize).min(u64::MAX / 4));
        Ok(Self { total, free })
    }

    /// What new data must leave free.
    pub fn reserve(self) -> u64 {
        (self.total / 8).clamp(MIN_RESERVE_BYTES, MAX_RESERVE_BYTES).min(self.total / 4)
    }

    /// The size of a segment, a flush or a merge, so that several at once fit in the reserve.
    pub fn unit(self) -> u64 {
        self.reserve() / 8
    }

    /// What appends must leave free for the journal, flushes and merges.
    pub(crate) fn floor(self) -> u64 {
        self.reserve() / 4
    }

    /// Whether new data has gone as far into the reserve as any may. The rest is for deletes, and the merges they cause.
    pub(crate) fn is_tight(self) -> bool {
        self.free < self.reserve() / 8 * 5
    }

    pub(crate) fn spare(self) -> u64 {
        self.floor().min(MAX_SPARE_BYTES)
    }

    /// What may be appended below the floor: the last entries of a log, without which no new leader could serve.
    pub(crate) fn overdraft(self) -> u64 {
        self.spare() / 4
    }

    /// A level is left only with a margin, so that it does not change with every file.
    pub(crate) fn level(self, before: Level) -> Level {
        let is_under = |level, limit: u64| self.free < if before >= level { limit + limit / 4 } else { limit };
        if is_under(Level::Spent, self.floor()) {
            Level::Spent
        } else if is_under(Level::Full, self.reserve()) {
            Level::Full
        } else {
            Level::Ample
        }
    }

    /// With `free` cut to five significant bits and whole mebibytes, so that it seldom changes.
    pub fn rounded(self) -> Self {
        let dropped = self.free.checked_ilog2().unwrap_or(0).saturating_sub(4).max(20);
        Self { free: self.free >> dropped << dropped, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::Level::*;
    use super::*;

    fn mebibytes(total: u64, free: u64) -> Usage {
        Usage { total: total << 20, free: free << 20 }
    }

    #[test]
    fn the_reserve_suits_small_and_large_disks() {
        for (total, reserve, unit) in [(32, 8, 1), (64, 16, 2), (1024, 128, 16), (10_240, 512, 64), (1 << 20, 512, 64)]
        {
            let usage = mebibytes(total, 0);
            assert_eq!((usage.reserve() >> 20, usage.unit() >> 20), (reserve, unit), "of {total} MiB");
        }
    }

    #[test]
    fn a_level_is_left_with_a_margin() {
        let cases = [
            (Ample, 16, Ample),
            (Ample, 15, Full),
            (Full, 19, Full),
            (Full, 20, Ample),
            (Full, 4, Full),
            (Ample, 3, Spent),
            (Spent, 4, Spent),
            (Spent, 5, Full),
            (Spent, 19, Full),
            (Spent, 20, Ample),
        ];
        for (before, free, after) in cases {
            assert_eq!(mebibytes(64, free).level(before), after, "from {before:?} with {free} MiB free");
        }
    }

    #[test]
    fn rounding_keeps_a_little_room_on_a_large_disk_visible() {
        for (free, shown) in [(0, 0), (17, 17), (1000, 992), (1023, 992)] {
            assert_eq!(mebibytes(1 << 20, free).rounded().free >> 20, shown);
        }
    }
}
