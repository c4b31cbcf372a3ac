//! This node's replicas as one fetch sees them: whether it reads here, whether it has to wait, and what it gets.

use std::sync::Arc;

use ballast_control::{GroupId, NodeId, Offset};
use ballast_replication::{Locked, Watcher};
use kafka_protocol::ResponseError::{self, FencedLeaderEpoch, NotLeaderOrFollower, OffsetOutOfRange};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::request::{PartitionKey, Position, Request};
use super::response::{Bounds, Fetched};
use super::room::{MAX_REPLY_BYTES, Room};
use crate::Broker;
use crate::access::Permit;
use crate::api::visible_end;
use crate::error::unreadable;
use crate::partition::{Partition, epochs};
use crate::topics::Topics;

/// The watched partitions that have changed.
#[derive(Default)]
pub(super) struct Changes {
    groups: Mutex<FxHashSet<GroupId>>,
    any: Notify,
}

impl Watcher for Changes {
    fn changed(&self, group: GroupId) {
        self.groups.lock().insert(group);
        self.any.notify_one();
    }
}

impl Changes {
    /// Waits for one, and says whether it came in time.
    pub(super) async fn before(&self, deadline: Instant) -> bool {
        Instant::now() < deadline && timeout_at(deadline, self.any.notified()).await.is_ok()
    }

    pub(super) fn take(&self) -> FxHashSet<GroupId> {
        std::mem::take(&mut self.groups.lock())
    }
}

enum Start {
    /// May lie past the high watermark, where there is nothing to read yet.
    At(Offset),
    /// The client has records that the leader lacks, from the end of this epoch on.
    Diverged(i32, Offset),
    /// This replica should serve the client.
    Elsewhere(NodeId),
    /// Past the end of a follower's log. If waiting does not help, only this leader knows whether the offset exists.
    Ahead(NodeId),
}

pub(super) struct Source<'a> {
    pub(super) broker: &'a Broker,
    pub(super) permit: Permit<'a>,
    pub(super) known: &'a Topics,
    pub(super) request: &'a Request,
    pub(super) changes: &'a Arc<Changes>,
    /// A session looks at a partition again only when `changes` names it, so reads must watch too.
    pub(super) in_session: bool,
}

