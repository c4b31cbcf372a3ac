//! The requests of consumer groups and their offsets.

mod consumer_group_describe;
mod consumer_group_heartbeat;
mod delete_groups;
mod describe_groups;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_groups;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod sync_group;
mod txn_offset_commit;

use ballast_control::access::Access::{Admin, Read, Write};
use ballast_control::access::Object;
use futures::{StreamExt, stream};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, GroupId};
use rustc_hash::FxHashSet;

use super::{Api, Call, MAX_FRAME_BYTES, Verdict};
use crate::access::{NEEDS, Permit};
use crate::connection::Output;
use crate::error::Hangup;
use crate::groups::Origin;

pub(super) static APIS: &[Api] = &[
    Api::new(ApiKey::OffsetCommit, 2..=10, NEEDS.group(Read).topic(Read), |asked| {
        Box::pin(offset_commit::answer(asked))
    }),
    Api::new(ApiKey::OffsetFetch, 1..=10, NEEDS.group(Read).topic(Read), |asked| Box::pin(offset_fetch::answer(asked))),
    Api::new(ApiKey::JoinGroup, 0..=9, NEEDS.group(Read), |asked| Box::pin(join_group::answer(asked))),
    Api::new(ApiKey::Heartbeat, 0..=4, NEEDS.group(Read), |asked| Box::pin(heartbeat::answer(asked))),
    Api::new(ApiKey::LeaveGroup, 0..=5, NEEDS.group(Read), |asked| Box::pin(leave_group::answer(asked))),
    Api::new(ApiKey::SyncGroup, 0..=5, NEEDS.group(Read), |asked| Box::pin(sync_group::answer(asked))),
    Api::new(ApiKey::DescribeGroups, 0..=6, NEEDS.group(Read), |asked| Box::pin(describe_groups::answer(asked))),
    Api::new(ApiKey::ListGroups, 0..=5, NEEDS.group(Read), |asked| Box::pin(list_groups::answer(asked))),
    Api::new(ApiKey::TxnOffsetCommit, 0..=5, NEEDS.transactional_id(Write).group(Read).topic(Read), |asked| {
        Box::pin(txn_offset_commit::answer(asked))
    }),
    Api::new(ApiKey::DeleteGroups, 0..=2, NEEDS.group(Admin), |asked| Box::pin(delete_groups::answer(asked))),
    Api::new(ApiKey::OffsetDelete, 0..=0, NEEDS.group(Admin).topic(Read), |asked| {
        Box::pin(offset_delete::answer(asked))
    }),
    Api::new(ApiKey::ConsumerGroupHeartbeat, 0..=1, NEEDS.group(Read).topic(Read), |asked| {
        Box::pin(consumer_group_heartbeat::answer(asked))
    }),
    Api::new(ApiKey::ConsumerGroupDescribe, 0..=1, NEEDS.group(Read).topic(Read), |asked| {
        Box::pin(consumer_group_describe::answer(asked))
    }),
];

const GROUPS_AT_ONCE: usize = 1024;

fn operations(permit: Permit<'_>, group: &str, are_wanted: bool) -> i32 {
    if are_wanted { permit.client.operations(Object::Group(group)) } else { i32::MIN }
}

fn code<T>(outcome: Result<T, ResponseError>) -> i16 {
    outcome.err().map_or(0, |error| error.code())
}

fn origin<'a>(client_id: &'a [u8], permit: Permit<'a>, call: Call) -> Origin<'a> {
    let (user, address) = (permit.client.principal.name(), permit.client.address);
    Origin { client_id: str::from_utf8(client_id).unwrap_or_default(), user, address, version: call.version }
}

/// The answers for a request's groups, in its order. They wait side by side, since each takes a round trip to the
/// followers. Repeats are dropped: each could make a small request's reply larger by a whole group.
async fn answer_each<T, F: Future>(
    mut groups: Vec<T>,
    name: fn(&T) -> GroupId,
    answer: impl FnMut(T) -> F,
) -> Vec<F::Output> {
    let mut seen = FxHashSet::default();
    groups.retain(|group| seen.insert(name(group)));
    stream::iter(groups).map(answer).buffered(GROUPS_AT_ONCE).collect().await
}

/// For replies whose parts share their bytes with the groups, and are far larger once encoded.
fn bounded_reply(call: Call, response: &impl Verdict) -> Result<Output, Hangup> {
    match response.compute_size(call.version) {
        Ok(size) if size > MAX_FRAME_BYTES => Err(Hangup::Unencodable(format!("it would have {size} bytes"))),
        _ => call.reply(response),
    }
}
