//! Fetch, v4-18.
//!
//! No session is ever granted, so clients list every partition each time. Only leaders serve, and a request from a
//! replica counts as a consumer's. There are no transactions, so the last stable offset is the high watermark.

mod request;
mod response;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::{GroupId, Offset};
use ballast_log::Log;
use ballast_replication::Locked;
use kafka_protocol::ResponseError::{self, FencedLeaderEpoch, NotLeaderOrFollower, OffsetOutOfRange};
use request::{Position, Request};
use response::{Fetched, Records, Response};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::{Asked, as_leader};
use crate::Broker;
use crate::connection::Output;
use crate::error::{Hangup, unreadable};
use crate::leaders::hinted_nodes;
use crate::partition::epochs;
use crate::topics::Topics;

const MAX_WAIT: Duration = Duration::from_secs(30);
/// Kafka's `fetch.max.bytes`.
const MAX_REPLY_BYTES: usize = 55 << 20;
/// Below this, a read and a shared write cost less than `sendfile` and a write for its header.
const SENDFILE_BYTES: usize = 16 << 10;
const MAX_COPIED_BYTES: usize = 1 << 20;
/// Each keeps a file open until it is sent.
const MAX_SPANS: usize = 128;

#[derive(Default)]
pub(crate) struct Sessions {}

