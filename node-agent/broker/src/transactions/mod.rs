//! The transaction coordinator, and the partitions' side of talking to it.
//!
//! `transaction` and `coordinator` decide, and `desk` gives them a log and a clock. `markers` carries decisions to
//! the partitions, `pass` keeps writes inside their transactions, and `calls` takes both to other nodes.

mod calls;
mod coordinator;
mod desk;
mod markers;
mod pass;
mod release;
#[cfg(test)]
mod simulation;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::GroupKind;
use tokio::time::{Instant, timeout_at};

use self::desk::Desk;
pub(crate) use self::desk::{ask, look, survey};
pub(crate) use self::pass::{Pass, Writer, pass, passes};
pub(crate) use self::release::abort_open;
pub(crate) use self::transaction::Transaction;
use crate::ledger::Seats;
use crate::partition::Partition;
use crate::{Broker, wall_clock};

/// The bounds on the time between two searches for idle producers. The upper one is Kafka's.
const SWEEP_MS: (u64, u64) = (100, 600_000);

#[derive(Default)]
pub(crate) struct Transactions {
    seats: Seats<Desk>,
}

pub(crate) async fn run(broker: Arc<Broker>) {
    calls::serve(broker.clone());
    tokio::join!(Seats::run(broker.clone(), |broker| &broker.transactions.seats), expire_producers(&broker));
}

/// Random, so that nodes need not agree on it.
pub(crate) fn new_producer_id() -> i64 {
    (ballast_control::ids::random() >> 1) as i64
}

async fn expire_producers(broker: &Broker) {
    let (mut catalogs, mut last) = (broker.host.catalog_changes(), Instant::now());
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        let expiry_ms: u64 = catalog.broker_setting("producer.id.expiration.ms");
        let due = last + Duration::from_millis(expiry_ms.clamp(SWEEP_MS.0, SWEEP_MS.1));
        if timeout_at(due, catalogs.changed()).await.is_ok() {
            continue;
        }
        let partitions = catalog.groups().filter(|group| group.kind == GroupKind::Partition);
        for group in partitions.filter_map(|group| broker.host.group(group.id)) {
            group.lock().machine::<Partition>().producers.expire(wall_clock() - expiry_ms as i64);
            tokio::task::coop::consume_budget().await;
        }
        last = Instant::now();
    }
}
