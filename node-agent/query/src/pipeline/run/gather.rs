//! Joins the rows of a scan's shards into one stream of documents.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;

use super::rows::{self, Rows};
use super::workspace::GRAIN_BYTES;
use super::{Chain, Next, Output, Sorted, Sorter, Workspace};
use crate::Result;
use crate::pipeline::Scan;
use crate::pipeline::plan::Ending;
use crate::pipeline::stages::{Slice, Tally};

pub struct Gather {
    shards: Vec<Shard>,
    /// What is still to skip and to give.
    slice: Slice,
    kind: Kind,
}

#[derive(Default)]
struct Shard {
    is_finished: bool,
    /// Whether it gives its rows in the order of the sort.
    is_sorted: bool,
    /// Its sorted rows that wait for their turn.
    waiting: Bytes,
}

enum Kind {
    /// Documents in the order of their arrival.
    Plain(VecDeque<Bytes>),
    Sorted(Box<Merger>),
    /// The tally is taken once it has been given.
    Count(Option<Arc<Tally>>, u64),
    Partial(VecDeque<Bytes>, Box<Chain>),
}

/// Rows in index order stream through. Those of other shards must all be sorted first.
/// A tie goes to the lower shard, so that the order does not depend on limits and the pages of a result fit together.
struct Merger {
    sorter: Option<Sorter>,
    sorted: Option<Sorted>,
    sorted_bytes: usize,
    /// The next key of each sorted shard that has rows waiting.
    heads: BinaryHeap<Reverse<(Bytes, u32)>>,
    /// How many shards must answer before the next row is known.
    awaited: usize,
}

impl Gather {
    pub fn new(scan: &Scan, shard_count: usize, workspace: &Arc<dyn Workspace>) -> Self {
        let kind = match (&scan.ending, &scan.shard.output) {
            (Ending::Count(tally), _) => Kind::Count(Some(tally.clone()), 0),
            (Ending::Merge(stages), _) => Kind::Partial(VecDeque::new(), Box::new(Chain::new(stages, workspace))),
            (Ending::Documents, Output::Sorted { .. }) => Kind::Sorted(Box::new(Merger {
                sorter: Some(Sorter::new(scan.slice.end(), workspace)),
                sorted: None,
                sorted_bytes: 0,
                heads: BinaryHeap::new(),
                awaited: shard_count,
            })),
            (Ending::Documents, _) => Kind::Plain(VecDeque::new()),
        };
        Self { shards: (0..shard_count).map(|_| Shard::default()).collect(), slice: scan.slice, kind }
    }

    /// After `Hungry`: the shards to ask for one more step, each with the most rows that are worth sending.
    pub fn requests(&self, wanted: u64) -> Vec<(usize, u64)> {
        let rows = match self.kind {
            Kind::Plain(_) | Kind::Sorted(_) => self.slice.demand(wanted.max(1)),
            Kind::Count(_, count) => self.slice.end().saturating_sub(count),
            Kind::Partial(..) => u64::MAX,
        };
        let needed = self.shards.iter().enumerate().filter(|(_, shard)| !shard.is_finished && shard.waiting.is_empty());
        let share = match self.kind {
            // Index order costs a fetch for each row, so shards send a fair share and a margin, and are asked again.
            Kind::Sorted(_) if rows < u64::MAX => {
                (rows / needed.clone().count().max(1) as u64).saturating_add(rows.isqrt() + 2)
            }
            _ => rows,
        };
        needed.map(|(index, _)| (index, rows.min(share))).collect()
    }

    /// Between `Hungry` and the answer to a request: further shards take over part of what that one has yet to give.
    pub fn add_shards(&mut self, count: usize) {
        self.shards.resize_with(self.shards.len() + count, Shard::default);
        if let Kind::Sorted(merger) = &mut self.kind {
            merger.awaited += count;
        }
    }

    /// Whether it would pass these rows on without reading or copying their documents.
    pub fn only_passes(&self, rows: &Rows) -> bool {
        match self.kind {
            Kind::Plain(_) | Kind::Count(..) => true,
            Kind::Sorted(_) => rows.is_sorted,
            Kind::Partial(..) => false,
        }
    }

