//! One pass of compaction over one replica. It blocks its thread, and takes the group's lock only briefly.

use std::ops::Range;
use std::{io, mem};

use ballast_control::Offset;
use ballast_log::batch::{self, Header};
use ballast_log::{Closed, Rewrite, Summary, Ticket};
use ballast_replication::{Group, Locked};

use super::keys::KeyMap;
use super::plan::Plan;
use super::sieve::{Sieve, Verdict};
use crate::error::unreadable;
use crate::partition::{Aborted, Partition};
use crate::records::TRANSACTIONAL;
use crate::settings::Settings;
use crate::wall_clock;

/// Neighbours are merged while they are under this share of a full segment, so no pass copies much for merging alone.
const SMALL_SEGMENT_SHARE: u64 = 4;
/// More than a segment's reader takes at a time, since it may have met the file's end anywhere in that.
const EXPLAINING_BYTES: usize = 1 << 20;

/// Why a pass ended early. What it has swapped in stays, and a later pass starts over.
enum Stop {
    /// The log was cut, trimmed or erased, purging is no longer allowed, or damage has been reported.
    Overtaken,
    Failed(io::Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct Pass<'a> {
    group: &'a Group,
    settings: &'a Settings,
    /// Never empty.
    segments: Vec<Closed>,
    small_bytes: u64,
    durable: &'a dyn Fn(Ticket),
}

impl<'a> Pass<'a> {
    /// Makes a pass if one is due, and tells whether it got to its end. `durable` waits for a ticket.
    pub(super) fn run(group: &'a Group, settings: &'a Settings, map_bytes: usize, durable: &'a dyn Fn(Ticket)) -> bool {
        let mut locked = group.lock();
        let Some(plan) = Plan::of(&mut locked, settings, wall_clock()) else { return false };
        let log = locked.log();
        let segments: Vec<_> =
            log.closed_segments().take_while(|it| it.summary.offsets.start < plan.dirty.end).collect();
        if segments.is_empty() {
            // Retention has taken what there was to revisit.
            return log.store_cleaned(Default::default()).is_ok();
        }
        let pass = Self { group, settings, segments, small_bytes: log.segment_bytes() / SMALL_SEGMENT_SHARE, durable };
        drop(locked);
        let outcome = pass.clean(&plan, KeyMap::capacity(map_bytes));
        match &outcome {
            Ok(to) => tracing::debug!(group = %group.id(), from = %plan.dirty.start, %to, "compacted a partition"),
            Err(Stop::Failed(error)) => tracing::warn!(group = %group.id(), %error, "cannot compact a partition"),
            Err(Stop::Overtaken) => {}
        }
        outcome.is_ok()
    }

    fn clean(&self, plan: &Plan, most_keys: usize) -> Result<Offset, Stop> {
        let keys = self.map(plan.dirty.clone(), most_keys)?;
        let (start, end) = (self.lock()?.log().start(), keys.range.end);
        let mut sieve = Sieve::new(plan, keys, wall_clock(), self.settings.delete_retention_ms);
        let is_wanted = |it: &&Closed| (start..end).contains(&it.summary.offsets.start);
        let mut segments = self.segments.iter().filter(is_wanted).peekable();
        while let Some(first) = segments.next() {
            let mut rewrite = None;
            self.sift(first, &mut sieve, &mut rewrite)?;
            while let Some(next) =
                segments.next_if(|next| self.may_join(&first.summary, &rewrite, &next.summary, &sieve))
            {
                self.begun(&mut rewrite, first, first.summary.offsets.end)?.extend(next)?;
                self.sift(next, &mut sieve, &mut rewrite)?;
            }
            if let Some(rewrite) = rewrite {
                self.swap(rewrite, &mut sieve)?;
            }
        }
        self.lock()?.log().store_cleaned(sieve.cleaned)?;
        Ok(end)
    }

    fn map(&self, dirty: Range<Offset>, most_keys: usize) -> Result<KeyMap, Stop> {
        let mut keys = KeyMap::new(dirty, most_keys);
        for segment in &self.segments {
            let offsets = &segment.summary.offsets;
            if offsets.start.max(keys.range.start) < offsets.end.min(keys.range.end) {
                self.read(segment, |batches| {
                    let aborted = self.aborted(batches, &keys.range)?;
                    for (header, batch) in batch::split(batches) {
                        if header.base_offset >= keys.range.end {
                            return Ok(false);
                        }
                        keys.add(&header, batch, &aborted)?;
                    }
                    Ok(true)
                })?;
            }
        }
        Ok(keys)
    }

    /// The aborted transactions among those of `batches` that reach into `dirty`, by producer and marker.
    fn aborted(&self, batches: &[u8], dirty: &Range<Offset>) -> Result<Vec<Aborted>, Stop> {
        let headers = batch::split(batches).map(|(header, _)| header);
        let mut transactional = headers.filter(|it| it.attributes & TRANSACTIONAL != 0 && it.end_offset > dirty.start);
        let Some(first) = transactional.next() else { return Ok(Vec::new()) };
        let offsets = first.base_offset..transactional.last().unwrap_or(first).end_offset;
        let mut locked = self.lock()?;
        let (partition, log) = locked.machine_and_log::<Partition>();
        if offsets.start < log.start() {
            return Err(Stop::Overtaken);
        }
        let mut aborted = partition.aborted(offsets.clone(), log).map_err(|error| {
            unreadable(&mut locked, self.group.id(), offsets.start, error);
            Stop::Overtaken
        })?;
        drop(locked);
        aborted.sort_unstable_by_key(|it| (it.producer_id, it.marker));
        Ok(aborted)
    }

