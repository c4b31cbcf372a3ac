//! One step of a query on any replica, from the committed entries that it has applied.
//!
//! A replica that cannot vouch for a read by itself asks its leader for the commit offset, and applies that much first.

use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::{Catalog, Collection};
use ballast_control::{GroupId, Moment, Offset, OwnerId};
use ballast_replication::{Host, Locked};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::Shards;
use crate::gate::{Gate, Purpose};
use crate::holding::Holding;
use crate::machine::Replica;
use crate::protocol::{Failure, Page, Read};
use crate::read::Sight;

/// After this long, another replica is a better bet.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(2);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);
/// A sample that comes later than this shows that the process stood still, so its links may be long dead.
const PUNCTUAL: Duration = Duration::from_secs(6);
/// The most that a replica in touch can be behind: such a standstill, 1.5 s of silence, and 5 s of lag.
const IN_TOUCH_LAG: Duration = Duration::from_secs(13);

/// Why a replica cannot answer by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Doubt {
    /// It may lack what the session has seen, or be staler than allowed.
    Behind,
    /// It does not own the ranges, as far as it knows.
    Ownership,
    /// The router knows a later version of the collection.
    Version,
}

/// What a replica knows of itself.
struct Standing<'a> {
    holding: Option<&'a Holding>,
    /// Of the last entry applied.
    time: u64,
    staleness: Option<Duration>,
}

impl Standing<'_> {
    fn doubt(&self, read: &Read) -> Option<Doubt> {
        let is_too_stale = !read.consistency.tolerates(self.staleness);
        match self.holding {
            _ if self.time < read.consistency.after || is_too_stale => Some(Doubt::Behind),
            None => Some(Doubt::Ownership),
            Some(Holding::Owns(it)) if !it.ranges.covers(&read.selection.ranges) => Some(Doubt::Ownership),
            Some(holding) => (!holding.has_reached(read.version)).then_some(Doubt::Version),
        }
    }
}

impl Replica {
    /// The most that it can be behind, if that is known.
    pub(crate) fn staleness(&self) -> Option<Duration> {
        self.current_at.map(|moment| Moment::now().since(moment))
    }
}

impl Shards {
    pub(crate) async fn read_applied(&self, host: &Host, shard: OwnerId, read: &Read) -> Result<Page, Failure> {
        let gate = self.gate(host, shard)?;
        let (mut sight, doubt) = gate.look(read)?;
        if let Some(doubt) = doubt {
            let asked = Moment::now();
            match self.commit_offset(host, shard, (read.collection, read.version)).await {
                Ok(commit) => {
                    drop(sight);
                    gate.await_applied(commit, asked).await?;
                    sight = gate.look(read)?.0;
                }
                Err(failure @ (Failure::Error(_) | Failure::NotOwned)) => return Err(failure),
                Err(_) if doubt == Doubt::Version && is_routed_alike(&host.catalog(), sight.as_ref(), read) => {}
                Err(_) => return Err(Failure::Unavailable),
            }
        }
        let sight = sight.ok_or(Failure::Unavailable)?;
        sight.holding.admit(read.version)?;
        gate.page(sight, read).await.map_err(|failure| match failure {
            Failure::Arriving => Failure::NotOwned,
            failure => failure,
        })
    }
}

impl Gate<'_> {
    /// On the leader: an offset below which lie all writes that were answered before the call.
    pub(crate) async fn commit_offset(&self, collection: (OwnerId, u64)) -> Result<Offset, Failure> {
        let (commit, epoch) =
            self.pass(Purpose::Read, collection, |locked, epoch, _| Ok((locked.commit(), epoch))).await?;
        if self.confirms(epoch, true).await { Ok(commit) } else { Err(Failure::Unavailable) }
    }

    /// There is no sight of a collection that the replica has yet to hear of.
    fn look(&self, read: &Read) -> Result<(Option<Sight>, Option<Doubt>), Failure> {
        let mut locked = self.group.lock();
        if !is_sound(self.host, self.group.id(), &locked) {
            return Err(Failure::Unavailable);
        }
        let replica = locked.machine::<Replica>();
        let holding = replica.holdings.get(&read.collection).cloned();
        let standing = Standing {
            holding: holding.as_deref(),
            time: replica.store.position().cluster_time,
            staleness: replica.staleness(),
        };
        let doubt = standing.doubt(read);
        Ok((holding.map(|holding| Sight::of(replica, holding)), doubt))
    }

    /// `commit` was the leader's at some time after `asked`.
    async fn await_applied(&self, commit: Offset, asked: Moment) -> Result<(), Failure> {
        let change = Arc::new(Notify::new());
        let waiting = async {
            loop {
                let applied = self.signals.applied.notified();
                {
                    let mut locked = self.group.lock();
                    let replica = locked.machine::<Replica>();
                    if replica.store.position().applied >= commit {
                        replica.current_at = replica.current_at.max(Some(asked));
                        return;
                    }
                    locked.wake_on_change(&change);
                }
                tokio::select! {
                    () = applied => {}
                    () = change.notified() => {}
                }
            }
        };
        timeout(CATCH_UP_LIMIT, waiting).await.map_err(|_| Failure::Unavailable)
    }
}

