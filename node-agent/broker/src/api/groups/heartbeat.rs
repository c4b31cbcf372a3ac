//! Heartbeat, v0-4.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::code;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::groups::{Caller, Desk};

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: HeartbeatRequest = call.decode(body)?;
    let caller = Caller::new(&request.member_id, &request.group_instance_id);
    let outcome = async {
        let desk = Desk::of_named(broker, permit, &request.group_id).await?;
        desk.change(&request.group_id, |group, step| group.heartbeat(caller, request.generation_id, step)).await
    };
    call.reply(&HeartbeatResponse::default().with_error_code(code(outcome.await)))
}
