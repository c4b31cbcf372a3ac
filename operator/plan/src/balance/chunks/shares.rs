//! How much of each collection a shard should hold.

/// The bytes of each collection that can be spread freely, in the order of the collections' numbers.
#[derive(Default)]
pub(super) struct Stakes(Vec<(usize, u64)>);

impl Stakes {
    /// No collection comes after a later one.
    pub(super) fn add(&mut self, collection: usize, bytes: u64) {
        match self.0.last_mut() {
            Some((last, sum)) if *last == collection => *sum += bytes,
            _ => self.0.push((collection, bytes)),
        }
    }

    pub(super) fn of(&self, collection: usize) -> u64 {
        self.0.binary_search_by_key(&collection, |&(number, _)| number).map_or(0, |at| self.0[at].1)
    }

    pub(super) fn total(&self) -> u64 {
        self.0.iter().map(|&(_, bytes)| bytes).sum()
    }
}

/// Pours `free` bytes over shards that hold `anchored` ones, to one level, and gives the part that each gets.
/// If every collection is spread in these parts, the totals are as even as they can be.
pub(super) fn water_shares(anchored: &[u64], free: u64) -> impl Iterator<Item = f64> {
    let mut ascending = anchored.to_vec();
    ascending.sort_unstable();
    let (mut sum, mut level) = (free as f64, f64::INFINITY);
    for (count, bytes) in (1_u32..).zip(ascending) {
        if bytes as f64 >= level {
            break;
        }
        sum += bytes as f64;
        level = sum / f64::from(count);
    }
    anchored.iter().map(move |&bytes| (level - bytes as f64).max(0.0) / free.max(1) as f64)
}

/// One shard's part of one collection.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    /// The bytes beyond its share, or short of it.
    pub excess: i64,
    /// The excess that is tolerated.
    slack: i64,
}

impl Standing {
    pub(super) fn new(held: u64, share: f64, chunk_size: u64) -> Self {
        Self { excess: held as i64 - share as i64, slack: (chunk_size as i64).max(share as i64 / 10) }
    }

    /// What it holds beyond the tolerated.
    pub(super) fn overflow(self) -> u64 {
        (self.excess - self.slack).max(0) as u64
    }

    /// What it can take without overflowing.
    pub(super) fn room(self) -> u64 {
        (self.slack - self.excess).max(0) as u64
    }
}
