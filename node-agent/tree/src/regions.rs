//! Which tables hold which keys.

use std::io;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use ballast_control::key::KeyRange;

use crate::Shape;
use crate::merge::{Cursor, Merge};
use crate::table::{Table, Tally};

/// Ascending, from the empty key on.
///
/// A table may have outdated or erased keys beside a region that uses it. So a region with tables never grows.
#[derive(Clone)]
pub(crate) struct Regions(Vec<Region>);

#[derive(Clone, Default)]
pub(crate) struct Region {
    pub(crate) start: Vec<u8>,
    /// The newest comes first.
    pub(crate) stack: Vec<Piece>,
}

/// The part of a table that lies in one region. It is never empty.
#[derive(Clone)]
pub(crate) struct Piece {
    pub(crate) table: Arc<Table>,
    pub(crate) tally: Tally,
}

impl Piece {
    pub(crate) fn of(table: &Arc<Table>, range: &KeyRange) -> io::Result<Option<Self>> {
        table.tally(range).map(|tally| Self::counted(table, tally))
    }

    fn counted(table: &Arc<Table>, tally: Tally) -> Option<Self> {
        (tally.items > 0).then(|| Self { table: table.clone(), tally })
    }
}

impl Region {
    pub(crate) fn bytes(&self) -> u64 {
        self.stack.iter().map(|piece| piece.tally.bytes).sum()
    }

    /// `part` must lie in the region.
    pub(crate) fn cursors<'a>(&'a self, part: &'a KeyRange, backward: bool) -> impl Iterator<Item = Cursor<'a>> {
        self.stack.iter().filter_map(move |piece| Cursor::of_table(&piece.table, part, backward))
    }
}

impl Regions {
    pub(crate) fn new(regions: Vec<Region>) -> Self {
        Self(regions)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Region> {
        self.0.iter()
    }

    pub(crate) fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.iter().flat_map(|region| &region.stack)
    }

    pub(crate) fn of(&self, key: &[u8]) -> &Region {
        &self.0[self.place_of(key)]
    }

    /// Each region that meets `range`, and the keys that they share.
    pub(crate) fn within<'a>(&'a self, range: &'a KeyRange) -> impl DoubleEndedIterator<Item = (&'a Region, KeyRange)> {
        self.places(range).filter_map(|place| Some((&self.0[place], self.range(place).intersect(range)?)))
    }

    pub(crate) fn range(&self, place: usize) -> KeyRange {
        KeyRange { min: self.0[place].start.clone(), max: self.0.get(place + 1).map(|next| next.start.clone()) }
    }

    /// Lends the whole range and the stack of each region that meets `range`.
    pub(crate) fn edit_stacks(
        &mut self,
        range: &KeyRange,
        mut edit: impl FnMut(&KeyRange, &mut Vec<Piece>) -> io::Result<()>,
    ) -> io::Result<()> {
        self.places(range).try_for_each(|place| edit(&self.range(place), &mut self.0[place].stack))
    }

    /// Puts a flushed table on top.
    pub(crate) fn push(&mut self, table: &Arc<Table>, shape: &Shape) -> io::Result<()> {
        self.split_for(table, shape).unwrap_or_else(report_unsplit);
        self.edit_stacks(&KeyRange::default(), |range, stack| {
            Piece::of(table, range).map(|piece| drop(stack.splice(..0, piece)))
        })
    }

    fn split_for(&mut self, table: &Table, shape: &Shape) -> io::Result<()> {
        for family in self.separate_families(table, shape)? {
            // Rising keys start a new region, where nothing needs to be merged with them.
            if let Some(last) = self.last_key_in(&family)? {
                let beyond = KeyRange { min: [&last[..], &[0]].concat(), ..family };
                if table.tally(&beyond)?.bytes >= shape.small_bytes() {
                    self.split_at(&beyond.min)?;
                }
            }
        }
        Ok(())
    }

    /// Gives regions of their own to the families that fill a section of `table`, and returns those.
    pub(crate) fn separate_families(&mut self, table: &Table, shape: &Shape) -> io::Result<Vec<KeyRange>> {
        let mut prefixes: Vec<_> = table.landmarks().filter_map(|key| key.get(..shape.family_prefix_bytes)).collect();
        prefixes.dedup();
        let mut large = Vec::new();
        for family in prefixes.into_iter().map(KeyRange::prefixed) {
            if table.tally(&family)?.bytes >= shape.section_bytes {
                self.split_around(&family)?;
                large.push(family);
            }
        }
        Ok(large)
    }

    pub(crate) fn erase(&mut self, range: &KeyRange) -> io::Result<()> {
        if range.ends_after(&range.min) {
            self.split_around(range)?;
            self.places(range).for_each(|place| self.0[place].stack.clear());
        }
        Ok(())
    }

    /// Halves the regions that are too large, and joins empty neighbours.
    pub(crate) fn tidy(&mut self, shape: &Shape) {
        let mut place = 0;
        while place < self.0.len() {
            let is_large = self.0[place].bytes() > shape.region_bytes;
            let middle = is_large.then(|| self.middle_key(place)).flatten();
            if middle.is_none_or(|middle| self.split_at(&middle).map_err(report_unsplit).is_err()) {
                place += 1;
            }
        }
        self.0.dedup_by(|next, this| this.stack.is_empty() && next.stack.is_empty());
    }

    fn place_of(&self, key: &[u8]) -> usize {
        self.0.partition_point(|region| &region.start[..] <= key) - 1
    }

    fn places(&self, range: &KeyRange) -> Range<usize> {
        self.place_of(&range.min)..self.0.partition_point(|region| range.ends_after(&region.start))
    }

    fn middle_key(&self, place: usize) -> Option<Vec<u8>> {
        let range = self.range(place);
        let landmarks = self.0[place].stack.iter().flat_map(|piece| piece.table.landmarks());
        let mut inner: Vec<_> = landmarks.filter(|&key| key > &range.min[..] && range.ends_after(key)).collect();
        inner.sort_unstable();
        inner.get(inner.len() / 2).map(|key| key.to_vec())
    }

    /// Deleted keys count too.
    fn last_key_in(&self, range: &KeyRange) -> io::Result<Option<Vec<u8>>> {
        for (region, part) in self.within(range).rev() {
            let last =
                Merge::new(region.cursors(&part, true), true)?.visit(|key, _| ControlFlow::Break(key.to_vec()))?;
            if let ControlFlow::Break(key) = last {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    fn split_around(&mut self, range: &KeyRange) -> io::Result<()> {
        range.max.iter().chain([&range.min]).try_for_each(|key| self.split_at(key))
    }

    /// Rewrites nothing: both halves use the same tables. An error changes nothing.
    fn split_at(&mut self, key: &[u8]) -> io::Result<()> {
        let place = self.place_of(key);
        if self.0[place].start == key {
            return Ok(());
        }
        let upper_range = KeyRange { min: key.to_vec(), ..self.range(place) };
        let (mut lower, mut upper) = (Vec::new(), Vec::new());
        for Piece { table, tally } in &self.0[place].stack {
            let above = table.tally(&upper_range)?;
            lower.extend(Piece::counted(table, *tally - above));
            upper.extend(Piece::counted(table, above));
        }
        self.0[place].stack = lower;
        self.0.insert(place + 1, Region { start: upper_range.min, stack: upper });
        Ok(())
    }
}

/// A split that only saves later work must not fail a flush: one damaged block would use up the memory of all trees.
fn report_unsplit(error: io::Error) {
    tracing::error!(%error, "cannot split a region");
}
