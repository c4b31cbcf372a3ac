//! A coordinator at work: its records in the log, its timer, and the requests that wait for markers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::Catalog;
use ballast_control::envelope;
use ballast_control::settings::TRANSACTIONS_TOPIC;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kafka_protocol::ResponseError::{self, ConcurrentTransactions, InvalidRequest};
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::coordinator::{Coordinator, Decision};
use super::transaction::{Context, Transaction};
use super::{markers, new_producer_id};
use crate::ledger::{Entry, Ledger, Seat, Turn, settle};
use crate::{Broker, wall_clock};

const FORMAT: u16 = 1;
/// How long a request waits for its last transaction's markers. They mostly take a millisecond or two, and a client
/// that is refused backs off for 20 to 100.
const HOLD: Duration = Duration::from_secs(1);
/// Between attempts while the log has no quorum.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Desk {
    pub(super) coordinator: Coordinator,
    /// For the ids whose requests wait. Each is dropped when its transaction completes.
    held: FxHashMap<Arc<str>, watch::Sender<()>>,
    /// Wakes [`Ledger::tend`] before `wakes_at`.
    alarm: Arc<Notify>,
    wakes_at: Option<i64>,
    expiry_ms: i64,
}

impl Ledger for Desk {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;

    fn replay(&mut self, entry: Entry<'_>) -> io::Result<()> {
        let Entry::Record(.., record, _) = entry else { return Ok(()) };
        let id = envelope::open::<String>(FORMAT, record.key.unwrap_or_default()).map_err(io::Error::other)?;
        let transaction = record.value.map(|value| envelope::open(FORMAT, value)).transpose();
        self.coordinator.put(&id, transaction.map_err(io::Error::other)?);
        Ok(())
    }

    fn loaded(&mut self, _: &Catalog) {
        self.coordinator.resume();
    }

    async fn tend(seat: &Arc<Seat<Self>>, broker: &Arc<Broker>) {
        let (mut catalogs, mut delivering, mut delivered) =
            (broker.host.catalog_changes(), FuturesUnordered::new(), Vec::new());
        loop {
            let expiry_ms = catalogs.borrow_and_update().broker_setting("transactional.id.expiration.ms");
            let Ok(((decisions, alarm, wakes_at), _)) =
                seat.turn(|turn| chores(turn, &mut delivered, expiry_ms, context(broker))).await
            else {
                sleep(PAUSE).await;
                continue;
            };
            delivering.extend(decisions.into_iter().map(|decision| deliver(seat, broker, decision)));
            let wait = wakes_at.map(|at| Duration::from_millis((at - wall_clock()).max(0) as u64));
            tokio::select! {
                Some(decision) = delivering.next() => delivered.push(decision),
                () = alarm.notified() => {}
                () = sleep(wait.unwrap_or_default()), if wait.is_some() => {}
                _ = catalogs.changed() => {}
            }
        }
    }
}

fn chores(
    mut turn: Turn<'_, '_, Desk>,
    delivered: &mut Vec<Decision>,
    expiry_ms: i64,
    context: Context,
) -> (Vec<Decision>, Arc<Notify>, Option<i64>) {
    let desk = &mut *turn.state;
    for decision in delivered.drain(..) {
        desk.coordinator.complete(&decision, context.now);
        desk.held.remove(&decision.id);
    }
    desk.coordinator.tick(expiry_ms, context);
    let decisions = desk.coordinator.take_decisions();
    (desk.expiry_ms, desk.wakes_at) = (expiry_ms, desk.coordinator.next_chore(expiry_ms));
    write_records(&mut turn);
    (decisions, turn.state.alarm.clone(), turn.state.wakes_at)
}

async fn deliver(seat: &Seat<Desk>, broker: &Broker, decision: Decision) -> Decision {
    // No marker may leave before the decision is committed.
    while seat.change(|_| ()).await.is_err() {
        sleep(PAUSE).await;
    }
    markers::deliver(broker, decision.marker, decision.partitions.clone()).await;
    decision
}

/// Tells whether there were any.
fn write_records(turn: &mut Turn<'_, '_, Desk>) -> bool {
    let records = turn.state.coordinator.take_records();
    let count = records.len();
    for (id, transaction) in records {
        let value = transaction.map(|transaction| envelope::seal(FORMAT, transaction));
        turn.batch.push(&envelope::seal(FORMAT, &*id), value.as_deref());
    }
    count > 0
}

pub(super) fn context(broker: &Broker) -> Context {
    // One node may come to lead all partitions.
    let partitions = broker.host.catalog().topic(TRANSACTIONS_TOPIC).map_or(1, |topic| topic.partitions);
    let max_bytes = (broker.memory_bytes / 4 / partitions as usize).max(1 << 20);
    Context { now: wall_clock(), new_producer_id, max_bytes }
}

pub(super) async fn seat_of(broker: &Broker, id: &str) -> Result<Arc<Seat<Desk>>, ResponseError> {
    if id.is_empty() || id.len() > i16::MAX as usize {
        return Err(InvalidRequest);
    }
    broker.transactions.seats.of(broker, id).await
}

/// Puts a request to an id's coordinator on this node. The answer is committed, and no later coordinator knows better.
pub(crate) async fn ask<T>(
    broker: &Broker,
    id: &str,
    request: impl Fn(&mut Coordinator, Context) -> Result<T, ResponseError>,
) -> Result<T, ResponseError> {
    let (seat, deadline) = (seat_of(broker, id).await?, Instant::now() + HOLD);
    loop {
        let turn = seat.turn(|mut turn| {
            let answer = request(&mut turn.state.coordinator, context(broker));
            let has_written = write_records(&mut turn);
            let desk = turn.state;
            let next = desk.coordinator.next_chore(desk.expiry_ms);
            if next.is_some_and(|next| desk.wakes_at.is_none_or(|wakes_at| next < wakes_at)) {
                desk.wakes_at = next;
                desk.alarm.notify_one();
            }
            let is_held = matches!(answer, Err(ConcurrentTransactions));
            (answer, has_written, is_held.then(|| desk.held.entry(id.into()).or_default().subscribe()))
        });
        let ((answer, has_written, completion), commit) = turn.await?;
        match completion {
            Some(mut completion) => {
                drop(timeout_at(deadline, completion.changed()).await.or(Err(ConcurrentTransactions))?)
            }
            None if has_written => return settle(commit).await.and(answer),
            None => return seat.read(|_| ()).await.and(answer),
        }
    }
}

pub(crate) async fn look(broker: &Broker, id: &str) -> Result<Option<Transaction>, ResponseError> {
    seat_of(broker, id).await?.read(|desk| desk.coordinator.get(id).cloned()).await
}

/// What `pick` takes from the ids of all coordinators on this node.
pub(crate) async fn survey<T>(
    broker: &Broker,
    pick: impl Fn(&str, &Transaction) -> Option<T>,
) -> Result<Vec<T>, ResponseError> {
    let mut picked = Vec::new();
    for seat in broker.transactions.seats.all(broker).await? {
        seat.read(|desk| picked.extend(desk.coordinator.all().filter_map(|(id, known)| pick(id, known)))).await?;
    }
    Ok(picked)
}
