//! OffsetFetch, v1-9.
//!
//! OffsetCommit is not served, so no group has an offset. Saying so lets a consumer with a `group.id` and assigned
//! partitions start from `auto.offset.reset`.

use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use crate::api::Call;
use crate::connection::Output;
use crate::error::Hangup;
use crate::wire::Reader;

const NO_OFFSET: i64 = -1;

pub(super) fn answer(call: Call, body: Reader) -> Result<Output, Hangup> {
    let request: OffsetFetchRequest = call.decode(body)?;
    // Up to v7 a request has topics, and from v8 groups of topics.
    let topics = request.topics.into_iter().flatten().map(|topic| {
        let partition = |index| {
            OffsetFetchResponsePartition::default().with_partition_index(index).with_committed_offset(NO_OFFSET)
        };
        let partitions = topic.partition_indexes.into_iter().map(partition);
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    let groups = request.groups.into_iter().map(|group| {
        let topics = group.topics.into_iter().flatten().map(|topic| {
            let partition = |index| {
                OffsetFetchResponsePartitions::default().with_partition_index(index).with_committed_offset(NO_OFFSET)
            };
            let partitions = topic.partition_indexes.into_iter().map(partition);
            OffsetFetchResponseTopics::default().with_name(topic.name).with_partitions(partitions.collect())
        });
        OffsetFetchResponseGroup::default().with_group_id(group.group_id).with_topics(topics.collect())
    });
    call.reply(&OffsetFetchResponse::default().with_topics(topics.collect()).with_groups(groups.collect()))
}
