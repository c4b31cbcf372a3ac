//! Steps through a range of one table, and lends each item from its block.

use std::io;
use std::ops::Range;

use ballast_control::key::KeyRange;
use bytes::Bytes;

use super::block::{Block, Slot};
use super::{Extent, Pointer, Table, decode};
use crate::merge::{Item, next_from};

/// Later blocks are read ahead and bypass the cache, so a long scan evicts nothing.
const CACHED_BLOCKS: usize = 3;
const MAX_BLOCKS_AHEAD: usize = 8;

/// Each range of places holds what is still to come on its level.
pub(crate) struct TableCursor<'a> {
    table: &'a Table,
    range: &'a KeyRange,
    backward: bool,
    sections: Range<usize>,
    index: Block,
    blocks: Range<usize>,
    block: Block,
    items: Range<usize>,
    slot: Slot,
    blocks_read: usize,
    ahead: Bytes,
    ahead_offset: u64,
}

impl Table {
    /// It starts before the first item. `None` if the table lies outside the range.
    pub(crate) fn cursor<'a>(&'a self, range: &'a KeyRange, backward: bool) -> Option<TableCursor<'a>> {
        let count = self.summary.sections.len();
        let end = range.max.as_ref().map_or(count, |max| count.min(self.section_of(max) + 1));
        let sections = self.section_of(&range.min)..end;
        (!sections.is_empty() && range.ends_after(self.first_key())).then(|| {
            let (index, blocks, block, items, slot, blocks_read, ahead, ahead_offset) = Default::default();
            let table = self;
            TableCursor {
                table,
                range,
                backward,
                sections,
                index,
                blocks,
                block,
                items,
                slot,
                blocks_read,
                ahead,
                ahead_offset,
            }
        })
    }
}

impl TableCursor<'_> {
    #[inline]
    pub(crate) fn key(&self) -> &[u8] {
        self.block.key(self.slot)
    }

    #[inline]
    pub(crate) fn item(&self) -> Item<'_> {
        self.table.item(&self.block, self.slot)
    }

    #[inline]
    pub(crate) fn advance(&mut self) -> io::Result<bool> {
        loop {
            if let Some(item) = next_from(&mut self.items, self.backward) {
                self.slot = self.block.slot(item);
                return Ok(true);
            }
            if !self.next_block()? {
                return Ok(false);
            }
        }
    }

    #[inline(never)]
    fn next_block(&mut self) -> io::Result<bool> {
        let (min, max) = (&self.range.min[..], self.range.max.as_deref());
        loop {
            if let Some(place) = next_from(&mut self.blocks, self.backward) {
                self.block = Block::new(self.read(self.extent(place))?);
                self.items = self.block.between(min, max);
                return Ok(true);
            }
            let Some(section) = next_from(&mut self.sections, self.backward) else { return Ok(false) };
            self.index = Block::new(self.table.cached(self.table.summary.sections[section].index)?);
            // The first block that ends past the range may begin within it.
            let Range { start, end } = self.index.between(min, max);
            self.blocks = start..self.index.count().min(end + 1);
        }
    }

    fn extent(&self, place: usize) -> Extent {
        decode::<Pointer>(self.index.value(self.index.slot(place))).block
    }

    fn read(&mut self, extent: Extent) -> io::Result<Bytes> {
        self.blocks_read += 1;
        if self.blocks_read <= CACHED_BLOCKS {
            return self.table.cached(extent);
        }
        let is_ahead = |offset| (self.ahead_offset..self.ahead_offset + self.ahead.len() as u64).contains(&offset);
        if !is_ahead(extent.offset) {
            let span = self.span_from(extent);
            (self.ahead, self.ahead_offset) = (self.table.read(span)?, span.offset);
        }
        let start = (extent.offset - self.ahead_offset) as usize;
        self.table.open_frame(self.ahead.slice(start..start + extent.length), extent)
    }

    /// A block, and some that come next and lie right beside it.
    fn span_from(&self, mut span: Extent) -> Extent {
        let mut places = self.blocks.clone();
        for _ in 1..MAX_BLOCKS_AHEAD.min(self.blocks_read / 2) {
            let Some(next) = next_from(&mut places, self.backward).map(|place| self.extent(place)) else { break };
            let (low, high) = if self.backward { (next, span) } else { (span, next) };
            if low.offset + low.length as u64 != high.offset {
                break;
            }
            span = Extent { offset: low.offset, length: low.length + high.length };
        }
        span
    }
}
