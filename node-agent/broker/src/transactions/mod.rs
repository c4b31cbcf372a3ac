//! The transaction coordinator.

use std::sync::Arc;

use ballast_replication::{Group, Locked};
use kafka_protocol::ResponseError;

use crate::Broker;
use crate::error::Failure;

#[derive(Default)]
pub(crate) struct Transactions {}

pub(crate) async fn run(_broker: Arc<Broker>) {}

/// A producer that wants to write inside its transaction.
pub(crate) struct Writer<'a> {
    pub(crate) transactional_id: &'a str,
    pub(crate) producer_id: i64,
    pub(crate) epoch: i16,
    /// The write adds its partition to the transaction (KIP-890 part 2). Otherwise it must be there already.
    pub(crate) enrols: bool,
}

/// The coordinator's word that a partition is in a producer's open transaction.
pub(crate) struct Pass {}

/// Asks the coordinator, unless the partition knows the transaction already.
pub(crate) async fn pass(_broker: &Broker, _partition: &Group, _writer: &Writer<'_>) -> Result<Pass, Failure> {
    Err(ResponseError::InvalidTxnState.into())
}

impl Pass {
    /// Fails if the transaction has ended here since. Call it under the same hold of the lock as the append.
    pub(crate) fn check(&self, _locked: &mut Locked<'_>) -> Result<(), Failure> {
        Ok(())
    }
}
