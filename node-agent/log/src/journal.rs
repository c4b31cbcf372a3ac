//! The journal's two files, which are written in turn: one frame and one sync for each round.

use std::fs::{self, File};
use std::io::{Error, ErrorKind, IoSlice, Result};
use std::path::{Path, PathBuf};

use ballast_control::envelope;
use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use serde::{Deserialize, Serialize};

use crate::files::{self, Files};
use crate::shared::Shared;
use crate::state::Record;

const VERSION: u16 = 1;
/// Frames start on sector boundaries, so a torn write cannot harm an earlier frame, and later ones are easy to find.
pub(crate) const SECTOR_BYTES: usize = 512;
const HEADER_BYTES: usize = 34;
/// A small frame that grows the file adds this many zeros, so that the next syncs write no metadata.
static ZEROS: [u8; 256 << 10] = [0; 256 << 10];
const SMALL_FRAME_BYTES: usize = 32 << 10;

/// A record, and how many bytes of its segment the frame carries. They end at the record's tip.
pub(crate) type Entry = (Record, usize);

/// Where replay starts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// Random for each run, so neither an earlier run's frames nor users' data can pass for a frame.
    salt: u64,
    sequence: u64,
    second_file: bool,
}

impl Origin {
    pub(crate) fn fresh() -> Self {
        Self { salt: ballast_control::ids::random(), sequence: 0, second_file: false }
    }
}

/// Arrays, since they keep their size when stored.
#[derive(Serialize, Deserialize)]
struct FrameHeader {
    salt: [u8; 8],
    sequence: [u8; 8],
    length: [u8; 8],
    checksum: [u8; 4],
}

fn paths(root: &Path) -> [PathBuf; 2] {
    ["journal-0", "journal-1"].map(|name| root.join(name))
}

struct Half {
    file: File,
    path: PathBuf,
    length: u64,
}

pub(crate) struct Journal {
    halves: [Half; 2],
    /// Of the next frame.
    next: Origin,
    position: u64,
}

impl Journal {
    /// Creates the files if need be, and keeps what they hold until `clear`.
    pub(crate) fn open(root: &Path, origin: Origin) -> Result<Self> {
        let [first, second] =
            paths(root).map(|path| files::open_or_create(&path).map(|file| Half { file, path, length: 0 }));
        Ok(Self { halves: [first?, second?], next: origin, position: 0 })
    }

    pub(crate) fn clear(&mut self) -> Result<()> {
        self.halves.iter().try_for_each(|half| half.file.set_len(0).map_err(|error| files::at(&half.path, error)))
    }

    /// Bytes since the last `turn`.
    pub(crate) fn used(&self) -> u64 {
        self.position
    }

    /// Goes on at the start of the other file, whose frames must no longer be needed.
    pub(crate) fn turn(&mut self) -> Origin {
        self.next.second_file ^= true;
        self.position = 0;
        self.next
    }

    pub(crate) fn commit(&mut self, shared: &Shared, entries: &[Entry], data: &[Bytes]) -> Result<()> {
        let entries = postcard::to_stdvec(entries).map_err(Error::other)?;
        let body: Vec<&[u8]> = [&entries[..]].into_iter().chain(data.iter().map(|bytes| &bytes[..])).collect();
        self.position += shared.insist(|| self.write(&body))?;
        self.next.sequence += 1;
        let half = &self.halves[usize::from(self.next.second_file)];
        shared.files.sync(&half.file, &half.path)
    }

    /// Leaves an empty frame, which the next one overwrites, as evidence that the last one was synced.
    pub(crate) fn vouch(&mut self, shared: &Shared) -> Result<()> {
        shared.insist(|| self.write(&[])).map(drop)
    }

