//! SyncGroup, v0-5.

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::groups::Desk;

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: SyncGroupRequest = call.decode(body)?;
    let name = &request.group_id;
    let synced = async {
        Desk::of_named(broker, permit, name).await?.wait(name, |group, step| group.sync(&request, step)).await
    };
    call.reply(&synced.await.unwrap_or_else(|error| SyncGroupResponse::default().with_error_code(error.code())))
}
