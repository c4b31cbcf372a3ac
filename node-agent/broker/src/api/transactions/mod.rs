//! The requests of idempotent and transactional producers, and those that look at them.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod describe_producers;
mod describe_transactions;
mod end_txn;
mod init_producer_id;
mod list_transactions;
mod write_txn_markers;

use ballast_control::GroupId;
use ballast_control::access::Access::{Admin, Read, Write};
use kafka_protocol::ResponseError::{self, InvalidProducerEpoch, ProducerFenced};
use kafka_protocol::messages::ApiKey;

use super::Api;
use crate::access::NEEDS;
use crate::partition::Identity;
use crate::{Broker, transactions};

pub(super) static APIS: &[Api] = &[
    Api::new(ApiKey::InitProducerId, 0..=5, NEEDS.transactional_id(Write).topic(Write), |asked| {
        Box::pin(init_producer_id::answer(asked))
    }),
    Api::new(ApiKey::AddPartitionsToTxn, 0..=3, NEEDS.transactional_id(Write).topic(Write), |asked| {
        Box::pin(add_partitions_to_txn::answer(asked))
    }),
    Api::new(ApiKey::AddOffsetsToTxn, 0..=4, NEEDS.transactional_id(Write).group(Read), |asked| {
        Box::pin(add_offsets_to_txn::answer(asked))
    }),
    Api::new(ApiKey::EndTxn, 0..=5, NEEDS.transactional_id(Write), |asked| Box::pin(end_txn::answer(asked))),
    Api::new(ApiKey::WriteTxnMarkers, 1..=2, NEEDS.cluster(Admin).topic(Read), |asked| {
        Box::pin(write_txn_markers::answer(asked))
    }),
    Api::new(ApiKey::DescribeProducers, 0..=0, NEEDS.topic(Read), |asked| Box::pin(describe_producers::answer(asked))),
    Api::new(ApiKey::DescribeTransactions, 0..=0, NEEDS.transactional_id(Read).topic(Read), |asked| {
        Box::pin(describe_transactions::answer(asked))
    }),
    Api::new(ApiKey::ListTransactions, 0..=2, NEEDS.transactional_id(Read), |asked| {
        Box::pin(list_transactions::answer(asked))
    }),
];

/// The code for a client whose version may be older than `ProducerFenced`.
fn error_code<T>(result: &Result<T, ResponseError>, knows_fenced: bool) -> i16 {
    match result {
        Ok(_) => 0,
        Err(ProducerFenced) if !knows_fenced => InvalidProducerEpoch.code(),
        Err(error) => error.code(),
    }
}

async fn enrol(broker: &Broker, id: &str, producer: Identity, partitions: &[GroupId]) -> Result<(), ResponseError> {
    transactions::ask(broker, id, |coordinator, context| {
        coordinator.step(id, context, |transaction| transaction.enrol(producer, partitions, context))
    })
    .await
}
