//! ListConfigResources, v0-1.
//!
//! It lists topics and brokers. Nothing else has settings of its own, so v0, which asks for client metrics, lists none.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};
use kafka_protocol::protocol::StrBytes;

use super::resource::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let ListConfigResourcesRequest { resource_types: kinds, .. } = call.decode(body)?;
    let response = ListConfigResourcesResponse::default();
    if let Err(denial) = permit.cluster() {
        return call.reply(&response.with_error_code(denial.code()));
    }
    if kinds.iter().any(|kind| ![TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP].contains(kind)) {
        return call.reply(&response.with_error_code(ResponseError::UnsupportedVersion.code()));
    }
    let known = broker.topics()?;
    let is_asked = |kind| call.version > 0 && (kinds.is_empty() || kinds.contains(&kind));
    let resource = |kind, name: StrBytes| ConfigResource::default().with_resource_type(kind).with_resource_name(name);
    let mut resources = Vec::new();
    if is_asked(BROKER) {
        resources.extend(known.catalog.nodes().map(|node| resource(BROKER, node.id.to_string().into())));
    }
    if is_asked(TOPIC) {
        resources.extend(permit.listing(&known).map(|topic| resource(TOPIC, topic.name.clone())));
    }
    call.reply(&response.with_config_resources(resources))
}
