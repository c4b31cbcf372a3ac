//! ConsumerGroupHeartbeat, v0-1.

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::origin;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::groups::{Desk, check_heartbeat};

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let client_id = body.client_id.clone();
    let request: ConsumerGroupHeartbeatRequest = call.decode(body)?;
    let outcome = async {
        permit.group(&request.group_id)?;
        request.subscribed_topic_names.iter().flatten().try_for_each(|name| permit.topic(name))?;
        check_heartbeat(&request, call.version)?;
        let (desk, origin) = (Desk::of(broker, permit, &request.group_id).await?, origin(&client_id, permit, call));
        desk.change(&request.group_id, |group, step| group.consumer_heartbeat(&request, origin, step)).await
    };
    call.reply(&outcome.await.unwrap_or_else(|failure| {
        let refusal = ConsumerGroupHeartbeatResponse::default().with_error_code(failure.code.code());
        refusal.with_error_message(failure.cause.map(Into::into))
    }))
}
