//! What the logs share with the two disk threads: the queue of work, and how far it has become durable.

use std::collections::BTreeMap;
use std::io::{Error, ErrorKind, Result};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};
use std::{mem, thread};

use ballast_control::ReplicaId;
use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use crate::files::{Files, SegmentKey};
use crate::housekeeper::Chore;
use crate::round::{self, Work};
use crate::segment::{COARSE_SPACING, Extent};
use crate::state::Record;
use crate::{Options, Space, Ticket};

/// Short of the silence after which peers give a node up.
const LINGER_LIMIT: Duration = Duration::from_millis(500);

/// A segment, and which stretch of it, so that each stretch leaves a mark in the stored index.
pub(crate) type Stretch = (SegmentKey, u64);

#[derive(Default)]
struct Queue {
    work: Vec<Work>,
    bytes: usize,
    last: Ticket,
    /// The last ticket whose work was queued.
    last_accepted: Ticket,
    /// Replicated appends that the journal has not been told of.
    loose: BTreeMap<Stretch, Extent>,
    loose_bytes: u64,
    settling: bool,
}

pub(crate) struct Shared {
    pub(crate) options: Options,
    pub(crate) files: Files,
    pub(crate) space: Space,
    pub(crate) chores: SyncSender<Chore>,
    pub(crate) durable: watch::Sender<Ticket>,
    pub(crate) failure: watch::Sender<Option<(ErrorKind, String)>>,
    queue: Mutex<Queue>,
    queued: Condvar,
    /// Bytes that are queued or in the running round.
    backlog: AtomicUsize,
    /// Changes only under the queue's lock.
    stopped: AtomicBool,
}

fn stretches_of(replica: ReplicaId) -> RangeInclusive<Stretch> {
    (SegmentKey::appended(replica, 0), 0)..=(SegmentKey::appended(replica, u64::MAX), u64::MAX)
}

impl Shared {
    pub(crate) fn new(options: Options, files: Files, space: Space, chores: SyncSender<Chore>) -> Self {
        Self {
            options,
            files,
            space,
            chores,
            durable: watch::Sender::default(),
            failure: watch::Sender::default(),
            queue: Mutex::default(),
            queued: Condvar::new(),
            backlog: AtomicUsize::new(0),
            stopped: AtomicBool::new(false),
        }
    }

    pub(crate) fn last_ticket(&self) -> Ticket {
        self.queue.lock().last
    }

