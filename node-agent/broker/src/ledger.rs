//! A coordinator's state: records in a partition of an internal topic, and a view of them in its leader's memory.
//!
//! The view follows the log's end, not its commit offset, so changes pipeline. A reply therefore waits for the commit
//! of all that it could have seen. A new leader builds its view by reading the partition.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::Catalog;
use ballast_control::{GroupId, Offset};
use ballast_log::batch::{self, HEADER_BYTES};
use ballast_replication::{Commit, Group, Locked, Refusal, Term};
use kafka_protocol::ResponseError::{self, CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, watch};
use tokio::task::{JoinSet, yield_now};
use tokio::time::{sleep, timeout};

use crate::error::unreadable;
use crate::records::{Builder, CONTROL, Record, TRANSACTIONAL, plain_records};
use crate::{Broker, wall_clock};

const READ_BYTES: usize = 256 << 10;
/// Most loads take milliseconds, and a client that is refused backs off for much longer.
const LOAD_PATIENCE: Duration = Duration::from_secs(2);
const RELOAD_PAUSE: Duration = Duration::from_secs(1);
const QUORUM_CHECK_PAUSE: Duration = Duration::from_secs(1);
/// Kafka's `offsets.commit.timeout.ms`.
const COMMIT_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) enum Entry<'a> {
    /// With the id of the producer whose transaction it belongs to, if any.
    Record(Offset, Record<'a>, Option<i64>),
    Marker {
        producer_id: i64,
        commits: bool,
    },
}

/// The view of one partition.
pub(crate) trait Ledger: Default + Send + 'static {
    const TOPIC: &'static str;

    /// Takes what the log holds, in order, except what this view wrote itself.
    fn replay(&mut self, entry: Entry<'_>) -> io::Result<()>;

    /// Once, after the log has been read and before any request.
    fn loaded(&mut self, catalog: &Catalog);

    /// Timers and unfinished work. Dropped when this node stops leading the partition.
    fn tend(seat: &Arc<Seat<Self>>, broker: &Arc<Broker>) -> impl Future<Output = ()> + Send;
}

/// The partition of an internal topic that holds a group or a transactional id, by Kafka's rule.
pub(crate) fn partition_of(catalog: &Catalog, topic: &str, key: &str) -> Result<GroupId, ResponseError> {
    let topic = catalog.topic(topic).ok_or(CoordinatorNotAvailable)?;
    Ok(topic.group(java_hash(key).checked_abs().unwrap_or(0).cast_unsigned() % topic.partitions))
}

fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

/// The partitions of one internal topic that this node leads and has read.
pub(crate) struct Seats<L>(watch::Sender<FxHashMap<GroupId, Arc<Seat<L>>>>);

impl<L> Default for Seats<L> {
    fn default() -> Self {
        Self(watch::Sender::default())
    }
}

impl<L: Ledger> Seats<L> {
    /// The seat that holds a group or a transactional id.
    pub(crate) async fn of(&self, broker: &Broker, key: &str) -> Result<Arc<Seat<L>>, ResponseError> {
        self.at(broker, partition_of(&broker.host.catalog(), L::TOPIC, key)?).await
    }

    /// All that this node leads, for listings.
    pub(crate) async fn all(&self, broker: &Broker) -> Result<Vec<Arc<Seat<L>>>, ResponseError> {
        // A partition between leaders would be missing from every node's list.
        broker.leaders.await_elections(Self::partitions(broker)).await;
        let mut seats = Vec::new();
        for id in Self::partitions(broker) {
            match self.at(broker, id).await {
                Err(NotCoordinator) => {}
                seat => seats.push(seat?),
            }
        }
        Ok(seats)
    }

    async fn at(&self, broker: &Broker, id: GroupId) -> Result<Arc<Seat<L>>, ResponseError> {
        if let Some(seat) = self.0.borrow().get(&id) {
            return Ok(seat.clone());
        }
        Self::led(broker, id).ok_or(NotCoordinator)?;
        let mut seats = self.0.subscribe();
        let loaded = timeout(LOAD_PATIENCE, seats.wait_for(|seats| seats.contains_key(&id))).await;
        loaded.ok().and_then(Result::ok).map(|seats| seats[&id].clone()).ok_or(CoordinatorLoadInProgress)
    }

