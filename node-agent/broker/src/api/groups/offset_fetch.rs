//! OffsetFetch, v1-10.
//!
//! A request before v8 is answered as one for a single group. A group that is named twice is answered once.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};

use super::{answer_each, bounded_reply, code};
use crate::Broker;
use crate::access::Permit;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::groups::{Committed, Desk, Offsets, World, text};
use crate::topics::TopicKey;

const NO_OFFSET: i64 = -1;

#[derive(Clone, Copy)]
struct Options<'a> {
    permit: Permit<'a>,
    by_id: bool,
    require_stable: bool,
}

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: OffsetFetchRequest = call.decode(body)?;
    let options = Options { permit, by_id: call.version >= 10, require_stable: request.require_stable };
    if call.version < 8 {
        return bounded_reply(call, &single(broker, request, options, call.version).await);
    }
    let name = |asked: &OffsetFetchRequestGroup| asked.group_id.clone();
    let groups = answer_each(request.groups, name, |asked| async move {
        let group = match fetch(broker, &asked, options).await {
            Ok(topics) => OffsetFetchResponseGroup::default().with_topics(topics),
            Err(error) => OffsetFetchResponseGroup::default().with_error_code(error.code()),
        };
        group.with_group_id(asked.group_id)
    });
    bounded_reply(call, &OffsetFetchResponse::default().with_groups(groups.await))
}

async fn single(
    broker: &Broker,
    request: OffsetFetchRequest,
    options: Options<'_>,
    version: i16,
) -> OffsetFetchResponse {
    let topics = request.topics.map(|topics| {
        let named = |name| OffsetFetchRequestTopics::default().with_name(name);
        topics.into_iter().map(|topic| named(topic.name).with_partition_indexes(topic.partition_indexes)).collect()
    });
    let asked = OffsetFetchRequestGroup::default().with_group_id(request.group_id).with_topics(topics);
    let topics = match fetch(broker, &asked, options).await {
        Ok(topics) => topics,
        Err(error) if version >= 2 => return OffsetFetchResponse::default().with_error_code(error.code()),
        // Version 1 has no other place for the error.
        Err(error) => asked.topics.iter().flatten().map(|asked| topic(asked, |_| Err(error))).collect(),
    };
    let topics = topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|found| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(found.partition_index)
                .with_committed_offset(found.committed_offset)
                .with_committed_leader_epoch(found.committed_leader_epoch)
                .with_metadata(found.metadata)
                .with_error_code(found.error_code)
        });
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_topics(topics.collect())
}

async fn fetch(
    broker: &Broker,
    asked: &OffsetFetchRequestGroup,
    options: Options<'_>,
) -> Result<Vec<OffsetFetchResponseTopics>, ResponseError> {
    let desk = Desk::of(broker, options.permit, &asked.group_id).await?;
    let found = desk.read(|coordinator| {
        let (group, none) = (coordinator.group(&asked.group_id), Offsets::default());
        let member = asked.member_id.as_deref().unwrap_or_default();
        group.map_or(Ok(()), |group| group.check_fetch(member, asked.member_epoch))?;
        let offsets = group.map_or(&none, |group| &group.offsets);
        let look_up = |asked: &_| look_up(offsets, asked, options, &desk.world);
        Ok(match &asked.topics {
            Some(topics) => topics.iter().map(look_up).collect(),
            None => everything(offsets, options, &desk.world).map(|asked| look_up(&asked)).collect(),
        })
    });
    found.await?
}

fn everything(
    offsets: &Offsets,
    options: Options<'_>,
    world: &World,
) -> impl Iterator<Item = OffsetFetchRequestTopics> {
    offsets.listing(world).filter(move |(name, _)| options.permit.topic(name).is_ok()).filter_map(
        move |(name, partitions)| {
            let asked = OffsetFetchRequestTopics::default().with_partition_indexes(partitions);
            Some(if options.by_id {
                asked.with_topic_id(world.topic(name)?.id)
            } else {
                asked.with_name(TopicName(text(name)))
            })
        },
    )
}

fn look_up(
    offsets: &Offsets,
    asked: &OffsetFetchRequestTopics,
    options: Options<'_>,
    world: &World,
) -> OffsetFetchResponseTopics {
    let name = match options.by_id {
        true => options.permit.find(&world.topics, &TopicKey::Id(asked.topic_id)).map(|topic| &topic.name),
        false => options.permit.topic(&asked.name).map(|()| &asked.name.0),
    };
    topic(asked, |index| {
        let found = offsets.get((name?, index), options.require_stable, world)?;
        Ok(found.filter(|found| !options.by_id || found.topic == asked.topic_id))
    })
}

fn topic<'a>(
    asked: &OffsetFetchRequestTopics,
    find: impl Fn(i32) -> Result<Option<&'a Committed>, ResponseError>,
) -> OffsetFetchResponseTopics {
    let partitions = asked.partition_indexes.iter().map(|&index| {
        let partition = OffsetFetchResponsePartitions::default().with_partition_index(index);
        match find(index) {
            Ok(Some(found)) => partition
                .with_committed_offset(found.offset)
                .with_committed_leader_epoch(found.leader_epoch)
                .with_metadata(Some(found.metadata.clone())),
            none => partition.with_committed_offset(NO_OFFSET).with_error_code(code(none)),
        }
    });
    let named = OffsetFetchResponseTopics::default().with_name(asked.name.clone()).with_topic_id(asked.topic_id);
    named.with_partitions(partitions.collect())
}
