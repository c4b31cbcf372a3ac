//! Metadata, v0-13.
//!
//! The reply waits briefly for a topic that it creates, and for a running election. It lists the brokers that this node
//! reaches or has just lost, and the in-sync replicas are the voters that are caught up.

use std::collections::HashSet;

use ballast_control::access::{Access, Object};
use ballast_control::catalog::{Catalog, Group};
use ballast_control::{GroupId, NodeId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataResponse, TopicName};

use super::admin::create_on_demand;
use super::{Asked, Call};
use crate::Broker;
use crate::access::Permit;
use crate::connection::Output;
use crate::error::Hangup;
use crate::listener::Listener;
use crate::topics::{Topic, TopicKey, Topics, is_valid_name};
use crate::wire::Reader;

#[derive(Debug, PartialEq)]
struct Request {
    /// `None` asks for all.
    topics: Option<Vec<TopicKey>>,
    allows_creation: bool,
    cluster_operations: bool,
    topic_operations: bool,
}

fn decode(Call { version, .. }: Call, mut body: Reader) -> Result<Request, Hangup> {
    let mut topics = body.structures(|reader| {
        let id = if version >= 10 { reader.uuid()? } else { Default::default() };
        match reader.string()? {
            _ if version >= 12 && !id.is_nil() => Ok(TopicKey::Id(id)),
            Some(name) => Ok(TopicKey::Name(name)),
            None => Err(Hangup::Malformed("a topic has neither name nor id".into())),
        }
    })?;
    if let Some(topics) = &mut topics {
        // Repeats would multiply the reply.
        let mut seen = HashSet::new();
        topics.retain(|key| seen.insert(key.clone()));
    }
    Ok(Request {
        topics: topics.filter(|topics| version > 0 || !topics.is_empty()),
        allows_creation: version < 4 || body.i8()? != 0,
        cluster_operations: (8..=10).contains(&version) && body.i8()? != 0,
        topic_operations: version >= 8 && body.i8()? != 0,
    })
}

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request = decode(call, body)?;
    let client = permit.client;
    let (missing, forbidden): (Vec<_>, Vec<_>) = to_create(&request, &*broker.topics()?, permit)
        .partition(|name| client.may(Access::Write, Object::Topic(name)));
    let forbidden: HashSet<_> = forbidden.into_iter().collect();
    if !missing.is_empty() {
        create_on_demand(broker, missing).await;
    }
    let known = broker.topics()?;
    let find = |key: &TopicKey| match permit.find(&known, key) {
        Err(_) if forbidden.contains(key.name().as_str()) => Err(ResponseError::TopicAuthorizationFailed),
        found => found,
    };
    let topics: Vec<_> = match &request.topics {
        None => permit.listing(&known).map(Ok).collect(),
        Some(keys) => keys.iter().map(|key| find(key).map_err(|error| (key, error))).collect(),
    };
    broker.leaders.await_elections(topics.iter().flatten().flat_map(|topic| topic.groups()).collect()).await;

    let catalog = &known.catalog;
    let topics = topics.into_iter().map(|topic| match topic {
        Ok(topic) if request.topic_operations => describe(broker, client.listener, catalog, topic)
            .with_topic_authorized_operations(client.operations(Object::Topic(&topic.name))),
        Ok(topic) => describe(broker, client.listener, catalog, topic),
        Err((key, error)) => unknown(key, error),
    });
    let mut response = MetadataResponse::default().with_topics(topics.collect());
    response.brokers = broker
        .leaders
        .brokers(catalog)
        .into_iter()
        .filter_map(|node| client.listener.address(node))
        .map(|node| {
            MetadataResponseBroker::default()
                .with_node_id(node.id)
                .with_host(node.host)
                .with_port(node.port)
                .with_rack(node.rack)
        })
        .collect();
    response.cluster_id = catalog.cluster().map(|id| id.to_string().into());
    response.controller_id = controller(broker, response.brokers.iter().map(|node| node.node_id));
    if request.cluster_operations {
        response.cluster_authorized_operations = client.operations(Object::Cluster);
    }
    call.reply(&response)
}

