//! The batch that a leader is building. Each entry shows in the overlay at once, for the next statement to read.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use ballast_control::clock::{cluster_clock, wall_clock};
use ballast_control::{Offset, OwnerId};
use ballast_log::batch::{self, Header};
use ballast_replication::{Locked, Need};
use bytes::{Bytes, BytesMut};

use crate::commit::Table;
use crate::entry::{self, Entry, Operation, Raw, Receipt};
use crate::feed::Notice;
use crate::holding::Holding;
use crate::index::IndexChanges;
use crate::machine::Replica;
use crate::merge::Ledger;
use crate::migrate::{Desk, Transit};
use crate::overlay::Head;
use crate::protocol::Failure;
use crate::publication::Outboxes;
use crate::store::View;
use crate::{layout, receipts};

/// How far past the wall clock a client can push a shard's cluster time: one second.
const MAX_CLOCK_LEAD: u64 = 1 << 32;

pub(crate) struct Draft<'a> {
    replica: &'a mut Replica,
    base: Offset,
    /// The same for the whole batch.
    pub(crate) now: Instant,
    clock: u64,
    /// The shard's cluster time before the batch.
    time_before: u64,
    batch: BytesMut,
    entries: u32,
    receipts: Vec<(OwnerId, Receipt)>,
    attributes: i16,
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
    locked.admit(if holding == Holding::Dropped { Need::Removal } else { Need::Upkeep })?;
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
            time_before: replica.cluster_time,
            replica,
            base,
            now: Instant::now(),
            clock: cluster_clock(),
            batch: entry::begin(capacity),
            entries: 0,
            receipts: Vec::new(),
            attributes: 0,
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

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.replica.ledger
    }

    /// The least cluster time of its entries.
    pub(crate) fn clock(&self) -> u64 {
        self.clock
    }

    #[cfg(test)]
    pub(crate) fn set_clock(&mut self, clock: u64) {
        self.clock = clock;
    }

    pub(crate) fn desk(&mut self) -> &mut Desk {
        &mut self.replica.desk
    }

    /// As of what is committed.
    pub(crate) fn outboxes(&self) -> &Outboxes {
        &self.replica.outboxes
    }

    /// Gives `Blocked` while the log has a later one.
    pub(crate) fn transit(&self) -> Result<Option<&Transit>, Failure> {
        let is_changing = self.replica.overlay.contains(layout::TRANSIT);
        if is_changing { Err(Failure::Blocked) } else { Ok(self.replica.transit.as_deref()) }
    }

    /// Of what is committed.
    pub(crate) fn view(&self) -> View {
        self.replica.store.view()
    }

    pub(crate) fn cluster_time(&mut self) -> &mut u64 {
        &mut self.replica.cluster_time
    }

    pub(crate) fn bytes(&self) -> usize {
        self.batch.len()
    }

    pub(crate) fn reserve(&mut self, bytes: usize) {
        self.batch.reserve(bytes);
    }

    /// Puts a pair of a logged run into the overlay.
    pub(crate) fn show(&mut self, key: Vec<u8>, value: Bytes) {
        self.replica.overlay.set(self.base, key, Some(value));
    }

    /// Makes reads wait until the entries so far are committed.
    pub(crate) fn hold_reads(&mut self) {
        self.replica.answered = self.base + self.entries.into();
    }

    /// Puts its entries after a time that a client has seen. Past the bound only the order of times suffers: no read
    /// relies on it.
    pub(crate) fn follow_client(&mut self, time: u64) {
        self.clock = time.saturating_add(1).clamp(self.clock, self.clock + MAX_CLOCK_LEAD);
    }

    /// Makes every replica sync its log up to here. That takes an entry.
    pub(crate) fn sync(&mut self) {
        self.attributes |= entry::MUST_SYNC;
        if self.entries == 0 {
            self.log(OwnerId::default(), Operation::Nothing, IndexChanges::default(), None);
        }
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
        self.add(Entry { cluster_time: 0, collection, migration: false, operation, indexes, receipt });
    }

    /// Logs what is no change to a client.
    pub(crate) fn log_migration(&mut self, collection: OwnerId, operation: Operation<'_>, indexes: IndexChanges) {
        self.attributes = entry::MUST_SYNC;
        self.add(Entry { cluster_time: 0, collection, migration: true, operation, indexes, receipt: None });
    }

    /// Puts its entries after one of another shard.
    pub(crate) fn follow_shard(&mut self, time: u64) {
        self.clock = self.clock.max(time + 1);
    }

    /// Logs it at `time` if that has not passed, whatever the wall clock says. So idle shards come to rest at one time.
    pub(crate) fn log_notice(&mut self, notice: Notice, time: u64) {
        let clock = std::mem::replace(&mut self.clock, time);
        self.log(OwnerId::default(), Operation::Notice(notice), IndexChanges::default(), None);
        self.clock = clock;
    }

    fn add(&mut self, mut entry: Entry<'_>) {
        entry.cluster_time = (self.replica.cluster_time + 1).max(self.clock);
        self.replica.cluster_time = entry.cluster_time;
        self.replica.desk.note(&entry);
        entry.write_to(&mut self.batch);
        entry.changes(|key, value| self.replica.overlay.set(self.base, key, value.map(Bytes::copy_from_slice)));
        self.entries += 1;
        self.receipts.extend(entry.receipt.map(|receipt| (entry.collection, receipt)));
    }

    pub(crate) fn finish(mut self) -> io::Result<Option<BytesMut>> {
        if self.entries == 0 {
            return Ok(None);
        }
        let logged = self.receipts.iter().map(|(collection, receipt)| (*collection, receipt));
        for (key, page) in receipts::pages(&self.head(), logged, self.replica.cluster_time)? {
            self.replica.overlay.set(self.base, key, Some(page.into()));
        }
        let base_timestamp = self.time_before.cast_signed();
        let header = Header { attributes: self.attributes, base_timestamp, ..Header::new(self.entries, wall_clock()) };
        batch::seal(&mut self.batch, &header);
        Ok(Some(self.batch))
    }
}
