//! Finds and reads batches. Every lookup is a search for the last boundary that is within some bound.

use std::fs::File;
use std::io::{Error, ErrorKind, Result};
use std::ops::Range;
use std::sync::Arc;

use ballast_control::Offset;
use bytes::Bytes;

use super::{Log, invalid};
use crate::batch::{self, HEADER_BYTES, Header};
use crate::files;
use crate::segment::{FINE_SPACING, FIRST_POSITION, Mark, Segment};
use crate::state::Change;
use crate::walker::{self, Walker};

/// Whole batches in a file. They stay readable and unchanged, whatever happens to the log.
#[derive(Clone, Debug)]
pub struct Span {
    pub file: Arc<File>,
    pub position: u64,
    pub length: usize,
    /// Where the last batch ends.
    pub end: Offset,
}

/// A run of batches in the segment with this index.
struct Run {
    index: usize,
    first: Mark,
    last: Mark,
}

impl Run {
    fn length(&self) -> usize {
        (self.last.position - self.first.position) as usize
    }
}

impl Log {
    /// Whole batches, from the one that holds `from`, that end at or before `to` and fit in `max_bytes`; but at least
    /// one if `from` is below `to` and `end()`. May stop at a segment's end. CRCs are checked.
    ///
    /// A filler that holds `from` is shortened to start there, so that a log which ends inside it can append it.
    pub fn read(&mut self, from: Offset, to: Offset, max_bytes: usize) -> Result<Bytes> {
        let Some(run) = self.find(from, to, max_bytes)? else { return Ok(Bytes::new()) };
        self.with_file(run.index, |file| {
            let mut bytes = vec![0; run.length()];
            walker::read_exact(file, &mut bytes, run.first.position)?;
            let mut mark = run.first;
            while mark.position < run.last.position {
                mark = walker::check(mark, &bytes[(mark.position - run.first.position) as usize..])?;
            }
            if run.first.offset < from
                && let Some(filler) = Header::peek(&bytes).ok().filter(Header::is_filler)
            {
                bytes[..HEADER_BYTES].copy_from_slice(&batch::filler(from..filler.end_offset, filler.leader_epoch));
            }
            Ok(bytes.into())
        })
    }

    /// The batches that `read` would return, unread, unchecked and as they are stored, for `sendfile`.
    pub fn locate(&mut self, from: Offset, to: Offset, max_bytes: usize) -> Result<Option<Span>> {
        let Some(run) = self.find(from, to, max_bytes)? else { return Ok(None) };
        let (position, length, end) = (run.first.position, run.length(), run.last.offset);
        self.with_file(run.index, |file| Ok(Some(Span { file: file.clone(), position, length, end })))
    }

    /// The bytes in all batches from the one that holds `from`. `None` if the log cannot give them.
    pub fn bytes_from(&mut self, from: Offset) -> Option<u64> {
        let Some(index) = self.segment_holding(from).ok()? else { return Some(0) };
        let skipped = self.boundary_at(index, from).ok()?.position - FIRST_POSITION;
        Some(self.content.segments[index..].iter().map(Segment::size).sum::<u64>() - skipped)
    }

