//! What the broker and the shards may ask of a group while they hold its lock.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use ballast_control::{Epoch, Member, Moment, Offset};
use ballast_log::{Log, Ticket, batch};
use bytes::BytesMut;

use super::{Group, Inner, Need};
use crate::Machine;
use crate::protocol::{History, Refusal, Replica, Term};
use crate::storage::{Access, Storage};
use crate::waiters::{Commit, Deposed, Watcher};

/// A group under its lock.
pub struct Locked<'a> {
    pub(super) group: &'a Group,
    pub(super) inner: parking_lot::MappedMutexGuard<'a, Inner>,
}

impl Locked<'_> {
    /// Panics if the group is of another kind.
    pub fn machine<M: Machine>(&mut self) -> &mut M {
        self.machine_and_log().0
    }

    pub fn log(&mut self) -> &mut Log {
        &mut self.inner.storage.log
    }

    pub fn machine_and_log<M: Machine>(&mut self) -> (&mut M, &mut Log) {
        let (machine, log) = self.any_machine_and_log();
        ((machine as &mut dyn Any).downcast_mut().expect("the group has this kind of machine"), log)
    }

    pub(crate) fn any_machine_and_log(&mut self) -> (&mut dyn Machine, &mut Log) {
        let Storage { machine, log, .. } = &mut self.inner.storage;
        (&mut **machine, log)
    }

    /// The high watermark.
    pub fn commit(&self) -> Offset {
        self.inner.replica.commit()
    }

    /// The first offset that clients may read. It can lie inside a segment, or inside a batch.
    pub fn floor(&self) -> Offset {
        self.inner.storage.log.start().max(self.inner.replica.floor())
    }

    /// Raises the floor to `to`, or to the commit offset if that is lower. Resolves once no later leader can have a
    /// lower floor. Only then does [`Self::floor`] rise, and every replica trim its own log.
    pub fn raise_floor(&mut self, to: Offset) -> Result<Commit, Refusal> {
        let floor = self.drive(|replica, io| replica.raise_floor(to, io))?;
        Ok(if floor <= self.inner.replica.floor() {
            Commit::known(Ok(()))
        } else {
            self.inner.waiters.for_floor(floor)
        })
    }

    /// Below this offset the log may lack tombstones and transaction markers.
    pub fn horizon(&self) -> Offset {
        self.inner.replica.horizon()
    }

    /// Tombstones and transaction markers may be dropped only below this offset. It can fall.
    pub fn purge_limit(&self) -> Offset {
        self.inner.replica.purge_limit()
    }

    /// Records that tombstones and markers below `below`, which is at most [`Self::purge_limit`] under the same lock,
    /// may go. The ticket must be durable before a segment without them is swapped in. A follower that ends under
    /// `below` is rebuilt, so it should be as low as possible.
    ///
    /// What they cover must be gone from the log by the last such call, or go under the same lock. Otherwise a follower
    /// could copy a value before the swap, and the gap of its tombstone after it.
    pub fn will_purge(&mut self, below: Offset) -> Ticket {
        self.drive(|replica, io| replica.will_purge(below, io))
    }

    /// Keeps the tombstones and markers from `offset` on, until the next call or the end of this leader's term. A reader
    /// that replays the log in steps would otherwise keep a value whose tombstone went between two of them.
    pub fn spare_from(&mut self, offset: Offset) {
        self.inner.replica.spare_from(offset);
    }

    /// The leader's Kafka epoch, while this is a sound follower that may serve reads up to [`Self::commit`].
    pub fn following(&self) -> Option<i32> {
        self.inner.replica.following()
    }

    /// Who this replica is, while it has no leader and is no suspect.
    pub fn intact_without_leader(&self) -> Option<Member> {
        self.inner.replica.is_intact_without_leader().then(|| self.inner.replica.member())
    }

    /// Trimming the log past this offset costs a follower a snapshot, or spoils the one that it is being sent.
    pub fn needed_from(&self) -> Offset {
        self.inner.replica.needed_from()
    }

    /// `Some` while it leads and has committed its epoch's first offset.
    pub fn serving(&self) -> Option<Term> {
        self.inner.replica.serving()
    }

    pub(crate) fn leads(&self, epoch: Epoch) -> bool {
        self.inner.replica.leads(epoch)
    }

    pub fn history(&self) -> &History {
        self.inner.replica.history()
    }

    /// Gives one sealed batch its offsets and epoch, writes it and sends it on. After an error nothing was appended.
    pub fn append(&mut self, mut sealed: BytesMut) -> Result<Range<Offset>, Refusal> {
        let (term, from) = (self.inner.replica.in_charge()?, self.log().end());
        self.admit(Need::Upkeep)?;
        batch::stamp(&mut sealed, from, term.kafka_epoch);
        self.drive(|replica, io| replica.append(sealed.freeze(), io))?;
        Ok(from..self.log().end())
    }

    /// As [`Group::count_load`].
    pub fn count_load(&self, bytes: usize) {
        self.group.count_load(bytes);
    }

    /// Resolves once this leader has committed up to `end`.
    pub fn committed(&mut self, end: Offset) -> Commit {
        match self.inner.replica.in_charge() {
            _ if self.serving().is_some() && end <= self.commit() => Commit::known(Ok(())),
            Ok(_) => self.inner.waiters.for_commit(end),
            Err(_) => Commit::known(Err(Deposed)),
        }
    }

    /// Resolves once `copies` replicas hold this leader's log up to `end`.
    pub fn copied(&mut self, end: Offset, copies: usize) -> Commit {
        match self.inner.replica.in_charge() {
            Ok(_) if self.inner.replica.copies(end) >= copies => Commit::known(Ok(())),
            Ok(_) => self.inner.waiters.for_copies(end, copies),
            Err(_) => Commit::known(Err(Deposed)),
        }
    }

    /// Resolves once this leader's own disk holds its log up to `end`, as far as the entries ask for a sync.
    pub fn stored(&mut self, end: Offset) -> Commit {
        match self.inner.replica.in_charge() {
            Ok(_) if self.inner.replica.durable_end() >= end => Commit::known(Ok(())),
            Ok(_) => self.inner.waiters.for_store(end),
            Err(_) => Commit::known(Err(Deposed)),
        }
    }

    /// Tells `watcher` once, when the commit offset or the floor rises, or the replica starts or stops serving.
    pub fn wake_on_change(&mut self, watcher: &Arc<impl Watcher>) {
        self.inner.waiters.watch(watcher);
        if self.following().is_some() {
            self.drive(|replica, io| replica.await_commit(io));
        }
    }

    /// Reports that the log cannot be read from `from` on. The replica stops leading, and is refilled by its peers.
    pub fn damaged(&mut self, from: Offset) {
        self.drive(|replica, io| replica.damaged(from, io));
    }

    pub(super) fn drive<T>(&mut self, event: impl FnOnce(&mut Replica, &mut Access) -> T) -> T {
        let Inner { replica, storage, waiters, published } = &mut *self.inner;
        let io = &mut Access { group: self.group, storage, now: Moment::now() };
        let result = event(replica, io);
        published.update(replica, waiters, io);
        result
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // The log and its machine may disagree now, and a restart repairs that.
        if std::thread::panicking() {
            std::process::abort();
        }
    }
}
