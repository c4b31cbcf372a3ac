//! Uncompressed records, as the broker itself writes and reads them.

use std::io;

use ballast_log::batch::{self, Header};
use bytes::{BufMut, BytesMut};

use super::parse::{Parsed, Records};
use super::{CONTROL, TRANSACTIONAL};
use crate::wire::put_varint;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Record<'a> {
    pub(crate) offset_delta: u32,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
}

impl Record<'_> {
    /// For the record of a control batch: whether it commits its transaction.
    pub(crate) fn is_commit(&self) -> bool {
        self.key.and_then(|key| key.get(2..4)) == Some(&[0, 1])
    }
}

/// The records in the uncompressed body of a batch that has been admitted.
pub(crate) fn plain_records(body: &[u8]) -> impl Iterator<Item = io::Result<Record<'_>>> {
    let mut records = Some(Records::plain(body));
    std::iter::from_fn(move || {
        let parsed = records.as_mut().filter(|records| records.position() < body.len())?.record(|_| {});
        records.take_if(|_| parsed.is_err());
        Some(parsed.map(|Parsed { head, key, value }| Record {
            offset_delta: head.offset_delta,
            key: key.map(|place| &body[place]),
            value: value.map(|place| &body[place]),
        }))
    })
}

pub(super) fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

pub(super) fn varint_bytes(number: u64) -> usize {
    number.max(1).ilog2() as usize / 7 + 1
}

/// One batch. Its records have no headers.
#[derive(Default)]
pub(crate) struct Builder {
    batch: BytesMut,
    records: u32,
    attributes: i16,
    producer: Option<(i64, i16)>,
}

impl Builder {
    /// A `value` of `None` is a tombstone.
    pub(crate) fn push(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.push_later(key, value, 0);
    }

    /// Adds a record that is `delay` milliseconds younger than the batch, whose max timestamp is then left to `admit`.
    pub(crate) fn push_later(&mut self, key: &[u8], value: Option<&[u8]>, delay: i64) {
        if self.records == 0 {
            self.batch = batch::begin(256);
        }
        let numbers = [u64::from(self.records), key.len() as u64].map(|number| 2 * number);
        let value_length = value.map_or(1, |value| 2 * value.len() as u64);
        let value = value.unwrap_or_default();
        let length = 2
            + varint_bytes(zigzag(delay))
            + varint_bytes(numbers[0])
            + varint_bytes(numbers[1])
            + key.len()
            + varint_bytes(value_length)
            + value.len();
        put_varint(&mut self.batch, 2 * length as u64);
        // No attributes.
        self.batch.put_u8(0);
        put_varint(&mut self.batch, zigzag(delay));
        numbers.into_iter().for_each(|number| put_varint(&mut self.batch, number));
        self.batch.put_slice(key);
        put_varint(&mut self.batch, value_length);
        self.batch.put_slice(value);
        // No headers.
        self.batch.put_u8(0);
        self.records += 1;
    }

    /// Makes the whole batch part of a producer's transaction. It has no sequence number.
    pub(crate) fn join_transaction(&mut self, producer_id: i64, epoch: i16) {
        self.attributes |= TRANSACTIONAL;
        self.producer = Some((producer_id, epoch));
    }

    /// `None` if it has no record.
    pub(crate) fn finish(mut self, now: i64) -> Option<BytesMut> {
        (self.records > 0).then(|| {
            let (producer_id, producer_epoch) = self.producer.unwrap_or((-1, -1));
            let attributes = self.attributes;
            batch::seal(
                &mut self.batch,
                &Header { attributes, producer_id, producer_epoch, ..Header::new(self.records, now) },
            );
            self.batch
        })
    }
}

/// The control batch that ends a producer's transaction.
pub(crate) fn marker(producer_id: i64, epoch: i16, commits: bool, coordinator_epoch: i32, now: i64) -> BytesMut {
    let mut builder = Builder { attributes: CONTROL, ..Builder::default() };
    builder.join_transaction(producer_id, epoch);
    // Key and value each start with a version of 0.
    builder.push(&[0, 0, 0, commits.into()], Some(&[&[0, 0], &coordinator_epoch.to_be_bytes()[..]].concat()));
    builder.finish(now).expect("it has a record")
}

#[cfg(test)]
mod tests {
    use ballast_log::batch::HEADER_BYTES;

    use super::*;

    #[test]
    fn built_records_pass_a_producers_checks_and_read_back() {
        let pairs: Vec<_> = (0..200).map(|size| (vec![1; size], (size % 7 > 0).then(|| vec![2; 50 * size]))).collect();
        let mut builder = Builder::default();
        pairs.iter().for_each(|(key, value)| builder.push(key, value.as_deref()));
        let batch = builder.finish(5).unwrap();
        batch::verify(&batch).unwrap();
        assert_eq!(super::super::tests::walk(&Header::parse(&batch).unwrap(), &batch, usize::MAX).unwrap().latest, 5);
        let read = plain_records(&batch[HEADER_BYTES..]).map(Result::unwrap);
        assert!(read.map(|record| (record.key.unwrap().to_vec(), record.value.map(<[u8]>::to_vec))).eq(pairs));
    }

    #[test]
    fn a_marker_tells_its_outcome() {
        for commits in [false, true] {
            let batch = marker(7, 1, commits, 3, 0);
            assert_eq!(plain_records(&batch[HEADER_BYTES..]).next().unwrap().unwrap().is_commit(), commits);
        }
    }
}
