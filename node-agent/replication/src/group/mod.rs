//! One replica on this node: the protocol, its storage, and the events that reach them.

mod gauge;
mod locked;
mod published;
mod rationing;
mod readings;
mod relief;

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use ballast_control::catalog::{Catalog, GroupKind};
use ballast_control::messages::{Positions, Report};
use ballast_control::{Epoch, GroupId, Member, Moment, Offset, ReplicaId, ids};
use ballast_log::{Log, Ticket};
pub use locked::Locked;
use parking_lot::{Mutex, MutexGuard};
use published::Published;
pub use rationing::Need;
pub(crate) use readings::{Copying, Permit};
pub(crate) use relief::Relief;
use tokio::sync::Notify;

use crate::chores::Chore;
use crate::host::Services;
use crate::protocol::{Confirmation, Found, Refusal, Replica, Stored};
use crate::storage::{Access, Description, Storage};
use crate::waiters::{Deposed, Waiters};
use crate::{Machines, SnapshotSink};

pub struct Group {
    pub(crate) description: Description,
    pub(crate) services: Arc<Services>,
    weak: Weak<Self>,
    /// The bytes that clients have written and read since its last reading.
    served: AtomicU64,
    /// It is among the groups to take a reading of.
    is_stirred: AtomicBool,
    /// Empty only while [`Self::open`] runs, since the machine is given its group first.
    inner: Mutex<Option<Inner>>,
}

struct Inner {
    replica: Replica,
    storage: Storage,
    waiters: Waiters,
    published: Published,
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
        let group = Arc::new_cyclic(|weak| Self {
            description,
            services,
            weak: weak.clone(),
            served: AtomicU64::new(0),
            is_stirred: AtomicBool::new(false),
            inner: Mutex::new(None),
        });
        let mut guard = group.inner.lock();
        let machine = machines.open(description.group, replica, &mut log, group.weak.clone())?;
        let mut storage = Storage::new(log, machine);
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
        let published = Published::at(commit);
        *guard = Some(Inner { replica, storage, waiters: Waiters::default(), published });
        drop(guard);
        Ok(group)
    }

    pub fn id(&self) -> GroupId {
        self.description.group
    }

    /// Whether a recovery has given the group to another node since this replica last had a leader.
    pub fn is_replaced(&self, catalog: &Catalog) -> bool {
        let elsewhere = catalog.group(self.id()).filter(|it| it.holders().all(|node| node != self.services.node));
        let Some(recovery) = elsewhere.and_then(|group| group.recovery) else { return false };
        self.lock().history().entries().last().is_some_and(|last| last.epoch < recovery.epoch)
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
