//! The streams that have lately read from a shard's leader.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

/// A stream that has not asked for this long no longer keeps an emptied shard from being removed.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Readers(FxHashMap<u64, Reader>);

struct Reader {
    seen: Instant,
    delivered: u64,
    _latest: oneshot::Sender<()>,
}

impl Readers {
    /// Gives what ends with the stream's next request, so that each stream has one that waits.
    pub(super) fn note(&mut self, id: u64, delivered: u64, now: Instant) -> oneshot::Receiver<()> {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, reader| now < reader.seen + PATIENCE);
        }
        let (latest, superseded) = oneshot::channel();
        self.0.insert(id, Reader { seen: now, delivered, _latest: latest });
        superseded
    }

    /// Whether a stream's client has yet to get to this time.
    pub(crate) fn lag_behind(&self, time: u64, now: Instant) -> bool {
        self.0.values().any(|reader| reader.delivered < time && now < reader.seen + PATIENCE)
    }
}
