//! ElectLeaders, v0-2.
//!
//! The reply waits until the preferred replica leads. An unclean election is never held, since it would lose
//! acknowledged records: a partition with no leader gets ELIGIBLE_LEADERS_NOT_AVAILABLE.

use std::collections::BTreeMap;

use ballast_control::messages::{Change, PartitionChange};
use ballast_control::{GroupId, NodeId};
use kafka_protocol::ResponseError::{self, ElectionNotNeeded};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};
use tokio::time::{Instant, timeout_at};

use super::submit::{MAX_CHANGES, deadline, decide, timed_out};
use super::{code_and_message, invalid};
use crate::Broker;
use crate::access::Permit;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::{Failure, Hangup};
use crate::topics::{TopicKey, Topics};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

/// A partition, and the node that is to take it over.
struct Election {
    topic: TopicName,
    index: i32,
    outcome: Result<(GroupId, NodeId), Failure>,
}

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: ElectLeadersRequest = call.decode(body)?;
    let (known, deadline) = (broker.topics()?, deadline(request.timeout_ms));
    let refusal = match (permit.cluster(), request.election_type) {
        (Err(denial), _) => Some(denial.into()),
        (_, PREFERRED | UNCLEAN) => None,
        (_, other) => Some(invalid(format!("there is no election type {other}"))),
    };
    let asked: Vec<(TopicName, Vec<i32>)> = match &request.topic_partitions {
        Some(topics) => topics.iter().map(|topic| (topic.topic.clone(), topic.partitions.clone())).collect(),
        None if refusal.is_some() => Vec::new(),
        None => {
            permit.listing(&known).map(|it| (TopicName(it.name.clone()), (0..it.partitions as i32).collect())).collect()
        }
    };
    let mut elections = Vec::new();
    for (topic, indexes) in asked {
        for index in indexes {
            let outcome = match &refusal {
                None => heir(broker, permit, &known, &topic, index, request.election_type),
                Some(refusal) => Err(refusal.clone()),
            };
            // As in Kafka, a request for all partitions is told only of those that needed one.
            if request.topic_partitions.is_some() || outcome != Err(ElectionNotNeeded.into()) {
                elections.push(Election { topic: topic.clone(), index, outcome });
            }
        }
    }
    for elections in elections.chunks_mut(MAX_CHANGES) {
        hold(broker, elections, deadline).await;
    }

    let mut results = BTreeMap::<_, Vec<_>>::new();
    for Election { topic, index, outcome } in elections {
        let (code, message) = code_and_message(&outcome);
        let result = PartitionResult::default().with_partition_id(index).with_error_code(code);
        results.entry(topic).or_default().push(result.with_error_message(message));
    }
    let results = (results.into_iter())
        .map(|(topic, results)| ReplicaElectionResult::default().with_topic(topic).with_partition_result(results));
    // Version 0 has no room for this code.
    let code = refusal.filter(|_| call.version > 0).map_or(0, |refusal| refusal.code.code());
    call.reply(&ElectLeadersResponse::default().with_error_code(code).with_replica_election_results(results.collect()))
}

fn heir(
    broker: &Broker,
    permit: Permit<'_>,
    known: &Topics,
    topic: &TopicName,
    index: i32,
    kind: i8,
) -> Result<(GroupId, NodeId), Failure> {
    let (_, group) = permit.partition(known, &TopicKey::Name(topic.0.clone()), index)?;
    let preferred = known.catalog.group(group).and_then(|group| group.replicas.first().copied());
    match (kind, broker.host.leader(group), preferred) {
        (PREFERRED, Some(leader), Some(node)) if leader.node == node => Err(ElectionNotNeeded.into()),
        (PREFERRED, Some(leader), Some(node)) if leader.in_sync.contains(&node) => Ok((group, node)),
        (PREFERRED, ..) => Err(ResponseError::PreferredLeaderNotAvailable.into()),
        (_, Some(_), _) => Err(ElectionNotNeeded.into()),
        (_, None, _) => Err(Failure::new(
            ResponseError::EligibleLeadersNotAvailable,
            "unclean elections are not supported, since they would lose acknowledged records",
        )),
    }
}

async fn hold(broker: &Broker, elections: &mut [Election], deadline: Instant) {
    let change = |it: &Election| Change::Partition(it.topic.to_string(), it.index as u32, PartitionChange::Elect);
    let changes: Vec<_> = elections.iter().map(|it| it.outcome.clone().map(|_| change(it))).collect();
    let decisions = decide(broker, &changes, false, deadline).await;
    let mut leaders = broker.host.leader_changes();
    for (election, decision) in elections.iter_mut().zip(decisions) {
        election.outcome = decision.and(election.outcome.clone());
        let Ok((group, heir)) = election.outcome else { continue };
        let leads = || broker.host.leader(group).is_some_and(|leader| leader.node == heir);
        let takeover = async { while !leads() && leaders.changed().await.is_ok() {} };
        if timeout_at(deadline, takeover).await.is_err() {
            election.outcome = Err(timed_out("the preferred replica has not taken over yet"));
        }
    }
}
