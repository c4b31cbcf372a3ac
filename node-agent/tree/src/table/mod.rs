//! An immutable sorted run of keys.
//!
//! A table is the format's version, its sections, its sealed [`Summary`], and the summary's length. A section is blocks
//! and large values, then an index block with each block's last key, then a filter.

mod block;
mod cursor;
mod file;
mod filter;
mod frame;
mod write;

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::iter::Sum;
use std::ops::{Add, Sub};
use std::path::Path;
use std::sync::Arc;

use ballast_control::key::KeyRange;
use ballast_control::{envelope, ids};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::block::{Block, ITEM_OVERHEAD_BYTES, Kind, Slot};
pub(crate) use self::cursor::TableCursor;
pub(crate) use self::file::TableFile;
pub(crate) use self::frame::{Extent, TRAILER_BYTES};
pub(crate) use self::write::Writer;
use crate::merge::Item;
use crate::{Cache, Shape, Stored};

pub(crate) const FORMAT_VERSION: u16 = 1;
const WRITE_BUFFER_BYTES: usize = 128 << 10;

pub(crate) struct Table {
    pub(crate) id: u64,
    medium: Medium,
    summary: Summary,
    cache: Arc<Cache>,
}

enum Medium {
    File(TableFile),
    Memory(Bytes),
}

#[derive(Default, Serialize, Deserialize)]
struct Summary {
    first_key: Bytes,
    sections: Vec<Section>,
    total: Tally,
}

#[derive(Serialize, Deserialize)]
struct Section {
    last_key: Bytes,
    index: Extent,
    filter: Extent,
}

/// The value of an item of an index block.
#[derive(Serialize, Deserialize)]
struct Pointer {
    block: Extent,
    before: Tally,
}

/// The sums over some items, before compression.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) bytes: u64,
    pub(crate) items: u64,
    pub(crate) deleted: u64,
}

/// A key with its hash, which every table's filter needs.
#[derive(Clone, Copy)]
pub(crate) struct Needle<'a> {
    pub(crate) key: &'a [u8],
    hash: u64,
}

impl<'a> Needle<'a> {
    pub(crate) fn new(key: &'a [u8]) -> Self {
        Self { key, hash: filter::hash(key) }
    }
}

impl Table {
    /// Writes and syncs a file, which goes with the table unless [`Table::keep`] says otherwise.
    pub(crate) fn create(
        folder: &Path,
        cache: Arc<Cache>,
        shape: Shape,
        fill: impl FnOnce(&mut Writer<'_>) -> io::Result<()>,
    ) -> io::Result<Self> {
        let id = ids::random();
        let file = TableFile::new(folder, id, cache.clone(), false);
        let mut out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, File::create_new(&file.path)?);
        let summary = Writer::write(&mut out, shape, fill)?;
        if summary.total.items > 0 {
            out.get_ref().sync_data()?;
            File::open(folder)?.sync_all()?;
        }
        Ok(Self { id, medium: Medium::File(file), summary, cache })
    }

