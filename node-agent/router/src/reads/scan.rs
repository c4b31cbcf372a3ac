//! The first step of most pipelines: it asks the shards for pages, and gathers them.
//!
//! The shards hold nothing for a scan, so it outlives their leaders. All shards walk a collection in the same order, so
//! when a range moves, its new owner goes on from the position that the old one had reached.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Collection, Namespace};
use ballast_query::pipeline::{Gather, Next, Scan};
use ballast_query::{Code, Error, Result};
use ballast_shard::{Hint, Output, Page, Read, Selection, overlaps};
use futures::future::try_join_all;

use super::job::Scope;
use super::step::{Inbox, Pulled, Pulling, Step, Want};
use super::trace::Trace;
use super::worker::{Work, Worker};
use crate::failover::{Answer, Chase};
use crate::memory::Use;
use crate::owners::{Forwards, Owners};
use crate::{Router, conflicts, target};

/// What one round asks of all shards together. The first takes no share of the pool.
const FIRST_ROUND_BYTES: usize = 256 << 10;
const MAX_ROUND_BYTES: usize = 4 << 20;
const MIN_PAGE_BYTES: usize = 16 << 10;
/// The work of passing a row on unread, in the measure of a document's bytes.
const PASSING_BYTES: usize = 256;
/// A match that changes shards during a round can show on both or on neither, so a first round is then repeated.
const MAX_REPEATS: u32 = 16;

/// The collection that a scan began on.
#[derive(Clone)]
pub(super) struct Origin(Namespace, OwnerId);

impl Origin {
    pub(super) fn find<'a>(&self, catalog: &'a Catalog) -> Result<&'a Collection> {
        let named = catalog.collection(&self.0).or_else(|| conflicts::subject(catalog, &self.0));
        named.filter(|collection| collection.id == self.1).ok_or_else(|| ended(&self.0))
    }
}

fn ended(namespace: &Namespace) -> Error {
    Error::new(Code::QUERY_PLAN_KILLED, format!("{namespace} was dropped or renamed during the query"))
}

pub(super) struct ScanStep {
    namespace: Namespace,
    scan: Scan,
    hint: Option<Hint>,
    scope: Scope,
    trace: Option<Trace>,
    /// The next step on each shard. One that has gained ranges meanwhile has a further read for them.
    reads: Vec<(OwnerId, Read)>,
    gather: Worker<Gather>,
    chase: Chase,
    has_begun: bool,
    repeats: u32,
    round_bytes: usize,
}

impl Work for Gather {
    fn pull(&mut self) -> Result<Next> {
        Gather::pull(self)
    }
}

impl ScanStep {
    pub(super) fn new(
        catalog: &Catalog,
        namespace: Namespace,
        scan: Scan,
        hint: Option<Hint>,
        scope: Scope,
        trace: Option<Trace>,
    ) -> Self {
        let reads = first_reads(catalog, &namespace, &scan, &hint, &scope);
        let gather = Worker::new(Gather::new(&scan, reads.len(), &scope.workspace()), scope.may_run_long);
        if let Some(trace) = &trace {
            trace.begin(&namespace, &reads);
        }
        Self {
            namespace,
            scan,
            hint,
            scope,
            trace,
            reads,
            gather,
            chase: Chase::default(),
            has_begun: false,
            repeats: 0,
            round_bytes: FIRST_ROUND_BYTES,
        }
    }

    pub(super) fn origin(&self) -> Option<Origin> {
        self.reads.first().map(|(_, read)| Origin(self.namespace.clone(), read.collection))
    }