    fn write(&mut self, body: &[&[u8]]) -> Result<u64> {
        let length: usize = body.iter().map(|part| part.len()).sum();
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        body.iter().for_each(|part| digest.update(part));
        let header = FrameHeader {
            salt: self.next.salt.to_be_bytes(),
            sequence: self.next.sequence.to_be_bytes(),
            length: (length as u64).to_be_bytes(),
            checksum: (digest.finalize() as u32).to_be_bytes(),
        };
        let header = envelope::seal(VERSION, &header);
        let size = (HEADER_BYTES + length).next_multiple_of(SECTOR_BYTES);
        let half = &mut self.halves[usize::from(self.next.second_file)];

        let mut slices = Vec::with_capacity(body.len() + 3);
        slices.push(IoSlice::new(&header));
        slices.extend(body.iter().map(|part| IoSlice::new(part)));
        slices.push(IoSlice::new(&ZEROS[..size - HEADER_BYTES - length]));
        if self.position + size as u64 > half.length && size <= SMALL_FRAME_BYTES {
            slices.push(IoSlice::new(&ZEROS));
        }
        let end = write_all(&half.file, &mut slices, self.position).map_err(|error| files::at(&half.path, error))?;
        half.length = half.length.max(end);
        Ok(size as u64)
    }
}

/// Returns the position after the last byte.
pub(crate) fn write_all(file: &File, mut slices: &mut [IoSlice<'_>], mut position: u64) -> Result<u64> {
    while !slices.is_empty() {
        let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(file, slices, position))?;
        if written == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
        position += written as u64;
        IoSlice::advance_slices(&mut slices, written);
    }
    Ok(position)
}

/// Whether no frame was written since the last `clear`.
pub(crate) fn is_blank(root: &Path) -> bool {
    paths(root).iter().all(|path| fs::metadata(path).map_or(true, |metadata| metadata.len() == 0))
}

/// Visits each record from `origin` on, with its data. Returns false if a frame that was synced is unreadable.
pub(crate) fn replay(files: &Files, origin: Origin, mut visit: impl FnMut(Record, Bytes)) -> Result<bool> {
    let mut paths = paths(&files.root);
    paths.rotate_left(usize::from(origin.second_file));
    let (mut next, mut highest) = (origin.sequence, origin.sequence);
    for path in paths {
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            read => Bytes::from(read.map_err(|error| files::at(&path, error))?),
        };
        // Recovery deletes files on the word of these frames, and the last may be only in the page cache.
        files.sync(&File::open(&path)?, &path)?;
        let mut position = 0;
        while let Some(size) = replay_frame(&bytes.slice(position.min(bytes.len())..), origin.salt, next, &mut visit) {
            position += size;
            next += 1;
        }
        let later = bytes.chunks(SECTOR_BYTES).skip(position / SECTOR_BYTES);
        let sequences =
            later.filter_map(|sector| header(sector, origin.salt)).map(|header| u64::from_be_bytes(header.sequence));
        highest = sequences.fold(highest, u64::max);
    }
    // A frame is written only once the one before it is synced.
    Ok(highest <= next)
}

fn header(bytes: &[u8], salt: u64) -> Option<FrameHeader> {
    let header: FrameHeader = envelope::open(VERSION, bytes.get(..HEADER_BYTES)?).ok()?;
    (header.salt == salt.to_be_bytes()).then_some(header)
}

/// Returns the frame's size, or nothing if `bytes` does not begin with that whole frame.
fn replay_frame(bytes: &Bytes, salt: u64, sequence: u64, visit: &mut impl FnMut(Record, Bytes)) -> Option<usize> {
    let header = header(bytes, salt).filter(|header| header.sequence == sequence.to_be_bytes())?;
    let length = usize::try_from(u64::from_be_bytes(header.length)).ok()?;
    let body = bytes[HEADER_BYTES..].get(..length)?;
    if crc_fast::crc32_iscsi(body).to_be_bytes() != header.checksum {
        return None;
    }
    let (entries, mut data): (Vec<Entry>, _) = postcard::take_from_bytes(body).ok()?;
    for (record, carried) in entries {
        visit(record, bytes.slice_ref(data.split_off(..carried)?));
    }
    Some((HEADER_BYTES + length).next_multiple_of(SECTOR_BYTES))
}
