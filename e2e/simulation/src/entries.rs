//! Entries with keys and tombstones, and what compaction may do to a log of them.

use std::ops::Range;

/// A number that no other write has. Its key, and whether it is a tombstone, follow from it.
pub(crate) type Entry = u64;

/// Stands where compaction dropped an entry.
pub(crate) const FILLER: Entry = 0;
const KEYS: usize = 32;

/// Four keys share half the writes, four more a quarter, and so on: a stale value must stay for long to be noticed.
fn key(entry: Entry) -> usize {
    let hash = entry.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (hash.leading_zeros() as usize * 4 + (hash >> 32) as usize % 4) % KEYS
}

pub(crate) fn is_tombstone(entry: Entry) -> bool {
    entry % 3 == 1
}

/// The offset of each key's last entry in `range`.
pub(crate) fn replay(log: &[Entry], range: Range<usize>) -> [Option<usize>; KEYS] {
    let mut last = [None; KEYS];
    kept(log, range).for_each(|offset| last[key(log[offset])] = Some(offset));
    last
}

/// The entries in `range` that a later one in it replaces.
pub(crate) fn superseded(log: &[Entry], range: Range<usize>) -> impl Iterator<Item = usize> {
    let last = replay(log, range.clone());
    kept(log, range).filter(move |&offset| last[key(log[offset])] != Some(offset))
}

/// The tombstones in `range` that have nothing left before them to delete.
pub(crate) fn spent_tombstones(log: &[Entry], range: Range<usize>) -> impl Iterator<Item = usize> {
    let mut seen = [false; KEYS];
    kept(log, range).filter(move |&at| !std::mem::replace(&mut seen[key(log[at])], true) && is_tombstone(log[at]))
}

fn kept(log: &[Entry], range: Range<usize>) -> impl Iterator<Item = usize> {
    range.filter(|&offset| log[offset] != FILLER)
}