    /// One step on each shard whose rows are needed.
    async fn round(&mut self, router: &Router, wanted: u64) -> Result<()> {
        let mut memory = router.cursor_memory.share();
        while self.has_begun && self.round_bytes > MIN_PAGE_BYTES && !memory.resize_for(Use::Waiting, self.round_bytes)
        {
            self.round_bytes /= 2;
        }
        let requests = self.gather.get().requests(wanted);
        // A merge keeps a page of every shard, though it asks for one at a time.
        let pages = if self.scan.sort.is_some() { self.reads.len() } else { requests.len() };
        for &(index, limit) in &requests {
            let (_, read) = &mut self.reads[index];
            (read.limit, read.max_bytes) = (limit, (self.round_bytes / pages).max(MIN_PAGE_BYTES));
            read.reports = self.trace.is_some();
        }
        let began = Instant::now();
        let steps = requests.iter().map(|&(index, _)| read_page(router, &self.reads[index], &self.scope));
        let answers = match try_join_all(steps).await {
            Ok(answers) => answers,
            Err(error) if error.code == Code::STALE_CONFIG => return self.plan_again(&router.host.catalog()),
            Err(error) => return Err(error),
        };
        let (mut pages, mut refusals) = (Vec::with_capacity(answers.len()), Vec::new());
        for ((index, _), answer) in requests.into_iter().zip(answers) {
            match answer {
                Ok(page) => pages.push((index, page)),
                Err(forwards) => refusals.push((index, forwards)),
            }
        }
        let has_raced = pages.iter().filter_map(|(_, page)| page.moved).any(|age| overlaps(age, began.elapsed()));
        let is_whole = refusals.is_empty() && !(has_raced && self.reads.len() > 1);
        if !is_whole && !self.has_begun && self.repeats < MAX_REPEATS {
            self.repeats += 1;
            pages.clear();
        }
        if !pages.is_empty() {
            self.chase = Chase::default();
            self.take(pages).await?;
        }
        if refusals.is_empty() { Ok(()) } else { Box::pin(self.follow(router, refusals)).await }
    }

    async fn take(&mut self, pages: Vec<(usize, Page)>) -> Result<()> {
        let (mut arrived, mut bytes) = (Vec::with_capacity(pages.len()), 0);
        for (index, page) in pages {
            let (shard, read) = &mut self.reads[index];
            if let (Some(trace), Some(report)) = (&self.trace, page.report) {
                trace.add(*shard, *report);
            }
            let is_light = self.gather.get().only_passes(&page.rows);
            bytes +=
                page.rows.weight().min(if is_light { page.rows.count() as usize * PASSING_BYTES } else { usize::MAX });
            arrived.push((index, page.rows, page.resume.is_none()));
            read.resume = page.resume.unwrap_or_default();
            // Another replica may serve the next step, and must not be behind this one.
            read.consistency.after = read.consistency.after.max(page.time);
        }
        // A sort or a group that is still taking its input does better with larger pages.
        (self.has_begun, self.round_bytes) = (true, MAX_ROUND_BYTES.min(4 * self.round_bytes));
        let feed = move |gather: &mut Gather| {
            arrived.into_iter().try_for_each(|(index, rows, is_last)| gather.feed(index, rows, is_last))
        };
        self.gather.feed(bytes, feed).await
    }

    /// Shares the ranges of refused reads out among their owners.
    async fn follow(&mut self, router: &Router, refusals: Vec<(usize, Forwards)>) -> Result<()> {
        self.chase.pause(router).await?;
        let catalog = router.host.catalog();
        let Some(collection) = self.collection_in(&catalog) else { return self.plan_again(&catalog) };
        let before = self.reads.len();
        for (index, forwards) in refusals {
            let mut owners = Owners::new(&catalog, collection);
            owners.learn(&forwards);
            let mut read = self.reads[index].1.clone();
            let shares = owners.of_ranges(std::mem::take(&mut read.selection.ranges).ranges());
            read.selection.has_all_matches &= shares.len() == 1;
            let mut reads = shares.into_iter().map(|(shard, ranges)| {
                (shard, Read { selection: Selection { ranges, ..read.selection.clone() }, ..read.clone() })
            });
            self.reads[index] = reads.next().expect("a read has a range");
            self.reads.extend(reads);
        }
        if let (Some(trace), false) = (&self.trace, self.has_begun) {
            trace.begin(&self.namespace, &self.reads);
        }
        let added = self.reads.len() - before;
        self.gather
            .feed(0, move |gather: &mut Gather| {
                gather.add_shards(added);
                Ok(())
            })
            .await
    }

