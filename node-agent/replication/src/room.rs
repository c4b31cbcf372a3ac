//! Which disks are full: this node's, which it measures, and its peers', which they announce.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::NodeId;
use ballast_log::{Level, Room, Space};
use bytes::Bytes;
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::Host;
use crate::link::Service;

/// Appends measure the disk too. This notices other programs, deleted files and a volume that has grown.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
const RELIEF_INTERVAL: Duration = Duration::from_secs(2);

/// The peers whose disks are not ample, as they last said.
#[derive(Default)]
pub(crate) struct FullPeers(RwLock<BTreeMap<NodeId, Room>>);

impl FullPeers {
    pub(crate) fn get(&self) -> RwLockReadGuard<'_, BTreeMap<NodeId, Room>> {
        self.0.read_recursive()
    }

    /// Tells whether that is news.
    pub(crate) fn hear(&self, node: NodeId, room: Room) -> bool {
        let mut all = self.0.write();
        if room.level == Level::Ample { all.remove(&node).is_some() } else { all.insert(node, room) != Some(room) }
    }
}

impl Host {
    pub fn space(&self) -> &Space {
        self.services.disk.space()
    }

    /// Its own, or a peer's.
    pub fn knows_of_a_full_disk(&self) -> bool {
        self.space().changes().borrow().level > Level::Ample || !self.services.full_peers.get().is_empty()
    }
}

/// Offers the followers that are stranded on full disks a fresh copy.
pub(crate) async fn offer_relief(host: Arc<Host>) {
    loop {
        sleep(RELIEF_INTERVAL).await;
        let full: Vec<_> = host.services.full_peers.get().keys().copied().collect();
        for node in full {
            for group in host.groups() {
                if let Some(relief) = group.relief_for(node) {
                    host.services.peers.get(node).call(Service::Relief(relief), Bytes::new()).await.ok();
                }
            }
        }
    }
}

pub(crate) async fn watch(host: Arc<Host>) {
    let (mut changes, mut before) = (host.space().changes(), Level::Spent);
    loop {
        let disk = host.services.disk.clone();
        let sample = move || {
            disk.space().restock();
            disk.space().measure()
        };
        let measured = spawn_blocking(sample).await.map_err(std::io::Error::other).flatten();
        let level = changes.borrow_and_update().level;
        match measured.map(|usage| usage.rounded()) {
            Ok(usage) => host.change_vitals(|vitals| {
                (vitals.disk_bytes, vitals.free_bytes) = (usage.total, usage.free);
                vitals.is_full = level > Level::Ample;
            }),
            Err(error) => warn!("cannot measure the disk: {error}"),
        }
        if std::mem::replace(&mut before, level) == Level::Spent && level < Level::Spent {
            tokio::spawn(host.clone().place_missing());
        }
        timeout(SAMPLE_INTERVAL, changes.wait_for(|room| room.level != level)).await.ok();
    }
}
