//! One step of a query on a shard's leader: read committed state, then confirm that it was current.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use ballast_query::pipeline::{Bounds, Collector, Rows};
use tokio::task::spawn_blocking;

use crate::gate::{Gate, Purpose};
use crate::holding::Ownership;
use crate::index;
use crate::machine::Replica;
use crate::protocol::{Explanation, Failure, Output, Page, Read};
use crate::store::Source;
use crate::walk::{Effort, Halt, Walk};

/// Enough for a first batch of 101 small documents. A step that needs more starts again on a blocking thread.
const INLINE_EFFORT: usize = 256 << 10;
const INLINE_ROWS: u64 = 256;
/// A larger request takes too long to parse on the network thread.
const INLINE_REQUEST_BYTES: usize = 16 << 10;
/// A step ends after about this even with nothing to show, so that the router can check its deadline.
const STEP_TIME: Duration = Duration::from_millis(50);
/// What a step on a blocking thread does before it first looks at the clock, if its documents may take long.
const CAUTIOUS_EFFORT: usize = 4 << 10;
const MAX_STRETCH_EFFORT: usize = 16 << 20;

/// How long a step goes on: for stretches of doubling effort, until a time.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub(crate) effort: usize,
    /// `None` for one stretch.
    pub(crate) until: Option<Instant>,
}

impl Pace {
    fn run(mut self, mut stretch: impl FnMut(&mut Effort) -> Result<Halt, Failure>) -> Result<Halt, Failure> {
        loop {
            let halt = stretch(&mut Effort(self.effort))?;
            if halt != Halt::Effort || self.until.is_none_or(|until| Instant::now() >= until) {
                return Ok(halt);
            }
            self.effort = MAX_STRETCH_EFFORT.min(2 * self.effort);
        }
    }
}

impl Gate<'_> {
    pub(crate) async fn read(&self, read: &Read) -> Result<Page, Failure> {
        let purpose = match read.output {
            Output::Rows(_) => Purpose::Select(&read.selection),
            Output::Statistics if self.lacks(read).await => return Ok(Page::default()),
            Output::Statistics => Purpose::Read,
        };
        let entered = self.pass(purpose, (read.collection, read.version), |locked, epoch, holding| {
            let replica = locked.machine::<Replica>();
            if let Purpose::Select(selection) = purpose {
                replica.meter.read(read.collection, &holding, &selection.ranges);
            }
            let moved = replica.commits.departures.latest(read.collection, &read.selection);
            Ok((replica.store.view(), epoch, holding, moved))
        });
        let (view, epoch, holding, moved) = entered.await?;
        let inline = may_be_quick(read)
            .then(|| step(&view, holding.ownership()?, read, Pace { effort: INLINE_EFFORT, until: None }));
        let page = match inline.transpose()? {
            Some((page, Halt::End | Halt::Visitor)) => {
                drop(view);
                page
            }
            Some((_, Halt::Effort)) | None => {
                let (read, effort) =
                    (read.clone(), if read.may_run_long { CAUTIOUS_EFFORT } else { 4 * INLINE_EFFORT });
                let long = spawn_blocking(move || {
                    step(&view, holding.ownership()?, &read, Pace { effort, until: Some(Instant::now() + STEP_TIME) })
                });
                long.await.map_err(std::io::Error::from)??.0
            }
        };
        self.group.count_load(page.rows.weight());
        if self.confirms(epoch, !read.linearizable).await {
            Ok(Page { moved, ..page })
        } else {
            Err(Failure::Unavailable)
        }
    }

    /// Whether the shard is sure that it has never taken the collection up. Doing that for each one that `dbStats` asks
    /// about would cost a commit and a search of the catalog.
    async fn lacks(&self, read: &Read) -> bool {
        let term = {
            let mut locked = self.group.lock();
            let (term, replica) = (locked.serving(), locked.machine::<Replica>());
            term.filter(|_| !replica.is_behind() && !replica.holdings.contains_key(&read.collection))
        };
        let Some(term) = term else { return false };
        self.confirms(term.epoch, !read.linearizable).await
    }
}

fn may_be_quick(read: &Read) -> bool {
    let is_small = read.limit <= INLINE_ROWS || read.max_bytes <= INLINE_EFFORT;
    is_small && !read.may_run_long && read.selection.filter.len() <= INLINE_REQUEST_BYTES
}

pub(crate) fn step(
    source: &impl Source,
    ownership: &Ownership,
    read: &Read,
    pace: Pace,
) -> Result<(Page, Halt), Failure> {
    let Output::Rows(part) = &read.output else {
        let statistics = Some(Box::new(index::statistics(source, read.collection, ownership)?));
        return Ok((Page { statistics, ..Page::default() }, Halt::End));
    };
    let mut walk = Walk::open(source, read.collection, ownership, &read.selection, &read.resume)?;
    let (rows, matched, halt) = if read.limit == 0 {
        (Rows::default(), 0, Halt::Visitor)
    } else if part.only_counts() {
        let mut count = 0;
        let halt = pace.run(|effort| {
            let (more, halt) = walk.count(source, effort, read.limit - count)?;
            count += more;
            Ok(halt)
        })?;
        (Rows::counted(count), count, halt)
    } else {
        let bounds = Bounds { rows: read.limit, bytes: read.max_bytes, is_sorted: walk.is_sorted() };
        let (mut collector, mut matched) = (Collector::new(part, &read.selection.variables, bounds)?, 0);
        let halt = pace.run(|effort| {
            walk.visit(source, effort, |found| {
                matched += 1;
                Ok(if collector.push(found.document())? { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            })
        })?;
        (collector.finish()?, matched, halt)
    };
    let report = read.reports.then(|| {
        let (plan, examined) = (walk.describe().into_bytes().into(), walk.examined());
        Box::new(Explanation {
            plan,
            is_sorted: walk.is_sorted(),
            keys: examined.keys,
            documents: examined.documents,
            matched,
        })
    });
    Ok((Page { rows, resume: (halt != Halt::End).then(|| walk.position()), report, ..Page::default() }, halt))
}
