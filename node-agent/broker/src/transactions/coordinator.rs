//! The transactional ids of one partition of `__transaction_state`, with no I/O: what to store, which markers to
//! write, and when to look again.
//!
//! The end of a transaction is stored only if no next one follows soon. Until then a new coordinator would just
//! send the markers again, and partitions ignore those that they have.

use std::collections::BTreeSet;
use std::sync::Arc;

use ballast_control::GroupId;
use kafka_protocol::ResponseError::{
    self, ConcurrentTransactions, CoordinatorNotAvailable, InvalidProducerIdMapping, InvalidTxnState,
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::transaction::{Context, Phase, Transaction};
use crate::partition::{Identity, Marker, Number};

const STORE_DELAY_MS: i64 = 1000;
/// Of each kind, in one turn.
const MAX_CHORES: usize = 256;
/// What an id and each of its partitions take in memory, with the indexes.
const ID_BYTES: usize = 320;
const PARTITION_BYTES: usize = 32;

/// Markers to write, once the log has committed all that was to be stored before this was taken.
#[derive(Clone, Debug)]
pub(super) struct Decision {
    pub(super) id: Arc<str>,
    pub(super) marker: Marker,
    pub(super) partitions: Vec<GroupId>,
}

/// The transaction that a producer may write in, except to the `missing` partitions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Admission {
    pub(super) number: Number,
    pub(super) missing: Vec<GroupId>,
}

/// Ids in the order of a time.
type Queue = BTreeSet<(i64, Arc<str>)>;

#[derive(Default)]
pub(crate) struct Coordinator {
    transactions: FxHashMap<Arc<str>, Transaction>,
    /// The ongoing ones, by when they time out.
    open: Queue,
    /// The empty and complete ones, by their last change.
    idle: Queue,
    /// Those of `idle` that the log still shows as prepared.
    unstored: Queue,
    to_store: Vec<Arc<str>>,
    decisions: Vec<Decision>,
    bytes: usize,
}

