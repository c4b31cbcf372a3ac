//! The Kafka wire protocol, served from the replicated logs of one node.
//!
//! `connection` turns a socket into frames and replies, `api` has one file for each request, `records` looks inside
//! batches, and `partition` is the state that every replica builds from its log. `groups` and `transactions` are the
//! two coordinators, which keep their state through `ledger`. `cleaner` applies retention and compaction.

mod api;
mod cleaner;
mod connection;
mod error;
mod groups;
mod leaders;
mod ledger;
mod partition;
mod records;
mod settings;
mod topics;
mod transactions;
mod wire;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::clock::wall_clock;
use ballast_replication::Host;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::api::{Demands, FetchSessions};
use crate::connection::Budget;
use crate::error::Hangup;
use crate::groups::Groups;
use crate::leaders::Leaders;
pub use crate::partition::Partitions;
use crate::topics::Topics;
use crate::transactions::Transactions;

/// What all connections of a node share.
struct Broker {
    host: Arc<Host>,
    leaders: Leaders,
    topics: Mutex<Arc<Topics>>,
    groups: Groups,
    transactions: Transactions,
    fetch_sessions: FetchSessions,
    demands: Demands,
    memory_bytes: usize,
}

impl Broker {
    /// The topics of the newest catalog. A node without one hangs up, since "unknown topic" would be a lie.
    fn topics(&self) -> Result<Arc<Topics>, Hangup> {
        let catalog = self.host.catalog();
        let mut topics = self.topics.lock();
        if !Arc::ptr_eq(&topics.catalog, &catalog) {
            if !self.host.is_ready() {
                return Err(Hangup::NotReady);
            }
            self.leaders.keep_only(&catalog);
            *topics = Arc::new(Topics::new(catalog));
        }
        Ok(topics.clone())
    }
}

/// Serves Kafka clients. Half of `memory_bytes` is for requests and replies in flight, and half for idle connections.
pub async fn serve(
    listener: TcpListener,
    _external: Option<TcpListener>,
    _gate: ballast_control::tls::Gate,
    host: Arc<Host>,
    memory_bytes: usize,
) -> io::Result<()> {
    let broker = Arc::new(Broker {
        leaders: Leaders::new(host.clone()),
        host,
        topics: Mutex::default(),
        groups: Groups::default(),
        transactions: Transactions::default(),
        fetch_sessions: FetchSessions::new(memory_bytes),
        demands: Demands::default(),
        memory_bytes,
    });
    tokio::spawn(groups::run(broker.clone()));
    tokio::spawn(transactions::run(broker.clone()));
    tokio::spawn(cleaner::run(broker.clone()));
    let reviewer = broker.clone();
    tokio::spawn(async move { reviewer.leaders.review_forever().await });
    let budget = Budget::new(memory_bytes / 2);
    let most_connections = (memory_bytes / 2 / connection::IDLE_BYTES).max(1024);
    let seats = Arc::new(Semaphore::new(most_connections));
    loop {
        let (socket, client) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                // Mostly a lack of file descriptors, which passes.
                tracing::warn!(%error, "cannot accept a Kafka connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let Ok(seat) = seats.clone().try_acquire_owned() else {
            tracing::warn!(%client, "refused a Kafka connection: this node's memory allows {most_connections}");
            continue;
        };
        let (broker, account) = (broker.clone(), budget.open_account());
        tokio::spawn(async move {
            match connection::run(socket, client.ip(), &broker, &account).await {
                Hangup::Closed => {}
                Hangup::Io(error) => tracing::debug!(%client, %error, "lost a Kafka connection"),
                reason => tracing::info!(%client, %reason, "closed a Kafka connection"),
            }
            drop(seat);
        });
    }
}
