//! Pulls a query's documents from its shards and merges them.

use std::collections::VecDeque;

use ballast_control::OwnerId;
use ballast_control::catalog::Namespace;
use ballast_query::{Code, Error, Filter, MAX_DOCUMENT_BYTES, Result, Variables, document};
use ballast_shard::{Output, Read, Row, Selection, Top};
use bytes::Bytes;
use futures::future::try_join_all;

use crate::memory::Share;
use crate::{Router, target};

/// What one round asks of all shards together, and the size of a batch whose count the client left open.
const ROUND_BYTES: usize = 4 << 20;
const MIN_PAGE_BYTES: usize = 128 << 10;
/// MongoDB's limit.
const MAX_SORT_BYTES: usize = 100 << 20;
/// What a cursor or one of its shards costs apart from documents and filters.
const OVERHEAD_BYTES: usize = 512;
const EMPTY_DOCUMENT: &[u8] = &[5, 0, 0, 0, 0];

/// Which documents a find or a count is about.
pub(crate) struct Query {
    pub(crate) namespace: Namespace,
    pub(crate) filter: Option<Bytes>,
    pub(crate) skip: u64,
    /// `u64::MAX` for none.
    pub(crate) limit: u64,
    pub(crate) linearizable: bool,
}

/// What is left of a query's result. The shards hold nothing for it, so it outlives their leaders.
pub(crate) struct Scan {
    pub(crate) namespace: Namespace,
    unfinished: Vec<(OwnerId, Read)>,
    rows: VecDeque<Row>,
    row_bytes: usize,
    skip: u64,
    limit: u64,
    share: Share,
}

impl Query {
    /// The first step on each shard. A collection that does not exist has none.
    fn reads(&self, router: &Router, output: &Output) -> Result<Vec<(OwnerId, Read)>> {
        let filter = self.filter.clone().unwrap_or(Bytes::from_static(EMPTY_DOCUMENT));
        let (parsed, catalog) = (Filter::parse(document(&filter)?, &Variables::default())?, router.host.catalog());
        let Some(collection) = catalog.collection(&self.namespace) else { return Ok(Vec::new()) };
        let reads = target::of_filter(collection, &parsed).shards.into_iter().map(|(shard, ranges)| {
            let selection = Selection { filter: filter.clone(), ranges, ..Selection::default() };
            let read = Read::first(
                collection.id,
                collection.version,
                selection,
                output.clone(),
                self.skip.saturating_add(self.limit),
            );
            (shard, Read { linearizable: self.linearizable, ..read })
        });
        Ok(reads.collect())
    }

    pub(crate) async fn count(&self, router: &Router) -> Result<u64> {
        let reads = self.reads(router, &Output::Count)?;
        let counts = try_join_all(reads.into_iter().map(|(shard, read)| router.count(shard, read))).await?;
        Ok(counts.iter().sum::<u64>().saturating_sub(self.skip).min(self.limit))
    }

    pub(crate) async fn find(self, router: &Router, projection: Option<Bytes>, sort: Option<Bytes>) -> Result<Scan> {
        let sorted = sort.is_some();
        let unfinished = self.reads(router, &Output::Documents { projection, sort })?;
        let mut scan = Scan { unfinished, skip: self.skip, limit: self.limit, ..Scan::of(router, self.namespace, []) };
        if sorted {
            Box::pin(scan.sort(router)).await?;
        }
        Ok(scan)
    }
}

impl Router {
    /// The matches on one shard, up to the read's limit.
    pub(crate) async fn count(&self, shard: OwnerId, mut read: Read) -> Result<u64> {
        let mut count = 0;
        loop {
            let page = self.read(shard, &read).await?;
            count += page.matched;
            read.limit = read.limit.saturating_sub(page.matched);
            match page.resume {
                Some(resume) if read.limit > 0 => read.resume = resume,
                _ => return Ok(count),
            }
        }
    }
}

