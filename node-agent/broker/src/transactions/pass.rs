//! Keeps a transactional write out of a partition unless a marker is sure to follow it (KIP-890).
//!
//! The coordinator names the transaction that it vouches for, and markers carry the same number. So the partition
//! itself can tell, at the append, whether that transaction's marker has overtaken the write.

use ballast_control::settings::TRANSACTIONS_TOPIC;
use ballast_control::{GroupId, Offset};
use ballast_replication::{Group, Locked};
use kafka_protocol::ResponseError::{
    self, CoordinatorLoadInProgress, InvalidProducerEpoch, InvalidProducerIdMapping, InvalidRequest, ProducerFenced,
    TransactionAbortable,
};
use serde::{Deserialize, Serialize};

use super::calls::{Call, Message, call_coordinator};
use super::coordinator::{Admission, Coordinator};
use super::desk::{ask, context, seat_of};
use crate::Broker;
use crate::error::Failure;
use crate::ledger::partition_of;
use crate::partition::{Identity, Number, Partition, Producers};

/// A producer that wants to write inside its transaction.
pub(crate) struct Writer<'a> {
    pub(crate) transactional_id: &'a str,
    pub(crate) producer_id: i64,
    pub(crate) epoch: i16,
    /// The write adds its partition to the transaction (KIP-890 part 2). Otherwise it must be there already.
    pub(crate) enrols: bool,
}

/// The coordinator's word that a partition is in a producer's open transaction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pass {
    producer: Identity,
    proof: Proof,
}

#[derive(Clone, Copy, Debug)]
enum Proof {
    /// The transaction has records here, from this offset on.
    Open(Offset),
    /// With the partition's commit offset before the coordinator was asked.
    Vouched(Number, Offset),
}

/// Asks the coordinator, unless the partition knows the transaction already. Fails as [`passes`] does.
pub(crate) async fn pass(broker: &Broker, partition: &Group, writer: &Writer<'_>) -> Result<Pass, Failure> {
    passes(broker, &[partition], writer).await.pop().expect("each partition gets an answer")
}

/// One answer for each partition, from at most one call. Every passing fault is `CoordinatorLoadInProgress`, and a
/// partition outside the transaction is `TransactionAbortable`.
pub(crate) async fn passes(broker: &Broker, partitions: &[&Group], writer: &Writer<'_>) -> Vec<Result<Pass, Failure>> {
    let producer = Identity { id: writer.producer_id, epoch: writer.epoch };
    let (mut known, mut unknown) = (Vec::new(), Vec::new());
    for partition in partitions {
        let mut locked = partition.lock();
        let pass = Pass::of_open(&locked.machine::<Partition>().producers, producer);
        unknown.extend(pass.is_none().then(|| partition.id()));
        known.push(pass.ok_or((partition.id(), locked.commit())));
    }
    if unknown.is_empty() {
        return known.into_iter().flatten().map(Ok).collect();
    }
    unknown.sort_unstable();
    let request =
        Admit { id: writer.transactional_id.to_owned(), producer, partitions: unknown, enrols: writer.enrols };
    let admission = match partition_of(&broker.host.catalog(), TRANSACTIONS_TOPIC, &request.id) {
        Ok(coordinator) => call_coordinator(broker, coordinator, request).await,
        Err(error) => Err(error),
    };
    let admission = admission.map_err(explain);
    let vouched =
        |(partition, since)| Pass::vouched(producer, admission.as_ref().map_err(Clone::clone)?, partition, since);
    known.into_iter().map(|pass| pass.or_else(vouched)).collect()
}

fn explain(error: ResponseError) -> Failure {
    match error {
        ProducerFenced => Failure::new(InvalidProducerEpoch, "the producer's transactional id has a newer epoch"),
        InvalidProducerIdMapping | InvalidRequest => {
            Failure::new(InvalidProducerIdMapping, "the producer id does not belong to the transactional id")
        }
        passing => Failure::new(CoordinatorLoadInProgress, format!("cannot verify the transaction now: {passing}")),
    }
}

impl Pass {
    pub(super) fn of_open(producers: &Producers, producer: Identity) -> Option<Self> {
        let first = producers.get(producer.id).filter(|known| known.epoch == producer.epoch)?.open?;
        Some(Self { producer, proof: Proof::Open(first) })
    }

    /// `admission.missing` must be sorted.
    pub(super) fn vouched(
        producer: Identity,
        admission: &Admission,
        partition: GroupId,
        since: Offset,
    ) -> Result<Self, Failure> {
        match admission.missing.binary_search(&partition) {
            Ok(_) => Err(Failure::new(TransactionAbortable, "the partition was not added to the transaction")),
            Err(_) => Ok(Self { producer, proof: Proof::Vouched(admission.number, since) }),
        }
    }

    /// Fails if the transaction has ended here since. Call it under the same hold of the lock as the append.
    pub(crate) fn check(&self, locked: &mut Locked<'_>) -> Result<(), Failure> {
        self.holds(&locked.machine::<Partition>().producers)
    }

    pub(super) fn holds(&self, producers: &Producers) -> Result<(), Failure> {
        let known = producers.get(self.producer.id);
        known.map_or(Ok(()), |known| known.fence(self.producer))?;
        let holds = match (self.proof, known) {
            (Proof::Open(first), _) => known.is_some_and(|known| known.open == Some(first)),
            (Proof::Vouched(_, since), None) => !producers.has_forgotten_since(since),
            (Proof::Vouched(number, _), Some(known)) => {
                !known.has_ended(number) && (known.open.is_none() || known.epoch == self.producer.epoch)
            }
        };
        // This node or the coordinator may be out of date, so only a retry's answer can be final.
        holds.then_some(()).ok_or_else(|| Failure::new(CoordinatorLoadInProgress, "a marker overtook the write"))
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Admit {
    id: String,
    producer: Identity,
    partitions: Vec<GroupId>,
    enrols: bool,
}

impl Call for Admit {
    type Answer = Admission;

    fn into_message(self) -> Message {
        Message::Admit(self)
    }

    async fn answer(self, broker: &Broker) -> Result<Admission, ResponseError> {
        let admit = |coordinator: &mut Coordinator, context| {
            coordinator.admit(&self.id, self.producer, &self.partitions, self.enrols, context)
        };
        if !self.enrols {
            // A deposed coordinator's yes does no harm, so it needs no round to confirm the leader.
            let seat = seat_of(broker, &self.id).await?;
            let answer = seat.change(|turn| admit(&mut turn.state.coordinator, context(broker))).await?;
            if answer.as_ref().is_ok_and(|admission| admission.missing.is_empty()) {
                return answer;
            }
        }
        ask(broker, &self.id, admit).await
    }
}
