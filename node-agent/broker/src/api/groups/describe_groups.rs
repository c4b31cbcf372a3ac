//! DescribeGroups, v0-6.
//!
//! A group that is named twice is described once.

use kafka_protocol::ResponseError::GroupIdNotFound;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::{answer_each, bounded_reply, operations};
use crate::api::Asked;
use crate::connection::Output;
use crate::error::{Failure, Hangup};
use crate::groups::{Desk, Group};

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: DescribeGroupsRequest = call.decode(body)?;
    let groups = answer_each(request.groups, Clone::clone, |name| async move {
        let described = async {
            Desk::of(broker, permit, &name)
                .await?
                .read(|coordinator| Group::describe_classic(coordinator.group(&name), &name))
                .await?
        };
        let mut group = described.await.unwrap_or_else(|failure| refusal(failure, call.version));
        group.authorized_operations =
            operations(permit, &name, request.include_authorized_operations && group.error_code == 0);
        group.with_group_id(name)
    });
    bounded_reply(call, &DescribeGroupsResponse::default().with_groups(groups.await))
}

/// Before v6, a group that does not exist is merely dead.
fn refusal(Failure { code, cause }: Failure, version: i16) -> DescribedGroup {
    let group = DescribedGroup::default().with_group_state(if code == GroupIdNotFound { "Dead" } else { "" }.into());
    match version {
        ..6 if code == GroupIdNotFound => group,
        ..6 => group.with_error_code(code.code()),
        _ => group.with_error_code(code.code()).with_error_message(cause.map(Into::into)),
    }
}
