//! OffsetDelete, v0.

use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::code;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::groups::Desk;
use crate::topics::TopicKey;

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let (request, known): (OffsetDeleteRequest, _) = (call.decode(body)?, broker.topics()?);
    let permitted: Vec<_> = request.topics.iter().map(|topic| permit.topic(&topic.name)).collect();
    let deleted = async {
        let topics = request.topics.iter().zip(&permitted).map(|(topic, permitted)| {
            let partitions = topic.partitions.iter().filter(|_| permitted.is_ok());
            (&**topic.name, partitions.map(|partition| partition.partition_index).collect())
        });
        let desk = Desk::of_named(broker, permit, &request.group_id).await?;
        desk.change(&request.group_id, |group, step| group.delete_offsets(topics, step)).await
    };
    let outcomes = match deleted.await {
        Ok(outcomes) => outcomes,
        Err(error) => return call.reply(&OffsetDeleteResponse::default().with_error_code(error.code())),
    };
    let topics = request.topics.into_iter().zip(permitted).zip(outcomes).map(|((topic, permitted), outcome)| {
        let key = TopicKey::Name(topic.name.0.clone());
        let partitions = topic.partitions.iter().map(|partition| partition.partition_index).map(|index| {
            let outcome = permitted.and(permit.partition(&known, &key, index)).and(outcome);
            OffsetDeleteResponsePartition::default().with_partition_index(index).with_error_code(code(outcome))
        });
        OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    call.reply(&OffsetDeleteResponse::default().with_topics(topics.collect()))
}
