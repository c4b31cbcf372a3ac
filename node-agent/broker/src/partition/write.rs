//! What one batch of the log says about its producer.

use std::ops::Range;

use ballast_control::Offset;
use ballast_log::batch::{HEADER_BYTES, Header};
use bytes::BytesMut;
use serde::{Deserialize, Serialize};

use crate::records::{self, CONTROL, TRANSACTIONAL, plain_records};

/// How far behind a marker's number may be and still count as old. Numbers wrap to 0, as sequences do.
const NUMBER_WINDOW: i32 = 1 << 20;

/// One incarnation of a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

impl Identity {
    pub(crate) const NONE: Self = Self { id: -1, epoch: -1 };

    pub(crate) fn of(header: &Header) -> Self {
        Self { id: header.producer_id, epoch: header.producer_epoch }
    }
}

/// Counts the transactions of one transactional id. Markers carry it as their coordinator epoch, so a partition can
/// tell every late or repeated marker, and not only those of a deposed coordinator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Number(pub(crate) i32);

impl Number {
    pub(crate) fn next(self) -> Self {
        Self(self.0.wrapping_add(1) & i32::MAX)
    }

    pub(crate) fn has_reached(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0) & i32::MAX < NUMBER_WINDOW
    }
}

/// The end of a transaction, as each of its partitions stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Marker {
    pub(crate) producer: Identity,
    pub(crate) commits: bool,
    pub(crate) number: Number,
}

impl Marker {
    pub(crate) fn batch(&self, now: i64) -> BytesMut {
        records::marker(self.producer.id, self.producer.epoch, self.commits, self.number.0, now)
    }
}

/// Where an idempotent batch is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Written {
    pub(crate) base: Offset,
    pub(crate) max_timestamp: i64,
    pub(super) first_sequence: i32,
    pub(super) records: i32,
}

impl Written {
    pub(crate) fn end(&self) -> Offset {
        self.base + self.records as u64
    }

    /// Sequence numbers wrap to 0.
    pub(super) fn next_sequence(&self) -> i32 {
        self.first_sequence.wrapping_add(self.records) & i32::MAX
    }
}

pub(crate) struct Write {
    pub(super) producer: Identity,
    pub(super) offsets: Range<Offset>,
    pub(super) max_timestamp: i64,
    pub(super) effect: Effect,
}

#[derive(Clone, Copy)]
pub(super) enum Effect {
    /// The group coordinator's batches have no sequence number.
    Data {
        first_sequence: Option<i32>,
        is_in_transaction: bool,
    },
    End {
        aborts: bool,
        number: Option<Number>,
    },
}

impl Write {
    /// `None` for a batch without a producer. Only a control batch's bytes are looked at.
    pub(crate) fn of(header: &Header, batch: &[u8]) -> Option<Self> {
        if header.producer_id < 0 {
            return None;
        }
        let effect = if header.attributes & CONTROL == 0 {
            // Compaction empties only the batches of finished transactions, and their markers may be gone.
            let is_in_transaction = header.attributes & TRANSACTIONAL != 0 && header.record_count > 0;
            Effect::Data { first_sequence: Some(header.base_sequence).filter(|&first| first >= 0), is_in_transaction }
        } else {
            let record = plain_records(&batch[HEADER_BYTES..]).next().and_then(Result::ok);
            let number = record.and_then(|record| record.value?.get(2..)?.first_chunk().copied());
            Effect::End {
                aborts: record.is_some_and(|record| !record.is_commit()),
                number: number.map(|bytes| Number(i32::from_be_bytes(bytes))),
            }
        };
        let offsets = header.base_offset..header.end_offset;
        Some(Self { producer: Identity::of(header), offsets, max_timestamp: header.max_timestamp, effect })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_order_as_they_wrap() {
        let last = Number(i32::MAX);
        assert_eq!(last.next(), Number(0));
        assert!(last.has_reached(last) && last.next().has_reached(last) && !last.has_reached(last.next()));
        assert!(!Number(5).has_reached(Number(2_000_000_000)), "a producer may stay away for long");
    }
}
