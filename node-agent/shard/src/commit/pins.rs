//! A write to many documents pins their collection on all its shards first. A document whose shard key changed
//! meanwhile could be passed over, or be changed in both places.
//!
//! Such a write cannot be repeated or go on elsewhere, so a chunk is handed over only between two of them.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ballast_control::OwnerId;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use super::table::OPEN_TIME;

/// How often a router repeats its pins.
pub const PIN_RENEWAL: Duration = Duration::from_millis(OPEN_TIME.as_millis() as u64 / 4);
/// Overlapping pins would keep a move out for ever. So new ones give way to it, for this long in each `ROUND`.
const RIGHT_OF_WAY: Duration = Duration::from_millis(250);
const ROUND: Duration = Duration::from_secs(1);
/// The same for a hand-over, which has to outlast the writes that run. It is well within what a router waits.
const HAND_OVER_RIGHT_OF_WAY: Duration = Duration::from_secs(8);
const HAND_OVER_ROUND: Duration = Duration::from_secs(10);
/// A hand-over that has not asked for this long has been given up.
const HAND_OVER_SILENCE: Duration = Duration::from_millis(500);

/// Shared by the writes to many documents that run on one collection. The last to end wakes a hand-over.
pub(crate) struct Underway(Arc<Notify>);

impl Drop for Underway {
    fn drop(&mut self) {
        self.0.notify_waiters();
    }
}

#[derive(Clone, Copy)]
struct HandOver {
    collection: OwnerId,
    since: Instant,
    asked: Instant,
}

#[derive(Default)]
pub(crate) struct Pins {
    held: FxHashMap<u64, (OwnerId, Instant)>,
    /// Since when a move has waited.
    wanted: FxHashMap<OwnerId, Instant>,
    underway: FxHashMap<OwnerId, Weak<Underway>>,
    /// A shard is in one migration at a time.
    hand_over: Option<HandOver>,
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
        if self.is_pinned(collection) {
            self.wanted.entry(collection).or_insert(now);
            return false;
        }
        self.wanted.remove(&collection);
        true
    }

    /// Whether a chunk may be handed over now. For as long as this is asked, new writes to many documents queue.
    pub(crate) fn admit_hand_over(&mut self, collection: OwnerId, now: Instant) -> bool {
        self.expire(now);
        let since = self.hand_over_of(collection, now).map(|it| it.since).filter(|&it| now < it + HAND_OVER_ROUND);
        self.hand_over = Some(HandOver { collection, since: since.unwrap_or(now), asked: now });
        !self.is_pinned(collection) && self.underway.get(&collection).is_none_or(|writes| writes.strong_count() == 0)
    }

    /// Once it is logged, or given up.
    pub(crate) fn end_hand_over(&mut self, collection: OwnerId) {
        self.hand_over.take_if(|hand_over| hand_over.collection == collection);
    }

    pub(super) fn yields_to_hand_over(&self, collection: OwnerId, pin: u64, now: Instant) -> bool {
        self.is_hand_over_due(collection, now) && !self.held.contains_key(&pin)
    }

    /// What a write to many documents holds while it runs. `None` if it has to queue. None does while there is a pin,
    /// which may be its own.
    pub(crate) fn begin_write(
        &mut self,
        collection: OwnerId,
        now: Instant,
        released: Arc<Notify>,
    ) -> Option<Arc<Underway>> {
        if self.is_hand_over_due(collection, now) && !self.is_pinned(collection) {
            return None;
        }
        self.underway.retain(|_, writes| writes.strong_count() > 0);
        let others = self.underway.get(&collection).and_then(Weak::upgrade);
        let writes = others.unwrap_or_else(|| Arc::new(Underway(released)));
        self.underway.insert(collection, Arc::downgrade(&writes));
        Some(writes)
    }

    fn is_pinned(&self, collection: OwnerId) -> bool {
        self.held.values().any(|&(pinned, _)| pinned == collection)
    }

    fn hand_over_of(&self, collection: OwnerId, now: Instant) -> Option<HandOver> {
        self.hand_over.filter(|it| it.collection == collection && now < it.asked + HAND_OVER_SILENCE)
    }

    fn is_hand_over_due(&self, collection: OwnerId, now: Instant) -> bool {
        self.hand_over_of(collection, now).is_some_and(|it| now < it.since + HAND_OVER_RIGHT_OF_WAY)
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

    #[test]
    fn a_hand_over_waits_for_the_writes_that_have_begun_and_for_no_others() {
        let (now, collection, mut pins) = (Instant::now(), OwnerId(1), Pins::default());
        let begin = |pins: &mut Pins, collection| pins.begin_write(collection, now, Arc::default());
        assert!(pins.take(collection, 1, now) && !pins.admit_hand_over(collection, now));
        assert!(pins.yields_to_hand_over(collection, 2, now) && !pins.yields_to_hand_over(collection, 1, now));
        let running = begin(&mut pins, collection).expect("the pin may be its own");
        pins.release(1);
        assert!(begin(&mut pins, collection).is_none() && begin(&mut pins, OwnerId(2)).is_some());
        assert!(!pins.admit_hand_over(collection, now));
        drop(running);
        assert!(pins.admit_hand_over(collection, now));
        pins.end_hand_over(collection);
        assert!(begin(&mut pins, collection).is_some());
    }

    #[test]
    fn a_hand_over_behind_an_endless_write_lets_others_pass_in_each_round() {
        let (start, collection, mut pins) = (Instant::now(), OwnerId(1), Pins::default());
        let _endless = pins.begin_write(collection, start, Arc::default());
        let (step, mut passed) = (Duration::from_millis(250), Vec::new());
        for tick in 0..80 {
            assert!(!pins.admit_hand_over(collection, start + step * tick));
            passed.extend(pins.begin_write(collection, start + step * tick, Arc::default()).map(|_| tick));
        }
        assert!(passed.into_iter().eq((32..40).chain(72..80)));
        assert!(!pins.admit_hand_over(collection, start + step * 80));
        let late = start + step * 80 + HAND_OVER_SILENCE;
        assert!(pins.begin_write(collection, late, Arc::default()).is_some(), "it has stopped asking");
    }
}
