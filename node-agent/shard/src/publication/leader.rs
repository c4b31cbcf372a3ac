//! An outbox as its publisher sees it. It shows only what is committed, so a deposed leader may go on using it.

use std::ops::Range;
use std::sync::Arc;

use ballast_control::OwnerId;
use ballast_replication::{Group, Host};
use tokio::sync::Notify;

use super::items::{self, Debt, Next};
use super::outboxes::{Queue, Route};
use super::steps::{Clearing, Routing};
use crate::Shards;
use crate::gate::Gate;
use crate::machine::Replica;
use crate::protocol::Failure;

/// One shard's changes for one topic. [`Failure::Unavailable`] can also mean that it is gone.
pub struct Outbox {
    shards: Arc<Shards>,
    group: Arc<Group>,
    topic: String,
    changed: Arc<Notify>,
}

impl Shards {
    /// Those of the shards that this node leads.
    pub fn outboxes(self: &Arc<Self>) -> Vec<Outbox> {
        let mut outboxes = Vec::new();
        for group in self.groups() {
            let mut locked = group.lock();
            if locked.serving().is_some() {
                outboxes.extend(locked.machine::<Replica>().outboxes.0.iter().map(|(topic, queue)| Outbox {
                    shards: self.clone(),
                    group: group.clone(),
                    topic: topic.clone(),
                    changed: queue.changed.clone(),
                }));
            }
        }
        outboxes
    }

    /// For one caller at a time.
    pub async fn outbox_opened(&self) {
        self.signals.outbox.notified().await;
    }
}

impl Outbox {
    pub fn shard(&self) -> OwnerId {
        self.group.id().owner
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Resolves once an entry has changed it since the last time.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    fn with<T>(&self, look: impl FnOnce(&mut Queue) -> T) -> Result<T, Failure> {
        let mut locked = self.group.lock();
        let queue = locked.machine::<Replica>().outboxes.0.get_mut(&self.topic);
        queue.filter(|queue| Arc::ptr_eq(&queue.changed, &self.changed)).map(look).ok_or(Failure::Unavailable)
    }

    fn gate<'a>(&'a self, host: &'a Host) -> Gate<'a> {
        Gate { host, signals: &self.shards.signals, group: self.group.clone() }
    }

    /// The numbers of the items that are not known to be in the topic.
    pub fn undelivered(&self) -> Result<Range<u64>, Failure> {
        self.with(|queue| queue.undelivered())
    }

    /// Gives its numbers once no collection of this shard names its topic any more.
    pub fn abandoned(&self) -> Result<Option<Range<u64>>, Failure> {
        self.with(|queue| queue.feeders.is_empty().then(|| queue.undelivered()))
    }

    /// At least one item from `first` on if there is any, and then about `max_bytes`.
    pub fn read(&self, first: u64, route: Route, max_bytes: usize) -> Result<Next, Failure> {
        let Some(stretch) = self.with(|queue| queue.stretch(first, route))? else { return Ok(Next::Unrouted) };
        if stretch.0.is_empty() {
            return Ok(Next::Nothing);
        }
        let store = self.group.lock().machine::<Replica>().store.clone();
        // A later leader may have cleared them meanwhile.
        items::read(&*store, &self.topic, stretch, max_bytes).map_err(|error| match self.with(|it| it.numbers.start) {
            Ok(start) if start <= first => error.into(),
            _ => Failure::Unavailable,
        })
    }

    /// Notes that the topic has all items below `end`, and tells whether some of those are yet to be cleared.
    pub fn note_delivered(&self, end: u64) -> Result<bool, Failure> {
        let (has_risen, is_due) =
            self.with(|queue| (std::mem::replace(&mut queue.delivered, end) < end, queue.numbers.start < end))?;
        if has_risen {
            // A chunk's recipient may be waiting.
            self.group.lock().machine::<Replica>().commits.released.notify_waiters();
        }
        Ok(is_due)
    }

    /// Has the operator told why the topic gets nothing, or that it does again.
    pub fn note_stall(&self, cause: Option<&str>) {
        let has_changed =
            self.with(|queue| std::mem::replace(&mut queue.stall, cause.map(str::to_owned)).as_deref() != cause);
        if has_changed == Ok(true) {
            tracing::info!(shard = %self.shard(), topic = self.topic, stall = cause, "a publisher stalls or goes on");
            self.group.stir();
        }
    }

    pub async fn log_route(&self, host: &Host, route: Route) -> Result<(), Failure> {
        self.gate(host).run(&mut Routing(&self.topic, route), None).await?;
        // It may be committed and not yet applied.
        self.gate(host).pass_for_any(|_, _| Ok(())).await
    }

    /// Has every replica delete what is delivered.
    pub async fn clear(&self, host: &Host) -> Result<(), Failure> {
        self.gate(host).clear_outbox(&self.topic, self.undelivered()?.start).await
    }

    /// One try, of a few seconds, at waiting until the donor has published all that it owes.
    pub async fn collect(&self, host: &Host, debt: Debt) -> Result<(), Failure> {
        // A shard is deleted only once its outboxes are empty.
        if host.catalog().is_deleted(debt.donor) {
            return Ok(());
        }
        self.shards.clear_outbox(host, debt.donor, &self.topic, debt.end).await
    }
}

impl Gate<'_> {
    pub(crate) async fn clear_outbox(&self, topic: &str, end: u64) -> Result<(), Failure> {
        self.run(&mut Clearing::new(topic, end), None).await.map(drop)
    }
}
