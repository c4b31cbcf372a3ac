//! One replica on this node: the protocol, its storage, and what the broker and the shards may ask of it.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::{io, mem};

use ballast_control::catalog::GroupKind;
use ballast_control::messages::{Positions, Report, Standing};
use ballast_control::{Epoch, GroupId, Member, Moment, Offset, ReplicaId, ids};
use ballast_log::{Log, Ticket, batch};
use bytes::BytesMut;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::chores::Chore;
use crate::host::Services;
use crate::leaders::Advert;
use crate::protocol::{Confirmation, Ending, Found, History, Refusal, Replica, Stored, Term};
use crate::storage::{Access, Description, Storage, or_exit};
use crate::waiters::{Commit, Deposed, Waiters};
use crate::{Machine, Machines, SnapshotSink};

pub struct Group {
    pub(crate) description: Description,
    pub(crate) services: Arc<Services>,
    weak: Weak<Self>,
    /// Empty only while [`Self::open`] runs, since the machine is given its group first.
    inner: Mutex<Option<Inner>>,
}

struct Inner {
    replica: Replica,
    storage: Storage,
    waiters: Waiters,
    published: Published,
}

/// What others have been told about the replica, so that only changes are passed on.
#[derive(Default)]
struct Published {
    commit: Offset,
    /// The term in which it is in charge, and whether appends are paused.
    charge: (Option<Term>, bool),
    report: Option<Report>,
    advert: Option<Advert>,
    ticket: Option<Ticket>,
    tick: bool,
    positions: bool,
    ended: bool,
}

impl Group {
    /// `found` is what the disk held and whether its tail may be lost, or `None` for a new replica.
    pub(crate) fn open(
        description: Description,
        replica: ReplicaId,
        mut log: Log,
        found: Option<(Stored, bool)>,
        machines: &dyn Machines,
        services: Arc<Services>,
    ) -> io::Result<Arc<Self>> {
        let me = Member { node: services.node, replica };
        let group = Arc::new_cyclic(|weak| Self { description, services, weak: weak.clone(), inner: Mutex::new(None) });
        let mut guard = group.inner.lock();
        let machine = machines.open(description.group, replica, &mut log, group.weak.clone())?;
        let mut storage = Storage { log, machine, arrived: None };
        // The ticket needs no waiting for: after a crash the machine would ask for the same again.
        storage.skip_to_applied(description.group);
        let commit = storage.log.start().max(storage.machine.applied());
        let io = &mut Access { group: &group, storage: &mut storage, now: Moment::now() };
        let replica = match found {
            Some((stored, lost_tail)) => {
                let grants_leases = description.kind == GroupKind::Shard;
                Replica::recover(me, Found { stored, commit, lost_tail, grants_leases }, ids::random(), io)
            }
            None => Replica::create(me, ids::random(), io),
        };
        let published = Published { commit, ..Published::default() };
        *guard = Some(Inner { replica, storage, waiters: Waiters::default(), published });
        drop(guard);
        Ok(group)
    }

    pub fn id(&self) -> GroupId {
        self.description.group
    }

    /// Held briefly, and never across an `await`.
    pub fn lock(&self) -> Locked<'_> {
        let inner = MutexGuard::map(self.inner.lock(), |inner| inner.as_mut().expect("the group has opened"));
        Locked { group: self, inner }
    }

    /// The lock, once appends may be made. Waits out the pause of a hand-over.
    pub async fn writable(&self) -> Result<Locked<'_>, Refusal> {
        loop {
            let change = {
                let mut locked = self.lock();
                locked.inner.replica.in_charge()?;
                if !locked.inner.replica.is_paused() {
                    return Ok(locked);
                }
                let change = Arc::new(Notify::new());
                locked.wake_on_change(&change);
                change
            };
            change.notified().await;
        }
    }

    /// Returns an epoch in which this node was still the only leader at some time after the call. A read is current
    /// if it was made before the call and in that epoch. Without `trust_lease`, no clock is relied on.
    pub async fn confirm(&self, trust_lease: bool) -> Result<Epoch, Refusal> {
        let (term, round) = {
            let mut locked = self.lock();
            let term = locked.inner.replica.in_charge()?;
            match locked.drive(|replica, io| replica.confirm(trust_lease, io))? {
                Confirmation::AfterRound(round) if round > locked.inner.replica.confirmed_round() => {
                    (term, locked.inner.waiters.for_round(round))
                }
                _ => return Ok(term.epoch),
            }
        };
        round.await.map(|()| term.epoch).map_err(|Deposed| Refusal::NotLeader)
    }

    /// Passes one event to the protocol.
    pub(crate) fn drive<T>(&self, event: impl FnOnce(&mut Replica, &mut Access) -> T) -> T {
        self.lock().drive(event)
    }

    pub(crate) fn synced(&self, durable: Ticket) {
        let mut locked = self.lock();
        locked.inner.published.ticket.take_if(|ticket| *ticket <= durable);
        locked.drive(|replica, io| replica.synced(durable, io));
    }

    pub(crate) fn tick(&self) {
        let mut locked = self.lock();
        locked.inner.published.tick = false;
        locked.drive(|replica, io| replica.tick(io));
    }

    pub(crate) fn snapshot_arrived(&self, epoch: Epoch, at: Offset, sink: Box<dyn SnapshotSink>) {
        let mut locked = self.lock();
        locked.inner.storage.arrived = Some(sink);
        locked.drive(|replica, io| replica.snapshot_arrived(epoch, at, io));
        locked.inner.storage.arrived = None;
    }

    pub(crate) fn report(&self) -> Option<Report> {
        self.lock().inner.published.report.clone()
    }

    pub(crate) fn take_positions(&self) -> Option<Positions> {
        let Inner { replica, storage, published, .. } = &mut *self.lock().inner;
        published.positions = false;
        replica.positions(&Access { group: self, storage, now: Moment::now() })
    }

    /// Has the host do something for this group, outside its lock.
    pub(crate) fn ask(&self, chore: impl FnOnce(Weak<Self>) -> Chore) {
        // The receiver is gone only when the agent is stopping.
        self.services.chores.send(chore(self.weak.clone())).ok();
    }
}

