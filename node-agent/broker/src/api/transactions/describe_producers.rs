//! DescribeProducers, v0. Any replica answers. A producer's coordinator epoch is the number of its last transaction.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{self, InvalidTopicException, NotLeaderOrFollower};
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, ProducerState, TopicResponse};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse, TopicName};

use crate::Broker;
use crate::access::Permit;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::partition::Partition;
use crate::topics::{TopicKey, Topics, is_valid_name};

/// In one reply. Past it, a partition is refused with a code that has the client ask for it again.
const MAX_PRODUCERS: usize = 200_000;

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let (request, topics): (DescribeProducersRequest, _) = (call.decode(body)?, broker.topics()?);
    let (mut response, mut count) = (DescribeProducersResponse::default(), 0);
    for topic in request.topics {
        let partitions = topic.partition_indexes.iter().collect::<BTreeSet<_>>().into_iter().map(|&index| {
            let partition = PartitionResponse::default().with_partition_index(index).with_error_message(None);
            let found = if count < MAX_PRODUCERS {
                producers(broker, permit, &topics, &topic.name, index)
            } else {
                Err(NotLeaderOrFollower)
            };
            match found {
                Ok(producers) => {
                    count += producers.len();
                    partition.with_active_producers(producers)
                }
                Err(error) => partition.with_error_code(error.code()),
            }
        });
        let partitions = partitions.collect();
        response.topics.push(TopicResponse::default().with_name(topic.name).with_partitions(partitions));
    }
    call.reply(&response)
}

fn producers(
    broker: &Broker,
    permit: Permit<'_>,
    topics: &Topics,
    name: &TopicName,
    index: i32,
) -> Result<Vec<ProducerState>, ResponseError> {
    if !is_valid_name(name) {
        return Err(InvalidTopicException);
    }
    let (_, partition) = permit.partition(topics, &TopicKey::Name(name.0.clone()), index)?;
    let group = broker.host.group(partition).ok_or(NotLeaderOrFollower)?;
    let mut locked = group.lock();
    let states = locked.machine::<Partition>().producers.all().map(|(id, producer)| {
        ProducerState::default()
            .with_producer_id(id.into())
            .with_producer_epoch(producer.epoch.into())
            .with_last_sequence(producer.last_sequence().unwrap_or(-1))
            .with_last_timestamp(producer.last_timestamp)
            .with_coordinator_epoch(producer.ended.map_or(-1, |number| number.0))
            .with_current_txn_start_offset(producer.open.map_or(-1, |first| first.0 as i64))
    });
    Ok(states.collect())
}