impl Source<'_> {
    /// Whether there are enough bytes, or anything else that the client must hear. If not, all are being watched.
    pub(super) fn is_due<'p>(&self, mut positions: impl Iterator<Item = (&'p PartitionKey, &'p Position)>) -> bool {
        let mut missing = self.request.min_bytes.min(self.request.max_bytes).min(MAX_REPLY_BYTES);
        missing == 0
            || positions.any(|(key, position)| {
                let is_due = self.visit(key, position, |locked, group, start| {
                    let available = match start {
                        Start::At(from) => self.available(locked, group, from, position.max_bytes, missing)?,
                        Start::Ahead(_) => 0,
                        Start::Diverged(..) | Start::Elsewhere(_) => missing,
                    };
                    missing = missing.saturating_sub(available);
                    if missing > 0 {
                        locked.wake_on_change(self.changes);
                    }
                    Ok(missing == 0)
                });
                is_due.unwrap_or(true)
            })
    }

    /// The bytes that a partition counts for.
    fn available(
        &self,
        locked: &mut Locked<'_>,
        group: GroupId,
        from: Offset,
        max_bytes: usize,
        missing: usize,
    ) -> Result<usize, ResponseError> {
        let to = visible_end(locked, self.request.is_read_committed);
        // Most clients ask for one byte, which needs no look into the log.
        if missing == 1 {
            return Ok(usize::from(from < to));
        }
        let span = locked.log().locate(from, to, max_bytes).map_err(|error| unreadable(locked, group, from, error))?;
        // No wait lengthens a run that ends at the limit or with its segment.
        Ok(span.map_or(0, |span| if span.end < to { span.length.max(max_bytes) } else { span.length }))
    }

    pub(super) fn read<'p>(
        &self,
        positions: impl Iterator<Item = (&'p PartitionKey, &'p Position)>,
        mut room: Room,
    ) -> Vec<(PartitionKey, Fetched)> {
        let read = |(key, position): (&PartitionKey, &Position)| {
            let fetch = |locked: &mut Locked<'_>, group, start| self.fetch(locked, group, start, position, &mut room);
            (key.clone(), self.visit(key, position, fetch).unwrap_or_else(|error| self.refuse(key, error)))
        };
        positions.map(read).collect()
    }

    fn fetch(
        &self,
        locked: &mut Locked<'_>,
        group: GroupId,
        start: Start,
        position: &Position,
        room: &mut Room,
    ) -> Result<Fetched, ResponseError> {
        let bounds = Bounds {
            log_start: locked.floor(),
            last_stable: visible_end(locked, true),
            high_watermark: locked.commit(),
        };
        let mut fetched = Fetched { bounds: Some(bounds), ..Default::default() };
        let from = match start {
            Start::At(from) => from,
            Start::Diverged(epoch, end) => return Ok(Fetched { diverging: Some((epoch, end)), ..fetched }),
            Start::Elsewhere(node) | Start::Ahead(node) => {
                return Ok(Fetched { preferred: Some(node), bounds: locked.serving().map(|_| bounds), ..fetched });
            }
        };
        let is_read_committed = self.request.is_read_committed;
        let to = if is_read_committed { bounds.last_stable } else { bounds.high_watermark };
        fetched.aborted = is_read_committed.then(Vec::new);
        if from < to {
            let (partition, log) = locked.machine_and_log::<Partition>();
            let taken = room.take(log, from..to, position.max_bytes).and_then(|taken| {
                fetched.is_left_out = taken.is_none();
                let Some((records, offsets)) = taken else { return Ok(()) };
                fetched.records = records;
                if is_read_committed {
                    fetched.aborted = Some(partition.aborted(offsets.start..offsets.end.min(to), log)?);
                }
                Ok(())
            });
            taken.map_err(|error| unreadable(locked, group, from, error))?;
            locked.count_load(fetched.records.size());
        } else if self.in_session {
            locked.wake_on_change(self.changes);
        }
        Ok(fetched)
    }

    fn refuse(&self, key: &PartitionKey, error: ResponseError) -> Fetched {
        let hint = match error {
            NotLeaderOrFollower | FencedLeaderEpoch if self.request.version >= 16 => self
                .permit
                .partition(self.known, &key.topic, key.index)
                .ok()
                .and_then(|(_, group)| self.broker.leaders.hint(group, self.permit.client.listener)),
            _ => None,
        };
        Fetched { error: Some(error), hint, ..Default::default() }
    }

    fn visit<T>(
        &self,
        key: &PartitionKey,
        position: &Position,
        read: impl FnOnce(&mut Locked<'_>, GroupId, Start) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        let (_, id) = self.permit.partition(self.known, &key.topic, key.index)?;
        let group = self.broker.host.group(id).ok_or(NotLeaderOrFollower)?;
        let locked = &mut group.lock();
        let start = match locked.serving() {
            Some(term) => {
                epochs::check_fence(position.claimed_epoch, term.kafka_epoch)?;
                match start_in_log(locked, position)? {
                    Start::At(from) => self.nearer_follower(id).map_or(Start::At(from), Start::Elsewhere),
                    other => other,
                }
            }
            None => self.start_on_follower(locked, id, position)?,
        };
        read(locked, id, start)
    }

    fn is_near(&self, node: NodeId) -> bool {
        let rack = self.request.rack.as_str();
        !rack.is_empty() && self.known.catalog.node(node).is_some_and(|node| node.zone == rack)
    }

    /// An in-sync follower in the client's zone, if this leader is in another. Partitions spread over them.
    fn nearer_follower(&self, group: GroupId) -> Option<NodeId> {
        let host = &self.broker.host;
        if self.request.rack.is_empty() || self.is_near(host.node()) {
            return None;
        }
        let in_sync = host.leader(group)?.in_sync;
        let is_up = |node| host.reaches(node) && self.permit.client.listener.exposes(&self.known.catalog, node);
        let mut near = in_sync.iter().copied().filter(|&node| self.is_near(node) && is_up(node));
        let turn = (group.index as usize).checked_rem(near.clone().count())?;
        near.nth(turn)
    }

    /// A follower never calls an offset out of range, as clients may then reset. It names the leader as the preferred
    /// replica, since kafkajs stays with a follower through every error.
    fn start_on_follower(
        &self,
        locked: &mut Locked<'_>,
        group: GroupId,
        position: &Position,
    ) -> Result<Start, ResponseError> {
        let me = self.broker.host.node();
        let leader = self.is_near(me).then(|| self.broker.host.leader(group)).flatten();
        let leader = leader.filter(|leader| leader.node != me).ok_or(NotLeaderOrFollower)?;
        epochs::check_fence(position.claimed_epoch, leader.kafka_epoch)?;
        if locked.following() != Some(leader.kafka_epoch) || !leader.in_sync.contains(&me) {
            return Ok(Start::Elsewhere(leader.node));
        }
        Ok(match start_in_log(locked, position) {
            Ok(Start::At(from)) => Start::At(from),
            _ if position.offset > locked.log().end().0 as i64 => Start::Ahead(leader.node),
            _ => Start::Elsewhere(leader.node),
        })
    }
}

fn start_in_log(locked: &mut Locked<'_>, position: &Position) -> Result<Start, ResponseError> {
    let (floor, log_end) = (locked.floor(), locked.log().end());
    let from = u64::try_from(position.offset).ok().map(Offset).filter(|&from| from >= floor).ok_or(OffsetOutOfRange)?;
    if position.last_epoch >= 0 {
        let (epoch, end) =
            epochs::end_of(locked.history().entries(), position.last_epoch, floor..log_end).ok_or(OffsetOutOfRange)?;
        if epoch < position.last_epoch || end < from {
            return Ok(Start::Diverged(epoch, end));
        }
    }
    if from <= log_end { Ok(Start::At(from)) } else { Err(OffsetOutOfRange) }
}
