//! AlterPartitionReassignments, v0-1.
//!
//! The balancer leaves a partition alone once a client has reassigned it or cancelled its move. The first replica takes
//! over without ElectLeaders. Another replica count for an internal or a declared topic gets POLICY_VIOLATION.

use ballast_control::messages::{Change, PartitionChange};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};

use super::submit::{deadline, decide};
use super::{assigned, code_and_message};
use crate::api::Asked;
use crate::connection::Output;
use crate::error::{Failure, Hangup};
use crate::topics::is_valid_name;

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: AlterPartitionReassignmentsRequest = call.decode(body)?;
    let may_resize = request.allow_replication_factor_change;
    let permitted = permit.cluster().map_err(Failure::from);
    let change = |topic: &str, partition| {
        permitted.clone()?;
        permit.topic(topic)?;
        change(topic, partition, may_resize)
    };
    let changes: Vec<_> = (request.topics.iter())
        .flat_map(|topic| topic.partitions.iter().map(move |partition| change(&topic.name, partition)))
        .collect();
    let mut outcomes = decide(broker, &changes, false, deadline(request.timeout_ms)).await.into_iter();
    let responses = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(outcomes.by_ref()).map(|(partition, outcome)| {
            let (code, message) = code_and_message(&outcome);
            ReassignablePartitionResponse::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReassignableTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    let response = AlterPartitionReassignmentsResponse::default().with_allow_replication_factor_change(may_resize);
    let (code, message) = code_and_message(&permitted);
    call.reply(&response.with_error_code(code).with_error_message(message).with_responses(responses.collect()))
}

fn change(topic: &str, partition: &ReassignablePartition, may_resize: bool) -> Result<Change, Failure> {
    let index = u32::try_from(partition.partition_index).map_err(|_| ResponseError::UnknownTopicOrPartition)?;
    // A long name would be copied for each partition.
    if !is_valid_name(topic) {
        return Err(ResponseError::UnknownTopicOrPartition.into());
    }
    let change = match &partition.replicas {
        Some(brokers) => PartitionChange::Reassign { replicas: assigned(brokers)?, may_resize },
        None => PartitionChange::Cancel,
    };
    Ok(Change::Partition(topic.to_owned(), index, change))
}
