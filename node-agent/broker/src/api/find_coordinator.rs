//! FindCoordinator, v0-6.
//!
//! A consumer with a `group.id` reads its committed offsets before it starts, even if it assigns its own partitions,
//! so each node names itself for every group. Joining and committing are not advertised, and clients report that by
//! name. Any other kind of coordinator is refused with the cause. Older librdkafka uses lz4 only if v0 is advertised.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use super::{Call, NO_TRANSACTIONS};
use crate::Broker;
use crate::connection::Output;
use crate::error::Hangup;
use crate::wire::Reader;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub(super) fn answer(broker: &Broker, call: Call, body: Reader) -> Result<Output, Hangup> {
    let request: FindCoordinatorRequest = call.decode(body)?;
    let refusal = |cause: &'static str| {
        let nobody = Coordinator::default().with_node_id((-1).into()).with_port(-1);
        nobody.with_error_code(ResponseError::UnsupportedVersion.code()).with_error_message(Some(cause.into()))
    };
    let found = match request.key_type {
        GROUP => {
            let catalog = broker.host.catalog();
            let node = catalog.node(broker.host.node()).ok_or(Hangup::NotReady)?;
            Coordinator::default()
                .with_node_id((node.id.0 as i32).into())
                .with_host(node.client_host.clone().into())
                .with_port(node.kafka_port.into())
        }
        TRANSACTION => refusal(NO_TRANSACTIONS),
        _ => refusal("Ballast does not support share groups"),
    };
    let response = FindCoordinatorResponse::default();
    call.reply(&if call.version >= 4 {
        response
            .with_coordinators(request.coordinator_keys.into_iter().map(|key| found.clone().with_key(key)).collect())
    } else {
        response
            .with_error_code(found.error_code)
            .with_error_message(found.error_message)
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port)
    })
}
