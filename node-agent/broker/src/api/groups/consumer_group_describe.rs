//! ConsumerGroupDescribe, v0-1.
//!
//! A group that is named twice is described once.

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::{answer_each, bounded_reply, operations};
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::groups::{Desk, Group};

pub(super) async fn answer(Asked { broker, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: ConsumerGroupDescribeRequest = call.decode(body)?;
    let groups = answer_each(request.group_ids, Clone::clone, |name| async move {
        let described = async {
            let desk = Desk::of_named(broker, &name).await?;
            desk.read(|coordinator| Group::describe_consumer(coordinator.group(&name), &name, &desk.world)).await?
        };
        let group = match described.await {
            Ok(group) => group.with_authorized_operations(operations(request.include_authorized_operations)),
            Err(failure) => DescribedGroup::default()
                .with_error_code(failure.code.code())
                .with_error_message(failure.cause.map(Into::into)),
        };
        group.with_group_id(name)
    });
    bounded_reply(call, &ConsumerGroupDescribeResponse::default().with_groups(groups.await))
}