    fn partitions(broker: &Broker) -> Vec<GroupId> {
        let catalog = broker.host.catalog();
        catalog.topic(L::TOPIC).iter().flat_map(|topic| (0..topic.partitions).map(|index| topic.group(index))).collect()
    }

    fn led(broker: &Broker, id: GroupId) -> Option<(Arc<Group>, Term)> {
        let group = broker.host.group(id)?;
        let term = group.lock().serving()?;
        Some((group, term))
    }

    /// Takes and leaves seats as leaders change. `seats` finds `self` in the broker.
    pub(crate) async fn run(broker: Arc<Broker>, seats: fn(&Broker) -> &Self) {
        let (mut tasks, mut started) = (JoinSet::new(), Vec::new());
        let (mut leaders, mut catalogs) = (broker.host.leader_changes(), broker.host.catalog_changes());
        loop {
            started.retain(|(id, term, task): &(_, _, tokio::task::AbortHandle)| {
                let is_held = Self::led(&broker, *id).is_some_and(|(_, current)| current == *term);
                if !is_held {
                    task.abort();
                }
                is_held
            });
            for id in Self::partitions(&broker) {
                if started.iter().all(|(other, ..)| *other != id)
                    && let Some((group, term)) = Self::led(&broker, id)
                {
                    let broker = broker.clone();
                    started.push((
                        id,
                        term,
                        tasks.spawn(async move { seats(&broker).hold(&broker, group, term).await }),
                    ));
                }
            }
            tokio::select! {
                _ = leaders.changed() => {}
                _ = catalogs.changed() => {}
                Some(_) = tasks.join_next() => {}
            }
        }
    }

    /// A view that cannot be read, or that got ahead of the log, is built again.
    async fn hold(&self, broker: &Arc<Broker>, group: Arc<Group>, term: Term) {
        loop {
            if let Ok(mut view) = View::<L>::load(&group).await {
                view.state.loaded(&broker.host.catalog());
                let seat = Seat { group: group.clone(), term, view: Mutex::new(Some(view)), spoiled: Notify::new() };
                let Tenure { seat, .. } = &Tenure { seats: self, seat: Arc::new(seat) };
                self.0.send_modify(|seats| drop(seats.insert(group.id(), seat.clone())));
                tokio::select! {
                    () = L::tend(seat, broker) => {}
                    () = seat.spoiled.notified() => {}
                }
            }
            sleep(RELOAD_PAUSE).await;
        }
    }
}

struct Tenure<'a, L> {
    seats: &'a Seats<L>,
    seat: Arc<Seat<L>>,
}

impl<L> Drop for Tenure<'_, L> {
    /// Dropping the view also ends the requests that wait in it.
    fn drop(&mut self) {
        self.seats.0.send_modify(|seats| seats.retain(|_, seat| !Arc::ptr_eq(seat, &self.seat)));
        self.seat.view.lock().take();
    }
}

/// One term as the leader of one partition.
pub(crate) struct Seat<L> {
    pub(crate) group: Arc<Group>,
    pub(crate) term: Term,
    view: Mutex<Option<View<L>>>,
    spoiled: Notify,
}

struct View<L> {
    state: L,
    end: Offset,
}

/// One atomic change. Whoever changes `state` puts the records that say so into `batch`.
pub(crate) struct Turn<'a, 'b, L> {
    pub(crate) state: &'a mut L,
    pub(crate) batch: &'a mut Builder,
    pub(crate) locked: &'a mut Locked<'b>,
}

impl<L: Ledger> Seat<L> {
    /// Runs `act`, and appends its records. What it returns may be told only after [`settle`] of the commit.
    pub(crate) async fn turn<T>(&self, act: impl FnOnce(Turn<'_, '_, L>) -> T) -> Result<(T, Commit), ResponseError> {
        let mut locked = self.group.writable().await.map_err(refused)?;
        let mut held = self.view.lock();
        let view = held.as_mut().filter(|_| locked.serving() == Some(self.term)).ok_or(NotCoordinator)?;
        // Markers come from outside the view.
        while !view.read_some(self.group.id(), &mut locked).map_err(|_| NotCoordinator)? {}
        let mut batch = Builder::default();
        let result = act(Turn { state: &mut view.state, batch: &mut batch, locked: &mut locked });
        if let Some(batch) = batch.finish(wall_clock()) {
            match locked.append(batch) {
                Ok(offsets) => view.advance(offsets.end, &mut locked),
                Err(refusal) => {
                    // The view is ahead of the log now.
                    *held = None;
                    self.spoiled.notify_one();
                    return Err(refused(refusal));
                }
            }
        }
        Ok((result, locked.committed(view.end)))
    }

