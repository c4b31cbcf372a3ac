//! EndTxn, v0-5. From v5 each end gives the producer its next epoch.
//!
//! A repeat succeeds as soon as the outcome is committed, where Kafka has it wait for the markers.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::error_code;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::partition::Identity;
use crate::transactions::ask;

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: EndTxnRequest = call.decode(body)?;
    let producer = Identity { id: request.producer_id.0, epoch: request.producer_epoch };
    let (id, bumps) = (&request.transactional_id, call.version >= 5);
    let ended = async {
        permit.transactional_id(id)?;
        ask(broker, id, |coordinator, context| {
            coordinator.step(id, context, |transaction| transaction.end(producer, request.committed, bumps, context))
        })
        .await
    };
    let ended = ended.await;
    let next = ended.ok().filter(|_| bumps).unwrap_or(Identity::NONE);
    let response = EndTxnResponse::default().with_producer_id(next.id.into()).with_producer_epoch(next.epoch);
    call.reply(&response.with_error_code(error_code(&ended, call.version >= 2)))
}
