//! DeleteTopics, v1-6.
//!
//! An internal topic, or one that a user's Topic resource declares, gets POLICY_VIOLATION. A timeout of 0 or less
//! counts as 25 s.

use ballast_control::messages::{Change, TopicChange};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};

use super::submit::submit;
use super::{code_and_message, distinct, invalid};
use crate::access::Permit;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::{Failure, Hangup};
use crate::topics::{TopicKey, Topics, topic_id};

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let mut request: DeleteTopicsRequest = call.decode(body)?;
    let known = broker.topics()?;
    let named = request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    request.topics.extend(named);
    let topics = distinct(request.topics, |topic| (topic.name.clone(), topic.topic_id));
    let changes =
        topics.iter().map(|(topic, once)| once.clone().and_then(|()| change(&known, permit, topic, call.version)));
    let outcomes = submit(broker, changes.collect(), false, request.timeout_ms).await;

    let results = topics.into_iter().zip(outcomes).map(|((asked, _), mut outcome)| {
        if let Err(failure) = &mut outcome
            && failure.code == ResponseError::UnknownTopicOrPartition
            && asked.name.is_none()
        {
            *failure = ResponseError::UnknownTopicId.into();
        }
        if let Err(failure @ Failure { code: ResponseError::PolicyViolation, .. }) = &outcome {
            // Below v5 the reply has no room for the cause.
            tracing::info!(topic = ?asked.name.as_deref(), "refused to delete a topic: {failure}");
        }
        let (code, message) = code_and_message(&outcome);
        let (name, id) = outcome.map_or((asked.name, asked.topic_id), |topic| {
            (Some(TopicKey::Name(topic.name.into()).name()), topic_id(&known.catalog, topic.id))
        });
        DeletableTopicResult::default()
            .with_name(name)
            .with_topic_id(id)
            .with_error_code(code)
            .with_error_message(message)
    });
    call.reply(&DeleteTopicsResponse::default().with_responses(results.collect()))
}

fn change(known: &Topics, permit: Permit<'_>, topic: &DeleteTopicState, version: i16) -> Result<Change, Failure> {
    if !known.catalog.broker_setting::<bool>("delete.topic.enable") {
        let code = if version < 3 { ResponseError::InvalidRequest } else { ResponseError::TopicDeletionDisabled };
        return Err(Failure::new(code, "delete.topic.enable is false"));
    }
    match (&topic.name, topic.topic_id.is_nil()) {
        (Some(name), true) => {
            permit.topic(name)?;
            // The request may wait for an operator while its client gives up, deletes elsewhere and creates anew.
            let meant = known.catalog.topic(name).map(|topic| topic.id);
            Ok(Change::Topic(name.to_string(), TopicChange::Delete(meant)))
        }
        (None, false) => {
            let topic = permit.find(known, &TopicKey::Id(topic.topic_id))?;
            Ok(Change::Topic(topic.name.to_string(), TopicChange::Delete(Some(topic.owner))))
        }
        _ => Err(invalid("a topic needs either a name or an id")),
    }
}

#[cfg(test)]
mod tests {
    use ballast_control::OwnerId;
    use ballast_control::access::{Access, Principal};

    use super::*;
    use crate::access::NEEDS;
    use crate::access::tests::client;
    use crate::topics::tests::orders;

    #[test]
    fn a_deletion_by_name_is_for_the_topic_that_had_it_when_the_request_came() {
        let asked = DeleteTopicState::default().with_name(Some(TopicKey::Name("orders".into()).name()));
        let expected = Change::Topic("orders".into(), TopicChange::Delete(Some(OwnerId(1))));
        let permit = Permit { client: &client(Principal::Anyone), rule: NEEDS.topic(Access::Admin) };
        assert_eq!(change(&orders(1), permit, &asked, 6).ok(), Some(expected));
    }
}
