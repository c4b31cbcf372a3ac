//! The records inside a batch. They are walked as a stream and never kept.

mod admit;
mod codec;
mod plain;
#[cfg(test)]
pub(crate) mod samples;

use std::io::{self, BufRead};

pub(crate) use admit::{admit, envelope};
use ballast_log::batch::{HEADER_BYTES, Header};
pub(crate) use codec::Codec;
pub(crate) use plain::{Builder, Record, marker, plain_records};
use tokio::sync::Semaphore;

/// The most that a batch may expand to.
const MAX_EXPANDED_BYTES: usize = 100 << 20;
/// The most that is expanded on a network thread.
const INLINE_BYTES: usize = 4 << 20;
const TOO_LARGE: io::ErrorKind = io::ErrorKind::QuotaExceeded;
const LOG_APPEND_TIME: i16 = 1 << 3;
pub(crate) const TRANSACTIONAL: i16 = 1 << 4;
pub(crate) const CONTROL: i16 = 1 << 5;

/// Large batches expand one at a time, since a decoder may hold as much as it has put out.
static LARGE_EXPANSION: Semaphore = Semaphore::const_new(1);

/// The extremes of a batch's timestamps, and where a wanted one is first reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Times {
    /// Among the records that have one.
    earliest: Option<i64>,
    latest: i64,
    /// The record's index and timestamp.
    first_match: Option<(i32, i64)>,
}

/// The index and timestamp of the first record in `batch` whose timestamp is at least `wanted`.
pub(crate) async fn find_time(header: Header, batch: bytes::Bytes, wanted: i64) -> io::Result<Option<(i32, i64)>> {
    if header.attributes & LOG_APPEND_TIME != 0 {
        return Ok((header.max_timestamp >= wanted).then_some((0, header.max_timestamp)));
    }
    Ok(survey(header, batch, wanted).await?.1.first_match)
}

/// Checks every record, on another thread if the batch proves large, and gives the batch back.
async fn survey<B>(header: Header, batch: B, wanted: i64) -> io::Result<(B, Times)>
where
    B: AsRef<[u8]> + Send + 'static,
{
    if header.size <= INLINE_BYTES {
        match walk(&header, batch.as_ref(), wanted, INLINE_BYTES) {
            Ok((times, expanded)) => {
                // Each 64 KiB counts as one operation of this task's turn, so that other connections get theirs.
                for _ in 0..=expanded >> 16 {
                    tokio::task::coop::consume_budget().await;
                }
                return Ok((batch, times));
            }
            Err(error) if error.kind() == TOO_LARGE => {}
            Err(error) => {
                tokio::task::yield_now().await;
                return Err(error);
            }
        }
    }
    let turn = LARGE_EXPANSION.acquire().await;
    tokio::task::spawn_blocking(move || {
        let _turn = turn;
        let (times, _) = walk(&header, batch.as_ref(), wanted, MAX_EXPANDED_BYTES)?;
        Ok((batch, times))
    })
    .await?
}

/// Also returns the size of the expanded records.
fn walk(header: &Header, batch: &[u8], wanted: i64, limit: usize) -> io::Result<(Times, usize)> {
    let body = &batch[HEADER_BYTES..];
    match Codec::of(header.attributes)? {
        None => Records { stream: body, position: 0, record_end: 0, limit }.walk(header, wanted),
        Some(codec) => codec
            .expand(body, limit, |stream| Records { stream, position: 0, record_end: 0, limit }.walk(header, wanted)),
    }
}

struct Records<R> {
    stream: R,
    position: usize,
    record_end: usize,
    limit: usize,
}

impl<R: BufRead> Records<R> {
    fn walk(mut self, header: &Header, wanted: i64) -> io::Result<(Times, usize)> {
        let mut times = Times { earliest: None, latest: -1, first_match: None };
        for index in 0..header.record_count {
            let timestamp = header.base_timestamp.wrapping_add(self.record(index)?);
            if timestamp != -1 {
                times.earliest = Some(times.earliest.map_or(timestamp, |earliest| earliest.min(timestamp)));
            }
            times.latest = times.latest.max(timestamp);
            if timestamp >= wanted && times.first_match.is_none() {
                times.first_match = Some((index, timestamp));
            }
        }
        if !self.stream.fill_buf()?.is_empty() {
            return Err(io::Error::other("bytes follow the last record"));
        }
        Ok((times, self.position))
    }

