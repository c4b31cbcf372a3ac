//! Estimates what a range holds, in a time that hardly depends on its size.
//!
//! Tables know exactly how much they store between two keys, but not how much of it is outdated. So the range is cut
//! into strata of about equal bytes, and a short scan at the start of each shows what share of that stratum is live.

use std::io;
use std::ops::ControlFlow;

use ballast_control::key::KeyRange;

use crate::Snapshot;
use crate::merge::{Layer, Memtable, spans};
use crate::table::{Table, Tally};

const STRATA: usize = 64;
/// Each layer marks its bytes this much finer than the strata, so that the marks of several add up evenly.
const MARKS_PER_STRATUM: usize = 4;
/// The most that the scan of one stratum covers.
const WINDOW: Tally = Tally { items: 32, bytes: 64 << 10, deleted: 0 };
/// Scattered deletions make a short scan noisy, so it is this much longer where there are any.
const DELETED_FACTOR: u64 = 6;
/// A smaller range is scanned whole.
const SMALL: Tally = Tally { items: WINDOW.items * STRATA as u64, bytes: WINDOW.bytes * STRATA as u64, deleted: 0 };
/// A stratum gets a sample of its own if its live share differs this much from the next one's.
const EDGE_JUMP: f64 = 0.3;
const MAX_EDGES: usize = 4;

/// A live key, and how much it stands for: itself, and some that follow.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampled {
    pub key: Vec<u8>,
    pub items: f64,
    pub value_bytes: f64,
}

