//! A write to many documents pins their collection on all its shards first. A document whose shard key changed
//! meanwhile could be passed over, or be changed in both places.

use std::time::{Duration, Instant};

use ballast_control::OwnerId;
use rustc_hash::FxHashMap;

use super::table::OPEN_TIME;

/// How often a router repeats its pins.
pub const PIN_RENEWAL: Duration = Duration::from_millis(OPEN_TIME.as_millis() as u64 / 4);
/// Overlapping pins would keep a move out for ever. So new ones give way to it, for this long in each `ROUND`.
const RIGHT_OF_WAY: Duration = Duration::from_millis(250);
const ROUND: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Pins {
    held: FxHashMap<u64, (OwnerId, Instant)>,
    /// Since when a move has waited.
    wanted: FxHashMap<OwnerId, Instant>,
}

impl Pins {
    /// Takes or renews a pin, unless it has to give way.
    pub(super) fn take(&mut self, collection: OwnerId, pin: u64, now: Instant) -> bool {
        let gives_way = self.wanted.get(&collection).is_some_and(|&since| now < since + RIGHT_OF_WAY);
        let is_taken = !gives_way || self.held.contains_key(&pin);
        if is_taken {
            self.held.insert(pin, (collection, now));
        }
        is_taken
    }

    pub(super) fn release(&mut self, pin: u64) {
        self.held.remove(&pin);
    }

    /// Whether a shard key may change now.
    pub(crate) fn admit_move(&mut self, collection: OwnerId, now: Instant) -> bool {
        self.expire(now);
        if self.held.values().any(|&(pinned, _)| pinned == collection) {
            self.wanted.entry(collection).or_insert(now);
            return false;
        }
        self.wanted.remove(&collection);
        true
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.held.retain(|_, (_, renewed)| now < *renewed + OPEN_TIME);
        self.wanted.retain(|_, since| now < *since + ROUND);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty() && self.wanted.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_move_nor_a_pin_waits_for_ever() {
        let (start, collection, mut pins) = (Instant::now(), OwnerId(1), Pins::default());
        assert!(pins.take(collection, 1, start) && pins.admit_move(OwnerId(2), start));
        assert!(!pins.admit_move(collection, start));
        assert!(!pins.take(collection, 2, start) && pins.take(collection, 1, start), "only a new pin gives way");
        assert!(pins.take(collection, 2, start + RIGHT_OF_WAY));
        pins.release(2);
        assert!(pins.admit_move(collection, start + OPEN_TIME), "the router of the first pin has died");
    }
}
