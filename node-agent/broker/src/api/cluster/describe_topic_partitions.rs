//! DescribeTopicPartitions, v0: Metadata's topics in pages, by name.
//!
//! The lists of eligible leaders are empty, since an election compares the replicas' logs.

use std::collections::BTreeSet;

use ballast_control::GroupId;
use ballast_control::access::Object;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as Partition, DescribeTopicPartitionsResponseTopic as Described,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName};

use crate::access::Permit;
use crate::api::Asked;
use crate::api::metadata::{describe_partition, unknown};
use crate::connection::Output;
use crate::error::Hangup;
use crate::topics::{TopicKey, Topics};

/// Kafka's `max.request.partition.size.limit`.
const MAX_PAGE_PARTITIONS: i32 = 2000;

#[derive(Default)]
struct Page {
    /// Each still without its partitions.
    topics: Vec<(Described, Vec<GroupId>)>,
    next: Option<Cursor>,
}

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let known = broker.topics()?;
    let Page { topics, next } = page(&known, permit, &call.decode(body)?);
    broker.leaders.await_elections(topics.iter().flat_map(|(_, groups)| groups).copied().collect()).await;
    let describe = |group| {
        let found = describe_partition(broker, permit.client.listener, &known.catalog, group);
        Partition::default()
            .with_partition_index(found.partition_index)
            .with_leader_id(found.leader_id)
            .with_leader_epoch(found.leader_epoch)
            .with_replica_nodes(found.replica_nodes)
            .with_isr_nodes(found.isr_nodes)
            .with_offline_replicas(found.offline_replicas)
            .with_eligible_leader_replicas(Some(Vec::new()))
            .with_last_known_elr(Some(Vec::new()))
    };
    let topics =
        topics.into_iter().map(|(topic, groups)| topic.with_partitions(groups.into_iter().map(describe).collect()));
    call.reply(&DescribeTopicPartitionsResponse::default().with_topics(topics.collect()).with_next_cursor(next))
}

fn page(known: &Topics, permit: Permit<'_>, request: &DescribeTopicPartitionsRequest) -> Page {
    let named = |name: &TopicName| Described::default().with_name(Some(name.clone()));
    let mut names: BTreeSet<_> = request.topics.iter().map(|topic| topic.name.clone()).collect();
    let (first_name, first_index) =
        request.cursor.as_ref().map(|at| (at.topic_name.clone(), at.partition_index)).unwrap_or_default();
    if first_index < 0 || (request.cursor.is_some() && !names.is_empty() && !names.contains(&first_name)) {
        let refuse = |name| (named(name).with_error_code(ResponseError::InvalidRequest.code()), Vec::new());
        return Page { topics: names.iter().map(refuse).collect(), next: None };
    }
    if names.is_empty() {
        names = permit.listing(known).map(|topic| TopicName(topic.name.clone())).collect();
    }

    let mut page = Page::default();
    let mut room = request.response_partition_limit.clamp(1, MAX_PAGE_PARTITIONS) as usize;
    for name in names.iter().skip_while(|name| **name < first_name) {
        let resume_at = |index| Some(Cursor::default().with_topic_name(name.clone()).with_partition_index(index));
        if room == 0 {
            return Page { next: resume_at(0), ..page };
        }
        let (key, described) = (TopicKey::Name(name.0.clone()), named(name));
        let described = described.with_topic_authorized_operations(permit.client.operations(Object::Topic(name)));
        let topic = match permit.find(known, &key) {
            Ok(topic) => topic,
            Err(error) => {
                page.topics.push((described.with_error_code(unknown(&key, error).error_code), Vec::new()));
                continue;
            }
        };
        let mut rest = topic.groups().skip(if *name == first_name { first_index as usize } else { 0 });
        let groups: Vec<_> = rest.by_ref().take(room).collect();
        room -= groups.len();
        page.topics.push((described.with_topic_id(topic.id).with_is_internal(topic.is_internal), groups));
        if let Some(next) = rest.next() {
            return Page { next: resume_at(next.index as i32), ..page };
        }
    }
    page
}
