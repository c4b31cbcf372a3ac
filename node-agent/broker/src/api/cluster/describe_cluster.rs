//! DescribeCluster, v0-2.
//!
//! It lists Metadata's brokers, and calls the other nodes fenced. There are no controller endpoints.

use ballast_control::access::Object;
use kafka_protocol::ResponseError::{MismatchedEndpointType, UnsupportedEndpointType};
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use crate::api::Asked;
use crate::api::metadata::controller;
use crate::connection::Output;
use crate::error::Hangup;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: DescribeClusterRequest = call.decode(body)?;
    let mut response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let (error, cause) = match request.endpoint_type {
            CONTROLLERS => (MismatchedEndpointType, "this is a broker, and the cluster has no controllers".to_owned()),
            other => (UnsupportedEndpointType, format!("the endpoint type {other} is not supported")),
        };
        return call.reply(&response.with_error_code(error.code()).with_error_message(Some(cause.into())));
    }
    let catalog = &broker.topics()?.catalog;
    let listed = broker.leaders.brokers(catalog);
    let nodes = catalog.nodes().filter_map(|node| {
        let address = permit.client.listener.address(node)?;
        let described = DescribeClusterBroker::default()
            .with_broker_id(address.id)
            .with_host(address.host)
            .with_port(address.port)
            .with_rack(address.rack);
        Some(described.with_is_fenced(listed.iter().all(|other| other.id != node.id)))
    });
    response.brokers = nodes.filter(|node| request.include_fenced_brokers || !node.is_fenced).collect();
    response.cluster_id = catalog.cluster().unwrap_or_default().to_string().into();
    response.controller_id =
        controller(broker, response.brokers.iter().filter(|node| !node.is_fenced).map(|node| node.broker_id));
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = permit.client.operations(Object::Cluster);
    }
    call.reply(&response)
}
