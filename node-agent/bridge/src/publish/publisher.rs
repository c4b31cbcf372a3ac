//! Carries one outbox to its topic. A commit wakes it, and no timer lies between a change and its record.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ballast_broker::{ChangeRecord, Delivery};
use ballast_control::catalog::Topic;
use ballast_control::settings::TOPIC;
use ballast_control::{GroupId, OwnerId};
use ballast_replication::Host;
use ballast_shard::{Debt, Failure, Next, Outbox, Route, Unpublished};
use futures::future::{BoxFuture, ready};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::{Instant, sleep, timeout};

use super::window::Window;
use super::{DISCARDED, PUBLISHED, SHORTENED, record};

/// What is read and turned into JSON in one go: about a millisecond's work.
const READ_BYTES: usize = 128 << 10;
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_WINDOW_BYTES: usize = 8 << 20;
/// How long delivered changes gather before an entry clears them. A new leader repeats them.
const CLEAR_DELAY: Duration = Duration::from_millis(100);
/// What has failed for this long is reported. An election takes less.
const STALL_TIME: Duration = Duration::from_secs(5);
/// Between attempts. A change of leaders cuts the longer one short.
const PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(250));

/// Returns once the outbox is gone. `share` is the memory that it may use.
pub(super) async fn run(host: Arc<Host>, outbox: Outbox, share: Arc<AtomicUsize>) {
    while let Ok(numbers) = outbox.undelivered() {
        let topic = host.catalog().topic(outbox.topic()).map(Target::of);
        let outcome = match topic {
            Some(target) => Publisher::new(&host, &outbox, target, numbers.start).run(&share).await,
            None => await_topic(&host, &outbox).await,
        };
        if let Err(failure) = outcome {
            tracing::debug!(shard = %outbox.shard(), topic = outbox.topic(), ?failure, "a publisher starts again");
            match failure {
                Failure::Error(error) => outbox.note_stall(Some(&error.message)),
                Failure::Full(node) => outbox.note_stall(Some(&format!("the disk of node {node} is full"))),
                _ => {}
            }
            if outbox.undelivered().is_ok() {
                sleep(PAUSES.1).await;
            }
        }
    }
}

/// Changes wait for a missing topic for as long as a collection names it.
async fn await_topic(host: &Host, outbox: &Outbox) -> Result<(), Failure> {
    let mut catalogs = host.catalog_changes();
    loop {
        let abandoned = outbox.abandoned()?;
        let catalog = catalogs.borrow_and_update().clone();
        if catalog.topic(outbox.topic()).is_some() {
            return Ok(());
        }
        // This shard knows only of the collections that it holds.
        let is_named = || catalog.records().any(|it| it.change_topic.as_deref() == Some(outbox.topic()));
        if let Some(numbers) = abandoned.filter(|_| !is_named()) {
            let (shard, topic, count) = (outbox.shard(), outbox.topic(), numbers.end - numbers.start);
            tracing::warn!(%shard, topic, count, "gave up the changes for a missing topic that no collection names");
            DISCARDED.fetch_add(count, Relaxed);
            outbox.note_delivered(numbers.end)?;
            outbox.clear(host).await?;
        }
        outbox.note_stall(Some("the topic does not exist"));
        tokio::select! {
            Ok(()) = catalogs.changed() => {}
            () = outbox.changed() => {}
        }
    }
}

#[derive(Clone, Copy)]
struct Target {
    route: Route,
    batch_bytes: usize,
}

impl Target {
    fn of(topic: &Topic) -> Self {
        let batch_bytes = MAX_BATCH_BYTES.min(TOPIC.get(&topic.config, "max.message.bytes"));
        Self { route: Route { topic: topic.id, partitions: topic.partitions }, batch_bytes }
    }
}

/// Work that goes on beside the reading.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Errand {
    Deliver(u32),
    Collect,
    Clear,
}

/// Serves one topic id.
struct Publisher<'a> {
    host: &'a Host,
    outbox: &'a Outbox,
    target: Target,
    window: Window,
    /// Each ends with the cause of its failure, if it has failed for long.
    errands: FuturesUnordered<BoxFuture<'a, (Errand, Option<String>)>>,
    stalls: BTreeMap<Errand, String>,
    is_collecting: bool,
    is_clearing: bool,
}

impl<'a> Publisher<'a> {
    fn new(host: &'a Host, outbox: &'a Outbox, target: Target, first: u64) -> Self {
        let (errands, stalls, is_collecting, is_clearing) = Default::default();
        Self { host, outbox, target, window: Window::new(first), errands, stalls, is_collecting, is_clearing }
    }

