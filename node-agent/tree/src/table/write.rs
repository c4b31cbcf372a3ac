//! Writes a table from ascending keys.

use std::io::{self, Write};

use ballast_control::envelope;
use bytes::Bytes;

use super::block::{Builder, Kind};
use super::{Extent, FORMAT_VERSION, Pointer, Section, Summary, Tally, filter, frame};
use crate::Shape;
use crate::merge::Item;

/// An [`Extent`] or a [`Pointer`] at its longest.
const MAX_POINTER_BYTES: usize = 64;

pub(crate) struct Writer<'a> {
    out: &'a mut dyn Write,
    shape: Shape,
    /// Applies to the blocks that end from now on.
    pub(crate) compress: bool,
    offset: u64,
    summary: Summary,
    block: Builder,
    before_block: Tally,
    index: Builder,
    hashes: Vec<u64>,
    bytes_before_section: u64,
}

impl<'a> Writer<'a> {
    pub(super) fn write(
        out: &'a mut dyn Write,
        shape: Shape,
        fill: impl FnOnce(&mut Writer<'_>) -> io::Result<()>,
    ) -> io::Result<Summary> {
        let version = FORMAT_VERSION.to_be_bytes();
        out.write_all(&version)?;
        let (summary, block, before_block, index, hashes, bytes_before_section) = Default::default();
        let (offset, compress) = (version.len() as u64, false);
        let mut writer =
            Self { out, shape, compress, offset, summary, block, before_block, index, hashes, bytes_before_section };
        fill(&mut writer)?;
        writer.end_section()?;
        let sealed = envelope::seal(FORMAT_VERSION, &writer.summary);
        writer.out.write_all(&sealed)?;
        writer.out.write_all(&(sealed.len() as u32).to_le_bytes())?;
        writer.out.flush()?;
        Ok(writer.summary)
    }

    #[inline]
    pub(crate) fn add(&mut self, key: &[u8], item: Item<'_>) -> io::Result<()> {
        match item {
            Item::Deleted => self.add_value(key, None),
            Item::Here(stored) => self.add_value(key, Some(stored.bytes())),
            Item::Apart(table, extent) => self.add_value(key, Some(&table.read_frame(extent)?)),
        }
    }

    pub(super) fn add_value(&mut self, key: &[u8], value: Option<&[u8]>) -> io::Result<()> {
        if self.summary.total.items == 0 {
            self.summary.first_key = Bytes::copy_from_slice(key);
        }
        match value {
            None => self.block.push(key, Kind::Deleted, &[]),
            Some(small) if small.len() < self.shape.apart_bytes => self.block.push(key, Kind::Value, small),
            Some(large) => {
                let extent = self.write_frame(large, false)?;
                self.block.push(key, Kind::Apart, encode(&extent, &mut [0; MAX_POINTER_BYTES]));
            }
        }
        self.hashes.push(filter::hash(key));
        self.summary.total = self.summary.total + Tally::of(key, value.map(<[u8]>::len));
        if self.summary.total.bytes - self.bytes_before_section >= self.shape.section_bytes {
            self.end_section()
        } else if self.block.bytes() >= self.shape.block_bytes {
            self.end_block()
        } else {
            Ok(())
        }
    }

    fn write_frame(&mut self, bytes: &[u8], compress: bool) -> io::Result<Extent> {
        let extent = Extent { offset: self.offset, length: frame::write(self.out, bytes, compress)? };
        self.offset += extent.length as u64;
        Ok(extent)
    }

    fn end_block(&mut self) -> io::Result<()> {
        if self.block.bytes() == 0 {
            return Ok(());
        }
        let mut block = std::mem::take(&mut self.block);
        let pointer = Pointer { block: self.write_frame(block.finish(), self.compress)?, before: self.before_block };
        self.index.push(block.last_key(), Kind::Value, encode(&pointer, &mut [0; MAX_POINTER_BYTES]));
        block.clear();
        (self.block, self.before_block) = (block, self.summary.total);
        Ok(())
    }

    fn end_section(&mut self) -> io::Result<()> {
        if self.hashes.is_empty() {
            return Ok(());
        }
        self.end_block()?;
        let mut builder = std::mem::take(&mut self.index);
        let index = self.write_frame(builder.finish(), false)?;
        let filter = self.write_frame(&filter::build(&self.hashes), false)?;
        self.summary.sections.push(Section { last_key: Bytes::copy_from_slice(builder.last_key()), index, filter });
        self.hashes.clear();
        self.bytes_before_section = self.summary.total.bytes;
        Ok(())
    }
}

fn encode<'a>(value: &impl serde::Serialize, buffer: &'a mut [u8; MAX_POINTER_BYTES]) -> &'a [u8] {
    postcard::to_slice(value, buffer).expect("five numbers fit")
}
