//! The requests of idempotent and transactional producers.

mod init_producer_id;

use kafka_protocol::messages::ApiKey;

use super::Api;

pub(super) static APIS: &[Api] = &[Api::new(ApiKey::InitProducerId, 0..=5, |asked| {
    Box::pin(async move { init_producer_id::answer(asked.call, asked.body) })
})];
