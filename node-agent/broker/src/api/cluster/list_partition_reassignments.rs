//! ListPartitionReassignments, v0. Replicas never move between nodes, so the list is empty.

use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;

pub(super) async fn answer(Asked { call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    call.decode::<ListPartitionReassignmentsRequest>(body)?;
    call.reply(&ListPartitionReassignmentsResponse::default().with_error_message(None))
}
