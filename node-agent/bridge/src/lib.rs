//! Joins topics to collections, inside the agent.

use std::sync::Arc;

use ballast_replication::Host;
use ballast_shard::Shards;

/// Starts the background work, on a node that has a catalog. Each direction may hold half of `memory_bytes`.
pub fn start(_host: &Arc<Host>, _shards: &Arc<Shards>, _memory_bytes: usize) {}
