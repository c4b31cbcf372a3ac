//! AddOffsetsToTxn, v0-4.

use ballast_control::settings::OFFSETS_TOPIC;
use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::{enrol, error_code};
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::ledger::partition_of;
use crate::partition::Identity;

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: AddOffsetsToTxnRequest = call.decode(body)?;
    let producer = Identity { id: request.producer_id.0, epoch: request.producer_epoch };
    let permitted = permit.transactional_id(&request.transactional_id).and(permit.group(&request.group_id));
    let added = match permitted.and(partition_of(&broker.host.catalog(), OFFSETS_TOPIC, &request.group_id)) {
        Ok(partition) => enrol(broker, &request.transactional_id, producer, &[partition]).await,
        Err(error) => Err(error),
    };
    call.reply(&AddOffsetsToTxnResponse::default().with_error_code(error_code(&added, call.version >= 2)))
}
