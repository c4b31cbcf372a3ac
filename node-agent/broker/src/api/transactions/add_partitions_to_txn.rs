//! AddPartitionsToTxn, v0-3. Later versions are for Kafka's brokers among themselves.

use kafka_protocol::ResponseError::{OperationNotAttempted, TopicAuthorizationFailed};
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, TopicName};

use super::{enrol, error_code};
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::partition::Identity;
use crate::topics::TopicKey;

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let (request, topics): (AddPartitionsToTxnRequest, _) = (call.decode(body)?, broker.topics()?);
    let permitted = permit.transactional_id(&request.v3_and_below_transactional_id);
    let find = |name: &TopicName, index| match permitted.and(permit.partition(
        &topics,
        &TopicKey::Name(name.0.clone()),
        index,
    ))? {
        (topic, _) if topic.is_internal => Err(TopicAuthorizationFailed),
        (_, partition) => Ok(partition),
    };
    let asked = &request.v3_and_below_topics;
    let all = asked.iter().flat_map(|topic| topic.partitions.iter().map(|&index| find(&topic.name, index)));
    let producer = Identity { id: request.v3_and_below_producer_id.0, epoch: request.v3_and_below_producer_epoch };
    let added = match all.collect::<Result<Vec<_>, _>>() {
        Ok(partitions) => enrol(broker, &request.v3_and_below_transactional_id, producer, &partitions).await,
        Err(_) => Err(OperationNotAttempted),
    };
    let results = asked.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|&index| {
            let code = error_code(&find(&topic.name, index).and(added), call.version >= 2);
            AddPartitionsToTxnPartitionResult::default().with_partition_index(index).with_partition_error_code(code)
        });
        let result = AddPartitionsToTxnTopicResult::default().with_name(topic.name.clone());
        result.with_results_by_partition(partitions.collect())
    });
    call.reply(&AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect()))
}
