//! Serves MongoDB drivers as a `mongos` does: reads their commands, sends each to the shards that it concerns,
//! and merges the answers. Documents stay raw BSON from the socket to the store and back.

mod batch;
mod commands;
mod concern;
mod connection;
mod cursors;
mod failover;
mod fields;
mod memory;
mod reply;
mod request;
mod route;
mod scan;
mod tally;
mod target;
mod wire;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ballast_replication::Host;
use ballast_shard::Shards;
use bson::oid::ObjectId;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::connection::Connection;
use crate::cursors::Cursors;
use crate::memory::Pool;

/// Accepting fails while file descriptors are short, which passes as connections close.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

struct Router {
    host: Arc<Host>,
    shards: Arc<Shards>,
    /// Tells drivers when the agent has restarted.
    process_id: ObjectId,
    cursors: Cursors,
    cursor_memory: Arc<Pool>,
    /// A permit for each byte of the large messages in progress.
    message_bytes: Semaphore,
}

/// Serves clients until the task is dropped. Half of `memory_bytes` is for requests, and half for cursors and sorts.
pub async fn serve(listener: TcpListener, host: Arc<Host>, shards: Arc<Shards>, memory_bytes: usize) -> io::Result<()> {
    let router = Arc::new(Router {
        host,
        shards,
        process_id: ObjectId::new(),
        cursors: Cursors::default(),
        cursor_memory: Pool::new(memory_bytes / 2),
        message_bytes: Semaphore::new((memory_bytes / 2).clamp(wire::MAX_MESSAGE_BYTES, Semaphore::MAX_PERMITS)),
    });
    let callee = router.clone();
    router.shards.serve_routers(Box::new(move |request| {
        let router = callee.clone();
        Box::pin(async move { router.answer_errand(&request).await })
    }));
    tokio::join!(accept(&listener, &router), router.expire_cursors());
    Ok(())
}

async fn accept(listener: &TcpListener, router: &Arc<Router>) {
    for id in 1.. {
        match listener.accept().await {
            Ok((stream, client)) => {
                let router = router.clone();
                tokio::spawn(async move {
                    if let Err(error) = Connection::new(&router, stream, id).serve().await {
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