pub(super) async fn answer(Asked { broker, account, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request = request::decode(call, body)?;
    if request.is_incremental {
        return Response { error: Some(ResponseError::FetchSessionIdNotFound), ..Default::default() }.encode(call);
    }
    let known = broker.topics()?;
    let (deadline, change) = (Instant::now() + request.max_wait.min(MAX_WAIT), Arc::new(Notify::new()));
    while !is_due(broker, &known, &request, &change) && Instant::now() < deadline {
        timeout_at(deadline, change.notified()).await.ok();
    }

    let mut room = Room::new(request.max_bytes, if account.has_room() { MAX_COPIED_BYTES } else { 0 });
    let mut response = Response { is_read_committed: request.is_read_committed, ..Default::default() };
    for (key, positions) in &request.positions {
        let partitions = positions.iter().map(|position| {
            let refused = |error| Fetched { index: position.index, error: Some(error), ..Default::default() };
            let group = match known.partition(key, position.index) {
                Ok((_, group)) => group,
                Err(error) => return refused(error),
            };
            let read = |locked: &mut Locked<'_>| fetch(locked, group, position, &mut room);
            as_leader(broker, group, position.claimed_epoch, read).unwrap_or_else(|error| {
                let is_misdirected = call.version >= 16 && matches!(error, NotLeaderOrFollower | FencedLeaderEpoch);
                Fetched { hint: is_misdirected.then(|| broker.leaders.hint(group)).flatten(), ..refused(error) }
            })
        });
        response.topics.push((key, partitions.collect()));
    }
    let hints = response.topics.iter().flat_map(|(_, partitions)| partitions).filter_map(|partition| partition.hint);
    response.endpoints = hinted_nodes(&known.catalog, hints);
    response.encode(call)
}

/// Whether there are enough bytes, or anything else that the client must hear. If not, `change` tells when to look again.
fn is_due(broker: &Broker, known: &Topics, request: &Request, change: &Arc<Notify>) -> bool {
    let mut missing = request.min_bytes.min(request.max_bytes).min(MAX_REPLY_BYTES);
    let mut positions =
        request.positions.iter().flat_map(|(key, all)| all.iter().map(move |one| (key, one))).peekable();
    positions.peek().is_none()
        || positions.any(|(key, position)| {
            let is_due = known.partition(key, position.index).and_then(|(_, group)| {
                as_leader(broker, group, position.claimed_epoch, |locked| {
                    let Start::At(from) = start(locked, position)? else { return Ok(true) };
                    let commit = locked.commit();
                    // Most clients ask for one byte, which needs no look into the log.
                    let available = if missing > 1 {
                        let span = locked.log().locate(from, commit, position.max_bytes);
                        span.map_err(|error| unreadable(locked, group, from, error))?.map_or(0, |span| span.length)
                    } else {
                        usize::from(from < commit)
                    };
                    missing = missing.saturating_sub(available);
                    if missing > 0 {
                        locked.wake_on_change(change);
                    }
                    Ok(missing == 0)
                })
            });
            is_due.unwrap_or(true)
        })
}

enum Start {
    /// May lie past the high watermark, where there is nothing to read yet.
    At(Offset),
    /// The client has records that the leader lacks, from the end of this epoch on.
    Diverged(i32, Offset),
}

fn start(locked: &mut Locked<'_>, position: &Position) -> Result<Start, ResponseError> {
    let (log_start, log_end) = (locked.log().start(), locked.log().end());
    let from =
        u64::try_from(position.offset).ok().map(Offset).filter(|&from| from >= log_start).ok_or(OffsetOutOfRange)?;
    if position.last_epoch >= 0 {
        let (epoch, end) =
            epochs::end_of(locked.history().entries(), position.last_epoch, log_end).ok_or(OffsetOutOfRange)?;
        if epoch < position.last_epoch || end < from {
            return Ok(Start::Diverged(epoch, end));
        }
    }
    if from <= log_end { Ok(Start::At(from)) } else { Err(OffsetOutOfRange) }
}

fn fetch(
    locked: &mut Locked<'_>,
    group: GroupId,
    position: &Position,
    room: &mut Room,
) -> Result<Fetched, ResponseError> {
    let commit = locked.commit();
    let mut fetched =
        Fetched { index: position.index, bounds: Some((locked.log().start(), commit)), ..Default::default() };
    match start(locked, position)? {
        Start::Diverged(epoch, end) => fetched.diverging = Some((epoch, end)),
        Start::At(from) => {
            let records = room.take(locked.log(), from, commit, position.max_bytes);
            fetched.records = records.map_err(|error| unreadable(locked, group, from, error))?;
        }
    }
    Ok(fetched)
}

/// What a reply may still hold.
struct Room {
    bytes: usize,
    copied_bytes: usize,
    spans: usize,
    /// The first batch ignores the size limits, or a large one would block its consumer for good.
    is_empty: bool,
}

impl Room {
    fn new(bytes: usize, copied_bytes: usize) -> Self {
        Self { bytes: bytes.min(MAX_REPLY_BYTES), copied_bytes, spans: MAX_SPANS, is_empty: true }
    }

    fn take(&mut self, log: &mut Log, from: Offset, to: Offset, partition_max_bytes: usize) -> io::Result<Records> {
        let limit = self.bytes.min(partition_max_bytes);
        let is_full = self.spans == 0 || (limit == 0 && !self.is_empty);
        let span = if is_full { None } else { log.locate(from, to, limit)? };
        let Some(span) = span.filter(|span| span.length <= limit || self.is_empty) else {
            return Ok(Records::default());
        };
        (self.bytes, self.is_empty) = (self.bytes.saturating_sub(span.length), false);
        if span.length < SENDFILE_BYTES.min(self.copied_bytes) {
            self.copied_bytes -= span.length;
            log.read(from, to, span.length).map(Records::Copied)
        } else {
            self.spans -= 1;
            Ok(Records::InFile(span))
        }
    }
}

#[cfg(test)]
mod tests {
    use ballast_control::{Durability, ReplicaId};
    use ballast_log::{Disk, Options, batch};

    use super::*;
    use crate::records::samples::{self, Packing};

    #[test]
    fn only_a_replys_first_batch_ignores_the_limits_and_only_small_runs_are_copied() {
        let folder = tempfile::tempdir().unwrap();
        let (disk, _) = Disk::open(folder.path(), Options::default()).unwrap();
        let (mut log, _) = disk.create(ReplicaId(1), b"meta");
        let sample = samples::batch(Packing::Plain, &[1, 2], 5000);
        for _ in 0..4 {
            let mut batch = sample.clone();
            batch::stamp(&mut batch, log.end(), 0);
            log.append(batch.freeze(), Durability::Replicated).unwrap();
        }
        let size = sample.len();
        let mut take = |room: &mut Room, from, limit| {
            let records = room.take(&mut log, Offset(from), Offset(6), limit).unwrap();
            (records.size() / size, matches!(records, Records::InFile(_)))
        };
        let room = &mut Room::new(4 * size, MAX_COPIED_BYTES);
        assert_eq!(take(room, 7, size), (0, false), "past the high watermark");
        assert_eq!(take(room, 1, 1), (1, false), "the first batch");
        assert_eq!(take(room, 1, 1), (0, false), "a later one");
        assert_eq!(take(room, 3, 9 * size), (2, true), "up to the high watermark");
        assert_eq!(take(room, 0, 9 * size), (1, false), "the rest of the reply");
        assert_eq!(take(room, 0, 9 * size), (0, false), "a full reply");
        assert_eq!(take(&mut Room::new(size, 0), 0, size), (1, true), "no memory to copy into");
    }
}