    fn collection_in<'a>(&self, catalog: &'a Catalog) -> Option<&'a Collection> {
        self.origin()?.find(catalog).ok()
    }

    /// Follows the catalog. Once rows have come, each read keeps its ranges, since its position holds for no others. One
    /// that was planned without a shard key has them all, and is shared out when its shard refuses it.
    fn plan_again(&mut self, catalog: &Catalog) -> Result<()> {
        if self.has_begun {
            let version = self.collection_in(catalog).ok_or_else(|| ended(&self.namespace))?.version;
            self.reads.iter_mut().for_each(|(_, read)| read.version = version);
        } else {
            self.reads = first_reads(catalog, &self.namespace, &self.scan, &self.hint, &self.scope);
            let gather = Gather::new(&self.scan, self.reads.len(), &self.scope.workspace());
            self.gather = Worker::new(gather, self.scope.may_run_long);
        }
        Ok(())
    }
}

impl Step for ScanStep {
    fn pull<'a>(&'a mut self, router: &'a Router, _: &'a mut Inbox, want: Want) -> Pulling<'a> {
        Box::pin(async move {
            if self.reads.is_empty() && !self.has_begun {
                if !self.scope.consistency.allows_stale() && router.was_only_unheard_of(&self.namespace).await? {
                    self.plan_again(&router.host.catalog())?;
                }
                self.has_begun = self.reads.is_empty();
            }
            self.round_bytes = self.round_bytes.min(want.bytes.max(FIRST_ROUND_BYTES));
            loop {
                match self.gather.pull(want).await? {
                    Pulled::Hungry if want.asks_shards => self.round(router, want.documents).await?,
                    pulled => return Ok(pulled),
                }
            }
        })
    }

    fn weight(&self) -> usize {
        self.gather.get().weight() + self.reads.iter().map(|(_, read)| read.weight()).sum::<usize>()
    }
}

/// A collection that does not exist has none, even if a view has taken its name since the query began.
fn first_reads(
    catalog: &Catalog,
    namespace: &Namespace,
    scan: &Scan,
    hint: &Option<Hint>,
    scope: &Scope,
) -> Vec<(OwnerId, Read)> {
    let subject = conflicts::subject(catalog, namespace);
    let Some(collection) = subject.or(catalog.collection(namespace)).filter(|collection| !collection.is_view()) else {
        return Vec::new();
    };
    let owners = Owners::new(catalog, collection);
    let shards =
        if subject.is_some() { conflicts::shards(&owners) } else { target::of_filter(&owners, &scan.parsed).shards };
    let has_all_matches = shards.len() == 1;
    let reads = shards.into_iter().map(|(shard, ranges)| {
        let selection = Selection {
            filter: scan.filter.clone(),
            variables: scope.variables.clone(),
            ranges,
            has_all_matches,
            sort: scan.sort.clone(),
            hint: hint.clone(),
            of_conflicts: subject.is_some(),
        };
        let read = Read::first(collection.id, collection.version, selection, Output::Rows(scan.shard.clone()), 0);
        (shard, Read { consistency: scope.consistency.clone(), may_run_long: scope.may_run_long, ..read })
    });
    reads.collect()
}

async fn read_page(router: &Router, (shard, read): &(OwnerId, Read), scope: &Scope) -> Result<Answer<Page>> {
    match router.read(*shard, read).await {
        Err(Error { code: Code::HOST_UNREACHABLE | Code::FAILED_TO_SATISFY_READ_PREFERENCE, .. })
            if scope.job.options.allows_partial_results =>
        {
            scope.job.is_partial.store(true, Relaxed);
            Ok(Ok(Page::default()))
        }
        page => page,
    }
}
