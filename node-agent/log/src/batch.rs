//! The unit of every log: Kafka's 61-byte magic-2 batch header, then a body that this crate never looks into.

use std::iter;
use std::ops::Range;

use ballast_control::Offset;
use bytes::BytesMut;

pub const HEADER_BYTES: usize = 61;

/// The most offsets that one batch can take.
pub(crate) const MAX_OFFSETS: u64 = i32::MAX as u64;

const MAGIC: u8 = 2;

// Where each field starts.
const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC_BYTE: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const RECORD_COUNT: usize = 57;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut short")]
    Truncated,
    #[error("the batch has magic {0}, and only 2 is supported")]
    Magic(i8),
    #[error("the batch's length {0} is too small for its header")]
    Length(i32),
    #[error("the batch's last offset delta {0} is negative")]
    OffsetDelta(i32),
    #[error("the batch does not match its checksum")]
    Checksum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub base_offset: Offset,
    pub end_offset: Offset,
    /// Of the whole batch, this header included.
    pub size: usize,
    pub leader_epoch: i32,
    pub attributes: i16,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl Header {
    /// For [`seal`]: one record for each offset from 0 on, with no producer.
    pub fn new(records: u32, timestamp: i64) -> Self {
        Self {
            base_offset: Offset(0),
            end_offset: Offset(records.into()),
            size: HEADER_BYTES,
            leader_epoch: 0,
            attributes: 0,
            base_timestamp: timestamp,
            max_timestamp: timestamp,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            record_count: records.cast_signed(),
        }
    }

    /// Whether the batch only stands for offsets whose batches a rewrite has dropped.
    pub fn is_filler(&self) -> bool {
        self.size == HEADER_BYTES && self.record_count == 0 && self.producer_id == -1
    }

    /// The header of the first batch, all of which must be in `bytes`. Checks magic and sizes, not the CRC.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        let header = Self::peek(bytes)?;
        if header.size > bytes.len() { Err(BatchError::Truncated) } else { Ok(header) }
    }

    /// Like `parse`, but needs no body.
    pub fn peek(bytes: &[u8]) -> Result<Self, BatchError> {
        // The magic comes first, since older formats have it in the same place and shorter headers.
        if let Some(&magic) = bytes.get(MAGIC_BYTE).filter(|&&magic| magic != MAGIC) {
            return Err(BatchError::Magic(magic.cast_signed()));
        }
        let bytes: &[u8; HEADER_BYTES] = bytes.first_chunk().ok_or(BatchError::Truncated)?;
        let length = i32::from_be_bytes(field(bytes, LENGTH));
        let size = usize::try_from(length).map_or(0, |length| length + LEADER_EPOCH);
        if size < HEADER_BYTES {
            return Err(BatchError::Length(length));
        }
        let delta = i32::from_be_bytes(field(bytes, LAST_OFFSET_DELTA));
        let offsets = u64::try_from(delta).map_err(|_| BatchError::OffsetDelta(delta))? + 1;
        let base = u64::from_be_bytes(field(bytes, BASE_OFFSET));
        Ok(Self {
            base_offset: Offset(base),
            // A producer may send any base offset.
            end_offset: Offset(base.wrapping_add(offsets)),
            size,
            leader_epoch: i32::from_be_bytes(field(bytes, LEADER_EPOCH)),
            attributes: i16::from_be_bytes(field(bytes, ATTRIBUTES)),
            base_timestamp: i64::from_be_bytes(field(bytes, BASE_TIMESTAMP)),
            max_timestamp: i64::from_be_bytes(field(bytes, MAX_TIMESTAMP)),
            producer_id: i64::from_be_bytes(field(bytes, PRODUCER_ID)),
            producer_epoch: i16::from_be_bytes(field(bytes, PRODUCER_EPOCH)),
            base_sequence: i32::from_be_bytes(field(bytes, BASE_SEQUENCE)),
            record_count: i32::from_be_bytes(field(bytes, RECORD_COUNT)),
        })
    }
}

fn field<const N: usize>(header: &[u8; HEADER_BYTES], at: usize) -> [u8; N] {
    std::array::from_fn(|index| header[at + index])
}

fn put(batch: &mut [u8], at: usize, value: &[u8]) {
    batch[at..at + value.len()].copy_from_slice(value);
}

/// Checks the CRC of exactly one batch.
pub fn verify(batch: &[u8]) -> Result<(), BatchError> {
    let header = batch.first_chunk().ok_or(BatchError::Truncated)?;
    if field(header, CRC) == checksum(batch) { Ok(()) } else { Err(BatchError::Checksum) }
}

fn checksum(batch: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(&batch[ATTRIBUTES..]).to_be_bytes()
}

/// Sets the two fields that lie outside the CRC.
pub fn stamp(batch: &mut [u8], base: Offset, leader_epoch: i32) {
    put(batch, BASE_OFFSET, &base.0.to_be_bytes());
    put(batch, LEADER_EPOCH, &leader_epoch.to_be_bytes());
}

