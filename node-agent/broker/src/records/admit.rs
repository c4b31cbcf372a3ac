//! What a producer's batch must be to enter a log, and the header fields that the broker sets.

use std::io;

use ballast_log::batch::{self, BatchError, Header};
use bytes::BytesMut;
use kafka_protocol::ResponseError::{CorruptMessage, InvalidRecord, InvalidTimestamp, MessageTooLarge};

use super::parse::Records;
use super::{
    CONTROL, Codec, DELETE_HORIZON, LOG_APPEND_TIME, MAX_EXPANDED_BYTES, TOO_LARGE, TRANSACTIONAL, charge, elsewhere,
    inspect, repack,
};
use crate::error::Failure;
use crate::settings::{Compression, Settings};

/// The most that is compressed on a network thread.
const INLINE_COMPRESSION_BYTES: usize = 128 << 10;

/// What a producer's records hold.
#[derive(Clone, Copy, Debug)]
pub(super) struct Survey {
    /// Among the records that have a timestamp.
    earliest: Option<i64>,
    pub(super) latest: i64,
    /// The index of a record that has no key.
    keyless: Option<i32>,
    pub(super) expanded: usize,
}

/// Checks every record.
pub(super) fn survey(header: &Header, records: &mut Records<'_>) -> io::Result<Survey> {
    let (mut earliest, mut latest, mut keyless) = (None, -1, None);
    for index in 0..header.record_count {
        let record = records.record(|_| {})?;
        if record.head.offset_delta != index.cast_unsigned() {
            return Err(io::Error::other(format!("record {index} has the offset delta {}", record.head.offset_delta)));
        }
        let timestamp = header.base_timestamp.wrapping_add(record.head.timestamp_delta);
        if timestamp != -1 {
            earliest = Some(timestamp.min(earliest.unwrap_or(timestamp)));
        }
        latest = timestamp.max(latest);
        if record.key.is_none() {
            keyless = Some(index);
        }
    }
    records.end().map(|()| Survey { earliest, latest, keyless, expanded: records.position() })
}

/// The header of `records`, which must be exactly one batch.
pub(crate) fn envelope(records: &[u8]) -> Result<Header, Failure> {
    match Header::parse(records) {
        Ok(header) if header.size == records.len() => Ok(header),
        Ok(_) => Err(Failure::new(InvalidRecord, "a partition takes one record batch a request")),
        Err(_) if records.is_empty() => Err(Failure::new(InvalidRecord, "the partition has no record batch")),
        Err(error @ (BatchError::Truncated | BatchError::Magic(_) | BatchError::OffsetDelta(_))) => {
            Err(Failure::new(InvalidRecord, error.to_string()))
        }
        Err(error) => Err(Failure::new(CorruptMessage, error.to_string())),
    }
}

/// Checks a batch through to its records, and returns it ready to append.
pub(crate) async fn admit(
    mut header: Header,
    batch: BytesMut,
    settings: &Settings,
    now: i64,
) -> Result<(Header, BytesMut), Failure> {
    if header.size > settings.max_message_bytes {
        let (size, limit) = (header.size, settings.max_message_bytes);
        return Err(Failure::new(
            MessageTooLarge,
            format!("a batch of {size} bytes is over max.message.bytes ({limit})"),
        ));
    }
    batch::verify(&batch).map_err(|error| Failure::new(CorruptMessage, error.to_string()))?;
    check_header(&header)?;
    let surveyed = inspect(header, batch, MAX_EXPANDED_BYTES, move |records| survey(&header, records)).await;
    let (mut batch, survey) = surveyed.map_err(|error| match error.kind() {
        TOO_LARGE => Failure::new(MessageTooLarge, format!("the records are over {MAX_EXPANDED_BYTES} bytes")),
        _ => Failure::new(InvalidRecord, error.to_string()),
    })?;
    if let Some(index) = survey.keyless.filter(|_| settings.compacts) {
        return Err(Failure::new(InvalidRecord, format!("record {index} has no key, which a compacted topic needs")));
    }
    let attributes = header.attributes & !(LOG_APPEND_TIME | DELETE_HORIZON);
    let stamped = if settings.log_append_time {
        (attributes | LOG_APPEND_TIME, now)
    } else {
        check_times(survey, settings, now)?;
        // Some producers leave the max timestamp unset, and lookups by time rely on it.
        (attributes, survey.latest)
    };
    // To Kafka, any negative producer id is none. Here the lower ones are kept for shards' changes.
    if stamped != (header.attributes, header.max_timestamp) || header.producer_id < -1 {
        (header.attributes, header.max_timestamp) = stamped;
        header.producer_id = header.producer_id.max(-1);
        batch::seal(&mut batch, &header);
    }
    match settings.compression {
        Compression::Fixed(codec) if Codec::of(header.attributes).ok() != Some(codec) => {
            recompress(header, batch, survey.expanded, codec, settings.max_message_bytes).await
        }
        _ => Ok((header, batch)),
    }
}

