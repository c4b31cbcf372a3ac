//! JoinGroup, v0-9.

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::origin;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::groups::{Desk, MAX_NAME_BYTES};

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let client_id = body.client_id.clone();
    let request: JoinGroupRequest = call.decode(body)?;
    let joined = async {
        let names = [&request.member_id, &request.protocol_type].into_iter().chain(&request.group_instance_id);
        if names.chain(request.protocols.iter().map(|offer| &offer.name)).any(|name| name.len() > MAX_NAME_BYTES) {
            return Err(InvalidRequest);
        }
        let (desk, origin) =
            (Desk::of_named(broker, permit, &request.group_id).await?, origin(&client_id, permit, call));
        desk.wait(&request.group_id, |group, step| group.join(&request, origin, step)).await
    };
    let mut response = joined.await.unwrap_or_else(|error| {
        let refusal = JoinGroupResponse::default().with_error_code(error.code()).with_protocol_name(None);
        refusal.with_member_id(request.member_id.clone())
    });
    if call.version < 7 {
        response.protocol_name.get_or_insert_default();
    }
    call.reply(&response)
}
