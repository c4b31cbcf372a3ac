//! The memory that all stores of a node share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lsm_tree::{Cache, DescriptorTable};
use tokio::sync::Notify;

const OPEN_TABLES: usize = 256;
/// Larger memtables gain little, and make a restart replay more of the log.
const MAX_FLUSH_BYTES: usize = 64 << 20;

pub(crate) struct Budget {
    pub(crate) cache: Arc<Cache>,
    pub(crate) open_tables: Arc<DescriptorTable>,
    /// Signalled when the memtables pass the size at which one should be flushed.
    pub(crate) pressure: Notify,
    memtable_limit: usize,
    memtable_bytes: AtomicUsize,
}

impl Budget {
    pub(crate) fn new(memory_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            cache: Arc::new(Cache::with_capacity_bytes(memory_bytes as u64 / 4)),
            open_tables: Arc::new(DescriptorTable::new(OPEN_TABLES)),
            pressure: Notify::new(),
            // The rest is for a compaction, which pins the memtables that it began with and a table's worth of blocks.
            memtable_limit: memory_bytes / 3,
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
        MAX_FLUSH_BYTES.min(self.memtable_limit / 2)
    }

    pub(crate) fn wants_flush(&self) -> bool {
        self.memtable_bytes.load(Relaxed) >= self.flush_bytes()
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.memtable_bytes.load(Relaxed) >= self.memtable_limit
    }
}
