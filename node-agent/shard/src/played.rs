//! What the models share: a shard whose log is a list, and tasks that a seeded schedule polls.

use std::ops::Range;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use ballast_control::{Epoch, Offset, OwnerId};
use ballast_log::batch::{self, Header};
use bytes::BytesMut;

use crate::budget::Budget;
use crate::draft::Draft;
use crate::machine::Replica;
use crate::overlay::Overlay;
use crate::protocol::Failure;
use crate::snapshot::Home;
use crate::write::{Job, Turn};

pub(crate) type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

pub(crate) struct Shard {
    pub(crate) replica: Replica,
    pub(crate) epoch: Epoch,
    pub(crate) uncommitted: Vec<BytesMut>,
    pub(crate) commit: Offset,
    pub(crate) end: Offset,
}

impl Shard {
    pub(crate) fn open(path: PathBuf) -> Self {
        let replica = Replica::open(Home { path, budget: Budget::new(1 << 30) }, Arc::default()).unwrap();
        Self { replica, epoch: Epoch::default(), uncommitted: Vec::new(), commit: Offset(0), end: Offset(0) }
    }

    pub(crate) fn take_turn(&mut self, id: OwnerId, job: &mut impl Job, now: Instant) -> Result<(Turn, bool), Failure> {
        self.replica.lead(id, self.epoch, || now)?;
        let mut draft = Draft::new(&mut self.replica, self.end, 0);
        draft.now = now;
        let (turn, sealed) = (job.turn(&mut draft), draft.finish()?);
        let turn = turn.inspect_err(|_| self.replica.overlay.undo(self.end))?;
        let Some(mut sealed) = sealed else { return Ok((turn, false)) };
        batch::stamp(&mut sealed, self.end, 0);
        self.end = Header::parse(&sealed).unwrap().end_offset;
        self.uncommitted.push(sealed);
        self.replica.overlay.settle();
        Ok((turn, true))
    }

    pub(crate) fn commit(&mut self, batches: usize) {
        for sealed in self.uncommitted.drain(..batches.min(self.uncommitted.len())) {
            let header = Header::parse(&sealed).unwrap();
            self.replica.apply(&header, &sealed).unwrap();
            self.commit = header.end_offset;
        }
        self.replica.overlay.forget_below(self.commit);
    }

    pub(crate) fn fail_over(&mut self, surviving_batches: usize) {
        self.commit(surviving_batches);
        (self.uncommitted, self.end, self.replica.overlay) = (Vec::new(), self.commit, Overlay::default());
        self.epoch.counter += 1;
    }
}

/// Lets the scheduler run something else.
pub(crate) async fn pause() {
    let mut has_paused = false;
    std::future::poll_fn(|_| if std::mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending })
        .await
}

pub(crate) fn poll_one(tasks: &mut Vec<Task>, at: usize) {
    let at = at % tasks.len().max(1);
    if tasks.get_mut(at).is_some_and(|task| task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready()) {
        drop(tasks.swap_remove(at));
    }
}

/// `BALLAST_SEEDS=1000..2000` runs others.
pub(crate) fn seeds(count: u64) -> Range<u64> {
    let named = std::env::var("BALLAST_SEEDS").unwrap_or_default();
    named.split_once("..").map_or(0..count, |(from, to)| from.parse().unwrap()..to.parse().unwrap())
}