/// One that has lost its leader counts only if it votes, which shows that it was once whole.
fn is_sound(host: &Host, id: GroupId, locked: &Locked<'_>) -> bool {
    let votes = |member| {
        let catalog = host.catalog();
        catalog.group(id).and_then(|group| group.membership.as_ref()).is_some_and(|it| it.voters.contains(&member))
    };
    locked.following().is_some() || locked.serving().is_some() || locked.intact_without_leader().is_some_and(votes)
}

/// Whether the read's ranges mean the same under the version that the replica holds.
fn is_routed_alike(catalog: &Catalog, sight: Option<&Sight>, read: &Read) -> bool {
    let held = sight.and_then(|sight| sight.holding.ownership().ok());
    let is_alike = |now: &Collection| {
        held.is_some_and(|held| held.shard_key == now.shard_key && held.namespace == now.namespace.to_string())
    };
    catalog.collection_with_id(read.collection).is_some_and(|now| now.version >= read.version && is_alike(now))
}

/// Notes which replicas are in touch with a leader that has its quorum. An idle group sends nothing, so only its links
/// can show that it is current.
pub(crate) async fn sample_links(shards: Arc<Shards>, host: Arc<Host>) {
    let mut last = Moment::now();
    loop {
        sleep(SAMPLE_INTERVAL).await;
        let (now, catalog) = (Moment::now(), host.catalog());
        if now.since(std::mem::replace(&mut last, now)) > PUNCTUAL {
            continue;
        }
        let current_at = now.0.checked_sub(IN_TOUCH_LAG.as_nanos() as u64).map(Moment);
        for group in shards.groups() {
            let membership = catalog.group(group.id()).and_then(|group| group.membership.as_ref());
            let led = membership.zip(host.leader(group.id()));
            if led.is_some_and(|(membership, leader)| 2 * leader.in_sync.len() > membership.voters.len()) {
                let mut locked = group.lock();
                let is_linked = locked.following().is_some() || locked.serving().is_some();
                let replica = locked.machine::<Replica>();
                if is_linked && !replica.is_behind() {
                    replica.current_at = replica.current_at.max(current_at);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use ballast_control::key::RangeSet;

    use super::*;
    use crate::holding::Ownership;
    use crate::protocol::{Consistency, Mode, Output, Preference, Selection};

    #[test]
    fn a_replica_answers_by_itself_only_what_it_can_vouch_for() {
        let holding = |version, ranges| Holding::from(Ownership { version, ..Ownership::new(Vec::new(), ranges) });
        let (current, old) = (holding(5, RangeSet::everything()), holding(4, RangeSet::everything()));
        let bare = holding(4, RangeSet::default());
        // The holding, the seconds of staleness and their limit, and the time that the read must follow.
        let cases = [
            (Some(&current), None, None, 100, None),
            (Some(&current), Some(0), None, 101, Some(Doubt::Behind)),
            (Some(&current), Some(90), Some(90), 0, None),
            (Some(&current), Some(91), Some(90), 0, Some(Doubt::Behind)),
            (Some(&current), None, Some(90), 0, Some(Doubt::Behind)),
            (Some(&old), None, None, 0, Some(Doubt::Version)),
            (Some(&old), None, None, 101, Some(Doubt::Behind)),
            (Some(&bare), None, None, 0, Some(Doubt::Ownership)),
            (None, None, None, 0, Some(Doubt::Ownership)),
        ];
        for (index, (holding, staleness, limit, after, expected)) in cases.into_iter().enumerate() {
            let max_staleness = limit.map(Duration::from_secs);
            let preference = Some(Arc::new(Preference { mode: Mode::Secondary, tags: Vec::new(), max_staleness }));
            let selection = Selection { ranges: RangeSet::everything(), ..Selection::default() };
            let read = Read {
                consistency: Consistency { preference, after, ..Consistency::default() },
                ..Read::first(OwnerId(1), 5, selection, Output::Statistics, 0)
            };
            let standing = Standing { holding, time: 100, staleness: staleness.map(Duration::from_secs) };
            assert_eq!(standing.doubt(&read), expected, "case {index}");
        }
    }
}
