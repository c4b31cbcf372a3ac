//! InitProducerId, v0-5.
//!
//! Producer ids are random. As in Kafka, an idempotent producer that asks again gets a new id; clients raise the epoch
//! of an id by themselves. The abort of an open transaction is awaited, where Kafka has the client ask again.

use kafka_protocol::ResponseError::{self, InvalidRequest, InvalidTransactionTimeout};
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::error_code;
use crate::Broker;
use crate::access::Permit;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::partition::Identity;
use crate::transactions::{ask, new_producer_id};

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let result = init(broker, permit, &call.decode(body)?).await;
    let Identity { id, epoch } = result.unwrap_or(Identity::NONE);
    let response = InitProducerIdResponse::default().with_producer_id(id.into()).with_producer_epoch(epoch);
    call.reply(&response.with_error_code(error_code(&result, call.version >= 4)))
}

async fn init(broker: &Broker, permit: Permit<'_>, request: &InitProducerIdRequest) -> Result<Identity, ResponseError> {
    request.transactional_id.as_ref().map_or_else(|| permit.some_topic(), |id| permit.transactional_id(id))?;
    let claimed = match (Identity { id: request.producer_id.0, epoch: request.producer_epoch }) {
        Identity::NONE => None,
        Identity { id: -1, .. } | Identity { epoch: -1, .. } => return Err(InvalidRequest),
        claimed => Some(claimed),
    };
    let Some(id) = &request.transactional_id else { return Ok(Identity { id: new_producer_id(), epoch: 0 }) };
    let timeout_ms = request.transaction_timeout_ms;
    if !id.is_empty() && !(1..=broker.host.catalog().broker_setting("transaction.max.timeout.ms")).contains(&timeout_ms)
    {
        return Err(InvalidTransactionTimeout);
    }
    ask(broker, id, |coordinator, context| coordinator.init(id, claimed, timeout_ms, context)).await
}