    /// Returns once the topic is deleted.
    async fn run(mut self, share: &AtomicUsize) -> Result<(), Failure> {
        let (outbox, mut catalogs) = (self.outbox, self.host.catalog_changes());
        catalogs.mark_changed();
        loop {
            let has_room = !self.is_collecting && self.window.bytes() < share.load(Relaxed).min(MAX_WINDOW_BYTES);
            let has_more = has_room && self.read().await?;
            self.send()?;
            tokio::select! {
                biased;
                Ok(()) = catalogs.changed() => {
                    let topic = catalogs.borrow_and_update().topic(outbox.topic()).map(Target::of);
                    let Some(target) = topic.filter(|it| it.route.topic == self.target.route.topic) else { return Ok(()) };
                    self.target = target;
                }
                Some(ended) = self.errands.next() => self.conclude(ended),
                () = outbox.changed(), if has_room => {}
                () = ready(()), if has_more => {}
            }
            while let Some(Some(ended)) = self.errands.next().now_or_never() {
                self.conclude(ended);
            }
            if has_more {
                yield_now().await;
            }
        }
    }

    /// Tells whether there may be more to read at once.
    async fn read(&mut self) -> Result<bool, Failure> {
        match self.outbox.read(self.window.next(), self.target.route, READ_BYTES)? {
            Next::Unrouted => self.outbox.log_route(self.host, self.target.route).await?,
            Next::Nothing => return Ok(false),
            Next::Debt(debt) => self.collect(debt),
            Next::Changes(changes, partitions) => {
                let (shard, bytes) = (self.outbox.shard(), changes.iter().map(Unpublished::size).sum::<usize>());
                let work = move || records_of(shard, &changes);
                let records = if bytes <= 2 * READ_BYTES {
                    work()
                } else {
                    spawn_blocking(work).await.map_err(io::Error::from)?
                };
                records?.into_iter().for_each(|it| self.window.push(record::partition(&it.key, partitions), it));
            }
        }
        Ok(true)
    }

    fn collect(&mut self, debt: Debt) {
        let (host, outbox) = (self.host, self.outbox);
        let errand = async move {
            let failure = insist(host, || outbox.collect(host, debt)).await.err();
            let donor = host.catalog().shard(debt.donor).map_or_else(|| debt.donor.to_string(), |it| it.name.clone());
            (Errand::Collect, failure.map(|_| format!("{donor} has yet to publish earlier changes of a moved chunk")))
        };
        self.errands.push(errand.boxed());
        self.is_collecting = true;
    }

    fn send(&mut self) -> Result<(), Failure> {
        let (host, outbox) = (self.host, self.outbox);
        for (index, records) in self.window.send(self.target.batch_bytes) {
            let partition = GroupId { owner: self.target.route.topic, index };
            let delivery = Delivery { topic: outbox.topic().into(), partition, shard: outbox.shard(), records };
            let errand = async move {
                let failure = insist(host, || delivery.send(host)).await.err();
                (Errand::Deliver(index), failure.map(|cause| format!("partition {index} takes nothing: {cause}")))
            };
            self.errands.push(errand.boxed());
        }
        if outbox.note_delivered(self.window.delivered())? && !std::mem::replace(&mut self.is_clearing, true) {
            let errand = async move {
                sleep(CLEAR_DELAY).await;
                // After a failure there is still something to clear, so it is tried again.
                outbox.clear(host).await.ok();
                (Errand::Clear, None)
            };
            self.errands.push(errand.boxed());
        }
        outbox.note_stall(self.stalls.values().next().map(String::as_str));
        Ok(())
    }

    fn conclude(&mut self, (errand, failure): (Errand, Option<String>)) {
        match (errand, &failure) {
            (Errand::Deliver(partition), None) => {
                _ = PUBLISHED.fetch_add(self.window.confirm(partition) as u64, Relaxed)
            }
            (Errand::Deliver(partition), Some(_)) => self.window.fail(partition),
            (Errand::Collect, None) => self.window.skip(),
            (Errand::Collect, Some(_)) => {}
            (Errand::Clear, _) => self.is_clearing = false,
        }
        self.is_collecting &= errand != Errand::Collect;
        match failure {
            Some(cause) => self.stalls.insert(errand, cause),
            None => self.stalls.remove(&errand),
        };
    }
}

fn records_of(shard: OwnerId, changes: &[Unpublished]) -> Result<Vec<ChangeRecord>, Failure> {
    let record_of = |change: &Unpublished| {
        let (record, is_short) = record::of(&change.event(shard)?);
        if is_short {
            SHORTENED.fetch_add(1, Relaxed);
            tracing::warn!(%shard, offset = %record.position.offset, "a change is too large to publish whole");
        }
        Ok(record)
    };
    changes.iter().map(record_of).collect()
}

/// Tries for as long as a failure is not worth a report.
async fn insist<E, F: Future<Output = Result<(), E>>>(host: &Host, attempt: impl Fn() -> F) -> Result<(), E> {
    let (began, mut leaders) = (Instant::now(), host.leader_changes());
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < STALL_TIME => {}
            outcome => return outcome,
        }
        sleep(PAUSES.0).await;
        timeout(PAUSES.1, leaders.changed()).await.ok();
    }
}