    /// The first batch that overlaps `range`, has a `max_timestamp` of at least `timestamp`, and is `wanted`.
    pub fn seek(
        &mut self,
        range: Range<Offset>,
        timestamp: i64,
        wanted: impl Fn(&Header) -> bool,
    ) -> Result<Option<Header>> {
        for index in self.overlapping(&range) {
            if self.content.segments[index].tip.max_timestamp < timestamp {
                continue;
            }
            let mut mark = self.boundary_at(index, range.start.max(self.content.segments[index].base))?;
            if mark.max_timestamp < timestamp {
                mark = self.last_boundary(index, |mark| mark.max_timestamp < timestamp)?;
            }
            let found = self.walk(index, mark, |walker| {
                while let Some(header) = walker.step()?.filter(|header| header.base_offset < range.end) {
                    if header.max_timestamp >= timestamp && wanted(&header) {
                        return Ok(Some(header));
                    }
                }
                Ok(None)
            })?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// The largest `max_timestamp` of the batches that overlap `range`.
    pub fn max_timestamp_in(&mut self, range: Range<Offset>) -> Result<Option<i64>> {
        let mut largest = None;
        for index in self.overlapping(&range) {
            let first = self.boundary_at(index, range.start.max(self.content.segments[index].base))?;
            let mut last = self.boundary_at(index, range.end.min(self.content.segments[index].tip.offset))?;
            if last.offset < range.end && last != self.content.segments[index].tip {
                last = self.boundary_after(index, last)?;
            }
            if last.max_timestamp > first.max_timestamp {
                largest = largest.max(Some(last.max_timestamp));
                continue;
            }
            // The index tells only of a batch before the range.
            self.walk(index, first, |walker| {
                while let Some(header) = walker.step()?.filter(|header| header.base_offset < range.end) {
                    largest = largest.max(Some(header.max_timestamp));
                }
                Ok(())
            })?;
        }
        Ok(largest)
    }

    /// The indices of the segments that hold some of `range`.
    fn overlapping(&self, range: &Range<Offset>) -> Range<usize> {
        let segments = if range.is_empty() { &[] } else { &self.content.segments[..] };
        segments.partition_point(|each| each.tip.offset <= range.start)
            ..segments.partition_point(|each| each.base < range.end)
    }

    /// Visits the header of each batch that ends after `from`, without reading large bodies or checking CRCs.
    pub fn headers(&mut self, from: Offset, mut visit: impl FnMut(&Header)) -> Result<()> {
        let first = self.content.segments.partition_point(|segment| segment.tip.offset <= from);
        for index in first..self.content.segments.len() {
            let mark = self.boundary_at(index, from.max(self.content.segments[index].base))?;
            self.walk(index, mark, |walker| {
                while let Some(header) = walker.step()? {
                    visit(&header);
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn find(&mut self, from: Offset, to: Offset, max_bytes: usize) -> Result<Option<Run>> {
        if from >= to {
            return Ok(None);
        }
        let Some(index) = self.segment_holding(from)? else { return Ok(None) };
        let first = self.boundary_at(index, from)?;
        let limit = first.position.saturating_add(max_bytes as u64);
        let mut last = self.last_boundary(index, |mark| mark.offset <= to && mark.position <= limit)?;
        if last.position <= first.position {
            last = self.boundary_after(index, first)?;
        }
        self.cursor = Some((self.content.segments[index].id, last));
        Ok(Some(Run { index, first, last }))
    }

    /// Nothing for `end()`, and an error for an offset outside the log.
    pub(super) fn segment_holding(&self, offset: Offset) -> Result<Option<usize>> {
        let (start, end) = (self.start(), self.end());
        if offset < start || offset > end {
            return Err(invalid(format!(
                "offset {offset} is outside replica {}'s log, {start} to {end}",
                self.replica
            )));
        }
        Ok((offset < end).then(|| self.content.segments.partition_point(|segment| segment.tip.offset <= offset)))
    }

    /// The start of the batch that holds `offset`.
    pub(super) fn boundary_at(&mut self, index: usize, offset: Offset) -> Result<Mark> {
        let within = |mark: &Mark| mark.offset <= offset;
        match self.known_boundary(index, within) {
            mark if mark.offset == offset => Ok(mark),
            _ => self.last_boundary(index, within),
        }
    }

    /// The last boundary at or before `offset` that sound batches lead to.
    pub(super) fn reachable_boundary(&mut self, index: usize, offset: Offset) -> Result<Mark> {
        let mut mark = Mark::first(self.content.segments[index].base);
        let walked = self.walk(index, mark, |walker| {
            while mark.offset < offset && walker.step_checked()?.is_some() && walker.mark.offset <= offset {
                mark = walker.mark;
            }
            Ok(())
        });
        match walked {
            Err(error) if !walker::is_damage(&error) => Err(error),
            _ => Ok(mark),
        }
    }

    /// Of the batch that starts at `mark`, whose CRC is checked.
    pub(super) fn header_at(&mut self, index: usize, mark: Mark) -> Result<Option<Header>> {
        self.walk(index, mark, |walker| walker.step_checked())
    }

    fn boundary_after(&mut self, index: usize, mark: Mark) -> Result<Mark> {
        match self.recent_around(index, |other| other.position <= mark.position) {
            Some((_, next)) => Ok(next),
            None => self.walk(index, mark, |walker| walker.step().map(|_| walker.mark)),
        }
    }

    /// The last boundary that is `within` and the one after it, if both are recent.
    fn recent_around(&self, index: usize, within: impl Fn(&Mark) -> bool) -> Option<(Mark, Mark)> {
        if index + 1 != self.content.segments.len() {
            return None;
        }
        let next = self.recent.partition_point(within);
        Some((*self.recent.get(next.checked_sub(1)?)?, *self.recent.get(next)?))
    }

    /// The closest that memory alone gets to `last_boundary`.
    fn known_boundary(&self, index: usize, within: impl Fn(&Mark) -> bool + Copy) -> Mark {
        let segment = &self.content.segments[index];
        let floor = segment.floor(within);
        match self.cursor {
            Some((id, cursor)) if id == segment.id && cursor.position > floor.position && within(&cursor) => cursor,
            _ => floor,
        }
    }

    /// The last boundary that is `within`, or else the segment's first. What it passes refines the index.
    fn last_boundary(&mut self, index: usize, within: impl Fn(&Mark) -> bool + Copy) -> Result<Mark> {
        if let Some((mark, _)) = self.recent_around(index, within) {
            return Ok(mark);
        }
        let mut mark = self.known_boundary(index, within);
        if mark == self.content.segments[index].tip {
            return Ok(mark);
        }
        let mut found = Vec::new();
        self.walk(index, mark, |walker| {
            while walker.step()?.is_some() && within(&walker.mark) {
                if walker.mark.position / FINE_SPACING != mark.position / FINE_SPACING {
                    found.push(walker.mark);
                }
                mark = walker.mark;
            }
            Ok(())
        })?;
        if !found.is_empty() {
            self.content.segments[index].refine(found);
            self.detail(self.content.segments[index].id);
        }
        Ok(mark)
    }

    fn walk<T>(&mut self, index: usize, from: Mark, walk: impl FnOnce(&mut Walker<'_>) -> Result<T>) -> Result<T> {
        let limit = self.content.segments[index].tip.position;
        self.with_file(index, |file| walk(&mut Walker::new(file, from, limit)))
    }

    /// Damage goes to the journal too, so that a restart repairs the log even if the caller does not.
    fn with_file<T>(&mut self, index: usize, read: impl FnOnce(&Arc<File>) -> Result<T>) -> Result<T> {
        let key = self.content.segments[index].key(self.replica);
        let files = &self.disk.shared.files;
        let outcome = match files.get(key) {
            Ok(file) => read(&file).map_err(|error| files::at(&files.path(key), error)),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::new(ErrorKind::InvalidData, error)),
            Err(error) => Err(error),
        };
        if outcome.as_ref().is_err_and(walker::is_damage) && self.reported.replace(key.segment) != Some(key.segment) {
            // A caller that cannot go on exits at once, and would meet the same damage after every restart.
            self.disk.shared.linger_for(self.record(Change::Damaged { segment: key.segment }));
        }
        outcome
    }
}