    /// Steps over one record, and returns its timestamp delta.
    fn record(&mut self, index: i32) -> io::Result<i64> {
        let length = usize::try_from(self.varint()?).map_err(|_| io::Error::other("a record's length is negative"))?;
        self.record_end = self.position.saturating_add(length);
        if self.record_end > self.limit {
            return Err(TOO_LARGE.into());
        }
        let _attributes = self.byte()?;
        let timestamp_delta = self.varlong(10)?;
        let offset_delta = self.varint()?;
        if offset_delta != i64::from(index) {
            return Err(io::Error::other(format!("record {index} has the offset delta {offset_delta}")));
        }
        let (_key, _value) = (self.field()?, self.field()?);
        let headers = self.varint()?;
        for _ in 0..headers {
            self.field()?.ok_or_else(|| io::Error::other("a record header has no key"))?;
            self.field()?;
        }
        if headers < 0 || self.position != self.record_end {
            return Err(io::Error::other(format!("the fields of record {index} do not add up to its length")));
        }
        Ok(timestamp_delta)
    }

    /// Steps over a length and that many bytes. `None` is null.
    #[inline]
    fn field(&mut self) -> io::Result<Option<()>> {
        let length = self.varint()?;
        let mut left = length.max(0) as usize;
        self.position += left;
        if length < -1 || self.position > self.record_end {
            return Err(io::Error::other("a field does not fit its record"));
        }
        while left > 0 {
            let step = self.available()?.len().min(left);
            self.stream.consume(step);
            left -= step;
        }
        Ok((length >= 0).then_some(()))
    }

    #[inline]
    fn varint(&mut self) -> io::Result<i64> {
        self.varlong(5)
    }

    #[inline]
    fn varlong(&mut self, max_bytes: u32) -> io::Result<i64> {
        let mut zigzag = 0;
        for index in 0..max_bytes {
            let byte = self.byte()?;
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(io::Error::other("a varint is too long"))
    }

    #[inline]
    fn byte(&mut self) -> io::Result<u8> {
        let byte = self.available()?[0];
        self.stream.consume(1);
        self.position += 1;
        Ok(byte)
    }

    #[inline]
    fn available(&mut self) -> io::Result<&[u8]> {
        match self.stream.fill_buf()? {
            [] => Err(io::Error::other("the records end early")),
            bytes => Ok(bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::samples::{self, PACKINGS};
    use super::*;

    #[tokio::test]
    async fn a_time_finds_its_own_record_under_every_codec() {
        let timestamps: Vec<i64> = (0..50).map(|index| 1000 + 10 * index).collect();
        for packing in PACKINGS {
            let batch = samples::batch(packing, &timestamps, 3000).freeze();
            let header = Header::parse(&batch).unwrap();
            for (wanted, expected) in
                [(0, Some((0, 1000))), (1241, Some((25, 1250))), (1490, Some((49, 1490))), (1491, None)]
            {
                assert_eq!(find_time(header, batch.clone(), wanted).await.unwrap(), expected, "{packing:?}");
            }
        }
    }

    #[test]
    fn expansion_stops_at_the_limit() {
        for packing in PACKINGS {
            let batch = samples::batch(packing, &[1; 20], 1000);
            let header = Header::parse(&batch).unwrap();
            assert_eq!(walk(&header, &batch, 0, 10_000).unwrap_err().kind(), TOO_LARGE, "{packing:?}");
            assert!(walk(&header, &batch, 0, 30_000).unwrap().1 > 20_000, "{packing:?}");
        }
    }

    #[test]
    fn damage_never_panics_and_spoils_no_later_batch() {
        let mut random = fastrand::Rng::with_seed(2);
        for packing in PACKINGS {
            let batch = samples::batch(packing, &[5, 6, 7], 40);
            let header = Header::parse(&batch).unwrap();
            let mut refused = 0;
            for _ in 0..300 {
                let mut damaged = batch.to_vec();
                damaged[random.usize(HEADER_BYTES..batch.len())] = random.u8(..);
                refused += usize::from(walk(&header, &damaged, 0, INLINE_BYTES).is_err());
                assert_eq!(walk(&header, &batch, 0, INLINE_BYTES).unwrap().0.latest, 7);
            }
            assert!(refused > 0, "{packing:?}");
            assert!(walk(&header, &batch[..batch.len() - 12], 0, INLINE_BYTES).is_err(), "{packing:?}");
        }
    }
}