/// This node, unless the client has no address for it. Any node does a controller's work.
pub(super) fn controller(broker: &Broker, listed: impl Iterator<Item = BrokerId>) -> BrokerId {
    listed.min_by_key(|&id| id != broker_id(&broker.host.node())).unwrap_or(BrokerId(-1))
}

fn to_create(request: &Request, known: &Topics, permit: Permit<'_>) -> impl Iterator<Item = String> {
    let is_missing =
        move |key: &&TopicKey| permit.find(known, key).err() == Some(ResponseError::UnknownTopicOrPartition);
    let unknown = request.topics.iter().flatten().filter(|_| request.allows_creation).filter(is_missing);
    let names = unknown.map(|key| key.name().to_string()).filter(|name| is_valid_name(name));
    names.take_while(|_| known.catalog.broker_setting("auto.create.topics.enable"))
}

pub(super) fn broker_id(node: &NodeId) -> BrokerId {
    BrokerId(node.0 as i32)
}

pub(super) fn unknown(key: &TopicKey, error: ResponseError) -> MetadataResponseTopic {
    let (name, error) = match key {
        TopicKey::Name(name) if is_valid_name(name) || error == ResponseError::TopicAuthorizationFailed => {
            (Some(key.name()), error)
        }
        TopicKey::Name(_) => (Some(key.name()), ResponseError::InvalidTopicException),
        TopicKey::Id(_) => (None, error),
    };
    MetadataResponseTopic::default().with_name(name).with_topic_id(key.id()).with_error_code(error.code())
}

fn describe(broker: &Broker, listener: Listener, catalog: &Catalog, topic: &Topic) -> MetadataResponseTopic {
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(topic.name.clone())))
        .with_topic_id(topic.id)
        .with_is_internal(topic.is_internal)
        .with_partitions(topic.groups().map(|group| describe_partition(broker, listener, catalog, group)).collect())
}

pub(super) fn describe_partition(
    broker: &Broker,
    listener: Listener,
    catalog: &Catalog,
    group: GroupId,
) -> MetadataResponsePartition {
    let replicas: Vec<_> = catalog.group(group).into_iter().flat_map(Group::holders).collect();
    let is_up = |node| broker.host.reaches(node) && listener.exposes(catalog, node);
    let partition = MetadataResponsePartition::default()
        .with_partition_index(group.index as i32)
        .with_replica_nodes(replicas.iter().map(broker_id).collect())
        .with_offline_replicas(replicas.iter().filter(|&&node| !is_up(node)).map(broker_id).collect());
    match broker.leaders.of(group) {
        Ok(leader) if listener.exposes(catalog, leader.node) => partition
            .with_leader_id(broker_id(&leader.node))
            .with_leader_epoch(leader.kafka_epoch)
            .with_isr_nodes(leader.in_sync.iter().map(broker_id).collect()),
        unreachable => partition
            .with_error_code(ResponseError::LeaderNotAvailable.code())
            .with_leader_id(BrokerId(-1))
            .with_leader_epoch(unreachable.map_or_else(|vacancy| vacancy.epoch, |leader| leader.kafka_epoch)),
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
    use kafka_protocol::messages::{ApiKey, MetadataRequest};

    use super::super::samples::{handled, versions};
    use super::*;

    #[test]
    fn repeats_are_dropped_and_only_v0_reads_no_topics_as_all() {
        let orders = TopicKey::Name("orders".into());
        for version in versions(ApiKey::Metadata) {
            let asked = |count| {
                let topics = vec![MetadataRequestTopic::default().with_name(Some(orders.name())); count];
                let request = MetadataRequest::default().with_include_topic_authorized_operations(version >= 8);
                handled(&request.with_topics(Some(topics)), version, decode)
            };
            let expected = Request {
                topics: Some(vec![orders.clone()]),
                allows_creation: true,
                cluster_operations: false,
                topic_operations: version >= 8,
            };
            assert_eq!(asked(2), expected);
            assert_eq!(asked(0).topics, (version > 0).then(Vec::new));
        }
    }
}
