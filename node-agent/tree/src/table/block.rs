//! Sorted items that are read in place.
//!
//! A block is its items, then where each begins and the last ends, then their count. An item is its kind and the length
//! of its key in one word, the key, and the value. Words are little-endian `u32`s.

use std::ops::Range;

use bytes::Bytes;

const WORD: usize = size_of::<u32>();
const KIND_SHIFT: u32 = 30;
pub(super) const ITEM_OVERHEAD_BYTES: usize = 2 * WORD;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Value = 0,
    Deleted = 1,
    /// The item's value says where the real one lies.
    Apart = 2,
}

/// Where an item lies in its block.
#[derive(Clone, Copy, Default)]
pub(super) struct Slot {
    pub(super) kind: Kind,
    key: usize,
    value: usize,
    end: usize,
}

/// Its bytes have passed their checksum.
#[derive(Default)]
pub(super) struct Block {
    bytes: Bytes,
    starts: usize,
    count: usize,
}

#[inline]
fn word(bytes: &[u8], at: usize) -> usize {
    u32::from_le_bytes(*bytes[at..].first_chunk().expect("a checked block is whole")) as usize
}

impl Block {
    pub(super) fn new(bytes: Bytes) -> Self {
        let count = word(&bytes, bytes.len() - WORD);
        Self { starts: bytes.len() - (count + 2) * WORD, count, bytes }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub(super) fn slot(&self, item: usize) -> Slot {
        let start = word(&self.bytes, self.starts + item * WORD);
        let (head, key) = (word(&self.bytes, start), start + WORD);
        let kind = match head >> KIND_SHIFT {
            0 => Kind::Value,
            1 => Kind::Deleted,
            _ => Kind::Apart,
        };
        let end = word(&self.bytes, self.starts + (item + 1) * WORD);
        Slot { kind, key, value: key + (head & ((1 << KIND_SHIFT) - 1)), end }
    }

    #[inline]
    pub(super) fn key(&self, slot: Slot) -> &[u8] {
        &self.bytes[slot.key..slot.value]
    }

    #[inline]
    pub(super) fn value(&self, slot: Slot) -> &[u8] {
        &self.bytes[slot.value..slot.end]
    }

    /// How many items lie before `key`.
    pub(super) fn rank(&self, key: &[u8]) -> usize {
        let (starts, _) = self.bytes[self.starts..][..self.count * WORD].as_chunks::<WORD>();
        starts.partition_point(|&start| {
            let start = u32::from_le_bytes(start) as usize;
            &self.bytes[start + WORD..][..word(&self.bytes, start) & ((1 << KIND_SHIFT) - 1)] < key
        })
    }

    /// The items from `min` up to `max`. The middle blocks of a scan need no search.
    pub(super) fn between(&self, min: &[u8], max: Option<&[u8]>) -> Range<usize> {
        let start = if self.key(self.slot(0)) >= min { 0 } else { self.rank(min) };
        let inner_max = max.filter(|&max| self.key(self.slot(self.count - 1)) >= max);
        start..inner_max.map_or(self.count, |max| self.rank(max))
    }
}

#[derive(Default)]
pub(super) struct Builder {
    items: Vec<u8>,
    starts: Vec<u8>,
    last_key: Range<usize>,
}

impl Builder {
    #[inline]
    pub(super) fn push(&mut self, key: &[u8], kind: Kind, value: &[u8]) {
        self.starts.extend_from_slice(&(self.items.len() as u32).to_le_bytes());
        self.items.extend_from_slice(&((kind as u32) << KIND_SHIFT | key.len() as u32).to_le_bytes());
        self.last_key = self.items.len()..self.items.len() + key.len();
        self.items.extend_from_slice(key);
        self.items.extend_from_slice(value);
    }

    pub(super) fn bytes(&self) -> usize {
        self.items.len() + self.starts.len()
    }

    pub(super) fn last_key(&self) -> &[u8] {
        &self.items[self.last_key.clone()]
    }

    /// Completes the block. Call [`Builder::clear`] before the next.
    pub(super) fn finish(&mut self) -> &[u8] {
        let (end, count) = (self.items.len() as u32, (self.starts.len() / WORD) as u32);
        for part in [&self.starts[..], &end.to_le_bytes(), &count.to_le_bytes()] {
            self.items.extend_from_slice(part);
        }
        &self.items
    }

    pub(super) fn clear(&mut self) {
        self.items.clear();
        self.starts.clear();
    }
}
