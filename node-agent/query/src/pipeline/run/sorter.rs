//! The one external sort: stable, and within the memory that it is granted.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::ranking::{Entry, Ranking};
use super::rows::{self, HEADER_BYTES, RowRef, RowsWriter};
use super::workspace::{Claim, SpillFile, Workspace};
use crate::{Code, Error, Result};

const WRITE_BYTES: usize = 256 << 10;
const READ_BYTES: usize = 32 << 10;
/// A merge holds a block, or one larger row, of each run. It takes only as many runs as fit in this.
const MERGE_BYTES: usize = 4 << 20;

pub(crate) struct Sorter {
    ranking: Ranking,
    claim: Claim,
    disk: Option<Disk>,
    top: u64,
    /// The weight of the rows on disk that count.
    spilled: usize,
}

/// Sorted runs in one file, oldest first.
struct Disk {
    file: Box<dyn SpillFile>,
    runs: Vec<Range<u64>>,
    length: u64,
    largest_row: usize,
    pending: RowsWriter,
}

impl Sorter {
    /// Only the lowest `top` rows are sure to come out.
    pub(crate) fn new(top: u64, workspace: &Arc<dyn Workspace>) -> Self {
        Self { ranking: Ranking::new(top), claim: Claim::new(workspace), disk: None, top, spilled: 0 }
    }

    /// No key may be a prefix of another.
    pub(crate) fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        if !self.ranking.admits(key) {
            return Ok(());
        }
        self.ranking.push(key, value);
        if !self.claim.covers(self.ranking.weight()) {
            self.ranking.shrink();
            if !self.claim.covers(self.ranking.weight()) {
                self.spill()?;
            }
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let disk = match &mut self.disk {
            Some(disk) => disk,
            absent => absent.insert(Disk::new(&self.claim)?),
        };
        let weight = self.ranking.weight();
        for row in self.ranking.sorted() {
            self.spilled += if self.top > 0 { row.size() } else { 0 };
            self.top = self.top.saturating_sub(1);
            disk.write(row)?;
        }
        self.claim.check_disk_use(self.spilled.max(weight))?;
        self.ranking.clear();
        disk.end_run()
    }

    pub(crate) fn finish(mut self) -> Result<Sorted> {
        if self.disk.is_some() {
            self.spill()?;
        }
        let Some(mut disk) = self.disk else {
            let (bytes, entries) = self.ranking.into_sorted();
            return Ok(Sorted(Place::Memory { bytes: bytes.into(), entries: entries.into_iter(), _claim: self.claim }));
        };
        self.claim.release();
        let width = (MERGE_BYTES / disk.largest_row.max(READ_BYTES)).max(2);
        while disk.runs.len() > width {
            let mut wider = Disk::new(&self.claim)?;
            for runs in disk.runs.chunks(width) {
                let mut merge = Merge::new(&*disk.file, runs)?;
                while let Some(row) = merge.peek() {
                    wider.write(row)?;
                    merge.advance(&*disk.file)?;
                }
                wider.end_run()?;
            }
            disk = wider;
        }
        Ok(Sorted(Place::Disk { merge: Merge::new(&*disk.file, &disk.runs)?, file: disk.file }))
    }
}

impl Disk {
    fn new(claim: &Claim) -> Result<Self> {
        let file = claim.workspace.file().map_err(failed)?;
        Ok(Self { file, runs: Vec::new(), length: 0, largest_row: 0, pending: RowsWriter::default() })
    }

    fn write(&mut self, row: RowRef<'_>) -> Result<()> {
        self.largest_row = self.largest_row.max(row.size());
        self.pending.push(row.key, row.value);
        if self.pending.bytes.len() >= WRITE_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.file.append(&self.pending.bytes).map_err(failed)?;
        self.length += self.pending.bytes.len() as u64;
        self.pending.bytes.clear();
        Ok(())
    }

    fn end_run(&mut self) -> Result<()> {
        self.flush()?;
        self.runs.push(self.runs.last().map_or(0, |run| run.end)..self.length);
        Ok(())
    }
}

fn failed(error: io::Error) -> Error {
    let code =
        if error.kind() == io::ErrorKind::StorageFull { Code::OUT_OF_DISK_SPACE } else { Code::OPERATION_FAILED };
    Error::new(code, format!("cannot spill to a temporary file: {error}"))
}

/// The rows in order.
pub(crate) struct Sorted(Place);

enum Place {
    Memory { bytes: Bytes, entries: std::vec::IntoIter<Entry>, _claim: Claim },
    Disk { file: Box<dyn SpillFile>, merge: Merge },
}

impl Sorted {
    pub(crate) fn peek(&self) -> Option<RowRef<'_>> {
        match &self.0 {
            Place::Memory { bytes, entries, .. } => rows::first(&bytes[entries.as_slice().first()?.offset as usize..]),
            Place::Disk { merge, .. } => merge.peek(),
        }
    }

    /// The value of the next row.
    pub(crate) fn take(&mut self) -> Result<Option<Bytes>> {
        match &mut self.0 {
            Place::Memory { bytes, entries, .. } => {
                let row = entries.next().and_then(|entry| rows::first(&bytes[entry.offset as usize..]));
                Ok(row.map(|row| bytes.slice_ref(row.value)))
            }
            Place::Disk { file, merge } => merge.advance(&**file),
        }
    }
}

struct Merge(BinaryHeap<Reverse<Run>>);

/// What is left of a run. Its first row is always in `block`.
struct Run {
    block: Bytes,
    /// Starts where `block` does. Among equal keys, the lower offset came first.
    rest: Range<u64>,
}

impl Merge {
    fn new(file: &dyn SpillFile, runs: &[Range<u64>]) -> Result<Self> {
        let open = |rest: &Range<u64>| {
            let mut run = Run { block: Bytes::new(), rest: rest.clone() };
            run.fill(file).map(|()| Reverse(run))
        };
        runs.iter().filter(|run| !run.is_empty()).map(open).collect::<Result<_>>().map(Self)
    }

    fn peek(&self) -> Option<RowRef<'_>> {
        rows::first(&self.0.peek()?.0.block)
    }

    fn advance(&mut self, file: &dyn SpillFile) -> Result<Option<Bytes>> {
        let Some(mut lowest) = self.0.peek_mut() else { return Ok(None) };
        let run = &mut lowest.0;
        let before = run.block.remaining();
        let value = rows::take_value(&mut run.block);
        run.rest.start += (before - run.block.remaining()) as u64;
        if run.rest.is_empty() {
            PeekMut::pop(lowest);
        } else {
            run.fill(file)?;
        }
        Ok(value)
    }
}

impl Run {
    fn fill(&mut self, file: &dyn SpillFile) -> Result<()> {
        while rows::first(&self.block).is_none() {
            let row_size = rows::lengths(&self.block).map_or(0, |(key, value)| HEADER_BYTES + key + value);
            let size = (row_size.max(READ_BYTES) as u64).min(self.rest.end - self.rest.start) as usize;
            if size <= self.block.len() {
                return Err(failed(io::ErrorKind::InvalidData.into()));
            }
            let mut block = vec![0; size];
            file.read_at(self.rest.start, &mut block).map_err(failed)?;
            self.block = block.into();
        }
        Ok(())
    }

    fn rank(&self) -> (Option<&[u8]>, u64) {
        (rows::first(&self.block).map(|row| row.key), self.rest.start)
    }
}

impl Ord for Run {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.rank().cmp(&other.rank())
    }
}

impl PartialOrd for Run {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.rank() == other.rank()
    }
}

impl Eq for Run {}
