//! What a request waits for before and after it runs on a shard's leader.

use std::sync::Arc;
use std::time::Duration;

use ballast_control::{Epoch, OwnerId};
use ballast_replication::{Commit, Group, Host, Locked};
use tokio::time::timeout;

use crate::holding::Holding;
use crate::layout;
use crate::machine::Replica;
use crate::protocol::Failure;
use crate::upkeep::Signals;

/// The longest that one wait lasts. A leader that is cut off may not hear that it was replaced.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);

/// A shard's replica on this node, taken to be its leader.
pub(crate) struct Gate<'a> {
    pub(crate) host: &'a Host,
    pub(crate) signals: &'a Signals,
    pub(crate) group: Arc<Group>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Read,
    Write,
}

enum Wait {
    Commit(Commit),
    Apply,
}

impl Gate<'_> {
    /// Runs `enter` under the group's lock, once this node serves the shard and its store has all that is committed.
    pub(crate) async fn pass<T>(
        &self,
        purpose: Purpose,
        (collection, version): (OwnerId, u64),
        enter: impl FnOnce(&mut Locked<'_>, Epoch, Arc<Holding>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut sees_answered_writes = purpose == Purpose::Write;
        let mut must_adopt = false;
        loop {
            let applied = self.signals.applied.notified();
            let wait = {
                let writes = purpose == Purpose::Write || must_adopt;
                let mut locked = if writes { self.writable().await? } else { self.group.lock() };
                let epoch = locked.serving().ok_or(Failure::Unavailable)?.epoch;
                let (commit, end) = (locked.commit(), locked.log().end());
                let replica = locked.machine::<Replica>();
                let (answered, holding) = (replica.answered, replica.holdings.get(&collection).cloned());
                if !std::mem::replace(&mut sees_answered_writes, true) && answered > commit {
                    Wait::Commit(locked.committed(answered))
                } else if replica.is_behind() {
                    Wait::Apply
                } else if writes
                    && (!replica.has_room_to_append() || replica.overlay.contains(&layout::holding(collection)))
                {
                    // With no change of ownership in flight, the applied one is the one at the write's place.
                    Wait::Commit(locked.committed(end))
                } else if let Some(holding) = holding.filter(|holding| holding.has_reached(version)) {
                    holding.admit(version)?;
                    return enter(&mut locked, epoch, holding);
                } else {
                    if writes {
                        self.follow(&mut locked, collection, version)?;
                    }
                    must_adopt = true;
                    continue;
                }
            };
            match wait {
                Wait::Commit(commit) => match timeout(PATIENCE, commit).await {
                    Ok(committed) => committed.map_err(|_| Failure::Unavailable)?,
                    Err(_) => return Err(Failure::Overloaded),
                },
                Wait::Apply => timeout(PATIENCE, applied).await.map_err(|_| Failure::Overloaded)?,
            }
        }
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
