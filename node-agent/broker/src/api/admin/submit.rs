//! Has the operator change topics, and turns its answers into Kafka's errors.

use std::time::Duration;

use ballast_control::GroupId;
use ballast_control::catalog::Topic;
use ballast_control::messages::{Change, Denial, Ground, Record, TopicChange};
use kafka_protocol::ResponseError;
use tokio::time::{Instant, timeout_at};

use crate::Broker;
use crate::error::Failure;

/// For a request with no timeout. Clients give up after 30 s.
const DEFAULT_WAIT: Duration = Duration::from_secs(25);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// The operator decides a request in one go, and holds no election meanwhile.
const MAX_CHANGES: usize = 10_000;

/// One outcome for each entry. Those that have already failed keep their failure.
pub(super) async fn submit(
    broker: &Broker,
    entries: Vec<Result<Change, Failure>>,
    is_trial: bool,
    timeout_ms: i32,
) -> Vec<Result<Topic, Failure>> {
    if entries.len() > MAX_CHANGES {
        let refusal = Failure::new(ResponseError::PolicyViolation, format!("at most {MAX_CHANGES} topics a request"));
        return vec![Err(refusal); entries.len()];
    }
    // The client gives up at its timeout too, and should learn the cause before.
    let wait = u64::try_from(timeout_ms).ok().filter(|&ms| ms > 0).map(|ms| Duration::from_millis(ms - ms / 10));
    let deadline = Instant::now() + wait.unwrap_or(DEFAULT_WAIT).min(LONGEST_WAIT);
    let before = broker.host.catalog();
    let changes: Vec<_> = entries.iter().flatten().cloned().collect();
    let answer =
        if changes.is_empty() { Ok(Vec::new()) } else { broker.host.change_catalog(changes, is_trial, deadline).await };
    let mut answer = answer.map(Vec::into_iter);

    let mut outcomes = Vec::with_capacity(entries.len());
    for entry in entries {
        let outcome = async {
            let change = entry?;
            let outcome = answer.as_mut().map_err(|cause| timed_out(&cause.to_string()))?.next();
            let Record::Topic(topic) = outcome.ok_or(ResponseError::UnknownServerError)?.map_err(failure)? else {
                return Err(ResponseError::UnknownServerError.into());
            };
            if !is_trial && matches!(change, Change::Topic(_, TopicChange::Create { .. } | TopicChange::Grow { .. })) {
                let new = topic.groups().filter(|&group| before.group(group).is_none());
                let late = |_| timed_out("the change is stored, but not every new partition has a leader yet");
                timeout_at(deadline, await_leaders(broker, new)).await.map_err(late)?;
            }
            Ok(topic)
        };
        outcomes.push(outcome.await);
    }
    outcomes
}

async fn await_leaders(broker: &Broker, groups: impl Iterator<Item = GroupId>) {
    let mut changes = broker.host.leader_changes();
    for group in groups {
        while broker.host.leader(group).is_none() && changes.changed().await.is_ok() {}
    }
}

fn timed_out(cause: &str) -> Failure {
    Failure::new(ResponseError::RequestTimedOut, cause)
}

fn failure(Denial { ground, message }: Denial) -> Failure {
    let code = match ground {
        Ground::Exists => ResponseError::TopicAlreadyExists,
        Ground::Missing | Ground::Stale => ResponseError::UnknownTopicOrPartition,
        Ground::BadName => ResponseError::InvalidTopicException,
        Ground::BadPartitions => ResponseError::InvalidPartitions,
        Ground::BadReplicas => ResponseError::InvalidReplicationFactor,
        Ground::BadAssignment => ResponseError::InvalidReplicaAssignment,
        Ground::BadConfig => ResponseError::InvalidConfig,
        Ground::Forbidden | Ground::Full | Ground::BadRange | Ground::Busy => ResponseError::PolicyViolation,
    };
    Failure::new(code, message)
}
