//! Reads closed segments and writes what replaces them, without the log's lock.

use std::fs::File;
use std::io::{BufWriter, Error, ErrorKind, Result, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use ballast_control::{Offset, ids};

use crate::batch::{self, Header, MAX_OFFSETS};
use crate::files::{self, SegmentKey};
use crate::segment::{COARSE_SPACING, FIRST_POSITION, Mark, Segment, Summary};
use crate::shared::Shared;
use crate::state::Edit;
use crate::walker;

/// Small enough to stay in the processor's cache from the read to the last use.
const CHUNK_BYTES: usize = 256 << 10;

/// A segment that takes no more appends.
#[derive(Clone)]
pub struct Closed {
    pub summary: Summary,
    pub(crate) shared: Arc<Shared>,
    pub(crate) key: SegmentKey,
    pub(crate) cuts: u64,
}

impl Closed {
    /// Fails if the log has dropped the segment since.
    pub fn reader(&self) -> Result<Reader> {
        let (file, mark) = (self.shared.files.open_uncached(self.key)?, Mark::first(self.summary.offsets.start));
        Ok(Reader { file, mark, limit: FIRST_POSITION + self.summary.size, buffer: Vec::new() })
    }
}

/// Goes through one segment.
pub struct Reader {
    file: File,
    mark: Mark,
    limit: u64,
    buffer: Vec<u8>,
}

impl Reader {
    /// Where the next batch starts.
    pub fn offset(&self) -> Offset {
        self.mark.offset
    }

    /// The next few whole batches, with their CRCs checked. After an error, `offset` is that of the bad batch.
    pub fn next_batches(&mut self) -> Result<Option<&[u8]>> {
        let start = self.mark.position;
        let left = usize::try_from(self.limit - start).unwrap_or(usize::MAX);
        if left == 0 {
            return Ok(None);
        }
        self.fill(0..left.min(CHUNK_BYTES))?;
        let mut length = left.min(CHUNK_BYTES);
        // Completes the last batch, so that no byte is read twice.
        let whole: usize = batch::split(&self.buffer[..length]).map(|(header, _)| header.size).sum();
        match Header::peek(&self.buffer[whole..length]) {
            Ok(header) if whole + header.size <= left => {
                self.fill(length..whole + header.size)?;
                length = whole + header.size;
            }
            _ if whole > 0 => length = whole,
            _ => {}
        }
        while self.mark.position < start + length as u64 {
            self.mark = walker::check(self.mark, &self.buffer[(self.mark.position - start) as usize..length])?;
        }
        Ok(Some(&self.buffer[..length]))
    }

    fn fill(&mut self, range: Range<usize>) -> Result<()> {
        self.buffer.resize(self.buffer.len().max(range.end), 0);
        walker::read_exact(&self.file, &mut self.buffer[range.clone()], self.mark.position + range.start as u64)
    }
}

/// Writes one segment for a run of neighbouring ones. It must be told of each of their batches, in order.
pub struct Rewrite {
    file: BufWriter<Arc<File>>,
    draft: Rewritten,
    /// The end and the epoch of a filler that may still grow.
    gap: Option<(Offset, i32)>,
}

/// A durable file that no log has yet. Dropping it deletes the file.
pub struct Rewritten {
    run: Vec<Closed>,
    segment: Segment,
    is_adopted: bool,
}

impl Rewrite {
    /// Starts a run, and copies the batches that end at or before `unchanged_to`.
    pub fn begin(first: &Closed, unchanged_to: Offset) -> Result<Self> {
        first.shared.running()?;
        let mut segment = Segment::new(first.key.segment, first.summary.offsets.start, first.summary.times);
        segment.revision = ids::random() | 1;
        let draft = Rewritten { run: vec![first.clone()], segment, is_adopted: false };
        let mut file = first.shared.files.create(draft.key())?;
        file.seek(SeekFrom::Start(FIRST_POSITION))?;
        let mut rewrite = Self { file: BufWriter::with_capacity(CHUNK_BYTES, file), draft, gap: None };
        let mut reader = first.reader()?;
        while reader.offset() < unchanged_to
            && let Some(batches) = reader.next_batches()?
        {
            let mut unchanged = batch::split(batches).take_while(|(header, _)| header.end_offset <= unchanged_to);
            unchanged.try_for_each(|(_, batch)| rewrite.keep(batch))?;
        }
        Ok(rewrite)
    }

    /// Adds the next segment to the run, once all batches of the last have been given.
    pub fn extend(&mut self, next: &Closed) -> Result<()> {
        if next.summary.offsets.start != self.end() || self.end() != self.draft.last().summary.offsets.end {
            return Err(misuse("segments that are not a run"));
        }
        self.draft.segment.times = self.draft.segment.times.join(next.summary.times);
        self.draft.run.push(next.clone());
        Ok(())
    }

    /// Bytes so far.
    pub fn size(&self) -> u64 {
        self.draft.segment.size()
    }

    fn end(&self) -> Offset {
        self.gap.map_or(self.draft.segment.tip.offset, |(end, _)| end)
    }

    /// Takes one sealed batch.
    pub fn keep(&mut self, batch: &[u8]) -> Result<()> {
        let header = Header::parse(batch).map_err(|error| Error::new(ErrorKind::InvalidInput, error))?;
        if header.is_filler() {
            return self.skip(&header);
        }
        self.close_gap()?;
        self.write(&header, &batch[..header.size])
    }

    /// Leaves a batch's offsets to a filler.
    pub fn skip(&mut self, header: &Header) -> Result<()> {
        if header.base_offset != self.end() {
            return Err(misuse("batches out of order"));
        }
        if header.end_offset - self.draft.segment.tip.offset > MAX_OFFSETS {
            self.close_gap()?;
        }
        // The last epoch, since a consumer takes an epoch that ends before its position for a truncation.
        self.gap = Some((header.end_offset, header.leader_epoch));
        Ok(())
    }

    fn close_gap(&mut self) -> Result<()> {
        let Some((end, epoch)) = self.gap.take() else { return Ok(()) };
        let filler = batch::filler(self.draft.segment.tip.offset..end, epoch);
        self.write(&Header::peek(&filler).expect("it was just sealed"), &filler)
    }

    fn write(&mut self, header: &Header, batch: &[u8]) -> Result<()> {
        let tip = self.draft.segment.tip.after(header).ok_or_else(|| misuse("batches out of order"))?;
        self.draft.run[0].shared.space.take_above_floor(batch.len())?;
        self.draft.segment.advance(tip, COARSE_SPACING);
        self.file.write_all(batch).map_err(|error| self.draft.blame(error))
    }

    /// Waits for the disk.
    pub fn finish(mut self) -> Result<Rewritten> {
        self.close_gap()?;
        let Self { mut file, draft, .. } = self;
        if draft.last().summary.offsets.end != draft.segment.tip.offset {
            return Err(misuse("other offsets than its run has"));
        }
        let (shared, key) = (&draft.run[0].shared, draft.key());
        file.flush().map_err(|error| draft.blame(error))?;
        shared.files.sync(file.get_ref(), &shared.files.path(key))?;
        // Others rely on these two syncs, and a failure is reported only once.
        let synced = shared.files.sync_entries().and_then(|()| shared.prepare_to_secure(key.replica));
        synced.inspect_err(|error| shared.fail(error))?;
        Ok(draft)
    }
}

fn misuse(what: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("a rewrite was given {what}"))
}

impl Rewritten {
    pub(crate) fn run(&self) -> &[Closed] {
        &self.run
    }

    pub(crate) fn into_edit(mut self) -> Edit {
        self.is_adopted = true;
        Edit::Replace { segment: Box::new(self.segment.clone()), last: self.last().key.segment }
    }

    fn last(&self) -> &Closed {
        self.run.last().expect("a run starts with a segment")
    }

    fn key(&self) -> SegmentKey {
        self.segment.key(self.run[0].key.replica)
    }

    fn blame(&self, error: Error) -> Error {
        files::at(&self.run[0].shared.files.path(self.key()), error)
    }
}

impl Drop for Rewritten {
    fn drop(&mut self) {
        if !self.is_adopted
            && let Err(error) = self.run[0].shared.files.remove(self.key())
        {
            tracing::warn!(%error, "an abandoned rewrite stays until the next start");
        }
    }
}