impl Scan {
    /// A result that is known already.
    pub(crate) fn of(router: &Router, namespace: Namespace, documents: impl IntoIterator<Item = Bytes>) -> Self {
        let rows: VecDeque<_> =
            documents.into_iter().map(|document| Row { sort_key: Bytes::new(), document }).collect();
        let (row_bytes, share) = (rows.iter().map(Row::weight).sum(), router.cursor_memory.share());
        Self { namespace, unfinished: Vec::new(), rows, row_bytes, skip: 0, limit: u64::MAX, share }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.limit == 0 || (self.rows.is_empty() && self.unfinished.is_empty())
    }

    /// Up to `count` documents, or without one, as many as make a good batch.
    pub(crate) async fn next_batch(&mut self, router: &Router, count: Option<u64>) -> Result<Vec<Bytes>> {
        let max_bytes = if count.is_some() { MAX_DOCUMENT_BYTES } else { ROUND_BYTES };
        let wanted = usize::try_from(count.unwrap_or(u64::MAX).min(self.limit)).unwrap_or(usize::MAX);
        while self.rows.len() < wanted && self.row_bytes < max_bytes && !self.unfinished.is_empty() {
            for row in self.round(router, self.skip.saturating_add((wanted - self.rows.len()) as u64)).await? {
                self.accept(if self.rows.len() < wanted { row } else { row.detached() });
            }
        }
        let (mut batch, mut bytes) = (Vec::new(), 0);
        // A document's place in the reply's array takes up to 9 bytes.
        while let Some(row) = self.rows.pop_front_if(|row| {
            batch.len() < wanted && (batch.is_empty() || bytes + row.document.len() + 9 <= max_bytes)
        }) {
            bytes += row.document.len() + 9;
            self.row_bytes -= row.weight();
            batch.push(row.document);
        }
        self.limit -= batch.len() as u64;
        Ok(batch)
    }

    /// Claims the memory to wait for the next `getMore`.
    pub(crate) fn park(&mut self) -> Result<()> {
        let reads: usize = self.unfinished.iter().map(|(_, read)| OVERHEAD_BYTES + read.weight()).sum();
        if self.share.resize(OVERHEAD_BYTES + self.row_bytes + reads) {
            return Ok(());
        }
        Err(Error::new(Code::EXCEEDED_MEMORY_LIMIT, "open cursors hold too much of this agent's memory; close some"))
    }

    fn accept(&mut self, row: Row) {
        if self.skip > 0 {
            self.skip -= 1;
        } else {
            self.row_bytes += row.weight();
            self.rows.push_back(row);
        }
    }

    /// One step on each unfinished shard.
    async fn round(&mut self, router: &Router, limit: u64) -> Result<impl Iterator<Item = Row> + use<>> {
        let max_bytes = (ROUND_BYTES / self.unfinished.len()).max(MIN_PAGE_BYTES);
        for (_, read) in &mut self.unfinished {
            (read.limit, read.max_bytes) = (limit, max_bytes);
        }
        let mut pages = try_join_all(self.unfinished.iter().map(|(shard, read)| router.read(*shard, read))).await?;
        let mut resumes = pages.iter_mut().map(|page| page.resume.take());
        self.unfinished.retain_mut(|(_, read)| resumes.next().flatten().map(|resume| read.resume = resume).is_some());
        Ok(pages.into_iter().flat_map(|page| page.rows))
    }

    async fn sort(&mut self, router: &Router) -> Result<()> {
        let limit = self.skip.saturating_add(self.limit);
        let max_bytes = MAX_SORT_BYTES.min(router.cursor_memory.limit());
        let mut top = Top::new(limit, max_bytes);
        while !self.unfinished.is_empty() {
            let fits = self.round(router, limit).await?.all(|row| top.push(row));
            if !fits || !self.share.resize(top.bytes().min(max_bytes)) {
                let message = format!(
                    "Sort exceeded memory limit of {max_bytes} bytes, which it shares with other cursors, \
                     and sorting on disk (allowDiskUse) is not supported; add a limit or a narrower filter"
                );
                return Err(Error::new(Code::QUERY_EXCEEDED_MEMORY_LIMIT_NO_DISK_USE_ALLOWED, message));
            }
        }
        top.into_sorted().into_iter().for_each(|row| self.accept(row));
        Ok(())
    }
}
