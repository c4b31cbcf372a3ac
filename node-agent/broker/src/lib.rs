//! The Kafka wire protocol, served from the replicated logs of one node.
//!
//! `connection` turns a socket into frames and replies, `api` has one file for each request, `records` looks inside
//! batches, and `partition` is the state that every replica builds from its log. `groups` and `transactions` are the
//! two coordinators, which keep their state through `ledger`. `cleaner` applies retention and compaction.
//! `access` says what a client may do. `inlet` takes shards' changes into partitions.

mod access;
mod api;
mod cleaner;
mod connection;
mod error;
mod groups;
mod inlet;
mod leaders;
mod ledger;
mod listener;
mod metrics;
mod outlet;
mod partition;
mod records;
mod settings;
mod topics;
mod transactions;
mod wire;

use std::io;
use std::sync::{Arc, LazyLock};

use ballast_control::clock::wall_clock;
use ballast_control::tls::Gate;
use ballast_replication::Host;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use crate::api::{Demands, FetchSessions};
use crate::connection::Door;
use crate::error::Hangup;
use crate::groups::Groups;
pub use crate::inlet::{ChangeRecord, Delivery, Undelivered};
use crate::leaders::Leaders;
use crate::listener::Listener;
pub use crate::outlet::{Draw, Portion, Unserved, serve_draws};
pub use crate::partition::{Partitions, Position};
pub use crate::records::WholeRecord;
use crate::topics::Topics;
use crate::transactions::Transactions;

/// What all connections of a node share.
struct Broker {
    host: Arc<Host>,
    gate: Gate,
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
    external: Option<TcpListener>,
    gate: Gate,
    host: Arc<Host>,
    memory_bytes: usize,
) -> io::Result<()> {
    let broker = Arc::new(Broker {
        leaders: Leaders::new(host.clone()),
        host,
        gate,
        topics: Mutex::default(),
        groups: Groups::default(),
        transactions: Transactions::default(),
        fetch_sessions: FetchSessions::new(memory_bytes),
        demands: Demands::default(),
        memory_bytes,
    });
    inlet::serve(&broker.host);
    tokio::spawn(groups::run(broker.clone()));
    tokio::spawn(transactions::run(broker.clone()));
    tokio::spawn(cleaner::run(broker.clone()));
    let reviewer = broker.clone();
    tokio::spawn(async move { reviewer.leaders.review_forever().await });
    LazyLock::force(&metrics::METRICS);
    let door = Door::new(broker);
    if let Some(external) = external {
        tokio::spawn(door.clone().accept_forever(external, Listener::External));
    }
    match door.accept_forever(listener, Listener::Internal).await {}
}