impl Coordinator {
    pub(crate) fn get(&self, id: &str) -> Option<&Transaction> {
        self.transactions.get(id)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (&str, &Transaction)> {
        self.transactions.iter().map(|(id, transaction)| (&**id, transaction))
    }

    /// Sets an id's state without storing it, as when the log is read.
    pub(super) fn put(&mut self, id: &str, transaction: Option<Transaction>) -> Arc<str> {
        let (id, old) =
            self.transactions.remove_entry(id).map_or_else(|| (id.into(), None), |(id, old)| (id, Some(old)));
        if let Some(old) = old {
            self.bytes -= size(&id, &old);
            self.unstored.remove(&(old.updated, id.clone()));
            if let Some((queue, time)) = self.place(&old) {
                queue.remove(&(time, id.clone()));
            }
        }
        if let Some(new) = transaction {
            self.bytes += size(&id, &new);
            if let Some((queue, time)) = self.place(&new) {
                queue.insert((time, id.clone()));
            }
            self.transactions.insert(id.clone(), new);
        }
        id
    }

    fn place(&mut self, transaction: &Transaction) -> Option<(&mut Queue, i64)> {
        match transaction.phase {
            Phase::Ongoing => Some((&mut self.open, transaction.started + i64::from(transaction.timeout_ms))),
            Phase::Prepared(_) => None,
            Phase::Empty | Phase::Complete { .. } => Some((&mut self.idle, transaction.updated)),
        }
    }

    fn store(&mut self, id: &str, transaction: Option<Transaction>) {
        let id = self.put(id, transaction);
        self.decisions.extend(self.transactions.get(&id).and_then(|transaction| decision(&id, transaction)));
        self.to_store.push(id);
    }

    /// Takes up the transactions that the log shows as prepared.
    pub(super) fn resume(&mut self) {
        self.decisions.extend(self.transactions.iter().filter_map(|(id, transaction)| decision(id, transaction)));
    }

    /// Takes one step of a known id.
    pub(crate) fn step<T>(
        &mut self,
        id: &str,
        context: Context,
        step: impl FnOnce(&mut Transaction) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        let old = self.get(id).ok_or(InvalidProducerIdMapping)?;
        let mut new = old.clone();
        let result = step(&mut new);
        if new != *old {
            if new.partitions.len() > old.partitions.len() {
                self.make_room(size(id, &new) - size(id, old), id, context)?;
            }
            new.updated = context.now;
            self.store(id, Some(new));
        }
        result
    }

    pub(crate) fn init(
        &mut self,
        id: &str,
        claimed: Option<Identity>,
        timeout_ms: i32,
        context: Context,
    ) -> Result<Identity, ResponseError> {
        if self.transactions.contains_key(id) {
            return self.step(id, context, |transaction| transaction.init(claimed, timeout_ms, context));
        }
        let transaction = Transaction::new(timeout_ms, context);
        self.make_room(size(id, &transaction), id, context)?;
        let producer = transaction.producer;
        self.store(id, Some(transaction));
        Ok(producer)
    }

    /// The ids that have been idle longest expire early.
    fn make_room(&mut self, bytes: usize, id: &str, Context { max_bytes, .. }: Context) -> Result<(), ResponseError> {
        while self.bytes + bytes > max_bytes {
            let Some((_, oldest)) = self.idle.iter().find(|(_, other)| **other != *id).cloned() else {
                tracing::warn!(id, "refused a transaction: open ones fill their coordinator's {max_bytes} bytes");
                return Err(CoordinatorNotAvailable);
            };
            self.store(&oldest, None);
        }
        Ok(())
    }

    /// Answers a partition's leader. With `enrols` the partitions are added, and otherwise only looked for.
    pub(super) fn admit(
        &mut self,
        id: &str,
        claimed: Identity,
        partitions: &[GroupId],
        enrols: bool,
        context: Context,
    ) -> Result<Admission, ResponseError> {
        if enrols {
            self.step(id, context, |transaction| transaction.enrol(claimed, partitions, context))?;
        }
        let transaction = self.get(id).ok_or(InvalidProducerIdMapping)?;
        transaction.check(claimed)?;
        let missing = partitions.iter().copied().filter(|partition| !transaction.is_open_in(partition)).collect();
        Ok(Admission { number: transaction.number, missing })
    }

    /// The id whose transaction a producer's open records in `partition` belong to.
    pub(super) fn holder(&self, producer_id: i64, partition: GroupId) -> Option<&str> {
        let holds = |transaction: &Transaction| {
            let writer =
                if let Phase::Prepared(marker) = transaction.phase { marker.producer } else { transaction.producer };
            writer.id == producer_id && transaction.partitions.contains(&partition)
        };
        self.all().find(|(_, transaction)| holds(transaction)).map(|(id, _)| id)
    }

    /// Aborts the whole transaction, if it is the one that [`Self::holder`] finds. Succeeds once it is over.
    pub(super) fn release(
        &mut self,
        id: &str,
        producer_id: i64,
        partition: GroupId,
        context: Context,
    ) -> Result<(), ResponseError> {
        if self.holder(producer_id, partition) != Some(id) {
            return Ok(());
        }
        self.step(id, context, |transaction| {
            match transaction.phase {
                Phase::Ongoing => transaction.abort(context),
                Phase::Prepared(Marker { commits: true, .. }) => return Err(InvalidTxnState),
                _ => {}
            }
            Err(ConcurrentTransactions)
        })
    }

    /// Every partition of the decision has committed its marker, or is gone.
    pub(super) fn complete(&mut self, decision: &Decision, now: i64) {
        if let Some(prepared) = self.get(&decision.id).filter(|known| known.phase == Phase::Prepared(decision.marker)) {
            let id = self.put(&decision.id, Some(prepared.complete(decision.marker.commits, now)));
            self.unstored.insert((now, id));
        }
    }

    /// Aborts transactions that have timed out, forgets idle ids, and stores the ends that nothing has followed.
    pub(super) fn tick(&mut self, expiry_ms: i64, context: Context) {
        for id in due(&self.open, context.now) {
            let mut transaction = self.transactions[&id].clone();
            transaction.abort(context);
            self.store(&id, Some(transaction));
        }
        for id in due(&self.idle, context.now - expiry_ms) {
            self.store(&id, None);
        }
        for id in due(&self.unstored, context.now - STORE_DELAY_MS) {
            self.store(&id, self.get(&id).cloned());
        }
    }

    /// When [`Self::tick`] or [`Self::take_decisions`] next has something to do.
    pub(super) fn next_chore(&self, expiry_ms: i64) -> Option<i64> {
        let queues = [(&self.open, 0), (&self.idle, expiry_ms), (&self.unstored, STORE_DELAY_MS)];
        let times = queues.into_iter().filter_map(|(queue, delay)| Some(queue.first()?.0 + delay));
        times.chain(self.decisions.first().map(|_| 0)).min()
    }

    /// The records for the log. `None` forgets an id.
    pub(super) fn take_records(&mut self) -> impl ExactSizeIterator<Item = (Arc<str>, Option<&Transaction>)> {
        self.to_store.drain(..).map(|id| (id.clone(), self.transactions.get(&id)))
    }

    pub(super) fn take_decisions(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.decisions)
    }
}

