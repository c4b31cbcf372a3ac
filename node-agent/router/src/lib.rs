//! Serves MongoDB drivers as a `mongos` does: reads their commands, sends each to the shards that it concerns,
//! and merges the answers. Documents stay raw BSON from the socket to the store and back.

mod absence;
mod access;
mod causality;
mod changes;
mod commands;
mod compression;
mod concern;
mod config;
mod conflicts;
mod connection;
mod failover;
mod farewell;
mod fields;
mod memory;
mod metrics;
mod outgoing;
mod owners;
mod preference;
mod reads;
mod reply;
mod request;
mod seats;
mod socket;
mod target;
mod wire;
mod writes;

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ballast_control::access::Principal;
use ballast_control::tls::Gate;
use ballast_replication::Host;
use ballast_shard::Shards;
use bson::oid::ObjectId;
use tokio::net::TcpListener;

use crate::commands::Clients;
use crate::commands::catalog::StandIns;
use crate::connection::Connection;
use crate::memory::Pool;
use crate::reads::cursors::Cursors;
use crate::reads::spill::SpillFolder;
use crate::seats::Seats;
use crate::socket::SocketMemory;

/// Accepting fails while file descriptors are short, which passes as connections close.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// One connection is allowed for each this much memory: about its buffer, its task and a small reply.
const CONNECTION_BYTES: usize = 24 << 10;
const MIN_CONNECTIONS: usize = 1024;

struct Router {
    host: Arc<Host>,
    shards: Arc<Shards>,
    /// Tells drivers when the agent has restarted.
    process_id: ObjectId,
    gate: Gate,
    seats: Arc<Seats>,
    clients: Clients,
    activity: farewell::Activity,
    turnstiles: writes::Turnstiles,
    stand_ins: Arc<StandIns>,
    cursors: Cursors,
    cursor_memory: Arc<Pool>,
    spills: Arc<SpillFolder>,
    socket_memory: SocketMemory,
}

/// Serves clients until the task is dropped. Half of `memory_bytes` is for large requests, and half for cursors and
/// sorts. Smaller requests and replies may take a quarter more, and the number of connections follows from it too.
pub async fn serve(
    listener: TcpListener,
    gate: Gate,
    host: Arc<Host>,
    shards: Arc<Shards>,
    memory_bytes: usize,
) -> io::Result<()> {
    LazyLock::force(&metrics::TOTALS);
    let router = Arc::new(Router {
        spills: SpillFolder::new(host.dir()),
        host,
        shards,
        process_id: ObjectId::new(),
        gate,
        seats: Seats::new((memory_bytes / CONNECTION_BYTES).max(MIN_CONNECTIONS)),
        clients: Clients::new(),
        activity: Default::default(),
        turnstiles: Default::default(),
        stand_ins: Arc::default(),
        cursors: Cursors::default(),
        cursor_memory: Pool::new(memory_bytes / 2),
        socket_memory: SocketMemory::new(memory_bytes / 2, memory_bytes / 4),
    });
    let callee = router.clone();
    router.shards.serve_routers(Box::new(move |request| {
        let router = callee.clone();
        Box::pin(async move { router.answer_errand(&request).await })
    }));
    tokio::join!(
        accept(&listener, &router),
        router.dismiss_former_users(),
        router.expire_cursors(),
        router.sweep_stand_ins(),
        router.see_clients_off()
    );
    Ok(())
}

async fn accept(listener: &TcpListener, router: &Arc<Router>) {
    for id in 1.. {
        match listener.accept().await {
            Ok((stream, client)) => {
                let principal = Principal::before_login(router.gate.needs_login);
                let Some((seat, dismissed)) = router.seats.take(id, client, principal) else {
                    let most = router.seats.capacity;
                    tracing::warn!(%client, "refused a MongoDB connection: this node's memory allows {most}");
                    continue;
                };
                let router = router.clone();
                tokio::spawn(async move {
                    let outcome = tokio::select! {
                        biased;
                        _ = dismissed => Err(io::Error::other("its user is gone, or its seat was needed")),
                        outcome = Connection::serve(&router, stream, seat) => outcome,
                    };
                    if let Err(error) = outcome {
                        tracing::debug!(%client, %error, "a MongoDB connection ended");
                    }
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a MongoDB connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
