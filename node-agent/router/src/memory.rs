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

impl Pool {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0) })
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn share(self: &Arc<Self>) -> Share {
        Share { pool: self.clone(), bytes: 0 }
    }
}

impl Share {
    /// Tells whether the pool had room. If not, the share stays as it was.
    pub(crate) fn resize(&mut self, bytes: usize) -> bool {
        let resized = |used: usize| Some(used - self.bytes + bytes).filter(|&used| used <= self.pool.limit);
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
}
