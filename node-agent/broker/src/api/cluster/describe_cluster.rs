//! DescribeCluster, v0-2.
//!
//! It lists Metadata's brokers, and calls the other nodes fenced. There are no controller endpoints.

use kafka_protocol::ResponseError::{MismatchedEndpointType, UnsupportedEndpointType};
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use crate::api::Asked;
use crate::api::metadata::{CLUSTER_OPERATIONS, broker_id};
use crate::connection::Output;
use crate::error::Hangup;
use crate::leaders::rack;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub(super) async fn answer(Asked { broker, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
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
    let nodes = catalog.nodes().map(|node| {
        DescribeClusterBroker::default()
            .with_broker_id(broker_id(&node.id))
            .with_host(node.client_host.clone().into())
            .with_port(node.kafka_port.into())
            .with_rack(rack(node).map(|rack| rack.to_owned().into()))
            .with_is_fenced(listed.iter().all(|other| other.id != node.id))
    });
    response.brokers = nodes.filter(|node| request.include_fenced_brokers || !node.is_fenced).collect();
    response.cluster_id = catalog.cluster().unwrap_or_default().to_string().into();
    response.controller_id = broker_id(&broker.host.node());
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    call.reply(&response)
}