async fn recompress(
    header: Header,
    batch: BytesMut,
    expanded: usize,
    codec: Option<Codec>,
    limit: usize,
) -> Result<(Header, BytesMut), Failure> {
    let work = move || repack::recompress(&header, &batch, expanded, codec, limit);
    let repacked = if expanded <= INLINE_COMPRESSION_BYTES {
        charge(expanded >> 12).await;
        work()
    } else {
        elsewhere(work).await
    };
    let batch = repacked.map_err(|error| match error.kind() {
        io::ErrorKind::WriteZero => Failure::new(
            MessageTooLarge,
            format!("in the topic's compression.type, the batch is over max.message.bytes ({limit})"),
        ),
        _ => Failure::new(InvalidRecord, error.to_string()),
    })?;
    Ok((envelope(&batch)?, batch))
}

fn check_header(header: &Header) -> Result<(), Failure> {
    let (code, cause) = if header.attributes & CONTROL != 0 {
        (InvalidRecord, "clients may not write control batches")
    } else if header.attributes & TRANSACTIONAL != 0 && header.producer_id < 0 {
        (InvalidRecord, "a transactional batch needs a producer id")
    } else if header.base_offset.0 != 0 {
        (InvalidRecord, "a producer's batch must have the base offset 0")
    } else if u64::try_from(header.record_count) != Ok(header.end_offset.0) {
        (InvalidRecord, "the record count does not match the batch's offset range")
    } else if header.producer_id >= 0 && (header.base_sequence < 0 || header.producer_epoch < 0) {
        (InvalidRecord, "a batch with a producer id needs a producer epoch and a sequence number")
    } else {
        return Ok(());
    };
    Err(Failure::new(code, cause))
}

fn check_times(times: Survey, settings: &Settings, now: i64) -> Result<(), Failure> {
    let (timestamp, side) = match times.earliest {
        Some(earliest) if now.saturating_sub(earliest) > settings.timestamp_before_max_ms => (earliest, "before"),
        Some(_) if times.latest.saturating_sub(now) > settings.timestamp_after_max_ms => (times.latest, "after"),
        _ => return Ok(()),
    };
    let cause = format!("timestamp {timestamp} is further from {now} than message.timestamp.{side}.max.ms allows");
    Err(Failure::new(InvalidTimestamp, cause))
}

#[cfg(test)]
mod tests {
    use kafka_protocol::ResponseError;

    use super::super::samples::{self, PACKINGS, Packing, patch};
    use super::*;

    const NOW: i64 = 1_000_000_000;

    async fn admitted(batch: BytesMut, config: &[(&str, &str)]) -> Result<Header, ResponseError> {
        let settings = Settings::parse(&config.iter().map(|&(name, value)| (name.into(), value.into())).collect());
        let header = envelope(&batch).map_err(|failure| failure.code)?;
        let address = batch.as_ptr();
        let (header, batch) = admit(header, batch, &settings, NOW).await.map_err(|failure| failure.code)?;
        assert_eq!(batch.as_ptr(), address, "the batch is not copied");
        batch::verify(&batch).unwrap();
        assert_eq!(Header::parse(&batch).unwrap().max_timestamp, header.max_timestamp);
        Ok(header)
    }

    #[tokio::test]
    async fn the_max_timestamp_comes_from_the_records_or_the_broker() {
        for packing in PACKINGS {
            let mut batch = samples::batch(packing, &[5, 9, 7], 10);
            let codec = batch[22];
            patch(&mut batch, 22, &[codec | (LOG_APPEND_TIME | DELETE_HORIZON) as u8]);
            let created = admitted(batch.clone(), &[]).await.unwrap();
            assert_eq!((created.max_timestamp, created.attributes), (9, codec.into()));
            let stamped = admitted(batch, &[("message.timestamp.type", "LogAppendTime")]).await.unwrap();
            assert_eq!((stamped.max_timestamp, stamped.attributes & LOG_APPEND_TIME), (NOW, LOG_APPEND_TIME));
        }
    }

