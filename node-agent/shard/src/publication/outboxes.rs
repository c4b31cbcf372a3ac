//! A replica's outboxes, and what each entry of the log does to them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use ballast_control::key::KeyRange;
use ballast_control::messages::Stall;
use ballast_control::{Offset, OwnerId};
use ballast_log::batch::Header;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::items;
use super::steps::Publication;
use crate::entry::{Entry, Operation, decode, encode};
use crate::holding::{Holding, Ownership};
use crate::layout;
use crate::store::{Batch, Source};

/// A topic as it is at some time. One that is made again under its name has another id.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub topic: OwnerId,
    pub partitions: u32,
}

/// By the names of their topics. One exists while it has items or a collection feeds it.
#[derive(Default)]
pub(crate) struct Outboxes(pub(super) BTreeMap<String, Queue>);

/// Its skipped fields are the leader's own.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Queue {
    /// They begin at the offset that opened it, so a later outbox for the same topic has higher ones.
    pub(super) numbers: Range<u64>,
    /// The collections that name the topic.
    pub(super) feeders: BTreeSet<OwnerId>,
    /// The collections that have had an item since it was last empty.
    senders: BTreeSet<OwnerId>,
    /// Each with the number from which it holds. The first for a topic also holds for all before that.
    routes: Vec<(u64, Route)>,
    /// The topic has committed all below this number.
    #[serde(skip)]
    pub(super) delivered: u64,
    #[serde(skip)]
    pub(super) stall: Option<String>,
    #[serde(skip)]
    pub(super) changed: Arc<Notify>,
    #[serde(skip)]
    is_unstored: bool,
}

impl Outboxes {
    pub(crate) fn load(store: &impl Source) -> io::Result<Self> {
        let queues = store.scan(&KeyRange::prefixed(layout::OUTBOXES)).map(|pair| decode::<(String, Queue)>(&pair?.1));
        queues.collect::<io::Result<_>>().map(Self)
    }

    /// Takes one batch of the log, under the holdings from before it. Tells whether that has opened an outbox.
    pub(crate) fn apply(
        &mut self,
        (header, entries): (&Header, &[Entry<'_>]),
        holdings: &FxHashMap<OwnerId, Arc<Holding>>,
        batch: &mut Batch<'_>,
    ) -> bool {
        let count = self.0.len();
        for (offset, entry) in (header.base_offset.0..).map(Offset).zip(entries) {
            match &entry.operation {
                Operation::Insert { .. } | Operation::Update { .. } | Operation::Delete { .. } => {
                    if count > 0
                        && !entry.migration
                        && let Some((topic, ownership)) = holdings.get(&entry.collection).and_then(|it| topic_of(it))
                        && let Some(queue) = self.0.get_mut(topic)
                    {
                        queue.push(topic, entry.collection, &items::of_change(header, offset, entry, ownership), batch);
                    }
                }
                Operation::Hold(holding) => self.follow(entry.collection, topic_of(holding).map(|it| it.0), offset),
                Operation::Publication(topic, Publication::Debt(debt)) => {
                    self.open(topic, offset).push(topic, entry.collection, &items::of_debt(*debt), batch);
                }
                Operation::Publication(topic, Publication::Route(route)) => self.open(topic, offset).reroute(*route),
                Operation::Publication(topic, Publication::Clear(end)) => {
                    self.open(topic, offset).clear(topic, *end, batch)
                }
                _ => {}
            }
        }
        let has_opened = self.0.len() > count;
        self.0.retain(|topic, queue| queue.store(topic, batch));
        has_opened
    }

    fn open(&mut self, topic: &str, Offset(first): Offset) -> &mut Queue {
        let queue = self.0.entry(topic.into()).or_insert_with(|| Queue { numbers: first..first, ..Queue::default() });
        queue.is_unstored = true;
        queue
    }

    fn follow(&mut self, collection: OwnerId, topic: Option<&str>, offset: Offset) {
        self.0.values_mut().for_each(|queue| queue.is_unstored |= queue.feeders.remove(&collection));
        if let Some(topic) = topic {
            self.open(topic, offset).feeders.insert(collection);
        }
    }

    /// The topics that may still lack changes of a collection, each with the end of its outbox.
    pub(crate) fn ends(&self, collection: OwnerId) -> Vec<(String, u64)> {
        let behind = self.0.iter().filter(|(_, queue)| queue.senders.contains(&collection));
        behind.map(|(topic, queue)| (topic.clone(), queue.numbers.end)).collect()
    }

    pub(crate) fn are_empty(&self) -> bool {
        self.0.values().all(|queue| queue.numbers.is_empty())
    }

    pub(crate) fn stalls(&self) -> Vec<Stall> {
        self.0.iter().filter_map(|(topic, it)| Some(Stall { topic: topic.clone(), cause: it.stall.clone()? })).collect()
    }
}

fn topic_of(holding: &Holding) -> Option<(&str, &Ownership)> {
    let Holding::Owns(ownership) = holding else { return None };
    Some((ownership.change_topic.as_deref()?, &**ownership))
}

impl Queue {
    fn push(&mut self, topic: &str, collection: OwnerId, item: &[u8], batch: &mut Batch<'_>) {
        batch.set(&layout::outbox_item(topic, self.numbers.end), Some(item));
        self.numbers.end += 1;
        self.senders.insert(collection);
        self.is_unstored = true;
    }

    /// The items so far keep their partitions, since an earlier leader may have sent them.
    fn reroute(&mut self, route: Route) {
        if !self.knows(route) {
            self.routes.push((self.numbers.end, route));
        }
    }

    fn knows(&self, route: Route) -> bool {
        self.routes.iter().any(|(_, known)| known.topic == route.topic && known.partitions >= route.partitions)
    }

    fn clear(&mut self, topic: &str, end: u64, batch: &mut Batch<'_>) {
        let end = end.clamp(self.numbers.start, self.numbers.end);
        (self.numbers.start..end).for_each(|number| batch.set(&layout::outbox_item(topic, number), None));
        self.numbers.start = end;
        if self.numbers.is_empty() {
            self.senders.clear();
            self.routes.drain(..self.routes.len().saturating_sub(1));
        }
    }

    /// Tells whether it is still needed.
    fn store(&mut self, topic: &str, batch: &mut Batch<'_>) -> bool {
        let is_needed = !(self.numbers.is_empty() && self.feeders.is_empty());
        if std::mem::take(&mut self.is_unstored) {
            batch.set(&layout::outbox(topic), is_needed.then(|| encode(&(topic, &*self))).as_deref());
            self.changed.notify_one();
        }
        is_needed
    }

    /// The items that are not known to be in the topic.
    pub(super) fn undelivered(&self) -> Range<u64> {
        self.delivered.max(self.numbers.start)..self.numbers.end
    }

    /// The items from `first` on that share their number of partitions, and that number. `None` if `route` is news.
    pub(super) fn stretch(&self, first: u64, route: Route) -> Option<(Range<u64>, u32)> {
        let mut routes = self.routes.iter().filter(|(_, known)| known.topic == route.topic);
        let mut partitions = routes.next().filter(|_| self.knows(route))?.1.partitions;
        for &(from, later) in routes {
            if from > first {
                return Some((first..from, partitions));
            }
            partitions = later.partitions;
        }
        Some((first..self.numbers.end, partitions))
    }
}
