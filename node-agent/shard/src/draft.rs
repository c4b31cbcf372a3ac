//! The batch that a leader is building. Each entry shows in the overlay at once, for the next statement to read.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use ballast_control::clock::wall_clock;
use ballast_control::{Offset, OwnerId};
use ballast_log::batch;
use ballast_replication::Locked;
use bytes::{Bytes, BytesMut};

use crate::commit::Table;
use crate::entry::{self, Entry, Operation, Raw, Receipt};
use crate::holding::Holding;
use crate::index::IndexChanges;
use crate::machine::Replica;
use crate::overlay::Head;
use crate::protocol::Failure;
use crate::{layout, receipts};

pub(crate) struct Draft<'a> {
    replica: &'a mut Replica,
    base: Offset,
    /// The same for the whole batch.
    pub(crate) now: Instant,
    now_millis: u64,
    batch: BytesMut,
    entries: u32,
    receipts: Vec<Receipt>,
}

/// Appends the entries that `fill` logs as one batch, and tells whether there were any. An error changes nothing.
pub(crate) fn append(
    locked: &mut Locked<'_>,
    capacity: usize,
    fill: impl FnOnce(&mut Draft<'_>) -> Result<(), Failure>,
) -> Result<bool, Failure> {
    let base = locked.log().end();
    let mut draft = Draft::new(locked.machine(), base, capacity);
    let (filled, has_entries) = (fill(&mut draft), draft.entries > 0);
    let batch = filled.and_then(|()| Ok(draft.finish()?));
    let appended = batch.and_then(|batch| Ok(batch.map(|batch| locked.append(batch)).transpose()?.is_some()));
    let replica = locked.machine::<Replica>();
    match appended {
        Ok(_) => replica.overlay.settle(),
        Err(_) if has_entries => {
            replica.overlay.undo(base);
            replica.commits.distrust();
            replica.answered = replica.answered.min(base);
        }
        Err(_) => {}
    }
    appended
}

/// Must run inside [`crate::gate::Gate::pass`], unless it drops the collection.
pub(crate) fn hold(locked: &mut Locked<'_>, collection: OwnerId, holding: Holding) -> Result<(), Failure> {
    let log = |draft: &mut Draft<'_>| {
        if holding != Holding::Dropped {
            draft.replica.commits.admit_version(collection, draft.now)?;
        }
        draft.log(collection, Operation::Hold(holding), IndexChanges::default(), None);
        Ok(())
    };
    append(locked, 0, log).map(drop)
}

impl<'a> Draft<'a> {
    pub(crate) fn new(replica: &'a mut Replica, base: Offset, capacity: usize) -> Self {
        Self {
            replica,
            base,
            now: Instant::now(),
            now_millis: wall_clock() as u64,
            batch: entry::begin(capacity),
            entries: 0,
            receipts: Vec::new(),
        }
    }

    pub(crate) fn head(&self) -> Head<'_> {
        Head { overlay: &self.replica.overlay, store: &self.replica.store }
    }

    pub(crate) fn holding(&self, collection: OwnerId) -> Option<Arc<Holding>> {
        self.replica.holdings.get(&collection).cloned()
    }

    /// Whether the log has a later holding than [`Self::holding`].
    pub(crate) fn is_changing(&self, collection: OwnerId) -> bool {
        self.replica.overlay.contains(&layout::holding(collection))
    }

    pub(crate) fn commits(&mut self) -> &mut Table {
        &mut self.replica.commits
    }

    /// Makes reads wait until the entries so far are committed.
    pub(crate) fn hold_reads(&mut self) {
        self.replica.answered = self.base + self.entries.into();
    }

    pub(crate) fn keep(&mut self, collection: OwnerId, key: &[u8], value: &[u8]) {
        self.log(collection, Operation::Keep { key: Raw(key), value: Raw(value) }, IndexChanges::default(), None);
    }

    pub(crate) fn forget(&mut self, key: &[u8]) {
        self.log(OwnerId::default(), Operation::Forget(Raw(key)), IndexChanges::default(), None);
    }

    pub(crate) fn log(
        &mut self,
        collection: OwnerId,
        operation: Operation<'_>,
        indexes: IndexChanges,
        receipt: Option<Receipt>,
    ) {
        let cluster_time = (self.replica.cluster_time + 1).max((self.now_millis / 1000) << 32);
        self.replica.cluster_time = cluster_time;
        let entry = Entry { cluster_time, collection, migration: false, operation, indexes, receipt };
        entry.write_to(&mut self.batch);
        entry.changes(|key, value| self.replica.overlay.set(self.base, key, value.map(Bytes::copy_from_slice)));
        self.entries += 1;
        self.receipts.extend(entry.receipt);
    }

    pub(crate) fn finish(mut self) -> io::Result<Option<BytesMut>> {
        if self.entries == 0 {
            return Ok(None);
        }
        for (key, page) in receipts::pages(&self.head(), self.receipts.iter(), self.replica.cluster_time)? {
            self.replica.overlay.set(self.base, key, Some(page.into()));
        }
        batch::finish(&mut self.batch, self.entries, self.now_millis as i64);
        Ok(Some(self.batch))
    }
}