    #[tokio::test]
    async fn timestamps_must_be_within_the_topics_bounds() {
        let config = [("message.timestamp.before.max.ms", "10")];
        for (timestamp, allowed) in
            [(NOW - 10, true), (NOW - 11, false), (-1, true), (NOW + 3_600_000, true), (NOW + 3_600_001, false)]
        {
            let refusal = admitted(samples::batch(Packing::Plain, &[NOW, timestamp], 1), &config).await.err();
            assert_eq!(refusal, (!allowed).then_some(InvalidTimestamp), "{timestamp}");
        }
    }

    #[tokio::test]
    async fn a_batch_too_large_for_a_network_thread_is_still_checked() {
        let batch = samples::batch(Packing::Zstd, &[1, 2, 3], 2 << 20);
        assert_eq!(admitted(batch, &[]).await.unwrap().max_timestamp, 3);
        let batch = samples::batch(Packing::Zstd, &[1], MAX_EXPANDED_BYTES);
        assert_eq!(admitted(batch, &[]).await.err(), Some(MessageTooLarge));
    }

    #[tokio::test]
    async fn a_topics_codec_replaces_the_producers_within_the_size_limit() {
        let names = ["uncompressed", "gzip", "snappy", "lz4", "zstd"];
        for (packing, (bits, name)) in PACKINGS.into_iter().flat_map(|it| (0..).zip(names).map(move |to| (it, to))) {
            let mut settings = Settings::parse(&[("compression.type".into(), name.into())].into());
            let sent = samples::batch(packing, &[5, 9, 7], if bits % 2 == 0 { 50_000 } else { 500 });
            let header = envelope(&sent).unwrap();
            let (stored, batch) = admit(header, sent.clone(), &settings, NOW).await.unwrap();
            batch::verify(&batch).unwrap();
            let expanded = |header, batch| super::super::tests::walk(header, batch, usize::MAX).unwrap().expanded;
            assert_eq!((stored.attributes, stored.max_timestamp), (bits, 9));
            assert_eq!(expanded(&stored, &batch), expanded(&header, &sent));
            settings.max_message_bytes = stored.size - 1;
            assert_eq!(
                admit(header, sent, &settings, NOW).await.unwrap_err().code,
                MessageTooLarge,
                "{packing:?} {name}"
            );
        }
    }

    #[tokio::test]
    async fn each_flaw_gets_kafkas_code() {
        type Flaw = fn(&mut BytesMut);
        let flaws: [(&str, Flaw, ResponseError); 10] = [
            ("empty", |batch| batch.clear(), InvalidRecord),
            ("cut short", |batch| batch.truncate(70), InvalidRecord),
            ("two batches", |batch| batch.extend_from_slice(&batch.clone()), InvalidRecord),
            ("old format", |batch| batch[16] = 1, InvalidRecord),
            ("flipped bit", |batch| batch[70] ^= 1, CorruptMessage),
            ("control", |batch| patch(batch, 22, &[0x20]), InvalidRecord),
            ("transactional", |batch| patch(batch, 22, &[0x10]), InvalidRecord),
            ("unknown codec", |batch| patch(batch, 22, &[5]), InvalidRecord),
            ("offset range", |batch| patch(batch, 26, &[7]), InvalidRecord),
            ("no sequence", |batch| patch(batch, 43, &[0]), InvalidRecord),
        ];
        let sound = samples::batch(Packing::Plain, &[1, 2], 10);
        for (name, flaw, code) in flaws {
            let mut batch = sound.clone();
            flaw(&mut batch);
            assert_eq!(admitted(batch, &[]).await.err(), Some(code), "{name}");
        }
        assert_eq!(admitted(sound.clone(), &[("cleanup.policy", "delete,compact")]).await.err(), Some(InvalidRecord));
        assert_eq!(admitted(sound, &[("max.message.bytes", "80")]).await.err(), Some(MessageTooLarge));
    }
}
