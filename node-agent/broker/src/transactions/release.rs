//! An administrator's abort of a transaction that is open in one partition.
//!
//! A marker there alone would tear a live transaction. So the coordinator that knows it aborts all of it, and the
//! partition writes its own marker only if no coordinator does.

use ballast_control::GroupId;
use ballast_control::settings::TRANSACTIONS_TOPIC;
use ballast_replication::Group;
use futures::future::try_join_all;
use kafka_protocol::ResponseError::{
    self, InvalidProducerEpoch, InvalidTxnState, NotLeaderOrFollower, TransactionCoordinatorFenced,
};
use serde::{Deserialize, Serialize};

use super::calls::{Call, Message, call_coordinator};
use super::desk::ask;
use crate::error::storage_error;
use crate::ledger::settle;
use crate::partition::{Identity, Marker, Partition};
use crate::{Broker, wall_clock};

/// Every passing fault is `NotLeaderOrFollower`, on which admin clients try again.
pub(crate) async fn abort_open(
    broker: &Broker,
    group: &Group,
    producer: Identity,
    coordinator_epoch: i32,
) -> Result<(), ResponseError> {
    let known =
        group.writable().await.or(Err(NotLeaderOrFollower))?.machine::<Partition>().producers.get(producer.id).cloned();
    let Some(known) = known else { return Ok(()) };
    if known.epoch != producer.epoch {
        return Err(InvalidProducerEpoch);
    }
    let number = known.ended.unwrap_or_default();
    if coordinator_epoch < known.ended.map_or(-1, |ended| ended.0) {
        return Err(TransactionCoordinatorFenced);
    }
    let Some(first) = known.open else { return Ok(()) };

    let catalog = broker.host.catalog();
    let topic = catalog.topic(TRANSACTIONS_TOPIC).ok_or(NotLeaderOrFollower)?;
    let calls = (0..topic.partitions).map(|index| {
        let release = Release { coordinator: topic.group(index), producer_id: producer.id, partition: group.id() };
        call_coordinator(broker, release.coordinator, release)
    });
    try_join_all(calls).await.map_err(|error| if error == InvalidTxnState { error } else { NotLeaderOrFollower })?;

    let commit = {
        let mut locked = group.writable().await.or(Err(NotLeaderOrFollower))?;
        if locked.machine::<Partition>().producers.get(producer.id).is_some_and(|known| known.open == Some(first)) {
            let marker = Marker { producer, commits: false, number };
            locked.append(marker.batch(wall_clock())).or(Err(NotLeaderOrFollower))?;
        }
        let end = locked.log().end();
        locked.committed(end)
    };
    settle(commit).await.or(Err(NotLeaderOrFollower))?;

    // Its producer may have committed it meanwhile.
    let mut locked = group.lock();
    let (partition, log) = locked.machine_and_log::<Partition>();
    let aborted =
        partition.aborted(first..first.max(log.start()) + 1, log).map_err(|error| storage_error(group.id(), error))?;
    aborted.iter().any(|aborted| aborted.producer_id == producer.id).then_some(()).ok_or(InvalidTxnState)
}

/// Succeeds once one coordinator has no unfinished transaction of the producer in the partition.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Release {
    coordinator: GroupId,
    producer_id: i64,
    partition: GroupId,
}

impl Call for Release {
    type Answer = ();

    fn into_message(self) -> Message {
        Message::Release(self)
    }

    async fn answer(self, broker: &Broker) -> Result<(), ResponseError> {
        let Self { coordinator, producer_id, partition } = self;
        let seats = broker.transactions.seats.all(broker).await?;
        let seat = seats.iter().find(|seat| seat.group.id() == coordinator).ok_or(ResponseError::NotCoordinator)?;
        let holder = seat.read(|desk| desk.coordinator.holder(producer_id, partition).map(str::to_owned)).await?;
        let Some(id) = holder else { return Ok(()) };
        ask(broker, &id, |coordinator, context| coordinator.release(&id, producer_id, partition, context)).await
    }
}
