//! The memory that all stores of a node share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ballast_tree::Cache;
use tokio::sync::Notify;

/// Larger memtables gain little, and make a restart replay more of the log.
const MAX_FLUSH_BYTES: usize = 64 << 20;

pub(crate) struct Budget {
    pub(crate) cache: Arc<Cache>,
    /// Signalled when the memtables pass the size at which one should be flushed.
    pub(crate) pressure: Notify,
    /// The most that one flush or merge should write on this disk.
    pub(crate) unit_bytes: u64,
    memtable_limit: usize,
    memtable_bytes: AtomicUsize,
}

impl Budget {
    #[cfg(test)]
    pub(crate) fn new(memory_bytes: usize) -> Arc<Self> {
        Self::on_disk(memory_bytes, MAX_FLUSH_BYTES as u64)
    }

    /// Memtables must also fit in the disk's reserve, since they are flushed after it has begun to refuse writes.
    pub(crate) fn on_disk(memory_bytes: usize, unit_bytes: u64) -> Arc<Self> {
        Arc::new(Self {
            cache: Cache::new(memory_bytes / 4),
            pressure: Notify::new(),
            // The rest is for an index build's run, and for the flushed memtables that readers still hold.
            memtable_limit: (memory_bytes / 3).min(4 * unit_bytes as usize),
            unit_bytes,
            memtable_bytes: AtomicUsize::new(0),
        })
    }

    pub(crate) fn charge(&self, bytes: usize) {
        self.memtable_bytes.fetch_add(bytes, Relaxed);
        if self.wants_flush() {
            self.pressure.notify_one();
        }
    }

    pub(crate) fn release(&self, bytes: usize) {
        self.memtable_bytes.fetch_sub(bytes, Relaxed);
    }

    /// Flushing starts at half of the limit, so that writes go on meanwhile.
    pub(crate) fn flush_bytes(&self) -> usize {
        MAX_FLUSH_BYTES.min(self.memtable_limit / 2).min(self.unit_bytes as usize)
    }

    pub(crate) fn wants_flush(&self) -> bool {
        self.memtable_bytes.load(Relaxed) >= self.flush_bytes()
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.memtable_bytes.load(Relaxed) >= self.memtable_limit
    }
}
