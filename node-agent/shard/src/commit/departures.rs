//! The documents whose shard keys changed last, as they left this shard or arrived.
//!
//! A search can pass a document's new place before it arrives, and its old place after it has left. These tell a search
//! that found nothing whether it has to look again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ballast_control::OwnerId;
use ballast_query::{Filter, document};
use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::protocol::Selection;

const MAX_DOCUMENTS: usize = 1024;
const MAX_BYTES: usize = 1 << 20;
/// Testing a filter against older ones would cost more than looking again does.
const KEPT_TIME: Duration = Duration::from_secs(60);
/// Reads are many, and their first steps short, so they look back only this far.
const READ_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Departures {
    /// Any document may have left up to this moment.
    horizon: Instant,
    /// The same for each collection, as of its last departure that is no longer kept.
    forgotten: FxHashMap<OwnerId, Instant>,
    recent: VecDeque<(Instant, OwnerId, Bytes)>,
    bytes: usize,
}

impl Departures {
    pub(super) fn since(horizon: Instant) -> Self {
        Self { horizon, forgotten: FxHashMap::default(), recent: VecDeque::new(), bytes: 0 }
    }

    pub(crate) fn note(&mut self, collection: OwnerId, old: &[u8], now: Instant) {
        self.bytes += old.len();
        self.recent.push_back((now, collection, Bytes::copy_from_slice(old)));
        self.trim(now);
    }

    fn trim(&mut self, now: Instant) {
        while let Some(&(left, collection, ref old)) = self.recent.front()
            && (self.bytes > MAX_BYTES || self.recent.len() > MAX_DOCUMENTS || now > left + KEPT_TIME)
        {
            self.forgotten.insert(collection, left);
            self.bytes -= old.len();
            self.recent.pop_front();
        }
    }

    /// For how long no match has left.
    pub(crate) fn quiet(&mut self, id: OwnerId, filter: &Filter, now: Instant) -> Duration {
        self.trim(now);
        let last = self.recent.iter().rev().find(|(_, collection, old)| *collection == id && may_match(filter, old));
        let left = last.map(|(left, ..)| left).or_else(|| self.forgotten.get(&id));
        now.saturating_duration_since(*left.unwrap_or(&self.horizon))
    }

    /// How long ago a match of a read left or arrived, if one just has.
    pub(crate) fn latest(&self, id: OwnerId, selection: &Selection) -> Option<Duration> {
        let aged =
            self.recent.iter().rev().map(|(moved, collection, document)| (moved.elapsed(), collection, document));
        let mut young = aged.take_while(|(age, ..)| *age < READ_TIME).filter(|(_, other, _)| **other == id).peekable();
        young.peek()?;
        let filter = Filter::parse(document(&selection.filter).ok()?, &selection.variables).ok()?;
        young.find(|(.., document)| may_match(&filter, document)).map(|(age, ..)| age)
    }
}

/// Whether a move that a shard saw `age` ago may fall within a round of requests that `took` so long. The shard's clock
/// may run at another rate.
pub fn overlaps(age: Duration, took: Duration) -> bool {
    age <= took + took / 8
}

/// A filter that fails on a document must get to it, in order to say so.
pub(super) fn may_match(filter: &Filter, bytes: &[u8]) -> bool {
    document(bytes).and_then(|document| filter.matches(document)).unwrap_or(true)
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn a_forgotten_departure_counts_for_every_filter_of_its_collection() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut departures = Departures::since(at(0));
        let quiet = |departures: &mut Departures, id: i32| {
            let filter = Filter::parse(&rawdoc! { "_id": id }, &Default::default()).unwrap();
            departures.quiet(OwnerId(1), &filter, at(10)).as_secs()
        };
        departures.note(OwnerId(1), rawdoc! { "_id": 1 }.as_bytes(), at(2));
        departures.note(OwnerId(2), rawdoc! { "_id": 2 }.as_bytes(), at(3));
        assert_eq!([quiet(&mut departures, 1), quiet(&mut departures, 2)], [8, 10]);
        departures.note(OwnerId(1), rawdoc! { "_id": 3, "a": "x".repeat(MAX_BYTES) }.as_bytes(), at(4));
        assert_eq!([quiet(&mut departures, 1), quiet(&mut departures, 2)], [6, 6]);
        departures.note(OwnerId(2), rawdoc! { "_id": 1, "a": "x".repeat(MAX_BYTES) }.as_bytes(), at(9));
        assert_eq!(quiet(&mut departures, 1), 6);
    }
}
