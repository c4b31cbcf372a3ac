//! Steps through a segment's batches. Damage is an error of kind `InvalidData`.

use std::fmt::Display;
use std::fs::File;
use std::io::{Error, ErrorKind, Result};
use std::os::unix::fs::FileExt;

use crate::batch::{self, HEADER_BYTES, Header};
use crate::segment::Mark;

const READ_AHEAD_BYTES: usize = 32 << 10;
/// Skipping a body of this size saves more than the extra read costs.
const LARGE_BATCH_BYTES: usize = 4 << 10;

pub(crate) fn damage(position: u64, cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidData, format!("damage at byte {position}: {cause}"))
}

/// Whether a read failed because the log's bytes are wrong or gone. `Log::set_aside` is the cure.
pub fn is_damage(error: &Error) -> bool {
    error.kind() == ErrorKind::InvalidData
}

pub(crate) fn read_exact(file: &File, buffer: &mut [u8], position: u64) -> Result<()> {
    file.read_exact_at(buffer, position).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => damage(position, "the file is cut short"),
        _ => error,
    })
}

/// Checks the batch that `bytes` begins with, as the one at `mark`, and returns the boundary after it.
pub(crate) fn check(mark: Mark, bytes: &[u8]) -> Result<Mark> {
    let header = Header::parse(bytes).map_err(|error| damage(mark.position, error))?;
    batch::verify(&bytes[..header.size]).map_err(|error| damage(mark.position, error))?;
    follow(mark, &header)
}

fn follow(mark: Mark, header: &Header) -> Result<Mark> {
    mark.after(header).ok_or_else(|| {
        damage(mark.position, format_args!("a batch has offset {}, not {}", header.base_offset, mark.offset))
    })
}

pub(crate) struct Walker<'a> {
    file: &'a File,
    pub(crate) mark: Mark,
    limit: u64,
    buffer: Vec<u8>,
    buffer_position: u64,
    read_ahead: usize,
}

impl<'a> Walker<'a> {
    pub(crate) fn new(file: &'a File, mark: Mark, limit: u64) -> Self {
        Self { file, mark, limit, buffer: Vec::new(), buffer_position: mark.position, read_ahead: 0 }
    }

    /// Passes one batch without checking its body.
    pub(crate) fn step(&mut self) -> Result<Option<Header>> {
        let Some(header) = self.peek()? else { return Ok(None) };
        self.mark = follow(self.mark, &header)?;
        Ok(Some(header))
    }

    pub(crate) fn step_checked(&mut self) -> Result<Option<Header>> {
        let Some(header) = self.peek()? else { return Ok(None) };
        self.mark = check(self.mark, self.bytes(header.size)?)?;
        Ok(Some(header))
    }

    fn peek(&mut self) -> Result<Option<Header>> {
        let position = self.mark.position;
        if position >= self.limit {
            return Ok(None);
        }
        let header = Header::peek(self.bytes(HEADER_BYTES)?).map_err(|error| damage(position, error))?;
        self.require(header.size)?;
        self.read_ahead = if header.size < LARGE_BATCH_BYTES { READ_AHEAD_BYTES } else { 0 };
        Ok(Some(header))
    }

    /// Returns how many bytes are left.
    fn require(&self, count: usize) -> Result<usize> {
        let left = usize::try_from(self.limit - self.mark.position).unwrap_or(usize::MAX);
        if count <= left { Ok(left) } else { Err(damage(self.mark.position, "a batch runs past the segment's end")) }
    }

    fn bytes(&mut self, count: usize) -> Result<&[u8]> {
        let position = self.mark.position;
        if position + count as u64 > self.buffer_position + self.buffer.len() as u64 {
            let left = self.require(count)?;
            self.buffer.resize(count.max(self.read_ahead).min(left), 0);
            self.buffer_position = position;
            read_exact(self.file, &mut self.buffer, position)?;
        }
        Ok(&self.buffer[(position - self.buffer_position) as usize..][..count])
    }
}
