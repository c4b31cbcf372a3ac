//! LeaveGroup, v0-5.

use kafka_protocol::ResponseError::UnknownMemberId;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::code;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::groups::{Caller, Desk};

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: LeaveGroupRequest = call.decode(body)?;
    let callers = match call.version {
        ..3 => vec![Caller::new(&request.member_id, &None)],
        _ => request.members.iter().map(|member| Caller::new(&member.member_id, &member.group_instance_id)).collect(),
    };
    let left = async {
        let desk = Desk::of_named(broker, permit, &request.group_id).await?;
        desk.change(&request.group_id, |group, step| Ok(group.leave(&callers, step))).await
    };
    let response = LeaveGroupResponse::default();
    call.reply(&match left.await {
        Ok(outcomes) if call.version >= 3 => {
            let members = request.members.iter().zip(outcomes).map(|(member, outcome)| {
                MemberResponse::default()
                    .with_member_id(member.member_id.clone())
                    .with_group_instance_id(member.group_instance_id.clone())
                    .with_error_code(code(outcome))
            });
            response.with_members(members.collect())
        }
        left => {
            response.with_error_code(code(left.and_then(|mut outcomes| outcomes.pop().unwrap_or(Err(UnknownMemberId)))))
        }
    })
}