    /// Takes the answer to one of the `requests`.
    pub fn feed(&mut self, index: usize, rows: Rows, is_last: bool) -> Result<()> {
        let shard = &mut self.shards[index];
        (shard.is_finished, shard.is_sorted) = (is_last, rows.is_sorted);
        match &mut self.kind {
            Kind::Plain(pages) | Kind::Partial(pages, _) => pages.push_back(rows.bytes),
            Kind::Count(_, count) => *count += rows.count(),
            Kind::Sorted(merger) => {
                if shard.is_sorted {
                    shard.waiting = rows.bytes;
                } else {
                    merger.sort(index as u32, &rows.bytes)?;
                }
                merger.awaited -= 1;
                merger.enter(index as u32, shard);
            }
        }
        Ok(())
    }

    pub fn pull(&mut self) -> Result<Next> {
        let is_finished = |shards: &[Shard]| shards.iter().all(|shard| shard.is_finished);
        loop {
            let next = match &mut self.kind {
                Kind::Count(_, count) if *count < self.slice.end() && !is_finished(&self.shards) => Next::Hungry,
                Kind::Count(tally, count) => {
                    let count = count.saturating_sub(self.slice.skip).min(self.slice.limit);
                    return Ok(tally.take().and_then(|tally| tally.document(count)).map_or(Next::Done, Next::Document));
                }
                _ if self.slice.limit == 0 => Next::Done,
                Kind::Plain(pages) => match next_value(pages) {
                    Some(document) => Next::Document(document),
                    None if is_finished(&self.shards) => Next::Done,
                    None => Next::Hungry,
                },
                Kind::Sorted(merger) => merger.pull(&mut self.shards)?,
                Kind::Partial(pages, chain) => match chain.pull()? {
                    Next::Hungry => {
                        match next_value(pages) {
                            Some(partial) => chain.push(partial),
                            None if is_finished(&self.shards) => chain.end(),
                            None => return Ok(Next::Hungry),
                        }
                        continue;
                    }
                    next => next,
                },
            };
            if !matches!(next, Next::Document(_)) || self.slice.admit() {
                return Ok(next);
            }
        }
    }

    /// About the memory that it holds, besides what sorts and groups have claimed.
    pub fn weight(&self) -> usize {
        match &self.kind {
            Kind::Plain(pages) => pages.iter().map(Bytes::len).sum(),
            Kind::Partial(pages, chain) => pages.iter().map(Bytes::len).sum::<usize>() + chain.weight(),
            Kind::Sorted(merger) => {
                self.shards.iter().map(|shard| shard.waiting.len()).sum::<usize>()
                    + merger.sorted_bytes.min(GRAIN_BYTES)
            }
            Kind::Count(..) => 0,
        }
    }
}

fn next_value(pages: &mut VecDeque<Bytes>) -> Option<Bytes> {
    loop {
        if let Some(value) = rows::take_value(pages.front_mut()?) {
            return Some(value);
        }
        pages.pop_front();
    }
}

impl Merger {
    fn sort(&mut self, index: u32, mut page: &[u8]) -> Result<()> {
        let mut key = Vec::new();
        self.sorted_bytes += page.len();
        while let Some((row, sorter)) = rows::first(page).zip(self.sorter.as_mut()) {
            key.clear();
            key.extend_from_slice(row.key);
            key.extend(index.to_be_bytes());
            sorter.push(&key, row.value)?;
            page = &page[row.size()..];
        }
        Ok(())
    }

    /// Lets a shard's next row compete, or waits for it.
    fn enter(&mut self, index: u32, shard: &Shard) {
        match rows::first(&shard.waiting) {
            Some(row) => self.heads.push(Reverse((shard.waiting.slice_ref(row.key), index))),
            None => self.awaited += usize::from(!shard.is_finished),
        }
    }

    fn pull(&mut self, shards: &mut [Shard]) -> Result<Next> {
        if self.awaited > 0 {
            return Ok(Next::Hungry);
        }
        if let Some(sorter) = self.sorter.take() {
            self.sorted = Some(sorter.finish()?);
        }
        let sorted_head = self.sorted.as_ref().and_then(Sorted::peek).and_then(|row| row.key.split_last_chunk());
        let streams = self.heads.peek().is_some_and(|Reverse((key, index))| {
            sorted_head.is_none_or(|(other_key, other)| (&key[..], *index) < (other_key, u32::from_be_bytes(*other)))
        });
        let next = if streams && let Some(Reverse((_, index))) = self.heads.pop() {
            let shard = &mut shards[index as usize];
            let document = rows::take_value(&mut shard.waiting);
            self.enter(index, shard);
            document
        } else {
            self.sorted.as_mut().map_or(Ok(None), Sorted::take)?
        };
        Ok(next.map_or(Next::Done, Next::Document))
    }
}
