//! The passes for the transactional batches of one request. They are fetched before any append, and before the
//! connection's next request is read, so that batches stay in order.

use ballast_control::GroupId;
use ballast_log::batch::Header;
use bytes::BytesMut;
use kafka_protocol::ResponseError::{
    CoordinatorLoadInProgress, InvalidProducerIdMapping, InvalidTxnState, NotEnoughReplicas, NotLeaderOrFollower,
    TransactionAbortable, TransactionalIdAuthorizationFailed,
};
use rustc_hash::FxHashMap;

use crate::Broker;
use crate::access::Permit;
use crate::error::Failure;
use crate::partition::Identity;
use crate::records::TRANSACTIONAL;
use crate::topics::Topics;
use crate::transactions::{Pass, Writer, passes};
use crate::wire::ByTopic;

/// From this version on, a write adds its partition to the transaction, and each transaction has its own epoch.
pub(super) const ENROLLING_VERSION: i16 = 12;

#[derive(Default)]
pub(super) struct Passes {
    /// That of the first transactional batch, if the request has a transactional id.
    producer: Option<Identity>,
    by_partition: FxHashMap<GroupId, Result<Pass, Failure>>,
}

impl Passes {
    pub(super) async fn fetch(
        broker: &Broker,
        permit: Permit<'_>,
        topics: &Topics,
        transactional_id: &str,
        batches: &ByTopic<(i32, BytesMut)>,
        version: i16,
    ) -> Self {
        let (mut producer, mut groups) = (None, Vec::new());
        for (key, partitions) in batches {
            for (index, batch) in partitions {
                if let Ok(header) = Header::parse(batch)
                    && header.attributes & TRANSACTIONAL != 0
                    && *producer.get_or_insert(Identity::of(&header)) == Identity::of(&header)
                    && let Ok((topic, id)) = permit.partition(topics, key, *index)
                    && !topic.is_internal
                {
                    groups.extend(broker.host.group(id).filter(|group| group.lock().serving().is_some()));
                }
            }
        }
        let Some(Identity { id: producer_id, epoch }) = producer else { return Self::default() };
        let writer = Writer { transactional_id, producer_id, epoch, enrols: version >= ENROLLING_VERSION };
        let groups: Vec<_> = groups.iter().map(|group| &**group).collect();
        let passes = passes(broker, &groups, &writer).await;
        Self { producer, by_partition: groups.iter().map(|group| group.id()).zip(passes).collect() }
    }

    /// `None` for a batch that needs none.
    pub(super) fn of(&self, partition: GroupId, header: &Header) -> Result<Option<Pass>, Failure> {
        match self.producer {
            _ if header.attributes & TRANSACTIONAL == 0 => Ok(None),
            None => {
                Err(Failure::new(TransactionalIdAuthorizationFailed, "a transactional batch needs a transactional id"))
            }
            Some(producer) if producer != Identity::of(header) => {
                Err(Failure::new(InvalidProducerIdMapping, "the request has transactional batches of two producers"))
            }
            Some(_) => self.by_partition.get(&partition).ok_or(NotLeaderOrFollower)?.clone().map(Some),
        }
    }
}

/// A pass's failure, under a code that a producer of this version knows.
pub(super) fn for_producer(failure: Failure, version: i16) -> Failure {
    match failure.code {
        CoordinatorLoadInProgress => Failure { code: NotEnoughReplicas, ..failure },
        TransactionAbortable if version < 11 => Failure { code: InvalidTxnState, ..failure },
        _ => failure,
    }
}
