//! Rows packed into one buffer, in which they travel, are sorted and spill.
//!
//! A row is the length of its key, the length of its value (4 bytes each), the key and the value.

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

pub(super) const HEADER_BYTES: usize = 8;

/// What one step on a shard gives.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rows {
    count: u64,
    /// Whether an index gave the order, so that later steps continue it.
    pub(super) is_sorted: bool,
    pub(super) bytes: Bytes,
}

#[derive(Clone, Debug)]
pub struct Row {
    /// Empty without a sort.
    pub sort_key: Bytes,
    pub document: Bytes,
}

impl Rows {
    pub fn counted(count: u64) -> Self {
        Self { count, ..Self::default() }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn weight(&self) -> usize {
        self.bytes.len()
    }

    /// Lets the packed rows travel beside their message, with no copy.
    pub fn replace_bytes(&mut self, bytes: Bytes) -> Bytes {
        std::mem::replace(&mut self.bytes, bytes)
    }
}

impl IntoIterator for Rows {
    type Item = Row;
    type IntoIter = Box<dyn Iterator<Item = Row> + Send>;

    fn into_iter(mut self) -> Self::IntoIter {
        Box::new(std::iter::from_fn(move || {
            let sort_key = self.bytes.slice_ref(first(&self.bytes)?.key);
            Some(Row { sort_key, document: take_value(&mut self.bytes)? })
        }))
    }
}

#[derive(Default)]
pub(crate) struct RowsWriter {
    pub(super) count: u64,
    pub(super) bytes: Vec<u8>,
}

impl RowsWriter {
    #[inline]
    pub(crate) fn push(&mut self, key: &[u8], value: &[u8]) {
        self.bytes.reserve(HEADER_BYTES + key.len() + value.len());
        self.bytes.extend_from_slice(&(key.len() as u32).to_le_bytes());
        self.bytes.extend_from_slice(&(value.len() as u32).to_le_bytes());
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        self.count += 1;
    }

    pub(super) fn finish(mut self, is_sorted: bool) -> Rows {
        // Spare room is not part of the weight.
        self.bytes.shrink_to(2 * self.bytes.len());
        Rows { count: self.count, is_sorted, bytes: self.bytes.into() }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct RowRef<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) value: &'a [u8],
}

impl RowRef<'_> {
    pub(super) fn size(self) -> usize {
        HEADER_BYTES + self.key.len() + self.value.len()
    }
}

/// The lengths of the first key and value.
#[inline]
pub(super) fn lengths(mut bytes: &[u8]) -> Option<(usize, usize)> {
    Some((bytes.try_get_u32_le().ok()? as usize, bytes.try_get_u32_le().ok()? as usize))
}

/// `None` unless the first row is there in full.
#[inline]
pub(super) fn first(bytes: &[u8]) -> Option<RowRef<'_>> {
    let (key_length, value_length) = lengths(bytes)?;
    let (key, rest) = bytes[HEADER_BYTES..].split_at_checked(key_length)?;
    Some(RowRef { key, value: rest.get(..value_length)? })
}

/// Removes the first row, and gives its value.
#[inline]
pub(super) fn take_value(bytes: &mut Bytes) -> Option<Bytes> {
    let (key_length, value_length) = first(bytes).map(|row| (row.key.len(), row.value.len()))?;
    bytes.advance(HEADER_BYTES + key_length);
    Some(bytes.split_to(value_length))
}