/// Recomputes the CRC of exactly one batch.
pub fn reseal(batch: &mut [u8]) {
    let checksum = checksum(batch);
    put(batch, CRC, &checksum);
}

/// A blank header with room for a body of `capacity` bytes. Append the body, then call `finish`.
pub fn begin(capacity: usize) -> BytesMut {
    let mut batch = BytesMut::with_capacity(HEADER_BYTES + capacity);
    batch.resize(HEADER_BYTES, 0);
    batch
}

/// Seals a batch from `begin` that takes `offsets` offsets, at least one, and has no producer.
pub fn finish(batch: &mut [u8], offsets: u32, timestamp: i64) {
    seal(batch, &Header::new(offsets, timestamp));
}

/// Writes all of `header` but its size, which is that of `batch`, and then the CRC.
pub fn seal(batch: &mut [u8], header: &Header) {
    let length = i32::try_from(batch.len() - LEADER_EPOCH).expect("a batch is smaller than 2 GiB");
    let last_delta = (header.end_offset - header.base_offset).checked_sub(1).and_then(|it| i32::try_from(it).ok());
    stamp(batch, header.base_offset, header.leader_epoch);
    put(batch, LENGTH, &length.to_be_bytes());
    batch[MAGIC_BYTE] = MAGIC;
    put(batch, ATTRIBUTES, &header.attributes.to_be_bytes());
    put(batch, LAST_OFFSET_DELTA, &last_delta.expect("a batch takes 1 to 2^31 offsets").to_be_bytes());
    put(batch, BASE_TIMESTAMP, &header.base_timestamp.to_be_bytes());
    put(batch, MAX_TIMESTAMP, &header.max_timestamp.to_be_bytes());
    put(batch, PRODUCER_ID, &header.producer_id.to_be_bytes());
    put(batch, PRODUCER_EPOCH, &header.producer_epoch.to_be_bytes());
    put(batch, BASE_SEQUENCE, &header.base_sequence.to_be_bytes());
    put(batch, RECORD_COUNT, &header.record_count.to_be_bytes());
    reseal(batch);
}

/// A batch with no records, no producer and no timestamp.
pub fn filler(offsets: Range<Offset>, leader_epoch: i32) -> [u8; HEADER_BYTES] {
    let header = Header { base_offset: offsets.start, end_offset: offsets.end, leader_epoch, ..Header::new(0, -1) };
    let mut batch = [0; HEADER_BYTES];
    seal(&mut batch, &header);
    batch
}

/// The batches in `bytes`, up to the first that is not whole. CRCs are not checked.
pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = (Header, &[u8])> {
    iter::from_fn(move || {
        let header = Header::parse(bytes).ok()?;
        Some((header, bytes.split_off(..header.size)?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> BytesMut {
        let mut batch = begin(4);
        batch.extend_from_slice(b"body");
        finish(&mut batch, 3, 1_000);
        stamp(&mut batch, Offset(7), 2);
        batch
    }

    #[test]
    fn a_finished_batch_parses_and_stamping_keeps_its_crc() {
        let batch = sample();
        let expected = Header {
            base_offset: Offset(7),
            end_offset: Offset(10),
            size: 65,
            leader_epoch: 2,
            attributes: 0,
            base_timestamp: 1_000,
            max_timestamp: 1_000,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            record_count: 3,
        };
        assert_eq!(Header::parse(&batch), Ok(expected));
        assert_eq!(verify(&batch), Ok(()));
        assert_eq!(split(&batch.repeat(3)[..190]).count(), 2);
    }

    #[test]
    fn a_bad_batch_is_refused_with_its_cause() {
        let changed = |at: usize, value: &[u8]| {
            let mut batch = sample();
            put(&mut batch, at, value);
            Header::parse(&batch).and_then(|_| verify(&batch))
        };
        assert_eq!(changed(MAGIC_BYTE, &[1]), Err(BatchError::Magic(1)));
        assert_eq!(changed(LENGTH, &48_i32.to_be_bytes()), Err(BatchError::Length(48)));
        assert_eq!(changed(LENGTH, &(-1_i32).to_be_bytes()), Err(BatchError::Length(-1)));
        assert_eq!(changed(LENGTH, &i32::MAX.to_be_bytes()), Err(BatchError::Truncated));
        assert_eq!(changed(LAST_OFFSET_DELTA, &(-1_i32).to_be_bytes()), Err(BatchError::OffsetDelta(-1)));
        assert_eq!(changed(HEADER_BYTES, b"B"), Err(BatchError::Checksum));
        assert_eq!(changed(BASE_OFFSET, &[0xff; 8]), Ok(()));
        assert_eq!(Header::parse(&[]), Err(BatchError::Truncated));
    }
}