    /// A turn, once all that it wrote or saw is committed.
    pub(crate) async fn change<T>(&self, act: impl FnOnce(Turn<'_, '_, L>) -> T) -> Result<T, ResponseError> {
        let (result, commit) = self.turn(act).await?;
        settle(commit).await.map(|()| result)
    }

    /// Like [`Self::change`], and sure that no later leader has changed anything.
    pub(crate) async fn read<T>(&self, look: impl FnOnce(&L) -> T) -> Result<T, ResponseError> {
        let result = self.change(|turn| look(turn.state)).await?;
        match timeout(COMMIT_PATIENCE, self.group.confirm(false)).await {
            Ok(Ok(epoch)) if epoch == self.term.epoch => Ok(result),
            _ => Err(NotCoordinator),
        }
    }

    /// Resolves once turns are refused. A leader that is cut off keeps its seat, and never hears of its successor.
    pub(crate) async fn cut_off(&self) -> ResponseError {
        loop {
            sleep(QUORUM_CHECK_PAUSE).await;
            if let Err(refusal) = self.group.writable().await {
                return refused(refusal);
            }
        }
    }
}

/// After an error the change may still take effect.
pub(crate) async fn settle(commit: Commit) -> Result<(), ResponseError> {
    timeout(COMMIT_PATIENCE, commit).await.map_err(|_| CoordinatorNotAvailable)?.map_err(|_| NotCoordinator)
}

fn refused(refusal: Refusal) -> ResponseError {
    if refusal == Refusal::NotLeader { NotCoordinator } else { CoordinatorNotAvailable }
}

impl<L: Ledger> View<L> {
    async fn load(group: &Group) -> Result<Self, ResponseError> {
        let mut view = Self { state: L::default(), end: group.lock().floor() };
        while !view.read_some(group.id(), &mut group.lock())? {
            yield_now().await;
        }
        Ok(view)
    }

    /// Tells whether the view has reached the log's end.
    fn read_some(&mut self, id: GroupId, locked: &mut Locked<'_>) -> Result<bool, ResponseError> {
        let (from, end) = (self.end, locked.log().end());
        if from < end {
            let batches = locked.log().read(from, end, READ_BYTES);
            let replayed = batches.and_then(|batches| replay(&batches, |entry| self.state.replay(entry)));
            let read_to = replayed.map_err(|error| unreadable(locked, id, from, error))?;
            self.advance(read_to, locked);
        }
        Ok(self.end >= end)
    }

    /// What the view holds may be undone by a later tombstone or marker, so those must stay until it has read them.
    fn advance(&mut self, to: Offset, locked: &mut Locked<'_>) {
        self.end = self.end.max(to);
        locked.spare_from(self.end);
    }
}

/// Passes on the entries of whole batches, and returns the offset after them.
pub(crate) fn replay(batches: &[u8], mut take: impl FnMut(Entry<'_>) -> io::Result<()>) -> io::Result<Offset> {
    let mut end = Offset(0);
    for (header, batch) in batch::split(batches) {
        let transaction = (header.attributes & TRANSACTIONAL != 0).then_some(header.producer_id);
        for record in plain_records(&batch[HEADER_BYTES..]) {
            let record = record?;
            take(match header.attributes & CONTROL {
                0 => Entry::Record(header.base_offset + record.offset_delta.into(), record, transaction),
                _ => Entry::Marker { producer_id: header.producer_id, commits: record.is_commit() },
            })?;
        }
        end = header.end_offset;
    }
    Ok(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_javas_strings_do() {
        assert_eq!(["", "hello", "polygenelubricants", "😀"].map(java_hash), [0, 99_162_322, i32::MIN, 1_772_899]);
    }
}
