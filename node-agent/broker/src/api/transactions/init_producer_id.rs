//! InitProducerId, v0-5, for idempotent producers. One with a transactional id is refused.
//!
//! Ids are random, so nodes need not agree on them. As in Kafka, a producer that asks again gets a new id; clients
//! raise the epoch of an id by themselves.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use crate::api::Call;
use crate::connection::Output;
use crate::error::Hangup;
use crate::wire::Reader;

pub(super) fn answer(call: Call, body: Reader) -> Result<Output, Hangup> {
    let request: InitProducerIdRequest = call.decode(body)?;
    let (code, id, epoch) = if request.transactional_id.is_some() {
        (ResponseError::UnsupportedVersion.code(), -1, -1)
    } else if (request.producer_id.0 == -1) != (request.producer_epoch == -1) {
        (ResponseError::InvalidRequest.code(), -1, -1)
    } else {
        (0, (ballast_control::ids::random() >> 1) as i64, 0)
    };
    call.reply(
        &InitProducerIdResponse::default().with_error_code(code).with_producer_id(id.into()).with_producer_epoch(epoch),
    )
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::TransactionalId;

    use super::*;
    use crate::api::samples::{handled, response};

    #[test]
    fn only_idempotent_producers_get_an_id_and_each_its_own() {
        let [first, second, transactional] = [None, None, Some(TransactionalId("t".into()))].map(|id| {
            let request = InitProducerIdRequest::default().with_transactional_id(id);
            response::<InitProducerIdResponse>(handled(&request, 5, answer), 1, 5)
        });
        assert!(first.producer_id.0 >= 0 && first.producer_id != second.producer_id);
        assert_eq!((first.error_code, transactional.error_code, transactional.producer_id.0), (0, 35, -1));
    }
}
