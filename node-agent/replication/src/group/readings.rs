//! What a group counts for the balancer, and how its copies for moves pass the node's throttle.

use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ballast_control::messages::{GroupReading, Progress};
use ballast_control::{NodeId, Offset};
use ballast_log::Log;

use super::{Group, Inner};

/// A leader's copying to one node.
#[derive(Default)]
pub(crate) struct Copying {
    pub(crate) permit: Permit,
    /// Of the snapshot that is being sent.
    pub(crate) snapshot_bytes: u64,
}

/// For the next piece of a backlog.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Permit {
    #[default]
    None,
    Awaited,
    Granted,
}

impl Group {
    /// Counts bytes that clients have written or read.
    pub fn count_load(&self, bytes: usize) {
        self.served.fetch_add(bytes as u64, Relaxed);
        self.stir();
    }

    /// Has [`crate::Machine::reading`] asked soon. Each event of the log does this by itself.
    pub fn stir(&self) {
        if !self.is_stirred.load(Relaxed) && !self.is_stirred.swap(true, Relaxed) {
            self.services.reports.stirred(self.weak.clone());
        }
    }

    /// For an operator that has heard nothing yet.
    pub(crate) fn forget_sent_reading(&self) {
        let is_listed = {
            let published = &mut self.lock().inner.published;
            published.gauge.sent = None;
            std::mem::replace(&mut published.positions, true)
        };
        // Or it would never learn where an idle log ends.
        if !is_listed {
            self.services.reports.positions_moved(self.weak.clone());
        }
        self.served.store(0, Relaxed);
        self.stir();
    }

    /// A leader's reading, if it is news. `elapsed` is the time since the node's groups were last asked.
    pub(crate) fn take_reading(&self, elapsed: Duration) -> Option<GroupReading> {
        let Inner { replica, storage, published, .. } = &mut *self.lock().inner;
        self.is_stirred.store(false, Relaxed);
        let served = self.served.swap(0, Relaxed);
        replica.serving()?;
        let mut reading = storage.machine.reading(&storage.log)?;
        for (node, matched) in replica.stragglers() {
            let (done, total) = match matched.filter(|&matched| matched >= storage.log.start()) {
                Some(matched) => (bytes_before(&storage.log, matched), storage.log.size()),
                None => {
                    let done = matched.and(storage.copying.get(&node)).map_or(0, |copying| copying.snapshot_bytes);
                    (done, reading.bytes.max(done))
                }
            };
            reading.copies.push((node, Progress { done, total, per_second: 0 }));
        }
        let news = published.gauge.look(reading, served, elapsed);
        if !published.gauge.is_at_rest() {
            self.stir();
        }
        news
    }

    /// Notes how much of a snapshot `node` has.
    pub(crate) fn snapshot_reached(&self, node: NodeId, bytes: u64) {
        self.lock().inner.storage.copying.entry(node).or_default().snapshot_bytes = bytes;
        self.stir();
    }

    /// Waits for the throttle to pass `bytes`, and lets the leader send them.
    pub(crate) async fn permit(group: Weak<Self>, node: NodeId, bytes: usize) {
        let Some(services) = group.upgrade().map(|group| group.services.clone()) else { return };
        services.throttle.take(bytes).await;
        if let Some(group) = group.upgrade() {
            group.drive(|replica, io| {
                io.storage.copying.entry(node).or_default().permit = Permit::Granted;
                replica.room(node, io);
            });
        }
    }
}

/// Takes entries to be of equal size.
fn bytes_before(log: &Log, offset: Offset) -> u64 {
    let (before, all) = (offset.min(log.end()) - log.start(), log.end() - log.start());
    (u128::from(log.size()) * u128::from(before) / u128::from(all.max(1))) as u64
}
