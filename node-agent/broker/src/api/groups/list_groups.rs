//! ListGroups, v0-5. Each node lists the groups that it coordinates.

use futures::future::try_join_all;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;
use rustc_hash::FxHashSet;

use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::groups::{Coordinator, Desk, text};

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: ListGroupsRequest = call.decode(body)?;
    let (has_state, has_kind) = (filter(&request.states_filter), filter(&request.types_filter));
    let list = |coordinator: &Coordinator| {
        let groups = coordinator.groups().filter(|(_, group)| has_state(group.state()) && has_kind(group.kind()));
        let listed = groups.filter(|(name, _)| permit.group(name).is_ok()).map(|(name, group)| {
            ListedGroup::default()
                .with_group_id(GroupId(text(name)))
                .with_protocol_type(text(group.protocol_type()))
                .with_group_state(group.state().into())
                .with_group_type(group.kind().into())
        });
        listed.collect::<Vec<_>>()
    };
    let listed = async { try_join_all(Desk::all(broker).await?.iter().map(|desk| desk.read(list))).await };
    call.reply(&match listed.await {
        Ok(groups) => ListGroupsResponse::default().with_groups(groups.into_iter().flatten().collect()),
        Err(error) => ListGroupsResponse::default().with_error_code(error.code()),
    })
}

/// Ignores case. An empty one lets all pass.
fn filter(words: &[StrBytes]) -> impl Fn(&str) -> bool {
    let words: FxHashSet<_> = words.iter().map(|word| word.trim().to_ascii_lowercase()).collect();
    move |word| words.is_empty() || words.contains(&word.to_ascii_lowercase())
}
