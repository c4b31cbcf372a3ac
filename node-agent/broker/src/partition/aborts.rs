//! A partition's aborted transactions, in bounded memory.
//!
//! The newest and the longest are listed. Of the rest only two things are known: the stretch of the log that holds
//! them, and the length of the longest. That is enough to find them again by reading a little past the wanted range.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use ballast_control::Offset;
use ballast_log::{Log, batch};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::write::{Effect, Write};
use crate::records::CONTROL;

/// Past this, the newer half stays, and the longer half of the rest.
const MAX_LISTED: usize = 1024;
/// One for each consumer that reads old records at the same time.
const MAX_SEARCHES: usize = 4;
const READ_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Aborted {
    pub(crate) producer_id: i64,
    pub(crate) first: Offset,
    pub(crate) marker: Offset,
}

impl Aborted {
    fn length(&self) -> u64 {
        self.marker - self.first
    }

    fn overlaps(&self, range: &Range<Offset>) -> bool {
        self.first < range.end && self.marker >= range.start
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Aborts {
    /// By marker.
    listed: Vec<Aborted>,
    unlisted: Option<Unlisted>,
    /// The markers of listed aborts that compaction set out to drop. Only the log knows whether it got that far.
    doubted: Vec<Offset>,
    /// The last that were used, at the back.
    #[serde(skip)]
    searches: VecDeque<Search>,
}

#[derive(Serialize, Deserialize)]
struct Unlisted {
    offsets: Range<Offset>,
    longest: u64,
}

impl Unlisted {
    fn widen(unlisted: Option<Self>, aborted: Aborted) -> Option<Self> {
        let Self { offsets, longest } = unlisted.unwrap_or(Self { offsets: aborted.first..aborted.marker, longest: 0 });
        let offsets = offsets.start.min(aborted.first)..offsets.end.max(aborted.marker);
        Some(Self { offsets, longest: longest.max(aborted.length()) })
    }
}

/// All unlisted aborts with a record in `offsets`, and perhaps some listed ones.
struct Search {
    offsets: Range<Offset>,
    found: Vec<Aborted>,
}

impl Aborts {
    pub(super) fn push(&mut self, aborted: Aborted) {
        if self.listed.len() == MAX_LISTED {
            self.listed[..MAX_LISTED / 2].sort_unstable_by_key(|aborted| (Reverse(aborted.length()), aborted.marker));
            self.unlisted =
                self.listed.drain(MAX_LISTED / 4..MAX_LISTED / 2).fold(self.unlisted.take(), Unlisted::widen);
            self.listed.sort_unstable_by_key(|aborted| aborted.marker);
            self.searches.clear();
        }
        self.listed.push(aborted);
    }

    pub(super) fn trim(&mut self, start: Offset) {
        self.listed.retain(|aborted| aborted.marker >= start);
        self.unlisted.take_if(|unlisted| unlisted.offsets.end < start);
        self.searches.clear();
    }

    /// `markers` are sorted. Their purge may yet fail, so the next question looks them up in the log.
    pub(super) fn will_purge(&mut self, markers: &[Offset], log: &mut Log) -> io::Result<()> {
        self.forget_purged(log)?;
        let listed = self.listed.iter().map(|aborted| aborted.marker);
        self.doubted.extend(listed.filter(|marker| markers.binary_search(marker).is_ok()));
        self.searches.clear();
        Ok(())
    }

    fn forget_purged(&mut self, log: &mut Log) -> io::Result<()> {
        while let Some(&marker) = self.doubted.last() {
            if log.seek(marker..marker + 1, i64::MIN, |header| header.attributes & CONTROL != 0)?.is_none() {
                self.listed.retain(|aborted| aborted.marker != marker);
            }
            self.doubted.pop();
        }
        Ok(())
    }

    pub(super) fn overlapping(
        &mut self,
        range: Range<Offset>,
        commit: Offset,
        log: &mut Log,
    ) -> io::Result<Vec<Aborted>> {
        self.forget_purged(log)?;
        let range = range.start.max(log.start())..range.end;
        let later = &self.listed[self.listed.partition_point(|aborted| aborted.marker < range.start)..];
        let mut all: Vec<_> = later.iter().filter(|aborted| aborted.overlaps(&range)).copied().collect();
        if let Some(search) = self.search(&range, commit, log)? {
            all.extend(search.found.iter().filter(|aborted| aborted.overlaps(&range)));
            all.sort_unstable_by_key(|aborted| (aborted.marker, aborted.first));
            all.dedup_by_key(|aborted| aborted.marker);
        }
        all.sort_unstable_by_key(|aborted| aborted.first);
        Ok(all)
    }

    fn search(&mut self, range: &Range<Offset>, commit: Offset, log: &mut Log) -> io::Result<Option<&Search>> {
        let Some(Unlisted { offsets, longest }) = &self.unlisted else { return Ok(None) };
        let wanted = range.start.max(offsets.start)..range.end.min(offsets.end);
        if wanted.is_empty() {
            return Ok(None);
        }
        let covers = |search: &Search| search.offsets.start <= wanted.start && wanted.end <= search.offsets.end;
        let search = match self.searches.iter().position(covers).and_then(|at| self.searches.remove(at)) {
            Some(earlier) => earlier,
            None => Search::run(wanted, *longest, commit, log)?,
        };
        if self.searches.len() == MAX_SEARCHES {
            self.searches.pop_front();
        }
        self.searches.push_back(search);
        Ok(self.searches.back())
    }
}

impl Search {
    /// Covers as much past `wanted` as it may have to look ahead, so that a consumer's small steps share that cost.
    fn run(wanted: Range<Offset>, longest: u64, commit: Offset, log: &mut Log) -> io::Result<Self> {
        let mut search = Self { offsets: wanted.start..wanted.start, found: Vec::new() };
        let (mut at, mut open, mut is_growing) = (wanted.start, FxHashMap::default(), true);
        while at < commit && (is_growing || (!open.is_empty() && at <= search.offsets.end + longest)) {
            for (header, batch) in batch::split(&log.read(at, commit, READ_BYTES)?) {
                at = header.end_offset;
                let producer_id = header.producer_id;
                match Write::of(&header, batch).map(|write| write.effect) {
                    Some(Effect::Data { is_in_transaction: true, .. }) if is_growing => {
                        open.entry(producer_id).or_insert(header.base_offset);
                    }
                    Some(Effect::End { aborts, .. }) => {
                        let first = open.remove(&producer_id).filter(|_| aborts);
                        let marker = header.base_offset;
                        search.found.extend(first.map(|first| Aborted { producer_id, first, marker }));
                    }
                    _ => {}
                }
                if is_growing {
                    search.offsets.end = at;
                    is_growing = at < wanted.end || (at < wanted.start + longest && search.found.len() < MAX_LISTED);
                }
            }
        }
        Ok(search)
    }
}
