//! The records inside a batch. They are walked as a stream and never kept.

mod admit;
mod codec;
mod parse;
mod plain;
mod repack;
#[cfg(test)]
pub(crate) mod samples;
mod whole;

use std::io;

pub(crate) use admit::{admit, envelope};
use ballast_control::Offset;
use ballast_log::batch::Header;
use bytes::Bytes;
pub(crate) use codec::Codec;

pub(crate) use parse::{Records, with_records};
pub(crate) use plain::{Builder, Record, marker, plain_records};
pub(crate) use repack::{delete_horizon, retain};
use tokio::sync::Semaphore;
pub use whole::WholeRecord;
pub(crate) use whole::visit_whole;

/// The most that a producer's batch may expand to.
const MAX_EXPANDED_BYTES: usize = 100 << 20;
/// The most that is expanded on a network thread.
const INLINE_BYTES: usize = 4 << 20;
const TOO_LARGE: io::ErrorKind = io::ErrorKind::QuotaExceeded;
const LOG_APPEND_TIME: i16 = 1 << 3;
pub(crate) const TRANSACTIONAL: i16 = 1 << 4;
pub(crate) const CONTROL: i16 = 1 << 5;
const DELETE_HORIZON: i16 = 1 << 6;

/// Large batches expand one at a time, since a decoder may hold as much as it has put out.
static LARGE_EXPANSION: Semaphore = Semaphore::const_new(1);

/// The offset and timestamp of a stored batch's first record from `from` on whose timestamp is at least `wanted`,
/// or else the largest.
pub(crate) async fn find_record(
    header: Header,
    batch: Bytes,
    from: Offset,
    wanted: Option<i64>,
) -> io::Result<Option<(Offset, i64)>> {
    let search = move |records: &mut Records<'_>| {
        let mut largest = None;
        for _ in 0..header.record_count {
            let head = records.record(|_| {})?.head;
            let offset = header.base_offset + head.offset_delta.into();
            let timestamp = match header.attributes & LOG_APPEND_TIME {
                0 => header.base_timestamp.wrapping_add(head.timestamp_delta),
                _ => header.max_timestamp,
            };
            if offset >= from && largest.is_none_or(|(_, largest)| timestamp > largest) {
                largest = Some((offset, timestamp));
                if wanted.is_some_and(|wanted| timestamp >= wanted) {
                    return Ok(largest);
                }
            }
        }
        Ok(largest.filter(|_| wanted.is_none()))
    };
    // A delete horizon makes records longer than they were admitted.
    Ok(inspect(header, batch, usize::MAX, search).await?.1)
}

/// Runs `look`, on another thread if the batch proves large, and gives the batch back.
async fn inspect<B, T>(
    header: Header,
    batch: B,
    limit: usize,
    look: impl Fn(&mut Records<'_>) -> io::Result<T> + Send + 'static,
) -> io::Result<(B, T)>
where
    B: AsRef<[u8]> + Send + 'static,
    T: Send + 'static,
{
    if header.size <= INLINE_BYTES {
        match with_records(&header, batch.as_ref(), INLINE_BYTES, |records| Ok((look(records)?, records.position()))) {
            Ok((seen, expanded)) => {
                charge(expanded >> 16).await;
                return Ok((batch, seen));
            }
            Err(error) if error.kind() == TOO_LARGE => {}
            Err(error) => {
                tokio::task::yield_now().await;
                return Err(error);
            }
        }
    }
    elsewhere(move || with_records(&header, batch.as_ref(), limit, look).map(|seen| (batch, seen))).await
}

/// Counts work as operations of this task's turn, so that other connections get theirs.
async fn charge(operations: usize) {
    for _ in 0..=operations {
        tokio::task::coop::consume_budget().await;
    }
}

async fn elsewhere<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    let turn = LARGE_EXPANSION.acquire().await;
    tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    })
    .await?
}

#[cfg(test)]
mod tests {
    use ballast_log::batch::HEADER_BYTES;

    use super::admit::{Survey, survey};
    use super::samples::{self, PACKINGS};
    use super::*;

    pub(super) fn walk(header: &Header, batch: &[u8], limit: usize) -> io::Result<Survey> {
        with_records(header, batch, limit, |records| survey(header, records))
    }

    #[tokio::test]
    async fn a_time_finds_its_own_record_under_every_codec() {
        let timestamps: Vec<i64> = (0..50).map(|index| 1000 + 10 * index).collect();
        for packing in PACKINGS {
            let batch = samples::batch(packing, &timestamps, 3000).freeze();
            let header = Header::parse(&batch).unwrap();
            for (wanted, expected) in
                [(0, Some((0, 1000))), (1241, Some((25, 1250))), (1490, Some((49, 1490))), (1491, None)]
            {
                let found = find_record(header, batch.clone(), Offset(0), Some(wanted)).await.unwrap();
                assert_eq!(found.map(|(offset, timestamp)| (offset.0, timestamp)), expected, "{packing:?}");
            }
        }
    }

    #[test]
    fn expansion_stops_at_the_limit() {
        for packing in PACKINGS {
            let batch = samples::batch(packing, &[1; 20], 1000);
            let header = Header::parse(&batch).unwrap();
            assert_eq!(walk(&header, &batch, 10_000).unwrap_err().kind(), TOO_LARGE, "{packing:?}");
            assert!(walk(&header, &batch, 30_000).unwrap().expanded > 20_000, "{packing:?}");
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
                refused += usize::from(walk(&header, &damaged, INLINE_BYTES).is_err());
                assert_eq!(walk(&header, &batch, INLINE_BYTES).unwrap().latest, 7);
            }
            assert!(refused > 0, "{packing:?}");
            assert!(walk(&header, &batch[..batch.len() - 12], INLINE_BYTES).is_err(), "{packing:?}");
        }
    }
}
