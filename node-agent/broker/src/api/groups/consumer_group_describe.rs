//! ConsumerGroupDescribe, v0-1.
//!
//! A group that is named twice is described once.

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::{answer_each, bounded_reply, operations};
use crate::access::Permit;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::{Failure, Hangup};
use crate::groups::{Desk, Group};

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: ConsumerGroupDescribeRequest = call.decode(body)?;
    let groups = answer_each(request.group_ids, Clone::clone, |name| async move {
        let described = async {
            let desk = Desk::of_named(broker, permit, &name).await?;
            desk.read(|coordinator| Group::describe_consumer(coordinator.group(&name), &name, &desk.world)).await?
        };
        let group = match described.await.and_then(|group| check_topics(group, permit)) {
            Ok(group) => {
                group.with_authorized_operations(operations(permit, &name, request.include_authorized_operations))
            }
            Err(failure) => DescribedGroup::default()
                .with_error_code(failure.code.code())
                .with_error_message(failure.cause.map(Into::into)),
        };
        group.with_group_id(name)
    });
    bounded_reply(call, &ConsumerGroupDescribeResponse::default().with_groups(groups.await))
}

/// A part of an assignment would mislead, so a group is described whole or not at all.
fn check_topics(group: DescribedGroup, permit: Permit<'_>) -> Result<DescribedGroup, Failure> {
    for member in &group.members {
        let assigned = member.assignment.topic_partitions.iter().chain(&member.target_assignment.topic_partitions);
        let mut names = assigned.map(|topic| &topic.topic_name).chain(&member.subscribed_topic_names);
        let denied = |code| Failure::new(code, "the group uses topics that this user may not read");
        names.try_for_each(|name| permit.topic(name)).map_err(denied)?;
    }
    Ok(group)
}
