//! The agent's port for Prometheus. It has no login, so it shows only totals and no name that a user chose.

use std::sync::Arc;

use ballast_control::http;
use ballast_control::metrics::{self, Sheet};
use ballast_control::tls::Gate;
use ballast_replication::Host;
use ballast_shard::Shards;
use tokio::net::TcpListener;

/// Never returns.
pub(crate) async fn serve(listener: Option<TcpListener>, host: &Host, shards: &Arc<Shards>, memory: usize) {
    let Some(listener) = listener else { return std::future::pending().await };
    let page = async || Some(metrics::text(measure(host, shards, memory)));
    http::serve(listener, Gate::default(), async |request| metrics::answer(&request, page).await).await;
}

fn measure(host: &Host, shards: &Arc<Shards>, memory: usize) -> Sheet {
    let (vitals, groups) = (host.vitals().borrow().clone(), host.groups());
    let led = groups.iter().filter(|group| host.leader(group.id()).is_some_and(|leader| leader.node == host.node()));
    let mut sheet = Sheet::default();
    for (name, help, value) in [
        ("replicas", "Replicas on this node", groups.len() as u64),
        ("leaders", "Partitions and shards that this node leads", led.count() as u64),
        ("disk_bytes", "Size of the file system that holds the data", vitals.disk_bytes),
        ("disk_free_bytes", "Room left on it", vitals.free_bytes),
        ("disk_full", "1 while writes are refused for lack of room", vitals.is_full.into()),
        ("memory_limit_bytes", "The memory that the agent sizes itself for", memory as u64),
    ] {
        sheet.gauge(name, help).put(&[], value);
    }
    ballast_bridge::measure(shards, &mut sheet);
    sheet
}
