//! One step of a query on a shard's leader: read committed state, then confirm that it was current.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballast_query::pipeline::{Bounds, Collector, Rows};
use ballast_replication::Locked;
use tokio::task::spawn_blocking;

use crate::gate::{Gate, Purpose};
use crate::holding::{Holding, Ownership};
use crate::machine::Replica;
use crate::overlay::Head;
use crate::protocol::{Explanation, Failure, Level, Output, Page, Read};
use crate::store::{Source, View};
use crate::walk::{Effort, Halt, Walk};
use crate::{index, layout, merge};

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
    const INLINE: Self = Self { effort: INLINE_EFFORT, until: None };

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

/// What a replica has applied, as of one moment.
pub(crate) struct Sight {
    view: View,
    pub(crate) holding: Arc<Holding>,
    time: u64,
}

impl Sight {
    pub(crate) fn of(replica: &Replica, holding: Arc<Holding>) -> Self {
        Self { view: replica.store.view(), holding, time: replica.store.position().cluster_time }
    }
}

/// What a `local` read finds under the group's lock.
enum Glance {
    Applied(Sight, Option<Duration>),
    Head(Page),
    /// It must wait like any other read.
    Nothing,
}

impl Gate<'_> {
    pub(crate) async fn read(&self, read: &Read) -> Result<Page, Failure> {
        let purpose = match read.output {
            Output::Rows(_) => Purpose::Select(&read.selection),
            Output::Statistics if read.selection.ranges.is_empty() && self.lacks(read).await => {
                return Ok(Page::default());
            }
            Output::Statistics => Purpose::Read,
        };
        if read.consistency.level == Level::Local
            && let Some(page) = Box::pin(self.read_local(purpose, read)).await?
        {
            return Ok(page);
        }
        let entered = self.pass(purpose, (read.collection, read.version), |locked, epoch, holding| {
            let replica = locked.machine::<Replica>();
            let moved = note(replica, &holding, read);
            Ok((Sight::of(replica, holding), epoch, moved))
        });
        let (sight, epoch, moved) = entered.await?;
        let page = self.page(sight, read).await?;
        self.group.count_load(page.rows.weight());
        if self.confirms(epoch, read.consistency.level != Level::Linearizable).await {
            Ok(Page { moved, ..page })
        } else {
            Err(Failure::Unavailable)
        }
    }

    /// Asks no other replica, and waits for no commit. `None` where that cannot be done.
    async fn read_local(&self, purpose: Purpose<'_>, read: &Read) -> Result<Option<Page>, Failure> {
        let collection = (read.collection, read.version);
        let entered = self.pass_seeing(true, purpose, collection, |locked, _, holding| glance(locked, holding, read));
        let page = match entered.await? {
            Glance::Applied(sight, moved) => Page { moved, ..self.page(sight, read).await? },
            Glance::Head(page) => page,
            Glance::Nothing => return Ok(None),
        };
        self.group.count_load(page.rows.weight());
        Ok(Some(page))
    }

    pub(crate) async fn page(&self, sight: Sight, read: &Read) -> Result<Page, Failure> {
        let Sight { view, holding, time } = sight;
        let inline = may_be_quick(read).then(|| step(&view, holding.ownership()?, read, Pace::INLINE));
        let page = match inline.transpose()? {
            Some((page, Halt::End | Halt::Visitor)) => page,
            Some((_, Halt::Effort)) | None => {
                let (read, effort) =
                    (read.clone(), if read.may_run_long { CAUTIOUS_EFFORT } else { 4 * INLINE_EFFORT });
                let long = spawn_blocking(move || {
                    step(&view, holding.ownership()?, &read, Pace { effort, until: Some(Instant::now() + STEP_TIME) })
                });
                long.await.map_err(std::io::Error::from)??.0
            }
        };
        Ok(Page { time, ..page })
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
        self.confirms(term.epoch, read.consistency.level != Level::Linearizable).await
    }
}

/// Counts the read for the balancer, and tells how long ago a match changed its shard key.
fn note(replica: &mut Replica, holding: &Holding, read: &Read) -> Option<Duration> {
    if let Output::Rows(_) = read.output {
        replica.meter.read(read.collection, holding, &read.selection.ranges);
    }
    replica.commits.departures.latest(read.collection, &read.selection)
}

/// Uncommitted entries show only under the group's lock, so only a short step can read them.
fn glance(locked: &mut Locked<'_>, holding: Arc<Holding>, read: &Read) -> Result<Glance, Failure> {
    let (commit, end) = (locked.commit(), locked.log().end());
    let replica = locked.machine::<Replica>();
    // There may be a later leader, whose writes the session has seen or which has led for longer than is allowed.
    if read.consistency.after > replica.store.position().cluster_time
        || !read.consistency.tolerates(replica.staleness())
    {
        return Ok(Glance::Nothing);
    }
    if replica.answered <= commit {
        let moved = note(replica, &holding, read);
        return Ok(Glance::Applied(Sight::of(replica, holding), moved));
    }
    let ownership = holding.ownership()?;
    // The overlay does not show all that a migration does.
    let is_steady = ownership.foreign.is_none() && !replica.overlay.contains(&layout::holding(read.collection));
    if !is_steady || !may_be_quick(read) {
        return Ok(Glance::Nothing);
    }
    let (page, halt) = step(&Head { overlay: &replica.overlay, store: &replica.store }, ownership, read, Pace::INLINE)?;
    if halt == Halt::Effort {
        return Ok(Glance::Nothing);
    }
    // No later read may show less.
    replica.answered = end;
    Ok(Glance::Head(Page { moved: note(replica, &holding, read), time: replica.cluster_time, ..page }))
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
    crate::derived::check_built(source, ownership, read)?;
    let Output::Rows(part) = &read.output else {
        let statistics = Some(Box::new(index::statistics(source, read.collection, ownership)?));
        return Ok((Page { statistics, ..Page::default() }, Halt::End));
    };
    let (collection, ownership) = merge::subject(read.collection, ownership, read.selection.of_conflicts);
    let mut walk = Walk::open(source, collection, &ownership, &read.selection, &read.resume)?;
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
            node: None,
        })
    });
    Ok((Page { rows, resume: (halt != Halt::End).then(|| walk.position()), report, ..Page::default() }, halt))
}
