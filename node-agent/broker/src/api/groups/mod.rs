//! The requests of consumer groups and their offsets.

mod offset_fetch;

use kafka_protocol::messages::ApiKey;

use super::Api;

pub(super) static APIS: &[Api] = &[Api::new(ApiKey::OffsetFetch, 1..=9, |asked| {
    Box::pin(async move { offset_fetch::answer(asked.call, asked.body) })
})];