    pub(crate) fn in_memory<'a>(
        cache: Arc<Cache>,
        shape: Shape,
        prefix: &[u8],
        mut pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) -> Self {
        let (mut bytes, mut key) = (Vec::new(), prefix.to_vec());
        let summary = Writer::write(&mut bytes, shape, |writer| {
            pairs.try_for_each(|(rest, value)| {
                key.truncate(prefix.len());
                key.extend_from_slice(rest);
                writer.add_value(&key, Some(value))
            })
        });
        let (medium, summary) = (Medium::Memory(bytes.into_boxed_slice().into()), summary.expect("memory takes all"));
        Self { id: ids::random(), medium, summary, cache }
    }

    pub(crate) fn open(folder: &Path, id: u64, cache: Arc<Cache>) -> io::Result<Self> {
        let file = TableFile::new(folder, id, cache.clone(), true);
        let read_summary = || {
            let damaged = || io::Error::new(io::ErrorKind::InvalidData, envelope::OpenError::Damaged);
            let end = fs::metadata(&file.path)?.len().checked_sub(4).ok_or_else(damaged)?;
            let length = u32::from_le_bytes(*file.read(end, 4)?.first_chunk().ok_or_else(damaged)?);
            let sealed = file.read(end.checked_sub(length.into()).ok_or_else(damaged)?, length as usize)?;
            envelope::open(FORMAT_VERSION, &sealed).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
        };
        let summary = read_summary().map_err(|error| unreadable(&file.path, error))?;
        Ok(Self { id, medium: Medium::File(file), summary, cache })
    }

    pub(crate) fn keep(&self, is_kept: bool) {
        if let Medium::File(file) = &self.medium {
            file.keep(is_kept);
        }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.summary.total.bytes
    }

    pub(crate) fn first_key(&self) -> &[u8] {
        &self.summary.first_key
    }

    pub(crate) fn last_key(&self) -> &[u8] {
        self.summary.sections.last().map_or(&[], |section| &section.last_key)
    }

    /// One key for each section's worth of bytes, ascending.
    pub(crate) fn landmarks(&self) -> impl Iterator<Item = &[u8]> {
        self.summary.sections.iter().map(|section| &section.last_key[..])
    }

    /// The outer `None` means that the table says nothing about the key, and the inner one that it deletes it.
    pub(crate) fn get(&self, needle: Needle<'_>) -> io::Result<Option<Option<Bytes>>> {
        if needle.key < self.first_key() {
            return Ok(None);
        }
        let Some(section) = self.summary.sections.get(self.section_of(needle.key)) else { return Ok(None) };
        if !filter::may_hold(&self.cached(section.filter)?, needle.hash) {
            return Ok(None);
        }
        let (block, _) = self.block_of(section, needle.key)?;
        let slot = block.slot(block.rank(needle.key));
        (block.key(slot) == needle.key).then(|| self.item(&block, slot).to_bytes()).transpose()
    }

    /// For a table in memory, whose reads cannot fail.
    pub(crate) fn holds(&self, key: &[u8]) -> bool {
        matches!(self.get(Needle::new(key)), Ok(Some(_)))
    }

    /// Exact, for the cost of two point reads.
    pub(crate) fn tally(&self, range: &KeyRange) -> io::Result<Tally> {
        let end = range.max.as_ref().map_or(Ok(self.summary.total), |max| self.tally_before(max))?;
        Ok(end - self.tally_before(&range.min)?)
    }

    /// Names the last key of each block that ends in `range`, and the table's bytes before that block. It reads only
    /// the indexes of sections, and of about `most_sections` of them.
    pub(crate) fn block_ends(
        &self,
        range: &KeyRange,
        most_sections: usize,
        mut visit: impl FnMut(&[u8], u64),
    ) -> io::Result<()> {
        let sections = &self.summary.sections[self.section_of(&range.min)..];
        let count = sections.len().min(1 + sections.partition_point(|section| range.ends_after(&section.last_key)));
        for section in sections[..count].iter().step_by(1 + count / most_sections) {
            let index = Block::new(self.cached(section.index)?);
            for slot in index.between(&range.min, range.max.as_deref()).map(|place| index.slot(place)) {
                visit(index.key(slot), decode::<Pointer>(index.value(slot)).before.bytes);
            }
        }
        Ok(())
    }

    fn tally_before(&self, key: &[u8]) -> io::Result<Tally> {
        if key <= self.first_key() {
            return Ok(Tally::default());
        }
        let Some(section) = self.summary.sections.get(self.section_of(key)) else { return Ok(self.summary.total) };
        let (block, before) = self.block_of(section, key)?;
        let tally = |slot| Tally::of(block.key(slot), self.item(&block, slot).value_bytes());
        Ok(before + (0..block.rank(key)).map(|item| tally(block.slot(item))).sum())
    }

    /// The first section that does not end before `key`.
    fn section_of(&self, key: &[u8]) -> usize {
        self.summary.sections.partition_point(|section| &section.last_key[..] < key)
    }

    /// The section's first block that does not end before `key`, and the tally before that block.
    fn block_of(&self, section: &Section, key: &[u8]) -> io::Result<(Block, Tally)> {
        let index = Block::new(self.cached(section.index)?);
        let Pointer { block, before } = decode(index.value(index.slot(index.rank(key))));
        Ok((Block::new(self.cached(block)?), before))
    }

    #[inline]
    fn item<'a>(&'a self, block: &'a Block, slot: Slot) -> Item<'a> {
        match slot.kind {
            Kind::Value => Item::Here(Stored::Lent(block.value(slot))),
            Kind::Deleted => Item::Deleted,
            Kind::Apart => Item::Apart(self, decode(block.value(slot))),
        }
    }

    fn cached(&self, extent: Extent) -> io::Result<Bytes> {
        match self.medium {
            // A cached slice would keep the whole table in memory.
            Medium::Memory(_) => self.read_frame(extent),
            Medium::File(_) => {
                self.cache.blocks.get_or_insert_with(&(self.id, extent.offset), || self.read_frame(extent))
            }
        }
    }

    pub(crate) fn read_frame(&self, extent: Extent) -> io::Result<Bytes> {
        self.open_frame(self.read(extent)?, extent)
    }

    fn read(&self, Extent { offset, length }: Extent) -> io::Result<Bytes> {
        match &self.medium {
            Medium::File(file) => file.read(offset, length).map_err(|error| unreadable(&file.path, error)),
            Medium::Memory(bytes) => Ok(bytes.slice(offset as usize..offset as usize + length)),
        }
    }

    fn open_frame(&self, frame: Bytes, extent: Extent) -> io::Result<Bytes> {
        frame::open(frame).ok_or_else(|| {
            let error = io::Error::new(io::ErrorKind::InvalidData, format!("it is damaged at byte {}", extent.offset));
            if let Medium::File(file) = &self.medium { unreadable(&file.path, error) } else { error }
        })
    }
}

pub(crate) fn unreadable(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    postcard::from_bytes(bytes).expect("a checked block is whole")
}

impl Tally {
    #[inline]
    pub(crate) fn of(key: &[u8], value_bytes: Option<usize>) -> Self {
        let bytes = (key.len() + value_bytes.unwrap_or(0) + ITEM_OVERHEAD_BYTES) as u64;
        Self { bytes, items: 1, deleted: value_bytes.is_none().into() }
    }
}

impl Add for Tally {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, items: self.items + other.items, deleted: self.deleted + other.deleted }
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { bytes: self.bytes - other.bytes, items: self.items - other.items, deleted: self.deleted - other.deleted }
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), Add::add)
    }
}
