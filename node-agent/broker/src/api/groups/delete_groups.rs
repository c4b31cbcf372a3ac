//! DeleteGroups, v0-2.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::{answer_each, code};
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::groups::{Desk, Group};

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: DeleteGroupsRequest = call.decode(body)?;
    let results = answer_each(request.groups_names, Clone::clone, |name| async move {
        let outcome = async { Desk::of(broker, permit, &name).await?.change(&name, Group::delete).await }.await;
        DeletableGroupResult::default().with_group_id(name).with_error_code(code(outcome))
    });
    call.reply(&DeleteGroupsResponse::default().with_results(results.await))
}
