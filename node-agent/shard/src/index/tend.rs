//! What a shard's leader does about the catalog with no request: it follows, drops, builds, and reports.

use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::{Catalog, Collection, Fault, ShardKind};
use ballast_control::messages::{Change, CollectionChange};
use ballast_control::{GroupId, OwnerId};
use ballast_query::Error;
use ballast_replication::{Group, Host};
use rustc_hash::FxHashMap;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep};

use crate::gate::{Gate, PATIENCE, Purpose};
use crate::holding::{Holding, Ownership, Stage};
use crate::machine::Replica;
use crate::protocol::Failure;
use crate::{Shards, draft, layout};

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// What is left to do for one shard.
#[derive(Default)]
struct Chores {
    drops: Vec<OwnerId>,
    /// Collections, and the versions to log.
    follows: Vec<(OwnerId, u64)>,
    builds: Vec<OwnerId>,
    reports: Vec<Change>,
    has_ttl: bool,
    /// A holding that is not applied yet may bring more.
    is_unsettled: bool,
}

pub(crate) async fn tend(shards: Arc<Shards>, host: Arc<Host>) {
    let (mut catalogs, mut leaders) = (host.catalog_changes(), host.leader_changes());
    let mut builds: FxHashMap<(GroupId, OwnerId), JoinHandle<()>> = FxHashMap::default();
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        let (mut rounds, mut is_unfinished) = (JoinSet::new(), false);
        builds.retain(|_, build| !build.is_finished());
        for group in shards.groups() {
            let chores = Chores::of(&group, &catalog);
            if chores.has_ttl {
                shards.signals.expiry.notify_one();
            }
            for &collection in &chores.builds {
                let start = || tokio::spawn(build(shards.clone(), host.clone(), group.clone(), collection));
                builds.entry((group.id(), collection)).or_insert_with(start);
            }
            let is_busy = !(chores.drops.is_empty() && chores.follows.is_empty() && chores.reports.is_empty());
            is_unfinished |= is_busy || chores.is_unsettled || !chores.builds.is_empty();
            if is_busy {
                let (shards, host) = (shards.clone(), host.clone());
                rounds.spawn(
                    async move { Gate { host: &host, signals: &shards.signals, group }.do_chores(chores).await },
                );
            }
        }
        rounds.join_all().await;
        tokio::select! {
            Ok(()) = catalogs.changed() => {}
            Ok(()) = leaders.changed() => {}
            () = shards.signals.followed.notified() => {}
            () = sleep(RETRY_PAUSE), if is_unfinished => {}
        }
    }
}

async fn build(shards: Arc<Shards>, host: Arc<Host>, group: Arc<Group>, collection: OwnerId) {
    match (Gate { host: &host, signals: &shards.signals, group }).build_indexes(collection).await {
        Ok(()) => shards.signals.followed.notify_one(),
        Err(failure) => tracing::debug!(%collection, ?failure, "an index build goes on later, or elsewhere"),
    }
}

impl Chores {
    fn of(group: &Group, catalog: &Catalog) -> Self {
        let (shard, mut chores, mut locked) = (group.id().owner, Self::default(), group.lock());
        if locked.serving().is_none() {
            return chores;
        }
        let replica = locked.machine::<Replica>();
        chores.is_unsettled = replica.is_behind() || replica.overlay.contains_any(layout::HOLDINGS);
        let is_held = |id: &OwnerId| replica.holdings.get(id).is_some_and(|holding| **holding != Holding::Dropped);
        chores.drops = catalog.tombstones().filter(is_held).collect();
        for collection in catalog.records() {
            match replica.holdings.get(&collection.id).map(|holding| &**holding) {
                Some(Holding::Owns(ownership)) => chores.add(collection, ownership, shard),
                // Otherwise its first request is soon enough.
                None if awaits(catalog, collection, shard) => chores.follows.push((collection.id, collection.version)),
                _ => {}
            }
        }
        chores
    }

    fn add(&mut self, collection: &Collection, ownership: &Ownership, shard: OwnerId) {
        let id = collection.id;
        if ownership.version < collection.version {
            self.follows.push((id, collection.version));
        }
        if ownership.indexes.iter().any(|index| index.stage != Stage::Ready) {
            self.builds.push(id);
        }
        self.has_ttl |= ownership.has_ttl();
        let mut report = |change| self.reports.push(Change::Collection(collection.namespace.clone(), change));
        for index in collection.indexes.iter().filter(|index| index.unbuilt.contains(&shard)).map(|index| index.id) {
            let failure = ownership.failures.iter().find(|(failed, _)| *failed == index).map(|(_, error)| fault(error));
            if failure.is_some() || ownership.index(index).is_some_and(|index| index.stage == Stage::Ready) {
                report(CollectionChange::IndexBuilt { id, index, shard, failure });
            }
        }
        if let (Some(sharding), Some((proposal, verdict))) = (&collection.sharding, &ownership.verdict)
            && sharding.proposal == *proposal
        {
            report(CollectionChange::ShardingDecided { id, proposal: *proposal, verdict: verdict.clone() });
        }
    }
}

fn awaits(catalog: &Catalog, collection: &Collection, shard: OwnerId) -> bool {
    // Streams see a drop only where the name is logged, and no request comes before a resource is deleted.
    let may_go_unasked =
        !collection.declaration.resource.is_empty() && collection.kind == ShardKind::Leader && !collection.is_view();
    (may_go_unasked && catalog.chunks(collection).containing(&[]).chunk.shard == shard)
        || collection.indexes.iter().any(|index| index.unbuilt.contains(&shard))
        || (collection.sharding.is_some() && catalog.chunks(collection).shards().contains(&shard))
}

fn fault(error: &Error) -> Fault {
    Fault { code: error.code.0, message: error.message.clone(), details: error.details.clone() }
}

impl Gate<'_> {
    /// What fails here is found again in the next round.
    async fn do_chores(&self, chores: Chores) {
        for id in chores.drops {
            if let Ok(mut locked) = self.writable().await
                // Otherwise its cluster time could be below that of an earlier entry.
                && locked.serving().is_some()
                && !locked.machine::<Replica>().is_behind()
                && !locked.machine::<Replica>().overlay.contains(&layout::holding(id))
                && let Err(failure) = draft::hold(&mut locked, id, Holding::Dropped)
            {
                tracing::debug!(collection = %id, ?failure, "the drop of a collection must wait");
            }
        }
        for version in chores.follows {
            match self.pass(Purpose::Write, version, |_, _, _| Ok(())).await {
                Err(Failure::Unavailable | Failure::Overloaded) => break,
                // The version is logged, but the catalog has yet to hear the verdict on its shard key.
                Ok(()) | Err(Failure::NotOwned) if self.holds(version) => self.signals.followed.notify_one(),
                _ => {}
            }
        }
        let reports = self.due_reports(chores.reports).await;
        if !reports.is_empty()
            && let Err(error) = self.host.change_catalog(reports, false, Instant::now() + PATIENCE).await
        {
            tracing::debug!(%error, "the operator has not heard of a build or a verdict");
        }
    }

    fn holds(&self, (collection, version): (OwnerId, u64)) -> bool {
        self.group.lock().machine::<Replica>().holdings.get(&collection).is_some_and(|it| it.has_reached(version))
    }
}
