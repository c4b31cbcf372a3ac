//! ListTransactions, v0-2: those that this node coordinates.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{self, InvalidRegularExpression};
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse, TransactionalId};
use regex::{Regex, RegexBuilder};

use crate::access::Permit;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::transactions::survey;
use crate::{Broker, wall_clock};

/// All that Kafka knows. No transaction here is ever in the last two.
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];
const MAX_PATTERN_BYTES: usize = 4096;
const MAX_COMPILED_BYTES: usize = 1 << 20;

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: ListTransactionsRequest = call.decode(body)?;
    let unknown = request.state_filters.iter().filter(|name| !STATES.contains(&name.as_str()));
    let response = ListTransactionsResponse::default().with_unknown_state_filters(unknown.cloned().collect());
    call.reply(&match list(broker, permit, &request).await {
        Ok(states) => response.with_transaction_states(states),
        // Clients ask every node, so they would not know where else to go.
        Err(ResponseError::NotCoordinator) => response.with_error_code(ResponseError::CoordinatorLoadInProgress.code()),
        Err(error) => response.with_error_code(error.code()),
    })
}

async fn list(
    broker: &Broker,
    permit: Permit<'_>,
    request: &ListTransactionsRequest,
) -> Result<Vec<TransactionState>, ResponseError> {
    let pattern = request.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
    let pattern = pattern.map(|pattern| whole_match(pattern).ok_or(InvalidRegularExpression)).transpose()?;
    let states: BTreeSet<_> = request.state_filters.iter().map(|name| name.as_str()).collect();
    let producers: BTreeSet<_> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let now = wall_clock();
    survey(broker, |id, transaction| {
        let is_wanted = (states.is_empty() || states.contains(transaction.phase.name()))
            && (producers.is_empty() || producers.contains(&transaction.producer.id))
            && (request.duration_filter < 0 || now - transaction.started > request.duration_filter)
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(id))
            && permit.transactional_id(id).is_ok();
        is_wanted.then(|| {
            TransactionState::default()
                .with_transactional_id(TransactionalId(id.to_owned().into()))
                .with_producer_id(transaction.producer.id.into())
                .with_transaction_state(transaction.phase.name().into())
        })
    })
    .await
}

fn whole_match(pattern: &str) -> Option<Regex> {
    let compile = |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build().ok();
    // Alone first, since a stray bracket could pair with one of the wrapper's.
    (pattern.len() <= MAX_PATTERN_BYTES).then(|| compile(pattern))??;
    compile(&format!("^(?:{pattern})$"))
}
