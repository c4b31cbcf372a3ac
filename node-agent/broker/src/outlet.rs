//! Reads topics for other parts of the agent, as a `read_committed` consumer would. A node answers its own reads
//! without a socket.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::{GroupId, NodeId, Offset, envelope};
use ballast_log::batch::{self, Header};
use ballast_replication::{Callee, Host, Locked};
use bytes::Bytes;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use crate::error::unreadable;
use crate::partition::{Aborted, Partition, last_stable};
use crate::records::{CONTROL, TRANSACTIONAL, WholeRecord, visit_whole};

const FORMAT: u16 = 1;
/// A caller cannot take a call back, so one that it has given up waits this long.
const MAX_WAIT: Duration = Duration::from_secs(60);
const CONFIRM_PATIENCE: Duration = Duration::from_secs(5);

/// A read of partitions that one node leads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Draw {
    /// The first ones get the bytes if there are too many.
    pub positions: Vec<(GroupId, Offset)>,
    /// One batch may exceed it.
    pub max_bytes: usize,
    /// Answer at once, with ends that no later leader has passed. Otherwise wait until there is something to tell.
    pub is_prompt: bool,
}

/// What a partition has from one offset on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Portion {
    /// Above the position that was asked for, if the records before it have been deleted.
    pub from: Offset,
    pub to: Offset,
    /// The last stable offset. It is below `from` only if the partition has lost records.
    pub end: Offset,
    /// The first offset that the partition still has.
    pub floor: Offset,
    /// Tombstones below it may have been purged.
    pub horizon: Offset,
    /// No record below it replaces one of these. It is never under the horizon.
    pub cleaned_to: Offset,
    batches: Bytes,
    aborted: Vec<Aborted>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unserved {
    /// The node does not lead the partition, or is out of reach.
    NoLeader,
    Unreadable,
}

type Drawn = Vec<Result<Portion, Unserved>>;

impl Draw {
    /// One result for each position.
    pub async fn from(&self, host: &Host, node: NodeId) -> Vec<Result<Portion, Unserved>> {
        if node == host.node() {
            return self.answer(host).await;
        }
        let reply = host.call(node, Callee::Outlet, envelope::seal(FORMAT, self).into()).await;
        let drawn = reply.ok().and_then(|reply| envelope::open::<Drawn>(FORMAT, &reply).ok());
        drawn.unwrap_or_else(|| vec![Err(Unserved::NoLeader); self.positions.len()])
    }

    async fn answer(&self, host: &Host) -> Drawn {
        if !self.is_prompt {
            let (change, deadline) = (Arc::new(Notify::new()), Instant::now() + MAX_WAIT);
            while !self.has_news(host, &change) && timeout_at(deadline, change.notified()).await.is_ok() {}
        }
        let mut room = self.max_bytes;
        let look = |&(id, from): &(GroupId, Offset)| {
            let group = host.group(id).ok_or(Unserved::NoLeader)?;
            let mut locked = group.lock();
            let epoch = locked.serving().ok_or(Unserved::NoLeader)?.epoch;
            let portion = take(&mut locked, from, room).map_err(|error| {
                unreadable(&mut locked, id, from, error);
                Unserved::Unreadable
            })?;
            drop(locked);
            room = room.saturating_sub(portion.batches.len());
            Ok((group, epoch, portion))
        };
        let looks: Vec<Result<_, Unserved>> = self.positions.iter().map(look).collect();
        join_all(looks.into_iter().map(|look| async move {
            let (group, epoch, portion) = look?;
            // Committed records are true on any replica, but an end only on the latest leader.
            let is_sure = (!self.is_prompt && portion.from <= portion.end)
                || timeout(CONFIRM_PATIENCE, group.confirm(false)).await == Ok(Ok(epoch));
            if is_sure { Ok(portion) } else { Err(Unserved::NoLeader) }
        }))
        .await
    }

    /// If not, all partitions are being watched.
    fn has_news(&self, host: &Host, change: &Arc<Notify>) -> bool {
        self.positions.iter().any(|&(id, from)| {
            let Some(group) = host.group(id) else { return true };
            let mut locked = group.lock();
            locked.wake_on_change(change);
            locked.serving().is_none() || last_stable(&mut locked) != from
        })
    }
}

fn take(locked: &mut Locked<'_>, from: Offset, max_bytes: usize) -> io::Result<Portion> {
    let (floor, horizon) = (locked.floor(), locked.horizon());
    let (from, end, cleaned_to) = (from.max(floor), last_stable(locked), locked.log().cleaned().to.max(horizon));
    let mut portion =
        Portion { from, to: from, end, floor, horizon, cleaned_to, batches: Bytes::new(), aborted: Vec::new() };
    if from < end && max_bytes > 0 {
        let (partition, log) = locked.machine_and_log::<Partition>();
        portion.batches = log.read(from, end, max_bytes)?;
        portion.to = batch::split(&portion.batches).last().map_or(from, |(header, _)| header.end_offset.min(end));
        portion.aborted = partition.aborted(from..portion.to, log)?;
        locked.count_load(portion.batches.len());
    }
    Ok(portion)
}

/// Answers the reads of other nodes.
pub fn serve_draws(host: &Arc<Host>) {
    let callee = host.clone();
    host.serve_calls(Callee::Outlet, move |request| {
        let host = callee.clone();
        async move {
            let Ok(draw) = envelope::open::<Draw>(FORMAT, &request) else { return Bytes::new() };
            Bytes::from(envelope::seal(FORMAT, &draw.answer(&host).await))
        }
    });
}

impl Portion {
    /// Lends its committed records to `visit`, until that has had enough. Gives the offset to go on from. A key or a
    /// value is cut off after `max_field_bytes`. Blocks.
    pub fn visit(
        &self,
        max_field_bytes: usize,
        mut visit: impl FnMut(WholeRecord<'_>) -> ControlFlow<()>,
    ) -> io::Result<Offset> {
        for (header, batch) in batch::split(&self.batches).filter(|(header, _)| self.counts(header)) {
            let within = |record: WholeRecord<'_>| match record.offset {
                offset if (self.from..self.to).contains(&offset) => visit(record).map_break(|()| offset + 1),
                _ => ControlFlow::Continue(()),
            };
            if let ControlFlow::Break(next) = visit_whole(&header, batch, max_field_bytes, within)? {
                return Ok(next);
            }
        }
        Ok(self.to)
    }

    /// Whether compaction may have taken records out of it, for later ones up to its end.
    pub fn has_gaps(&self) -> bool {
        batch::split(&self.batches).any(|(it, _)| (it.record_count as u64) < it.end_offset - it.base_offset)
    }

    fn counts(&self, header: &Header) -> bool {
        let holds = |it: &Aborted| {
            it.producer_id == header.producer_id && it.first < header.end_offset && header.base_offset < it.marker
        };
        let is_aborted = header.attributes & TRANSACTIONAL != 0 && self.aborted.iter().any(holds);
        header.record_count > 0 && header.attributes & CONTROL == 0 && !is_aborted
    }
}