    /// Blocks until `ticket` is durable, but only briefly.
    pub(crate) fn linger_for(&self, ticket: Ticket) {
        let began = Instant::now();
        while *self.durable.borrow() < ticket && began.elapsed() < LINGER_LIMIT {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// For the journal and the table. Until `write` finds room, nothing becomes durable, as on a slow disk.
    pub(crate) fn insist<T>(&self, write: impl FnMut() -> Result<T>) -> Result<T> {
        self.space.insist(|| !self.stopped.load(Ordering::SeqCst), write)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.backlog.load(Ordering::SeqCst) <= self.options.backlog_bytes
    }

    /// After a stop the work is dropped, and its ticket never becomes durable.
    fn push(&self, queue: &mut Queue, work: Work, bytes: usize) -> Ticket {
        queue.last.0 += 1;
        if !self.stopped.load(Ordering::SeqCst) {
            let bytes = bytes + size_of::<Work>();
            queue.work.push(work);
            queue.last_accepted = queue.last;
            queue.bytes += bytes;
            self.backlog.fetch_add(bytes, Ordering::SeqCst);
        }
        queue.last
    }

    fn submit<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let outcome = change(&mut self.queue.lock());
        // No system call unless the committer is idle.
        self.queued.notify_one();
        outcome
    }

    pub(crate) fn record(&self, record: Record, garbage: Vec<SegmentKey>) -> Ticket {
        let bytes = record.change.payload_bytes();
        self.submit(|queue| {
            if !self.stopped.load(Ordering::SeqCst) {
                for &key in &garbage {
                    queue.loose.extract_if((key, 0)..=(key, u64::MAX), |_, _| true).for_each(drop);
                }
            }
            self.push(queue, Work::Record { record, garbage }, bytes)
        })
    }

    pub(crate) fn append(&self, key: SegmentKey, extent: Extent, bytes: Bytes) -> Ticket {
        let length = bytes.len();
        let bytes = (length < self.options.direct_bytes).then_some(bytes);
        self.submit(|queue| self.push(queue, Work::Append { key, extent, bytes }, length))
    }

    /// Notes a Replicated append. It wakes no thread until enough have gathered to slow a restart.
    pub(crate) fn append_loose(&self, key: SegmentKey, extent: Extent, length: usize) -> Result<()> {
        let mut queue = self.queue.lock();
        // A clean stop must cover every append that succeeded.
        self.running()?;
        queue.loose.insert((key, extent.tip.position / COARSE_SPACING), extent);
        queue.loose_bytes += length as u64;
        if queue.loose_bytes >= self.options.unsynced_bytes && !queue.settling {
            queue.settling = self.chores.try_send(Chore::Settle).is_ok();
        }
        Ok(())
    }

    /// Makes the next ticket cover the replica's Replicated appends.
    pub(crate) fn secure(&self, replica: ReplicaId) {
        self.submit(|queue| {
            if self.stopped.load(Ordering::SeqCst) {
                return;
            }
            let loose: Vec<_> = queue.loose.extract_if(stretches_of(replica), |_, _| true).collect();
            for ((key, _), extent) in loose {
                self.push(queue, Work::Append { key, extent, bytes: None }, 0);
            }
        });
    }

    /// Does most of the work of a later `secure` on the caller's thread, where it holds up no commit.
    pub(crate) fn prepare_to_secure(&self, replica: ReplicaId) -> Result<()> {
        let mut keys: Vec<_> = self.queue.lock().loose.range(stretches_of(replica)).map(|((key, _), _)| *key).collect();
        keys.dedup();
        // A file that is gone by now needs no sync.
        let mut files = keys.into_iter().filter_map(|key| Some((key, self.files.open_uncached(key).ok()?)));
        files.try_for_each(|(key, file)| self.files.sync(&file, &self.files.path(key)))
    }

    /// Syncs the Replicated appends so far, and returns them in order.
    pub(crate) fn sync_loose(&self) -> Result<BTreeMap<Stretch, Extent>> {
        let loose = {
            let mut queue = self.queue.lock();
            queue.loose_bytes = 0;
            queue.loose.clone()
        };
        let mut keys: Vec<_> = loose.keys().map(|(key, _)| *key).collect();
        keys.dedup();
        self.files.sync_segments(&keys)?;
        Ok(loose)
    }

    /// Tells the journal what `sync_loose` synced, except what was cut or dropped meanwhile.
    pub(crate) fn settle(&self, synced: BTreeMap<Stretch, Extent>) {
        self.submit(|queue| {
            queue.settling = false;
            if self.stopped.load(Ordering::SeqCst) {
                return;
            }
            for (stretch, extent) in synced {
                let Some(&latest) = queue.loose.get(&stretch) else { continue };
                if latest == extent {
                    queue.loose.remove(&stretch);
                }
                self.push(queue, Work::Record { record: round::extension(stretch.0, extent), garbage: Vec::new() }, 0);
            }
        });
    }

    /// Waits for work and swaps it into the empty `work`. Returns its last ticket and its bytes, or nothing at the end.
    pub(crate) fn take(&self, work: &mut Vec<Work>) -> Option<(Ticket, usize)> {
        let mut queue = self.queue.lock();
        while queue.work.is_empty() {
            if self.stopped.load(Ordering::SeqCst) {
                return None;
            }
            self.queued.wait(&mut queue);
        }
        mem::swap(&mut queue.work, work);
        Some((queue.last_accepted, mem::take(&mut queue.bytes)))
    }

    pub(crate) fn publish(&self, ticket: Ticket, bytes: usize) {
        self.backlog.fetch_sub(bytes, Ordering::SeqCst);
        self.durable.send_replace(ticket);
    }

    pub(crate) fn stop(&self) {
        self.submit(|_| self.stopped.store(true, Ordering::SeqCst));
    }

    /// Keeps the first failure, and stops.
    pub(crate) fn fail(&self, error: &Error) {
        // In one step, so that whoever sees either sees both.
        let stop_with_failure = |failure: &mut Option<_>| {
            self.stopped.store(true, Ordering::SeqCst);
            let first = failure.is_none();
            failure.get_or_insert_with(|| (error.kind(), error.to_string()));
            first
        };
        if self.submit(|_| self.failure.send_if_modified(stop_with_failure)) {
            tracing::error!(%error, "the disk has failed");
        }
    }

    pub(crate) fn healthy(&self) -> Result<()> {
        self.failure.borrow().as_ref().map_or(Ok(()), |(kind, message)| Err(Error::new(*kind, message.clone())))
    }

    pub(crate) fn running(&self) -> Result<()> {
        if !self.stopped.load(Ordering::SeqCst) {
            return Ok(());
        }
        self.healthy()?;
        Err(Error::other("the disk is closed"))
    }
}
