//! What a shard tells the others as it comes and as it goes, so that no stream passes its changes unawares.
//!
//! A new shard has its name logged by one that streams already read, and starts its own log after that entry. So every
//! token is either below all its changes, or comes from a stream that knew it. A shard that is removed leaves the time
//! of its last change with one that stays, which refuses the older tokens.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Shard, ShardKind};
use ballast_replication::{Group, Host};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Notice;
use super::listen::{Ask, Told};
use crate::Shards;
use crate::gate::Gate;
use crate::machine::Replica;
use crate::protocol::Failure;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Those whose logs have an order that lasts. One with no voters yet has no log.
pub fn ordered_shards(catalog: &Catalog) -> impl Iterator<Item = OwnerId> {
    let has_log = |id| catalog.group(Shard::group(id)).is_some_and(|group| group.membership.is_some());
    catalog.shards().filter(move |shard| shard.kind == ShardKind::Leader && has_log(shard.id)).map(|shard| shard.id)
}

fn is_ordered(catalog: &Catalog, shard: OwnerId) -> bool {
    catalog.shard(shard).is_none_or(|shard| shard.kind == ShardKind::Leader)
}

fn stays(catalog: &Catalog, shard: OwnerId) -> bool {
    catalog.shard(shard).is_some_and(|shard| !shard.is_draining)
}

pub(crate) async fn attend(shards: Arc<Shards>, host: Arc<Host>) {
    let (mut catalogs, mut leaders) = (host.catalog_changes(), host.leader_changes());
    loop {
        let (catalog, mut rounds) = (catalogs.borrow_and_update().clone(), JoinSet::new());
        for group in shards.groups() {
            let shard = group.id().owner;
            let must_join =
                is_ordered(&catalog, shard) && !group.lock().machine::<Replica>().chronicle.marks.has_joined;
            let leads = host.leader(group.id()).is_some_and(|leader| leader.node == host.node());
            if (must_join && leads) || catalog.shard(shard).is_some_and(|shard| shard.is_draining) {
                rounds.spawn(round(shards.clone(), host.clone(), group, must_join));
            }
        }
        let is_unfinished = !rounds.join_all().await.is_empty();
        tokio::select! {
            Ok(()) = catalogs.changed() => {}
            Ok(()) = leaders.changed() => {}
            () = shards.signals.joining.notified() => {}
            () = sleep(RETRY_PAUSE), if is_unfinished => {}
        }
    }
}

async fn round(shards: Arc<Shards>, host: Arc<Host>, group: Arc<Group>, must_join: bool) {
    if group.lock().serving().is_none() {
        return;
    }
    let gate = Gate { host: &host, signals: &shards.signals, group };
    let outcome = if must_join { gate.join(&shards).await } else { gate.bequeath(&shards).await };
    if let Err(failure) = outcome {
        tracing::debug!(group = %gate.group.id(), ?failure, "the other shards hear of this one in a later round");
    }
}

impl Gate<'_> {
    /// Until it has joined, a shard takes no collection.
    pub(crate) fn check_joined(&self, replica: &Replica) -> Result<(), Failure> {
        if replica.chronicle.marks.has_joined || !is_ordered(&self.host.catalog(), self.group.id().owner) {
            return Ok(());
        }
        self.signals.joining.notify_one();
        Err(Failure::Unavailable)
    }

    /// One shard that has joined is enough, since streams know it. A cluster's first shards need each other.
    async fn join(&self, shards: &Shards) -> Result<(), Failure> {
        let shard = self.group.id().owner;
        let others: Vec<_> = ordered_shards(&self.host.catalog()).filter(|&other| other != shard).collect();
        let (mut latest, mut is_known) = (0, true);
        for other in others {
            match shards.ask_leader(self.host, other, Ask::Meet(shard)).await {
                Ok(Told::Met { time, has_joined }) => {
                    latest = latest.max(time);
                    if has_joined {
                        is_known = true;
                        break;
                    }
                }
                _ => is_known = false,
            }
        }
        if !is_known {
            return Err(Failure::Unavailable);
        }
        self.commit_notice(Notice::Joined, latest + 1).await?;
        self.signals.followed.notify_one();
        Ok(())
    }

    pub(super) async fn meet(&self, newcomer: OwnerId) -> Result<Told, Failure> {
        self.note_partner(newcomer, 0).await?;
        let mut locked = self.group.lock();
        let replica = locked.machine::<Replica>();
        Ok(Told::Met { time: replica.store.position().cluster_time, has_joined: replica.chronicle.marks.has_joined })
    }

    /// Passes on when it last had a change, and what it knows of the same about others.
    async fn bequeath(&self, shards: &Shards) -> Result<(), Failure> {
        let (shard, catalog) = (self.group.id().owner, self.host.catalog());
        // What it waits for may have ended with no entry: a stream's patience, for one.
        self.group.stir();
        let (last_change, mut times) = {
            let mut locked = self.group.lock();
            let epoch = locked.serving().ok_or(Failure::Unavailable)?.epoch;
            let replica = locked.machine::<Replica>();
            replica.lead_readers(epoch, Instant::now());
            if !replica.meter.is_retired || replica.has_bequeathed() || !replica.is_vacant() {
                return Ok(());
            }
            (replica.chronicle.marks.last_change, replica.chronicle.partners.clone())
        };
        times.insert(shard, last_change);
        times.retain(|_, time| *time > 0);
        if is_ordered(&catalog, shard) && !times.is_empty() {
            let heirs: Vec<_> = ordered_shards(&catalog).filter(|&other| stays(&catalog, other)).collect();
            let mut outcome = Err(Failure::Unavailable);
            for heir in heirs {
                outcome = shards.ask_leader(self.host, heir, Ask::Inherit(times.clone())).await.map(drop);
                if outcome.is_ok() {
                    break;
                }
            }
            outcome?;
        }
        self.group.lock().machine::<Replica>().readers.bequeathed = Some(last_change);
        self.group.stir();
        Ok(())
    }

    pub(super) async fn take_bequest(&self, times: BTreeMap<OwnerId, u64>) -> Result<(), Failure> {
        for (shard, time) in times {
            self.note_partner(shard, time).await?;
        }
        // Otherwise it may have made its own bequest already.
        if stays(&self.host.catalog(), self.group.id().owner) { Ok(()) } else { Err(Failure::Unavailable) }
    }

    /// Returns once that is applied.
    async fn note_partner(&self, donor: OwnerId, time: u64) -> Result<(), Failure> {
        while self.group.lock().machine::<Replica>().chronicle.partners.get(&donor) < Some(&time) {
            self.commit_notice(Notice::Gained { donor, time }, time).await?;
        }
        Ok(())
    }
}
