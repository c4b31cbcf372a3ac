//! CreateTopics, v2-7.
//!
//! Manual assignments are refused. A topic is confirmed once every partition has a leader. A timeout of 0 or less,
//! with which Kafka creates nothing, counts as 25 s.

use ballast_control::catalog::Topic;
use ballast_control::messages::{Change, TopicChange};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, TopicName};

use super::submit::submit;
use super::{code_and_message, distinct, entries, manual_assignment, reply_with_list};
use crate::api::Asked;
use crate::connection::Output;
use crate::error::{Failure, Hangup};
use crate::topics::{Topics, topic_id};

pub(super) async fn answer(Asked { broker, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: CreateTopicsRequest = call.decode(body)?;
    let topics = distinct(request.topics, |topic| topic.name.clone());
    let changes = topics.iter().map(|(topic, once)| once.clone().and_then(|()| change(topic))).collect();
    let outcomes = submit(broker, changes, request.validate_only, request.timeout_ms).await;
    let known = broker.topics()?;
    let results = topics.into_iter().zip(outcomes).map(move |((topic, _), made)| result(&known, topic.name, made));
    reply_with_list(call, results).await
}

fn change(topic: &CreatableTopic) -> Result<Change, Failure> {
    if !topic.assignments.is_empty() {
        return Err(manual_assignment());
    }
    let config = topic.configs.iter().map(|setting| {
        let null = || Failure::new(ResponseError::InvalidConfig, entries::null_value(&setting.name));
        Ok((setting.name.to_string(), setting.value.as_ref().ok_or_else(null)?.to_string()))
    });
    let create = TopicChange::Create {
        partitions: Some(topic.num_partitions).filter(|&count| count != -1),
        replicas: Some(topic.replication_factor).filter(|&count| count != -1),
        config: config.collect::<Result<_, Failure>>()?,
    };
    Ok(Change::Topic(topic.name.to_string(), create))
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
