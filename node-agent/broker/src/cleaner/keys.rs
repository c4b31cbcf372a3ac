//! The newest record of each key in a range of offsets, in bounded memory.
//!
//! A key is known by 128 bits of SipHash under a secret that is new for each pass. So nobody can choose keys that
//! collide, as they can for MD5, and a pass over 10^12 records meets a collision by chance less than once in 10^18.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::io;
use std::ops::Range;

use ballast_control::Offset;
use ballast_log::batch::Header;
use rustc_hash::FxHashMap;

use crate::partition::Aborted;
use crate::records::{CONTROL, Records, TRANSACTIONAL, with_records};

/// Of words that need no padding beside a [`Place`].
pub(super) type Digest = [u32; 4];

/// A record's distance from the range's start, and in the lowest bit whether it is a tombstone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place(u32);

impl Place {
    fn new(distance: u64, is_tombstone: bool) -> Option<Self> {
        u32::try_from(distance).ok()?.checked_mul(2).map(|twice| Self(twice + u32::from(is_tombstone)))
    }

    fn offset(self, start: Offset) -> Offset {
        start + u64::from(self.0 / 2)
    }
}

/// A record as compaction sees it.
pub(super) struct Keyed {
    pub(super) offset: Offset,
    pub(super) key: Option<Digest>,
    pub(super) is_tombstone: bool,
}

pub(super) struct KeyMap {
    /// Shortened at the first key that does not fit.
    pub(super) range: Range<Offset>,
    secret: RandomState,
    newest: FxHashMap<Digest, Place>,
    most_keys: usize,
    /// The values of `newest` in order, once the map is complete.
    live: Vec<Place>,
}

impl KeyMap {
    /// How many keys fit in `bytes`.
    pub(super) fn capacity(bytes: usize) -> usize {
        // The table doubles when it is 7/8 full, and for a moment the old one exists too.
        let buckets = bytes / (size_of::<(Digest, Place)>() + 1) * 2 / 3;
        (1 << buckets.max(8).ilog2()) / 8 * 7
    }

    pub(super) fn new(range: Range<Offset>, most_keys: usize) -> Self {
        Self { range, secret: RandomState::new(), newest: FxHashMap::default(), most_keys, live: Vec::new() }
    }

    #[inline]
    pub(super) fn next_record(&self, header: &Header, records: &mut Records<'_>) -> io::Result<Keyed> {
        let mut hasher = self.secret.build_hasher();
        let record = records.record(|part| hasher.write(part))?;
        let key = record.key.map(|_| {
            let first = hasher.finish();
            hasher.write_u8(0);
            let second = hasher.finish();
            [first, first >> 32, second, second >> 32].map(|word| word as u32)
        });
        let offset = header.base_offset + record.head.offset_delta.into();
        Ok(Keyed { offset, key, is_tombstone: record.value.is_none() })
    }

    /// Takes the batches in order. `aborted` is sorted by producer and marker.
    pub(super) fn add(&mut self, header: &Header, batch: &[u8], aborted: &[Aborted]) -> io::Result<()> {
        let is_outside = header.end_offset <= self.range.start || header.base_offset >= self.range.end;
        if is_outside || header.attributes & CONTROL != 0 || is_aborted(header, aborted) {
            return Ok(());
        }
        with_records(header, batch, usize::MAX, |records| {
            for _ in 0..header.record_count {
                let Keyed { offset, key, is_tombstone } = self.next_record(header, records)?;
                if let Some(key) = key.filter(|_| offset >= self.range.start)
                    && !Place::new(offset - self.range.start, is_tombstone).is_some_and(|place| self.put(key, place))
                {
                    self.range.end = offset;
                    break;
                }
            }
            Ok(())
        })
    }

    #[inline]
    fn put(&mut self, key: Digest, place: Place) -> bool {
        if self.newest.len() < self.most_keys {
            self.newest.insert(key, place);
            return true;
        }
        // Even an insert that adds nothing would make a full table grow.
        self.newest.get_mut(&key).map(|newest| *newest = place).is_some()
    }

    pub(super) fn complete(&mut self) {
        self.live = self.newest.values().copied().collect();
        self.live.sort_unstable();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.newest.is_empty()
    }

    /// Whether nothing in the range replaces this record. As in Kafka, one with no key does not stay.
    #[inline]
    pub(super) fn keeps(&self, record: &Keyed) -> bool {
        record.offset >= self.range.end
            || record.key.is_some_and(|key| match self.newest.get(&key) {
                Some(newest) => newest.offset(self.range.start) <= record.offset,
                None => record.offset < self.range.start,
            })
    }

    /// The records that stay, and whether each is a tombstone, if the range holds all of `offsets`.
    pub(super) fn live_in(&self, offsets: Range<Offset>) -> Option<impl ExactSizeIterator<Item = (Offset, bool)>> {
        let start = self.range.start;
        let position = |offset| self.live.partition_point(|place| place.offset(start) < offset);
        (start <= offsets.start && offsets.end <= self.range.end).then(|| {
            let live = &self.live[position(offsets.start)..position(offsets.end)];
            live.iter().map(move |place| (place.offset(start), place.0 % 2 == 1))
        })
    }
}

fn is_aborted(header: &Header, aborted: &[Aborted]) -> bool {
    let next = aborted.partition_point(|it| (it.producer_id, it.marker) < (header.producer_id, header.base_offset));
    let covers = |it: &Aborted| it.producer_id == header.producer_id && it.first < header.end_offset;
    header.attributes & TRANSACTIONAL != 0 && aborted.get(next).is_some_and(covers)
}

#[cfg(test)]
mod tests {
    use ballast_log::batch;

    use super::*;
    use crate::records::Builder;

    fn filled(keys: impl Iterator<Item = Vec<u8>>, most_keys: usize) -> KeyMap {
        let mut builder = Builder::default();
        keys.for_each(|key| builder.push(&key, None));
        let batch = builder.finish(0).unwrap();
        let (header, batch) = batch::split(&batch).next().unwrap();
        let mut map = KeyMap::new(header.base_offset..header.end_offset, most_keys);
        map.add(&header, batch, &[]).unwrap();
        map
    }

    #[test]
    fn a_full_map_takes_known_keys_without_growing_and_ends_at_a_new_one() {
        let most_keys = KeyMap::capacity(40_000);
        let keys = (0..most_keys).chain(0..10).chain([most_keys, 0]).map(|number| number.to_string().into());
        let map = filled(keys, most_keys);
        assert_eq!((most_keys, map.newest.capacity(), map.range.end), (896, 896, Offset(906)));
    }

    #[test]
    fn a_digest_depends_on_the_secret_and_on_every_byte() {
        let [one, other] = [(); 2].map(|()| filled((0..100).map(|length| vec![0; length]), 100));
        assert_eq!(one.newest.len(), 100);
        assert!(one.newest.keys().all(|digest| !other.newest.contains_key(digest)));
    }
}
