//! What a reply may still hold, and which batches of a log go into it.

use std::io;
use std::ops::Range;

use ballast_control::Offset;
use ballast_log::Log;
use ballast_log::batch::HEADER_BYTES;

use super::response::Records;

/// Kafka's `fetch.max.bytes`.
pub(super) const MAX_REPLY_BYTES: usize = 55 << 20;
/// Below this, a read and a shared write cost less than `sendfile` and a write for its header.
const SENDFILE_BYTES: usize = 16 << 10;
const MAX_COPIED_BYTES: usize = 1 << 20;
/// Each keeps a file open until it is sent.
const MAX_SPANS: usize = 128;

pub(super) struct Room {
    bytes: usize,
    copied_bytes: usize,
    spans: usize,
    /// The first batch ignores the size limits, or a large one would block its consumer for good.
    is_empty: bool,
}

impl Room {
    pub(super) fn new(bytes: usize, may_copy: bool) -> Self {
        let copied_bytes = if may_copy { MAX_COPIED_BYTES } else { 0 };
        Self { bytes: bytes.min(MAX_REPLY_BYTES), copied_bytes, spans: MAX_SPANS, is_empty: true }
    }

    /// The first batches of `wanted` and their offsets, unless none fits.
    pub(super) fn take(
        &mut self,
        log: &mut Log,
        wanted: Range<Offset>,
        partition_max_bytes: usize,
    ) -> io::Result<Option<(Records, Range<Offset>)>> {
        let limit = self.bytes.min(partition_max_bytes);
        if self.spans == 0 || (limit < HEADER_BYTES && !self.is_empty) {
            return Ok(None);
        }
        let (mut from, mut span) = (wanted.start, log.locate(wanted.start, wanted.end, limit)?);
        // Compaction leaves batches that are only a header. A reply of nothing else stops kafkajs for good, and a few
        // in a row make librdkafka report a record that is too large. The length rules that out for most replies.
        if let Some(end) = span.as_ref().filter(|span| span.length % HEADER_BYTES == 0).map(|span| span.end)
            && let Some(filled) = log.seek(wanted.clone(), i64::MIN, |header| header.record_count > 0)?
            && filled.base_offset >= end
        {
            (from, span) = (filled.base_offset, log.locate(filled.base_offset, wanted.end, limit)?);
        }
        let Some(span) = span.filter(|span| span.length <= limit || self.is_empty) else { return Ok(None) };
        (self.bytes, self.is_empty) = (self.bytes.saturating_sub(span.length), false);
        let offsets = from..span.end;
        let records = if span.length < SENDFILE_BYTES.min(self.copied_bytes) {
            self.copied_bytes -= span.length;
            Records::Copied(log.read(from, wanted.end, span.length)?)
        } else {
            self.spans -= 1;
            Records::InFile(span)
        };
        Ok(Some((records, offsets)))
    }
}

#[cfg(test)]
mod tests {
    use ballast_control::{Durability, ReplicaId};
    use ballast_log::{Disk, Options, batch};
    use bytes::BytesMut;

    use super::*;
    use crate::records::samples::{self, Packing};

    fn with_log(batches: &[&BytesMut], test: impl FnOnce(&mut Log)) {
        let folder = tempfile::tempdir().unwrap();
        let (disk, _) = Disk::open(folder.path(), Options::default()).unwrap();
        let (mut log, _) = disk.create(ReplicaId(1), b"meta");
        for &sample in batches {
            let mut batch = sample.clone();
            batch::stamp(&mut batch, log.end(), 0);
            log.append(batch.freeze(), Durability::Replicated).unwrap();
        }
        test(&mut log);
    }

    #[test]
    fn only_a_replys_first_batch_ignores_the_limits_and_only_small_runs_are_copied() {
        let sample = samples::batch(Packing::Plain, &[1, 2], 5000);
        let size = sample.len();
        with_log(&[&sample; 4], |log| {
            let mut take = |room: &mut Room, from, limit| {
                let taken = room.take(log, Offset(from)..Offset(6), limit).unwrap();
                taken.map(|(records, _)| (records.size() / size, matches!(records, Records::InFile(_))))
            };
            let room = &mut Room::new(4 * size, true);
            assert_eq!(take(room, 7, size), None, "past the high watermark");
            assert_eq!(take(room, 1, 1), Some((1, false)), "the first batch");
            assert_eq!(take(room, 1, size - 1), None, "a later one");
            assert_eq!(take(room, 3, 9 * size), Some((2, true)), "up to the high watermark");
            assert_eq!(take(room, 0, 9 * size), Some((1, false)), "the rest of the reply");
            assert_eq!(take(room, 0, 9 * size), None, "a full reply");
            assert_eq!(take(&mut Room::new(size, false), 0, size), Some((1, true)), "no memory to copy into");
        });
    }

    #[test]
    fn empty_batches_are_sent_alone_only_where_no_record_follows() {
        let filled = samples::batch(Packing::Plain, &[1, 2], 5000);
        let empty = BytesMut::from(&batch::filler(Offset(0)..Offset(10), 0)[..]);
        with_log(&[&empty, &empty, &filled, &empty], |log| {
            for (wanted, limit, sent) in
                [(3..32, 1, 20..22), (3..32, 1000, 20..22), (0..20, 1000, 0..20), (22..32, 1, 22..32)]
            {
                let taken = Room::new(limit, true).take(log, Offset(wanted.start)..Offset(wanted.end), limit);
                assert_eq!(taken.unwrap().unwrap().1, Offset(sent.start)..Offset(sent.end), "{wanted:?}");
            }
        });
    }
}