#[derive(Clone, Copy)]
enum Part<'a> {
    Memtable(&'a Memtable),
    Table(&'a Table),
}

struct Stratum {
    range: KeyRange,
    sample: Vec<Sampled>,
    /// Of the stored items that were scanned.
    live_share: f64,
}

impl Snapshot {
    /// Some of the keys of `range`, ascending. If the range is small, these are all of them.
    pub fn sample(&self, range: &KeyRange) -> io::Result<Vec<Sampled>> {
        let mut strata = self.strata(range)?;
        // Where a deleted or rewritten run of keys begins or ends, a stratum is unlike its start.
        let jumps = strata.windows(2).map(|pair| (pair[0].live_share - pair[1].live_share).abs());
        let mut edges: Vec<_> = jumps.enumerate().filter(|&(_, jump)| jump > EDGE_JUMP).collect();
        edges.sort_unstable_by(|a, b| b.1.total_cmp(&a.1));
        for (place, _) in edges.into_iter().take(MAX_EDGES) {
            strata[place].sample = self.strata(&strata[place].range)?.into_iter().flat_map(|it| it.sample).collect();
        }
        Ok(strata.into_iter().flat_map(|stratum| stratum.sample).collect())
    }

    fn strata(&self, range: &KeyRange) -> io::Result<Vec<Stratum>> {
        let stored = self.stored(range)?;
        if stored.items <= SMALL.items && stored.bytes <= SMALL.bytes {
            return Ok(vec![self.stratum(range.clone(), SMALL)?]);
        }
        let mut marks = Vec::new();
        let step = stored.bytes.div_ceil((STRATA * MARKS_PER_STRATUM) as u64);
        self.each_part(range, |part, range| part.mark(range, step, &mut marks))?;
        marks.sort_unstable();
        marks.dedup();
        let stride = (marks.len() + STRATA / 2).max(STRATA) / STRATA;
        // A window that began at a mark would favour large values, and keys that several layers have.
        let ends = marks.into_iter().skip(stride - 1).step_by(stride).map(|mark| Some([&mark[..], &[0]].concat()));
        let mut min = range.min.clone();
        let ranges = ends
            .chain([range.max.clone()])
            .map(|max| KeyRange { min: std::mem::replace(&mut min, max.clone().unwrap_or_default()), max });
        ranges.filter(|range| range.ends_after(&range.min)).map(|range| self.stratum(range, WINDOW)).collect()
    }

    fn stratum(&self, range: KeyRange, limit: Tally) -> io::Result<Stratum> {
        let (mut sample, mut seen, whole) = (Vec::new(), Tally::default(), self.stored(&range)?);
        let factor = if whole.deleted > 0 { DELETED_FACTOR } else { 1 };
        let flow = self.visit_items(&range, false, |key, item| {
            if seen.items >= factor * limit.items || seen.bytes >= factor * limit.bytes {
                return ControlFlow::Break(key.to_vec());
            }
            seen = seen + Tally::of(key, item.value_bytes());
            let live = |bytes| Sampled { key: key.to_vec(), items: 1.0, value_bytes: bytes as f64 };
            sample.extend(item.value_bytes().map(live));
            ControlFlow::Continue(())
        })?;
        let window = match flow {
            ControlFlow::Break(end) => self.stored(&KeyRange { min: range.min.clone(), max: Some(end) })?,
            ControlFlow::Continue(()) => whole,
        };
        for sampled in &mut sample {
            sampled.items *= whole.items as f64 / window.items as f64;
            sampled.value_bytes *= whole.bytes as f64 / window.bytes as f64;
        }
        Ok(Stratum { live_share: sample.len() as f64 / window.items.max(1) as f64, range, sample })
    }

    /// What all layers hold together, outdated or not.
    fn stored(&self, range: &KeyRange) -> io::Result<Tally> {
        let mut sum = Tally::default();
        self.each_part(range, |part, range| part.tally(range).map(|tally| sum = sum + tally))?;
        Ok(sum)
    }

    fn each_part(
        &self,
        range: &KeyRange,
        mut visit: impl FnMut(Part<'_>, &KeyRange) -> io::Result<()>,
    ) -> io::Result<()> {
        visit(Part::Memtable(&self.memtable), range)?;
        spans(&self.layers.sealed, range).iter().try_for_each(|span| {
            span.layers.iter().try_for_each(|layer| match layer {
                Layer::Memtable(memtable) => visit(Part::Memtable(memtable), &span.range),
                Layer::Table(table) => visit(Part::Table(table), &span.range),
                Layer::Erasure(_) => Ok(()),
            })?;
            self.layers.regions.within(&span.range).filter(|_| !span.is_erased).try_for_each(|(region, range)| {
                region.stack.iter().try_for_each(|piece| visit(Part::Table(&piece.table), &range))
            })
        })
    }
}

impl Part<'_> {
    fn tally(self, range: &KeyRange) -> io::Result<Tally> {
        match self {
            Self::Memtable(memtable) => Ok(tallies(memtable, range).map(|(_, tally)| tally).sum()),
            Self::Table(table) => table.tally(range),
        }
    }

    /// Adds a key of `range` for about every `step` bytes.
    fn mark(self, range: &KeyRange, step: u64, marks: &mut Vec<Vec<u8>>) -> io::Result<()> {
        let mut last = None;
        let mut pass = |key: &[u8], before: u64| {
            if last.replace(before / step).is_some_and(|last| last < before / step) {
                marks.push(key.to_vec());
            }
        };
        match self {
            Self::Memtable(memtable) => {
                tallies(memtable, range).fold(0, |before, (key, tally)| {
                    pass(key, before);
                    before + tally.bytes
                });
                Ok(())
            }
            Self::Table(table) => table.block_ends(range, STRATA * MARKS_PER_STRATUM, pass),
        }
    }
}

fn tallies<'a>(memtable: &'a Memtable, range: &KeyRange) -> impl Iterator<Item = (&'a [u8], Tally)> + use<'a> {
    let items = memtable.range::<_, [u8]>(range.bounds());
    items.map(|(key, value)| (&key[..], Tally::of(key, value.as_ref().map(|value| value.len()))))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use bytes::Bytes;
    use fastrand::Rng;

    use super::*;
    use crate::{Cache, Shape, Tree};

    const KEYS: u32 = 30_000;

    fn range(min: u32, max: u32) -> KeyRange {
        KeyRange { min: min.to_be_bytes().into(), max: Some(max.to_be_bytes().into()) }
    }

    #[test]
    fn estimates_are_close_whatever_is_outdated_or_deleted_and_exact_for_a_small_range() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
        let shape = Shape { region_bytes: 2 << 20, section_bytes: 32 << 10, block_bytes: 2 << 10, ..Shape::new(1) };
        let (tree, mut model) = (Tree::open(folder.path(), Cache::new(8 << 20), shape).unwrap(), BTreeMap::new());
        // The keys that each stage touches, one in how many of them, and the most that their values take.
        let stages = [
            ("filled", 0..KEYS, 1, Some(200)),
            ("all rewritten", 0..KEYS, 1, Some(200)),
            ("some rewritten", 0..KEYS, 3, Some(200)),
            ("a part grown", 20_000..24_000, 1, Some(900)),
            ("a part deleted", 5000..11_000, 1, None),
            ("some deleted", 0..KEYS, 5, None),
        ];
        for (stage, keys, one_in, most) in stages {
            for key in keys {
                if random.u32(..one_in) == 0 {
                    let size = most.map(|most| random.usize(most / 2..most));
                    tree.set(&key.to_be_bytes(), size.map(|size| Bytes::from(vec![0; size])));
                    model.insert(key, size);
                }
            }
            for is_flushed in [false, true] {
                if is_flushed {
                    let mut flush = tree.begin_flush();
                    flush.seal();
                    flush.finish(Bytes::new(), &[]).unwrap();
                }
                for (min, max, tolerance) in [(0, KEYS, 0.02), (12_000, 28_000, 0.02), (15_000, 15_400, 0.0)] {
                    let sample = tree.snapshot().sample(&range(min, max)).unwrap();
                    assert!(sample.is_sorted_by(|a, b| a.key < b.key) && sample.len() < KEYS as usize / 2);
                    let sizes = || model.range(min..max).filter_map(|(_, size)| *size);
                    let items = sample.iter().map(|it| it.items).sum::<f64>() / sizes().count() as f64;
                    let bytes = sample.iter().map(|it| it.value_bytes).sum::<f64>() / sizes().sum::<usize>() as f64;
                    let is_close = |ratio: f64| (ratio - 1.0).abs() <= tolerance;
                    assert!(is_close(items) && is_close(bytes), "{stage}, {is_flushed}, from {min}: {items}, {bytes}");
                }
            }
        }
        assert_eq!(tree.snapshot().sample(&range(6000, 10_000)).unwrap(), []);
    }
}
