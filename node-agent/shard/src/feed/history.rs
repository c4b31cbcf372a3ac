//! How much of a log is kept for change streams, and where a cluster time lies in it.
//!
//! A batch's `base_timestamp` is a cluster time that is below all its entries and not below any earlier one. So even
//! the first batch after a trim or a snapshot tells from when on the log is complete.

use std::io;

use ballast_control::Offset;
use ballast_control::catalog::Catalog;
use ballast_log::batch::Header;
use ballast_log::{Level, Log, Summary, Usage};

use crate::machine::Replica;

/// The windows of a node's shards together take at most this part of its free room.
const FREE_ROOM_DIVISOR: u64 = 8;
/// So many of the disk's reserves do not count as free, so that the windows are gone before the disk is full.
const RESERVES: u64 = 2;

/// What each replica keeps, so that a stream can go on under the next leader.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    bytes: u64,
    /// In milliseconds since 1970.
    oldest: i64,
}

impl Window {
    pub(crate) fn new(catalog: &Catalog, (usage, level): (Usage, Level), replicas: usize, now: i64) -> Self {
        let megabytes: u64 = catalog.mongo_setting("changeStreamHistoryMB");
        let seconds: i64 = catalog.mongo_setting("changeStreamHistorySeconds");
        let free = usage.free.saturating_sub(RESERVES * usage.reserve());
        let room = if level == Level::Ample { free / FREE_ROOM_DIVISOR / replicas.max(1) as u64 } else { 0 };
        Self { bytes: room.min(megabytes << 20), oldest: now - seconds * 1000 }
    }

    /// The start of the first segment that reaches into it.
    pub(crate) fn start(self, mut segments: impl Iterator<Item = Summary> + Clone) -> Option<Offset> {
        let mut later: u64 = segments.clone().map(|segment| segment.size).sum();
        let first = segments.find(|segment| {
            later -= segment.size;
            later < self.bytes && segment.times.newest >= self.oldest
        });
        first.map(|segment| segment.offsets.start)
    }
}

pub(super) fn time_before(batch: &Header) -> u64 {
    batch.base_timestamp.cast_unsigned()
}

/// Of the batch that holds `offset`, if the log has it.
pub(super) fn header_at(log: &mut Log, offset: Offset) -> io::Result<Option<Header>> {
    if (log.start()..log.end()).contains(&offset) { log.seek(offset..offset + 1, i64::MIN, |_| true) } else { Ok(None) }
}

/// Follows a trim.
pub(crate) fn forget_trimmed(replica: &mut Replica, log: &mut Log) {
    // The names only take room until the next trim, and a reader reports damage.
    let Ok(Some(first)) = header_at(log, log.start()) else { return };
    let records = replica.chronicle.forget(time_before(&first));
    if !records.is_empty() {
        replica.store.write(None, |batch| records.iter().for_each(|(key, value)| batch.set(key, value.as_deref())));
    }
}
