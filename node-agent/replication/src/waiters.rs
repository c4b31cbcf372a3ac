//! Those who wait for something to happen to a group.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use ballast_control::{GroupId, Offset};
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, oneshot};

use crate::protocol::Replica;

/// The leader lost its place or its quorum. What it had appended may or may not survive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the leader changed or lost its quorum before the write was confirmed")]
pub struct Deposed;

/// Resolves once a leader's write or read is confirmed.
#[must_use]
pub struct Commit(Outcome);

enum Outcome {
    Known(Result<(), Deposed>),
    Awaited(oneshot::Receiver<()>),
}

impl Commit {
    pub(crate) fn known(result: Result<(), Deposed>) -> Self {
        Self(Outcome::Known(result))
    }

    fn awaited() -> (oneshot::Sender<()>, Self) {
        let (sender, receiver) = oneshot::channel();
        (sender, Self(Outcome::Awaited(receiver)))
    }
}

impl Future for Commit {
    type Output = Result<(), Deposed>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let result = match &mut self.0 {
            Outcome::Known(result) => *result,
            Outcome::Awaited(receiver) => std::task::ready!(Pin::new(receiver).poll(context)).map_err(|_| Deposed),
        };
        self.0 = Outcome::Known(result);
        Poll::Ready(result)
    }
}

/// Is told once that a group has changed. That happens under the group's lock, so it must take no such lock itself.
pub trait Watcher: Send + Sync + 'static {
    fn changed(&self, group: GroupId);
}

impl Watcher for Notify {
    fn changed(&self, _: GroupId) {
        self.notify_one();
    }
}

/// All but the watchers belong to the current term, and fail with it.
#[derive(Default)]
pub(crate) struct Waiters {
    /// Sorted by offset.
    commits: VecDeque<(Offset, oneshot::Sender<()>)>,
    copies: Vec<(Offset, usize, oneshot::Sender<()>)>,
    stores: VecDeque<(Offset, oneshot::Sender<()>)>,
    floors: Vec<(Offset, oneshot::Sender<()>)>,
    rounds: VecDeque<(u64, oneshot::Sender<()>)>,
    /// By address, so that one who asks again is held once.
    watchers: FxHashMap<usize, Weak<dyn Watcher>>,
}

impl Waiters {
    pub(crate) fn for_commit(&mut self, end: Offset) -> Commit {
        let (sender, commit) = Commit::awaited();
        self.commits.insert(self.commits.partition_point(|&(earlier, _)| earlier <= end), (end, sender));
        commit
    }

    pub(crate) fn for_copies(&mut self, end: Offset, copies: usize) -> Commit {
        let (sender, commit) = Commit::awaited();
        self.copies.push((end, copies, sender));
        commit
    }

    pub(crate) fn for_store(&mut self, end: Offset) -> Commit {
        let (sender, commit) = Commit::awaited();
        self.stores.insert(self.stores.partition_point(|&(earlier, _)| earlier <= end), (end, sender));
        commit
    }

    pub(crate) fn for_floor(&mut self, floor: Offset) -> Commit {
        let (sender, commit) = Commit::awaited();
        self.floors.push((floor, sender));
        commit
    }

    pub(crate) fn for_round(&mut self, round: u64) -> Commit {
        let (sender, commit) = Commit::awaited();
        self.rounds.push_back((round, sender));
        commit
    }

    pub(crate) fn watch(&mut self, watcher: &Arc<impl Watcher>) {
        if self.watchers.len() == self.watchers.capacity() {
            self.watchers.retain(|_, watcher| watcher.strong_count() > 0);
        }
        self.watchers.insert(Arc::as_ptr(watcher).addr(), Arc::downgrade(watcher) as Weak<_>);
    }

    /// Answers those whom `replica`, still in their term, has satisfied.
    pub(crate) fn release(&mut self, replica: &Replica) {
        while let Some((_, waiter)) = self.commits.pop_front_if(|(end, _)| *end <= replica.commit()) {
            waiter.send(()).ok();
        }
        while let Some((_, waiter)) = self.stores.pop_front_if(|(end, _)| *end <= replica.durable_end()) {
            waiter.send(()).ok();
        }
        while let Some((_, waiter)) = self.rounds.pop_front_if(|(round, _)| *round <= replica.confirmed_round()) {
            waiter.send(()).ok();
        }
        for (_, waiter) in self.floors.extract_if(.., |(floor, waiter)| waiter.is_closed() || *floor <= replica.floor())
        {
            waiter.send(()).ok();
        }
        let is_over = |(end, copies, waiter): &mut (_, _, oneshot::Sender<()>)| {
            waiter.is_closed() || replica.copies(*end) >= *copies
        };
        for (_, _, waiter) in self.copies.extract_if(.., is_over) {
            waiter.send(()).ok();
        }
    }

    pub(crate) fn depose(&mut self) {
        *self = Self { watchers: std::mem::take(&mut self.watchers), ..Self::default() };
    }

    pub(crate) fn wake_watchers(&mut self, group: GroupId) {
        if !self.watchers.is_empty() {
            self.watchers
                .drain()
                .filter_map(|(_, watcher)| watcher.upgrade())
                .for_each(|watcher| watcher.changed(group));
        }
    }
}
