//! CreatePartitions, v0-3.
//!
//! An internal topic, or one that a user's Topic resource declares, gets POLICY_VIOLATION. A timeout of 0 or less
//! counts as 25 s, and an empty list of assignments as none.

use ballast_control::messages::{Change, TopicChange};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::submit::submit;
use super::{assigned, code_and_message, permitted};
use crate::api::Asked;
use crate::connection::Output;
use crate::error::{Failure, Hangup};

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: CreatePartitionsRequest = call.decode(body)?;
    let topics = permitted(request.topics, |topic| topic.name.clone(), |topic| permit.topic(&topic.name));
    let changes = topics.iter().map(|(topic, once)| once.clone().and_then(|()| change(topic))).collect();
    let outcomes = submit(broker, changes, request.validate_only, request.timeout_ms).await;
    let results = topics.into_iter().zip(outcomes).map(|((topic, _), outcome)| {
        let (code, message) = code_and_message(&outcome);
        CreatePartitionsTopicResult::default().with_name(topic.name).with_error_code(code).with_error_message(message)
    });
    call.reply(&CreatePartitionsResponse::default().with_results(results.collect()))
}

fn change(topic: &CreatePartitionsTopic) -> Result<Change, Failure> {
    let assignment = topic.assignments.iter().flatten().map(|partition| assigned(&partition.broker_ids));
    let assignment = assignment.collect::<Result<_, _>>()?;
    Ok(Change::Topic(topic.name.to_string(), TopicChange::Grow { partitions: topic.count, assignment }))
}
