//! WriteTxnMarkers, v1-2, for the admin client's `abortTransaction`.
//!
//! It aborts the whole transaction, where Kafka writes the one marker. It never commits one.

use kafka_protocol::ResponseError::{self, InvalidRequest, NotLeaderOrFollower};
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::error_code;
use crate::Broker;
use crate::access::Permit;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::partition::Identity;
use crate::topics::{TopicKey, Topics};
use crate::transactions::abort_open;

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let (request, topics): (WriteTxnMarkersRequest, _) = (call.decode(body)?, broker.topics()?);
    let mut response = WriteTxnMarkersResponse::default();
    for marker in &request.markers {
        let mut result = WritableTxnMarkerResult::default().with_producer_id(marker.producer_id);
        for topic in &marker.topics {
            let mut partitions = Vec::new();
            for &index in &topic.partition_indexes {
                let aborted =
                    abort(broker, permit, &topics, &TopicKey::Name(topic.name.0.clone()), index, marker).await;
                let partition = WritableTxnMarkerPartitionResult::default().with_partition_index(index);
                partitions.push(partition.with_error_code(error_code(&aborted, false)));
            }
            let topic = WritableTxnMarkerTopicResult::default().with_name(topic.name.clone());
            result.topics.push(topic.with_partitions(partitions));
        }
        response.markers.push(result);
    }
    call.reply(&response)
}

async fn abort(
    broker: &Broker,
    permit: Permit<'_>,
    topics: &Topics,
    topic: &TopicKey,
    index: i32,
    marker: &WritableTxnMarker,
) -> Result<(), ResponseError> {
    permit.cluster()?;
    if marker.transaction_result {
        return Err(InvalidRequest);
    }
    let group = broker.host.group(permit.partition(topics, topic, index)?.1).ok_or(NotLeaderOrFollower)?;
    let producer = Identity { id: marker.producer_id.0, epoch: marker.producer_epoch };
    abort_open(broker, &group, producer, marker.coordinator_epoch).await
}
