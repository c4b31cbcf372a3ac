//! ListPartitionReassignments, v0. It lists the balancer's moves too.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::catalog::Group;
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, TopicName};

use crate::api::Asked;
use crate::api::metadata::broker_id;
use crate::connection::Output;
use crate::error::Hangup;

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: ListPartitionReassignmentsRequest = call.decode(body)?;
    if let Err(denial) = permit.cluster() {
        let refusal = ListPartitionReassignmentsResponse::default().with_error_code(denial.code());
        return call.reply(&refusal.with_error_message(Some(denial.to_string().into())));
    }
    let asked: Option<BTreeSet<_>> = request.topics.as_ref().map(|topics| {
        topics.iter().flat_map(|it| it.partition_indexes.iter().map(move |&index| (&it.name.0, index))).collect()
    });
    let known = broker.topics()?;
    let mut moving = BTreeMap::<_, Vec<_>>::new();
    for group in known.catalog.groups().filter(|group| group.is_reassigning()) {
        if let Some(topic) = known.of_owner(group.id.owner)
            && permit.topic(&topic.name).is_ok()
            && asked.as_ref().is_none_or(|asked| asked.contains(&(&topic.name, group.id.index as i32)))
        {
            moving.entry(TopicName(topic.name.clone())).or_default().push(describe(group));
        }
    }
    let topics = (moving.into_iter())
        .map(|(name, partitions)| OngoingTopicReassignment::default().with_name(name).with_partitions(partitions));
    call.reply(&ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics.collect()))
}

fn describe(group: &Group) -> OngoingPartitionReassignment {
    let replicas = group.replicas.iter().copied().chain(group.leaving());
    OngoingPartitionReassignment::default()
        .with_partition_index(group.id.index as i32)
        .with_replicas(replicas.map(|node| broker_id(&node)).collect())
        .with_adding_replicas(group.joining().map(|node| broker_id(&node)).collect())
        .with_removing_replicas(group.leaving().map(|node| broker_id(&node)).collect())
}
