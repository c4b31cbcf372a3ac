//! Joins topics to collections, inside the agent.

mod derive;
mod publish;

use std::sync::Arc;

use ballast_replication::Host;
use ballast_shard::Shards;

pub use crate::publish::measure;

/// Starts the background work, on a node that has a catalog. Each direction may hold half of `memory_bytes`.
pub fn start(host: &Arc<Host>, shards: &Arc<Shards>, memory_bytes: usize) {
    tokio::spawn(publish::run(host.clone(), shards.clone(), memory_bytes / 2));
    derive::start(host, shards, memory_bytes / 2);
}