    /// Begins a rewrite at the first batch that changes, unless there is one.
    fn sift(&self, segment: &Closed, sieve: &mut Sieve, rewrite: &mut Option<Rewrite>) -> Result<(), Stop> {
        let is_needed = |header: &Header| self.group.lock().machine::<Partition>().needs_header(header);
        self.read(segment, |batches| {
            for (header, batch) in batch::split(batches) {
                match (sieve.judge(&header, batch, || is_needed(&header))?, rewrite.as_mut()) {
                    (Verdict::Keep, None) => {}
                    (Verdict::Keep, Some(rewrite)) => rewrite.keep(batch)?,
                    (Verdict::Replace(batch), _) => self.begun(rewrite, segment, header.base_offset)?.keep(&batch)?,
                    (Verdict::Drop, _) => self.begun(rewrite, segment, header.base_offset)?.skip(&header)?,
                }
            }
            Ok(true)
        })
    }

    fn begun<'r>(
        &self,
        rewrite: &'r mut Option<Rewrite>,
        first: &Closed,
        unchanged_to: Offset,
    ) -> Result<&'r mut Rewrite, Stop> {
        match rewrite {
            Some(rewrite) => Ok(rewrite),
            None => {
                let begun = Rewrite::begin(first, unchanged_to);
                Ok(rewrite.insert(begun.map_err(|error| self.explain(first.summary.offsets.start, error))?))
            }
        }
    }

    fn may_join(&self, first: &Summary, rewrite: &Option<Rewrite>, next: &Summary, sieve: &Sieve) -> bool {
        let offsets = next.offsets.end - next.offsets.start;
        let shrinks = sieve
            .keys
            .live_in(next.offsets.clone())
            .is_some_and(|live| live.len() as u64 <= offsets / SMALL_SEGMENT_SHARE);
        // A segment expires with its newest record, which must not keep much older ones alive.
        let span = first.times.first.map_or(0, |oldest| next.times.newest - oldest);
        let is_near = self.settings.retention_ms.is_none_or(|ms| span <= ms / 4);
        rewrite.as_ref().map_or(first.size, Rewrite::size) < self.small_bytes
            && (next.size < self.small_bytes || shrinks)
            && is_near
    }

    fn swap(&self, rewrite: Rewrite, sieve: &mut Sieve) -> Result<(), Stop> {
        let (rewritten, purged) = (rewrite.finish()?, mem::take(&mut sieve.purged));
        let announce = |locked: &mut Locked<'_>| match purged.below {
            Some(below) if locked.purge_limit() < below => Err(Stop::Overtaken),
            below => Ok(below.map(|below| locked.will_purge(below))),
        };
        let ticket = announce(&mut self.lock()?)?;
        ticket.into_iter().for_each(self.durable);
        let mut locked = self.lock()?;
        // A follower may have begun to copy meanwhile, and got records whose marker is about to go with them.
        announce(&mut locked)?;
        let (partition, log) = locked.machine_and_log::<Partition>();
        if !purged.markers.is_empty() {
            partition.will_purge(&purged.markers, log)?;
        }
        self.group.stir();
        log.replace(rewritten)?.then_some(()).ok_or(Stop::Overtaken)
    }

    /// Gives `visit` a few checked batches at a time, for as long as it returns true.
    fn read(&self, segment: &Closed, mut visit: impl FnMut(&[u8]) -> Result<bool, Stop>) -> Result<(), Stop> {
        let mut reader = segment.reader().map_err(|error| self.explain(segment.summary.offsets.start, error))?;
        loop {
            match reader.next_batches() {
                Ok(Some(batches)) if visit(batches)? => {}
                Ok(_) => return Ok(()),
                Err(error) => return Err(self.explain(reader.offset(), error)),
            }
        }
    }

    /// Repeats a failed read as a fetch would make it, so that damage takes the same course.
    fn explain(&self, at: Offset, error: io::Error) -> Stop {
        let Ok(mut locked) = self.lock() else { return Stop::Overtaken };
        if at < locked.log().start() {
            return Stop::Overtaken;
        }
        let end = locked.log().end();
        match locked.log().read(at, end, EXPLAINING_BYTES) {
            Ok(_) => Stop::Failed(error),
            Err(error) => {
                unreadable(&mut locked, self.group.id(), at, error);
                Stop::Overtaken
            }
        }
    }

    /// The lock, unless offsets may have changed their meaning since the pass began.
    fn lock(&self) -> Result<Locked<'a>, Stop> {
        let mut locked = self.group.lock();
        if locked.log().is_uncut_since(&self.segments[0]) { Ok(locked) } else { Err(Stop::Overtaken) }
    }
}
