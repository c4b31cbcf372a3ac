//! DescribeTransactions, v0. A prepared transaction lists all its partitions, also those that have their marker.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::TransactionalIdNotFound;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse, TopicName};

use crate::access::Permit;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::topics::Topics;
use crate::transactions::{Transaction, look};

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let (request, topics): (DescribeTransactionsRequest, _) = (call.decode(body)?, broker.topics()?);
    let mut response = DescribeTransactionsResponse::default();
    for id in request.transactional_ids.into_iter().collect::<BTreeSet<_>>() {
        let found = async {
            permit.transactional_id(&id)?;
            look(broker, &id).await?.ok_or(TransactionalIdNotFound)
        };
        let state = match found.await {
            Ok(transaction) => describe(&transaction, &topics, permit),
            Err(error) => TransactionState::default().with_error_code(error.code()),
        };
        response.transaction_states.push(state.with_transactional_id(id));
    }
    call.reply(&response)
}

fn describe(transaction: &Transaction, topics: &Topics, permit: Permit<'_>) -> TransactionState {
    let partitions: Vec<_> = transaction.partitions.iter().collect();
    let by_topic = partitions.chunk_by(|one, other| one.owner == other.owner).filter_map(|partitions| {
        let name = TopicName(topics.of_owner(partitions[0].owner)?.name.clone());
        permit.topic(&name).ok()?;
        let indexes = partitions.iter().map(|partition| partition.index as i32);
        Some(TopicData::default().with_topic(name).with_partitions(indexes.collect()))
    });
    TransactionState::default()
        .with_transaction_state(transaction.phase.name().into())
        .with_transaction_timeout_ms(transaction.timeout_ms)
        .with_transaction_start_time_ms(transaction.started)
        .with_producer_id(transaction.producer.id.into())
        .with_producer_epoch(transaction.producer.epoch)
        .with_topics(by_topic.collect())
}