fn due(queue: &Queue, time: i64) -> Vec<Arc<str>> {
    queue.iter().take_while(|(due, _)| *due <= time).take(MAX_CHORES).map(|(_, id)| id.clone()).collect()
}

fn decision(id: &Arc<str>, transaction: &Transaction) -> Option<Decision> {
    let Phase::Prepared(marker) = transaction.phase else { return None };
    Some(Decision { id: id.clone(), marker, partitions: transaction.partitions.iter().copied().collect() })
}

fn size(id: &str, transaction: &Transaction) -> usize {
    ID_BYTES + id.len() + PARTITION_BYTES * transaction.partitions.len()
}

#[cfg(test)]
mod tests {
    use ballast_control::OwnerId;

    use super::*;

    const PARTITION: GroupId = GroupId { owner: OwnerId(1), index: 0 };
    const EXPIRY_MS: i64 = 100_000;

    fn at(now: i64) -> Context {
        Context { now, new_producer_id: || fastrand::i64(0..), max_bytes: 2 * (ID_BYTES + 1 + PARTITION_BYTES) }
    }

    fn begin(coordinator: &mut Coordinator, id: &str, now: i64) -> Result<Identity, ResponseError> {
        let producer = coordinator.init(id, None, 5000, at(now))?;
        coordinator.admit(id, producer, &[PARTITION], true, at(now)).map(|_| producer)
    }

    fn commit(coordinator: &mut Coordinator, id: &str, producer: Identity, now: i64) -> Identity {
        let next = coordinator.step(id, at(now), |it| it.end(producer, true, true, at(now))).unwrap();
        coordinator.take_decisions().iter().for_each(|decision| coordinator.complete(decision, now));
        next
    }

    #[test]
    fn a_busy_producer_costs_two_records_a_transaction() {
        let mut coordinator = Coordinator::default();
        let mut producer = begin(&mut coordinator, "a", 0).unwrap();
        coordinator.take_records().for_each(drop);
        for now in 0..10 {
            producer = commit(&mut coordinator, "a", producer, now);
            coordinator.tick(EXPIRY_MS, at(now));
            coordinator.admit("a", producer, &[PARTITION], true, at(now)).unwrap();
            coordinator.admit("a", producer, &[PARTITION], true, at(now)).unwrap();
            assert_eq!(coordinator.take_records().len(), 2);
        }
    }

    #[test]
    fn an_id_is_stored_as_complete_and_later_forgotten_with_no_timer_left() {
        let mut coordinator = Coordinator::default();
        let producer = begin(&mut coordinator, "a", 0).unwrap();
        commit(&mut coordinator, "a", producer, 7);
        coordinator.take_records().for_each(drop);
        let mut stored = Vec::new();
        while let Some(now) = coordinator.next_chore(EXPIRY_MS) {
            coordinator.tick(EXPIRY_MS, at(now));
            stored.extend(coordinator.take_records().map(|(_, state)| (now, state.map(|it| it.phase.name()))));
        }
        assert_eq!(stored, [(7 + STORE_DELAY_MS, Some("CompleteCommit")), (7 + EXPIRY_MS, None)]);
        assert_eq!(coordinator.bytes, 0);
    }

    #[test]
    fn only_idle_ids_make_room_for_a_new_one() {
        let mut coordinator = Coordinator::default();
        let [_, second] = ["a", "b"].map(|id| begin(&mut coordinator, id, 0).unwrap());
        assert_eq!(begin(&mut coordinator, "c", 1), Err(CoordinatorNotAvailable));
        commit(&mut coordinator, "b", second, 2);
        begin(&mut coordinator, "c", 3).unwrap();
        assert_eq!(["a", "b"].map(|id| coordinator.get(id).is_some()), [true, false]);
    }

    #[test]
    fn the_last_epoch_rolls_over_to_a_new_id_and_a_retry_learns_it() {
        let mut coordinator = Coordinator::default();
        let last = Identity { epoch: i16::MAX - 1, ..begin(&mut coordinator, "a", 0).unwrap() };
        let mut transaction = coordinator.get("a").unwrap().clone();
        transaction.producer = last;
        let next = transaction.end(last, true, true, at(0)).unwrap();
        assert!(next.id != last.id && next.epoch == 0);
        let producer = Identity { epoch: i16::MAX, ..last };
        assert_eq!(transaction.phase, Phase::Prepared(Marker { producer, commits: true, number: Number(1) }));
        assert_eq!(transaction.end(last, true, true, at(0)), Ok(next));
    }
}
