//! An amount of memory that its users share without waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) struct Pool {
    limit: usize,
    used: AtomicUsize,
}

/// Given back when dropped.
pub(crate) struct Share {
    pool: Arc<Pool>,
    bytes: usize,
}

/// What memory is wanted for. A use that can better do without stops sooner, and leaves the rest to the others.
#[derive(Clone, Copy)]
pub(crate) enum Use {
    /// Sorts, groups and joins, which can spill or work in smaller batches.
    Work,
    /// The pages of a cursor, which can be smaller or go to a file.
    Waiting,
    /// Batches on their way, which can be smaller.
    Transit,
}

impl Pool {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0) })
    }

    pub(crate) fn share(self: &Arc<Self>) -> Share {
        Share { pool: self.clone(), bytes: 0 }
    }
}

impl Share {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// An empty share of the same pool.
    pub(crate) fn another(&self) -> Share {
        self.pool.share()
    }

    /// Tells whether the pool had room. If not, the share stays as it was.
    pub(crate) fn resize(&mut self, bytes: usize) -> bool {
        self.resize_below(self.pool.limit, bytes)
    }

    pub(crate) fn resize_for(&mut self, purpose: Use, bytes: usize) -> bool {
        let eighths = match purpose {
            Use::Work => 4,
            Use::Waiting => 6,
            Use::Transit => 7,
        };
        self.resize_below(self.pool.limit / 8 * eighths, bytes)
    }

    fn resize_below(&mut self, limit: usize, bytes: usize) -> bool {
        if bytes == self.bytes {
            return true;
        }
        let resized = |used: usize| Some(used - self.bytes + bytes).filter(|&after| after <= limit.max(used));
        let fits = self.pool.used.fetch_update(Relaxed, Relaxed, resized).is_ok();
        if fits {
            self.bytes = bytes;
        }
        fits
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_never_add_up_to_more_than_the_pool() {
        let pool = Pool::new(10);
        let (mut first, mut second) = (pool.share(), pool.share());
        assert!(first.resize(7) && !second.resize(4) && second.resize(3));
        drop(first);
        assert!(second.resize(10));
    }

    #[test]
    fn work_leaves_room_for_cursors_and_a_share_can_always_shrink() {
        let pool = Pool::new(80);
        let (mut sort, mut cursor) = (pool.share(), pool.share());
        assert!(!sort.resize_for(Use::Work, 41) && sort.resize_for(Use::Work, 40));
        assert!(!cursor.resize_for(Use::Waiting, 21) && cursor.resize(40));
        assert!(sort.resize_for(Use::Work, 39) && !sort.resize_for(Use::Work, 40));
    }
}
