//! The streams that have lately read from a shard's leader.

use std::time::{Duration, Instant};

use ballast_control::Epoch;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

use crate::machine::Replica;

/// A stream that has not asked for this long no longer keeps an emptied shard from being removed. It is a minute, and the
/// time between a stream's reminders.
const PATIENCE: Duration = Duration::from_secs(70);

#[derive(Default)]
pub(crate) struct Readers {
    known: FxHashMap<u64, Reader>,
    epoch: Option<Epoch>,
    /// Until then there may be streams that only an earlier leader has heard from.
    unsure_until: Option<Instant>,
    /// The last change that this leader has told a staying shard of.
    pub(super) bequeathed: Option<u64>,
}

struct Reader {
    seen: Instant,
    delivered: u64,
    _latest: oneshot::Sender<()>,
}

impl Readers {
    /// Gives what ends with the stream's next request, so that each stream has one that waits.
    pub(super) fn note(&mut self, id: u64, delivered: u64, now: Instant) -> oneshot::Receiver<()> {
        if self.known.len() == self.known.capacity() {
            self.known.retain(|_, reader| now < reader.seen + PATIENCE);
        }
        let (latest, superseded) = oneshot::channel();
        self.known.insert(id, Reader { seen: now, delivered, _latest: latest });
        superseded
    }

    /// Whether a stream's client has yet to get to this time.
    pub(crate) fn lag_behind(&self, time: u64, now: Instant) -> bool {
        self.unsure_until.is_some_and(|until| now < until)
            || self.known.values().any(|reader| reader.delivered < time && now < reader.seen + PATIENCE)
    }
}

impl Replica {
    /// Comes before anything else that a leader does about its readers.
    pub(super) fn lead_readers(&mut self, epoch: Epoch, now: Instant) {
        if self.readers.epoch.replace(epoch) != Some(epoch) {
            let may_have_readers = self.chronicle.marks.is_watched || self.is_behind();
            (self.readers.unsure_until, self.readers.bequeathed) = (may_have_readers.then(|| now + PATIENCE), None);
        }
    }

    /// Whether a shard that stays knows which tokens are too old without this one.
    pub(crate) fn has_bequeathed(&self) -> bool {
        self.readers.bequeathed == Some(self.chronicle.marks.last_change)
    }
}
