//! What a request waits for before and after it runs on a shard's leader.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ballast_control::{Epoch, OwnerId};
use ballast_query::{Filter, document};
use ballast_replication::{Commit, Group, Host, Locked};
use tokio::sync::futures::OwnedNotified;
use tokio::time::timeout;

use crate::holding::Holding;
use crate::layout;
use crate::machine::Replica;
use crate::protocol::{Failure, Selection};
use crate::upkeep::Signals;

/// The longest that one wait lasts. A leader that is cut off may not hear that it was replaced.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);
/// What a commit across shards holds can also come free with no signal: by expiry, or by a change of leader.
pub(crate) const RECHECK: Duration = Duration::from_millis(50);
/// How long a request waits for an arriving range. One that the donor has forwarded needs only a commit, but one that
/// was routed by an old map may have come at the start of a long copy, while the donor still serves.
pub(crate) const ARRIVAL_WAIT: Duration = Duration::from_millis(100);

/// A shard's replica on this node, taken to be its leader.
pub(crate) struct Gate<'a> {
    pub(crate) host: &'a Host,
    pub(crate) signals: &'a Signals,
    pub(crate) group: Arc<Group>,
}

#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    Read,
    /// A read that also waits for matches and ranges that are on their way here from another shard.
    Select(&'a Selection),
    Write,
    /// A later turn of a write, which goes on even if its collection has been sharded since.
    Resume,
}

enum Wait {
    Commit(Commit),
    Apply,
    Arrival(OwnedNotified),
}

impl Gate<'_> {
    /// Runs `enter` under the group's lock, once this node serves the shard and its store has all that is committed.
    pub(crate) fn pass<T>(
        &self,
        purpose: Purpose<'_>,
        collection: (OwnerId, u64),
        enter: impl FnOnce(&mut Locked<'_>, Epoch, Arc<Holding>) -> Result<T, Failure>,
    ) -> impl Future<Output = Result<T, Failure>> {
        self.pass_seeing(false, purpose, collection, enter)
    }

    /// A read that `sees_head` does not wait for the commit of writes that have been answered.
    pub(crate) async fn pass_seeing<T>(
        &self,
        sees_head: bool,
        purpose: Purpose<'_>,
        (collection, version): (OwnerId, u64),
        enter: impl FnOnce(&mut Locked<'_>, Epoch, Arc<Holding>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut writes = matches!(purpose, Purpose::Write | Purpose::Resume);
        let (mut sees_answered_writes, mut first_look) = (writes || sees_head, None);
        let needed = match purpose {
            Purpose::Write => self.signals.published.for_write(&self.host.catalog(), collection, version),
            _ => version,
        };
        'pass: loop {
            let applied = self.signals.applied.notified();
            let wait = 'wait: {
                let mut locked = if writes { self.writable().await? } else { self.group.lock() };
                let epoch = match self.check_ready(&mut locked, writes)? {
                    Ok(epoch) => epoch,
                    Err(wait) => break 'wait wait,
                };
                let (commit, end) = (locked.commit(), locked.log().end());
                let replica = locked.machine::<Replica>();
                if let Purpose::Select(selection) = purpose
                    && let (serial, since) =
                        *first_look.get_or_insert_with(|| (replica.commits.serial(), Instant::now()))
                    && replica.commits.arrivals(collection, serial).next().is_some()
                    && let filter = Filter::parse(document(&selection.filter)?, &selection.variables)?
                    && replica.commits.expects_match(collection, serial, &filter)
                {
                    if since.elapsed() > PATIENCE {
                        return Err(Failure::Blocked);
                    }
                    break 'wait Wait::Arrival(replica.commits.released.clone().notified_owned());
                }
                let (answered, holding) = (replica.answered, replica.holdings.get(&collection).cloned());
                if !std::mem::replace(&mut sees_answered_writes, true) && answered > commit {
                    Wait::Commit(locked.committed(answered))
                } else if writes && replica.overlay.contains(&layout::holding(collection)) {
                    // With no change of ownership in flight, the applied one is the one at the write's place.
                    Wait::Commit(locked.committed(end))
                } else if let Some(holding) = holding.filter(|holding| holding.has_reached(needed)) {
                    if !matches!(purpose, Purpose::Resume) {
                        holding.admit(version)?;
                    }
                    if let (Purpose::Select(selection), Holding::Owns(ownership)) = (purpose, &*holding)
                        && ownership.foreign.is_some()
                        && ownership.check(&selection.ranges) == Err(Failure::Arriving)
                    {
                        if first_look.is_none_or(|(_, since)| since.elapsed() >= ARRIVAL_WAIT) {
                            return Err(Failure::NotOwned);
                        }
                        break 'wait Wait::Arrival(replica.commits.released.clone().notified_owned());
                    }
                    return enter(&mut locked, epoch, holding);
                } else {
                    if writes {
                        self.check_joined(locked.machine::<Replica>())?;
                        self.follow(&mut locked, collection, needed)?;
                    }
                    writes = true;
                    continue 'pass;
                }
            };
            wait.run(applied).await?;
        }
    }

    /// Like [`Self::pass`], for a write that concerns no one collection.
    pub(crate) async fn pass_for_any<T>(
        &self,
        enter: impl FnOnce(&mut Locked<'_>, Epoch) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        loop {
            let applied = self.signals.applied.notified();
            let wait = {
                let mut locked = self.writable().await?;
                match self.check_ready(&mut locked, true)? {
                    Ok(epoch) => return enter(&mut locked, epoch),
                    Err(wait) => wait,
                }
            };
            wait.run(applied).await?;
        }
    }

    fn check_ready(&self, locked: &mut Locked<'_>, writes: bool) -> Result<Result<Epoch, Wait>, Failure> {
        let (epoch, end) = (locked.serving().ok_or(Failure::Unavailable)?.epoch, locked.log().end());
        let replica = locked.machine::<Replica>();
        if replica.is_behind() {
            return Ok(Err(Wait::Apply));
        }
        if writes && !replica.has_room_to_append() {
            return Ok(Err(Wait::Commit(locked.committed(end))));
        }
        replica.lead(self.group.id().owner, epoch, Instant::now).map(|()| Ok(epoch))
    }

    pub(crate) async fn writable(&self) -> Result<Locked<'_>, Failure> {
        timeout(PATIENCE, self.host.room()).await.map_err(|_| Failure::Overloaded)?;
        Ok(self.group.writable().await?)
    }

    /// Whether this node still led `epoch` at some moment after the call began.
    pub(crate) async fn confirms(&self, epoch: Epoch, trust_lease: bool) -> bool {
        matches!(timeout(PATIENCE, self.group.confirm(trust_lease)).await, Ok(Ok(led)) if led == epoch)
    }
}

impl Wait {
    async fn run(self, applied: impl Future<Output = ()>) -> Result<(), Failure> {
        match self {
            Self::Commit(commit) => match timeout(PATIENCE, commit).await {
                Ok(committed) => committed.map_err(|_| Failure::Unavailable),
                Err(_) => Err(Failure::Overloaded),
            },
            Self::Apply => timeout(PATIENCE, applied).await.map_err(|_| Failure::Overloaded),
            Self::Arrival(released) => timeout(RECHECK, released).await.or(Ok(())),
        }
    }
}
