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
pub(super) const MAX_CHANGES: usize = 10_000;

/// One outcome for each entry. Those that have already failed keep their failure.
pub(super) async fn submit(
    broker: &Broker,
    entries: Vec<Result<Change, Failure>>,
    is_trial: bool,
    timeout_ms: i32,
) -> Vec<Result<Topic, Failure>> {
    let (deadline, before) = (deadline(timeout_ms), broker.host.catalog());
    let decisions = decide(broker, &entries, is_trial, deadline).await;
    let mut outcomes = Vec::with_capacity(entries.len());
    for (entry, decision) in entries.into_iter().zip(decisions) {
        let outcome = async {
            let Record::Topic(topic) = decision? else { return Err(ResponseError::UnknownServerError.into()) };
            if !is_trial && matches!(entry?, Change::Topic(_, TopicChange::Create { .. } | TopicChange::Grow { .. })) {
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

/// The client gives up at its timeout too, and should learn the cause before.
pub(super) fn deadline(timeout_ms: i32) -> Instant {
    let wait = u64::try_from(timeout_ms).ok().filter(|&ms| ms > 0).map(|ms| Duration::from_millis(ms - ms / 10));
    Instant::now() + wait.unwrap_or(DEFAULT_WAIT).min(LONGEST_WAIT)
}

/// The operator's word on each entry that has not failed yet.
pub(super) async fn decide(
    broker: &Broker,
    entries: &[Result<Change, Failure>],
    is_trial: bool,
    deadline: Instant,
) -> Vec<Result<Record, Failure>> {
    if entries.len() > MAX_CHANGES {
        let cause = format!("at most {MAX_CHANGES} topics or partitions a request");
        return vec![Err(Failure::new(ResponseError::PolicyViolation, cause)); entries.len()];
    }
    let changes: Vec<_> = entries.iter().flatten().cloned().collect();
    let answer =
        if changes.is_empty() { Ok(Vec::new()) } else { broker.host.change_catalog(changes, is_trial, deadline).await };
    let mut answer = answer.map(Vec::into_iter);
    let decision = |entry: &Result<Change, Failure>| {
        entry.as_ref().map_err(Failure::clone)?;
        let outcome = answer.as_mut().map_err(|cause| timed_out(&cause.to_string()))?.next();
        outcome.ok_or(ResponseError::UnknownServerError)?.map_err(failure)
    };
    entries.iter().map(decision).collect()
}

async fn await_leaders(broker: &Broker, groups: impl Iterator<Item = GroupId>) {
    let mut changes = broker.host.leader_changes();
    for group in groups {
        while broker.host.leader(group).is_none() && changes.changed().await.is_ok() {}
    }
}

pub(super) fn timed_out(cause: &str) -> Failure {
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
        Ground::Idle => ResponseError::NoReassignmentInProgress,
        Ground::Forbidden | Ground::Full | Ground::BadRange | Ground::Busy => ResponseError::PolicyViolation,
    };
    Failure::new(code, message)
}
