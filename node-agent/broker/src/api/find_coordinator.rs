//! FindCoordinator, v0-6.
//!
//! The reply waits briefly for a running election. Share groups are refused, with the cause.

use ballast_control::GroupId;
use ballast_control::catalog::Catalog;
use ballast_control::settings::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use kafka_protocol::ResponseError::{CoordinatorNotAvailable, InvalidRequest};
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use super::Asked;
use crate::Broker;
use crate::connection::Output;
use crate::error::{Failure, Hangup};
use crate::ledger::partition_of;
use crate::listener::Listener;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: FindCoordinatorRequest = call.decode(body)?;
    let keys = if call.version >= 4 { request.coordinator_keys } else { vec![request.key] };
    let catalog = broker.host.catalog();
    let partition = |key: &str| match request.key_type {
        GROUP => Ok(permit.group(key).and_then(|()| partition_of(&catalog, OFFSETS_TOPIC, key))?),
        TRANSACTION => {
            Ok(permit.transactional_id(key).and_then(|()| partition_of(&catalog, TRANSACTIONS_TOPIC, key))?)
        }
        _ => Err(Failure::new(InvalidRequest, "Ballast has coordinators for consumer groups and transactions only")),
    };
    broker.leaders.await_elections(keys.iter().flat_map(|key| partition(key)).collect()).await;

    let mut found = keys.into_iter().map(|key| {
        let coordinator =
            partition(&key).and_then(|partition| leader(broker, permit.client.listener, &catalog, partition));
        coordinator.unwrap_or_else(nobody).with_key(key)
    });
    let response = FindCoordinatorResponse::default();
    call.reply(&match (call.version < 4).then(|| found.next()).flatten() {
        None => response.with_coordinators(found.collect()),
        Some(only) => response
            .with_error_code(only.error_code)
            .with_error_message(only.error_message)
            .with_node_id(only.node_id)
            .with_host(only.host)
            .with_port(only.port),
    })
}

fn leader(broker: &Broker, listener: Listener, catalog: &Catalog, partition: GroupId) -> Result<Coordinator, Failure> {
    let node = broker.leaders.of(partition).ok().and_then(|leader| catalog.node(leader.node));
    let node = node.and_then(|node| listener.address(node)).ok_or(CoordinatorNotAvailable)?;
    Ok(Coordinator::default().with_node_id(node.id).with_host(node.host).with_port(node.port).with_error_message(None))
}

fn nobody(failure: Failure) -> Coordinator {
    let nobody = Coordinator::default().with_node_id((-1).into()).with_port(-1);
    nobody.with_error_code(failure.code.code()).with_error_message(failure.cause.map(Into::into))
}
