//! Makes one batch out of another: with fewer records, or with another codec.

use std::io::{self, Write};

use ballast_log::batch::{self, HEADER_BYTES, Header};
use bytes::BytesMut;

use super::codec::{self, CODEC_BITS};
use super::plain::{varint_bytes, zigzag};
use super::{Codec, DELETE_HORIZON, LOG_APPEND_TIME, with_records};
use crate::wire::put_varint;

/// The time from which a batch's tombstones or its marker may go. As in Kafka, it is kept as the base timestamp.
pub(crate) fn delete_horizon(header: &Header) -> Option<i64> {
    (header.attributes & DELETE_HORIZON != 0).then_some(header.base_timestamp)
}

/// A stored batch with only the records at the ascending offset deltas `kept`. Its offsets and sequence numbers stay.
pub(crate) fn retain(header: &Header, batch: &[u8], kept: &[u32], horizon: Option<i64>) -> io::Result<BytesMut> {
    let mut new = Header { record_count: kept.len() as i32, max_timestamp: -1, ..*header };
    new.attributes = header.attributes & !DELETE_HORIZON | horizon.map_or(0, |_| DELETE_HORIZON);
    new.base_timestamp = horizon.unwrap_or(header.base_timestamp);
    if kept.is_empty() {
        new.attributes &= !(CODEC_BITS | DELETE_HORIZON);
        return Ok(sealed(batch::begin(0), &Header { base_timestamp: -1, ..new }));
    }
    let mut out = batch::begin((batch.len() * kept.len()).div_ceil(header.record_count.max(1) as usize));
    codec::compress(Codec::of(header.attributes)?, &mut out, usize::MAX, |out| {
        with_records(header, batch, usize::MAX, |records| {
            let mut start = Vec::new();
            for &wanted in kept {
                let mut head = records.head()?;
                while head.offset_delta != wanted {
                    records.pass(records.left(), |_| Ok(()))?;
                    head = records.head()?;
                }
                let timestamp = header.base_timestamp.wrapping_add(head.timestamp_delta);
                new.max_timestamp = new.max_timestamp.max(timestamp);
                let deltas = [timestamp.wrapping_sub(new.base_timestamp), wanted.into()].map(zigzag);
                let length = 1 + varint_bytes(deltas[0]) + varint_bytes(deltas[1]) + records.left();
                start.clear();
                put_varint(&mut start, zigzag(length as i64));
                start.push(head.attributes);
                deltas.into_iter().for_each(|delta| put_varint(&mut start, delta));
                out.write_all(&start)?;
                records.pass(records.left(), |part| out.write_all(part))?;
            }
            Ok(())
        })
    })?;
    if header.attributes & LOG_APPEND_TIME != 0 {
        new.max_timestamp = header.max_timestamp;
    }
    Ok(sealed(out, &new))
}

/// A checked batch, whose records expand to `expanded` bytes, in `codec`. Fails if it would be over `max_bytes`.
pub(super) fn recompress(
    header: &Header,
    batch: &[u8],
    expanded: usize,
    codec: Option<Codec>,
    max_bytes: usize,
) -> io::Result<BytesMut> {
    let mut out = batch::begin(expanded.min(max_bytes).min(codec.map_or(usize::MAX, |_| batch.len())));
    codec::compress(codec, &mut out, max_bytes.saturating_sub(HEADER_BYTES), |out| {
        with_records(header, batch, expanded, |records| records.pass(expanded, |part| out.write_all(part)))
    })?;
    let attributes = header.attributes & !CODEC_BITS | codec.map_or(0, |codec| codec as i16);
    Ok(sealed(out, &Header { attributes, ..*header }))
}

fn sealed(mut batch: BytesMut, header: &Header) -> BytesMut {
    batch::seal(&mut batch, header);
    batch
}

#[cfg(test)]
mod tests {
    use ballast_control::Offset;

    use super::super::find_record;
    use super::super::samples::{self, PACKINGS};
    use super::*;

    #[tokio::test]
    async fn kept_records_have_their_offsets_and_times_under_every_codec_and_horizon() {
        for (packing, horizon) in PACKINGS.into_iter().zip([None, Some(7), Some(i64::MAX)].into_iter().cycle()) {
            let batch = samples::batch(packing, &[50, -1, 90, 70, 60, 99], 20_000);
            let old = Header::parse(&batch).unwrap();
            let batch = retain(&old, &batch, &[1, 3, 4], horizon).unwrap().freeze();
            batch::verify(&batch).unwrap();
            let new = Header::parse(&batch).unwrap();
            assert_eq!((new.end_offset, new.record_count, new.max_timestamp), (old.end_offset, 3, 70));
            assert_eq!((new.attributes & CODEC_BITS, delete_horizon(&new)), (old.attributes, horizon));
            for (from, wanted, found) in [(0, Some(-1), (1, -1)), (0, None, (3, 70)), (4, Some(0), (4, 60))] {
                let record = find_record(new, batch.clone(), Offset(from), wanted).await.unwrap();
                assert_eq!(record, Some((Offset(found.0), found.1)), "{packing:?}");
            }
            let empty = Header::parse(&retain(&new, &batch, &[], horizon).unwrap()).unwrap();
            assert_eq!((empty.size, empty.attributes, empty.max_timestamp), (HEADER_BYTES, 0, -1));
        }
    }
}
