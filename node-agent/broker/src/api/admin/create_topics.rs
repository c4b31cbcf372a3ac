//! CreateTopics, v2-7.
//!
//! A topic is confirmed once every partition has a leader. A timeout of 0 or less, with which Kafka creates nothing,
//! counts as 25 s.

use ballast_control::catalog::Topic;
use ballast_control::messages::{Assignment, Change, TopicChange};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, TopicName};

use super::submit::submit;
use super::{assigned, bad_assignment, code_and_message, entries, invalid, permitted, reply_with_list};
use crate::api::Asked;
use crate::connection::Output;
use crate::error::{Failure, Hangup};
use crate::topics::{Topics, topic_id};

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: CreateTopicsRequest = call.decode(body)?;
    let topics = permitted(request.topics, |topic| topic.name.clone(), |topic| permit.topic(&topic.name));
    let changes = topics.iter().map(|(topic, once)| once.clone().and_then(|()| change(topic))).collect();
    let outcomes = submit(broker, changes, request.validate_only, request.timeout_ms).await;
    let known = broker.topics()?;
    let results = topics.into_iter().zip(outcomes).map(move |((topic, _), made)| result(&known, topic.name, made));
    reply_with_list(call, results).await
}

fn change(topic: &CreatableTopic) -> Result<Change, Failure> {
    let assignment = assignment(topic)?;
    let (partitions, replicas) = match assignment.first() {
        None => (topic.num_partitions, topic.replication_factor),
        Some(nodes) => (assignment.len().try_into().unwrap_or(i32::MAX), nodes.len().try_into().unwrap_or(i16::MAX)),
    };
    let config = topic.configs.iter().map(|setting| {
        let null = || Failure::new(ResponseError::InvalidConfig, entries::null_value(&setting.name));
        Ok((setting.name.to_string(), setting.value.as_ref().ok_or_else(null)?.to_string()))
    });
    let create = TopicChange::Create {
        partitions: Some(partitions).filter(|&count| count != -1),
        replicas: Some(replicas).filter(|&count| count != -1),
        config: config.collect::<Result<_, Failure>>()?,
        assignment,
    };
    Ok(Change::Topic(topic.name.to_string(), create))
}

fn assignment(topic: &CreatableTopic) -> Result<Assignment, Failure> {
    if !topic.assignments.is_empty() && (topic.num_partitions, topic.replication_factor) != (-1, -1) {
        return Err(invalid("with a manual assignment, the partition count and the replication factor must be -1"));
    }
    let mut partitions = Vec::from_iter(&topic.assignments);
    partitions.sort_by_key(|partition| partition.partition_index);
    if !partitions.iter().zip(0..).all(|(partition, index)| partition.partition_index == index) {
        return Err(bad_assignment("must number its partitions from 0, with no gap or repeat"));
    }
    partitions.iter().map(|partition| assigned(&partition.broker_ids)).collect()
}

fn result(known: &Topics, name: TopicName, made: Result<Topic, Failure>) -> CreatableTopicResult {
    let (code, message) = code_and_message(&made);
    let result = CreatableTopicResult::default().with_name(name).with_error_code(code).with_error_message(message);
    let Ok(topic) = made else { return result };
    let configs = entries::of_topic(&known.catalog, &topic).map(|entry| {
        CreatableTopicConfigs::default()
            .with_name(entry.name.into())
            .with_value(Some(entry.value().to_owned().into()))
            .with_read_only(entry.is_read_only)
            .with_config_source(entry.source() as i8)
    });
    result
        .with_topic_id(topic_id(&known.catalog, topic.id))
        .with_num_partitions(topic.partitions as i32)
        .with_replication_factor(topic.replication.replicas.into())
        .with_configs(Some(configs.collect()))
}
