//! The requests that create, change, move and delete topics, and those about settings.
//!
//! Any node takes them. It checks their form, and the operator decides the rest.

mod alter_configs;
mod alter_partition_reassignments;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod demands;
mod describe_configs;
mod elect_leaders;
mod entries;
mod incremental_alter_configs;
mod list_config_resources;
mod submit;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use ballast_control::NodeId;
use ballast_control::access::Access::{Admin, Read};
use bytes::BufMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, BrokerId};
use kafka_protocol::protocol::StrBytes;

pub(crate) use self::demands::Demands;
pub(super) use self::demands::create_on_demand;
use super::{Api, Call, Verdict};
use crate::access::{NEEDS, Permit};
use crate::connection::Output;
use crate::error::{Failure, Hangup};
use crate::wire::Layout;

pub(super) static APIS: &[Api] = &[
    Api::new(ApiKey::CreateTopics, 2..=7, NEEDS.topic(Admin), |asked| Box::pin(create_topics::answer(asked))),
    Api::new(ApiKey::DeleteTopics, 1..=6, NEEDS.topic(Admin), |asked| Box::pin(delete_topics::answer(asked))),
    Api::new(ApiKey::CreatePartitions, 0..=3, NEEDS.topic(Admin), |asked| Box::pin(create_partitions::answer(asked))),
    Api::new(ApiKey::DescribeConfigs, 1..=4, NEEDS.topic(Read).group(Read).cluster(Read), |asked| {
        Box::pin(describe_configs::answer(asked))
    }),
    Api::new(ApiKey::AlterConfigs, 0..=2, NEEDS.topic(Admin).group(Admin).cluster(Admin), |asked| {
        Box::pin(alter_configs::answer(asked))
    }),
    Api::new(ApiKey::IncrementalAlterConfigs, 0..=1, NEEDS.topic(Admin).group(Admin).cluster(Admin), |asked| {
        Box::pin(incremental_alter_configs::answer(asked))
    }),
    Api::new(ApiKey::ElectLeaders, 0..=2, NEEDS.cluster(Admin).topic(Read), |asked| {
        Box::pin(elect_leaders::answer(asked))
    }),
    Api::new(ApiKey::AlterPartitionReassignments, 0..=1, NEEDS.cluster(Admin).topic(Read), |asked| {
        Box::pin(alter_partition_reassignments::answer(asked))
    }),
    Api::new(ApiKey::ListConfigResources, 0..=1, NEEDS.cluster(Read).topic(Read), |asked| {
        Box::pin(list_config_resources::answer(asked))
    }),
];

/// Kafka's numbers for what has settings.
mod resource {
    pub(super) const TOPIC: i8 = 2;
    pub(super) const BROKER: i8 = 4;
    pub(super) const BROKER_LOGGER: i8 = 8;
    pub(super) const CLIENT_METRICS: i8 = 16;
    pub(super) const GROUP: i8 = 32;
}

/// The first item for each key, with a failure if there are more.
fn distinct<T, K: Eq + Hash>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, Result<(), Failure>)> {
    let (mut places, mut firsts) = (HashMap::new(), Vec::new());
    for item in items {
        match places.entry(key(&item)) {
            Entry::Vacant(place) => {
                place.insert(firsts.len());
                firsts.push((item, Ok(())));
            }
            Entry::Occupied(place) => firsts[*place.get()].1 = Err(invalid("the request names it twice")),
        }
    }
    firsts
}

/// Like [`distinct`], with a failure also for each item that the client may not touch.
fn permitted<T, K: Eq + Hash>(
    items: Vec<T>,
    key: impl Fn(&T) -> K,
    check: impl Fn(&T) -> Result<(), ResponseError>,
) -> Vec<(T, Result<(), Failure>)> {
    let mut items = distinct(items, key);
    for (item, outcome) in &mut items {
        if let Err(denial) = check(item) {
            *outcome = Err(denial.into());
        }
    }
    items
}

/// Settings belong to a topic, to a group, or else to the cluster.
fn check_resource(permit: Permit<'_>, kind: i8, name: &str) -> Result<(), ResponseError> {
    match kind {
        resource::TOPIC => permit.topic(name),
        resource::GROUP => permit.group(name),
        _ => permit.cluster(),
    }
}

fn invalid(cause: impl Into<String>) -> Failure {
    Failure::new(ResponseError::InvalidRequest, cause)
}

fn bad_assignment(cause: &str) -> Failure {
    Failure::new(ResponseError::InvalidReplicaAssignment, format!("the manual assignment {cause}"))
}

/// The nodes that a manual assignment gives one partition.
fn assigned(brokers: &[BrokerId]) -> Result<Vec<NodeId>, Failure> {
    if brokers.is_empty() {
        return Err(bad_assignment("gives a partition no broker"));
    }
    let node = |id: &BrokerId| u32::try_from(id.0).map(NodeId).map_err(|_| bad_assignment("has a negative broker id"));
    brokers.iter().map(node).collect()
}

fn code_and_message<T>(outcome: &Result<T, Failure>) -> (i16, Option<StrBytes>) {
    outcome.as_ref().err().map_or((0, None), |failure| (failure.code.code(), Some(failure.to_string().into())))
}

/// A reply of a throttle time and a list. Thousands of topics have a million settings, so each result is made only
/// when it is written, and off the network's thread.
async fn reply_with_list<T: Verdict>(
    call: Call,
    results: impl ExactSizeIterator<Item = T> + Send + 'static,
) -> Result<Output, Hangup> {
    let layout = Layout { flexible: call.is_flexible() };
    let write = move |output: &mut Output| {
        output.bytes.put_i32(0);
        layout.put_length(&mut output.bytes, Some(results.len()));
        for result in results {
            output.has_error |= result.has_error();
            result.encode(&mut output.bytes, call.version).map_err(|error| Hangup::Unencodable(error.to_string()))?;
        }
        layout.put_tags(&mut output.bytes, &[]);
        Ok(())
    };
    tokio::task::spawn_blocking(move || call.frame(write)).await.map_err(std::io::Error::other)?
}
