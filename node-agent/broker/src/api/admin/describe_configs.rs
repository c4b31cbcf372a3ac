//! DescribeConfigs, v1-4.
//!
//! Brokers and groups list only the settings that mean something here, all read-only. There is no documentation.
//! Broker loggers and client metrics are refused, and a resource that is named twice is answered once.

use ballast_control::NodeId;
use ballast_control::catalog::Catalog;
use ballast_control::tls::Gate;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};

use super::entries::{self, Entry};
use super::{check_resource, code_and_message, distinct, invalid, reply_with_list, resource};
use crate::api::Asked;
use crate::connection::Output;
use crate::error::{Failure, Hangup};
use crate::listener::Listener;
use crate::topics::is_valid_name;

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let DescribeConfigsRequest { resources, include_synonyms, .. } = call.decode(body)?;
    let (known, node) = (broker.topics()?, broker.host.node());
    let resources = distinct(resources, |it| (it.resource_type, it.resource_name.clone()));
    let check =
        |(it, _): (DescribeConfigsResource, _)| (check_resource(permit, it.resource_type, &it.resource_name), it);
    let resources: Vec<_> = resources.into_iter().map(check).collect();
    let way_in = (protocol(&broker.gate), permit.client.listener);
    let results = resources.into_iter().map(move |(permitted, resource)| {
        let found = permitted.map_err(Failure::from).and_then(|()| find(&known.catalog, node, way_in, &resource));
        let (code, message) = code_and_message(&found);
        let keys = resource.configuration_keys.unwrap_or_default();
        let is_asked = |entry: &Entry| keys.is_empty() || keys.iter().any(|key| key.as_str() == entry.name);
        let configs = found.into_iter().flatten().filter(is_asked).map(|entry| describe(entry, include_synonyms));
        DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
            .with_configs(configs.collect())
    });
    reply_with_list(call, results).await
}

fn protocol(gate: &Gate) -> &'static str {
    match (gate.needs_login, gate.keys.is_some()) {
        (false, false) => "PLAINTEXT",
        (false, true) => "SSL",
        (true, false) => "SASL_PLAINTEXT",
        (true, true) => "SASL_SSL",
    }
}

fn find(
    catalog: &Catalog,
    me: NodeId,
    (protocol, listener): (&str, Listener),
    resource: &DescribeConfigsResource,
) -> Result<Vec<Entry>, Failure> {
    match (resource.resource_type, resource.resource_name.as_str()) {
        (resource::TOPIC, name) if !is_valid_name(name) => Err(ResponseError::InvalidTopicException.into()),
        (resource::TOPIC, name) => {
            let missing =
                || Failure::new(ResponseError::UnknownTopicOrPartition, format!("the topic {name} does not exist"));
            Ok(entries::of_topic(catalog, catalog.topic(name).ok_or_else(missing)?).collect())
        }
        // The defaults that clients have set for all brokers.
        (resource::BROKER, "") => Ok(Vec::new()),
        (resource::BROKER, name) => {
            let node = catalog.node(me).filter(|_| name.parse() == Ok(me.0));
            let other = || invalid(format!("this is broker {me}, not {name:.100}"));
            let node = node.ok_or_else(other)?;
            let address = listener.address(node).map(|it| format!("{protocol}://{}:{}", it.host, it.port));
            Ok(entries::of_broker(catalog, node, address.unwrap_or_default()))
        }
        (resource::GROUP, "") => Err(invalid("the group's name is empty")),
        (resource::GROUP, _) => Ok(entries::of_group(catalog).collect()),
        (other, _) => Err(invalid(entries::unsupported(other))),
    }
}

fn describe(entry: Entry, with_synonyms: bool) -> DescribeConfigsResourceResult {
    let result = DescribeConfigsResourceResult::default()
        .with_name(entry.name.into())
        .with_value(Some(entry.value().to_owned().into()))
        .with_read_only(entry.is_read_only)
        .with_config_source(entry.source() as i8)
        .with_config_type(entry.type_ as i8)
        .with_documentation(None);
    let synonyms = entry.synonyms.into_iter().filter(|_| with_synonyms).map(|(name, value, source)| {
        DescribeConfigsSynonym::default()
            .with_name(name.into())
            .with_value(Some(value.into()))
            .with_source(source as i8)
    });
    result.with_synonyms(synonyms.collect())
}