/// A group under its lock.
pub struct Locked<'a> {
    group: &'a Group,
    inner: parking_lot::MappedMutexGuard<'a, Inner>,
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
    /// lower floor. Every replica then trims its own log.
    pub fn raise_floor(&mut self, to: Offset) -> Result<Commit, Refusal> {
        self.drive(|replica, io| replica.raise_floor(to, io))?;
        let (floor, id) = (self.floor(), self.group.id());
        let (machine, log) = self.any_machine_and_log();
        or_exit(machine.will_trim(floor, log).and_then(|()| log.trim(floor)), id, "trim the log");
        Ok(Commit::known(Ok(())))
    }

    /// Tombstones and transaction markers may be dropped only below this offset.
    pub fn purge_limit(&self) -> Offset {
        self.inner.replica.needed_from()
    }

    /// Records that tombstones and markers below `below`, which is at most [`Self::purge_limit`] under the same lock,
    /// may go. The ticket must be durable before a segment without them is swapped in.
    pub fn will_purge(&mut self, below: Offset) -> Ticket {
        self.drive(|replica, io| replica.will_purge(below, io))
    }

    /// The leader's Kafka epoch, while this is a sound follower that may serve reads up to [`Self::commit`].
    pub fn following(&self) -> Option<i32> {
        self.inner.replica.following()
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
        batch::stamp(&mut sealed, from, term.kafka_epoch);
        self.drive(|replica, io| replica.append(sealed.freeze(), io))?;
        Ok(from..self.log().end())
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

    /// Notifies `waker` once, when the commit offset rises or the leadership changes.
    pub fn wake_on_change(&mut self, waker: &Arc<Notify>) {
        self.inner.waiters.watch(waker);
    }

    /// Reports that the log cannot be read from `from` on. The replica stops leading, and is refilled by its peers.
    pub fn damaged(&mut self, from: Offset) {
        self.drive(|replica, io| replica.damaged(from, io));
    }

    fn drive<T>(&mut self, event: impl FnOnce(&mut Replica, &mut Access) -> T) -> T {
        let Inner { replica, storage, waiters, published } = &mut *self.inner;
        let io = &mut Access { group: self.group, storage, now: Moment::now() };
        let result = event(replica, io);
        published.tell_clients(replica, waiters, io);
        published.tell_cluster(replica, io);
        published.ask_for_chores(replica, io);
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

impl Published {
    fn tell_clients(&mut self, replica: &Replica, waiters: &mut Waiters, io: &mut Access) {
        let commit = replica.commit();
        let has_committed = mem::replace(&mut self.commit, commit) < commit;
        if has_committed {
            let Storage { machine, log, .. } = io.storage;
            or_exit(machine.committed(commit, log), io.group.id(), "apply committed entries");
        }
        let charge = (replica.in_charge().ok(), replica.is_paused());
        let earlier = mem::replace(&mut self.charge, charge);
        match charge.0 == earlier.0 {
            true => waiters.release(replica),
            false => waiters.depose(),
        }
        if has_committed || charge != earlier || (self.advert.is_some() && replica.serving().is_none()) {
            waiters.wake_watchers();
        }
    }

    fn tell_cluster(&mut self, replica: &Replica, io: &Access) {
        let (group, report) = (io.group, replica.report(io));
        let leadership = match &report {
            Some(Report { standing: Standing::Leading(leadership), .. }) => Some(leadership),
            _ => None,
        };
        if leadership.is_some() && !mem::replace(&mut self.positions, true) {
            group.services.reports.positions_moved(group.weak.clone());
        }
        if report == self.report {
            return;
        }
        let advert = replica.serving().zip(leadership).map(|(term, leadership)| Advert {
            epoch: term.epoch,
            kafka_epoch: term.kafka_epoch,
            in_sync: replica.in_sync(leadership).into(),
        });
        if advert != self.advert {
            group.services.leaders.advertise(group.id(), advert.clone(), &group.services.peers);
        }
        group.services.reports.changed(group.id(), report.clone());
        (self.report, self.advert) = (report, advert);
    }

    fn ask_for_chores(&mut self, replica: &Replica, io: &mut Access) {
        if let Some(ticket) = replica.awaited_ticket()
            && self.ticket.is_none()
        {
            self.ticket = Some(ticket);
            io.group.ask(|group| Chore::AwaitSync(group, ticket));
        }
        if !self.tick && replica.needs_tick(io) {
            self.tick = true;
            io.group.ask(Chore::Tick);
        }
        if let Some(ending) = replica.ending()
            && !mem::replace(&mut self.ended, true)
        {
            if ending == Ending::Diverged {
                tracing::warn!(group = %io.group.id(), "starting afresh: an election gave up entries that it had applied");
            }
            io.group.ask(Chore::Erase);
        }
    }
}
