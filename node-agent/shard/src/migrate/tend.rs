//! Runs the migrations of the shards that this node leads.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::{Catalog, Migration, Phase, ShardKind};
use ballast_control::messages::{Change, ChunkChange};
use ballast_control::{Epoch, OwnerId};
use ballast_query::{Code, Error};
use ballast_replication::{Group, Host, Need, Refusal};
use rustc_hash::FxHashSet;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, timeout};

use super::desk::Desk;
use super::driver::{Duty, duty, news, perform};
use super::mending::{self, Repair};
use super::messages::{Ask, Reply, Request};
use super::post::Post;
use super::records::Passage;
use crate::Shards;
use crate::gate::{Gate, PATIENCE, Purpose, RECHECK};
use crate::machine::Replica;
use crate::protocol::Failure;
use crate::write::Job;

/// Together, the parcels of all lanes leave room in the log's window for clients' writes.
const MAX_PARCEL_BYTES: u64 = 2 << 20;
const MIN_PARCEL_BYTES: u64 = 16 << 10;
const PARCELS_PER_SECOND: u64 = 16;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How often a migration that goes on is looked at.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Task {
    Perform(OwnerId),
    /// Whether it tells the end, which must not wait for an earlier report.
    Report(Epoch, bool),
}

pub(super) struct Leader<'a> {
    pub(super) shards: &'a Shards,
    pub(super) gate: Gate<'a>,
}

pub(crate) async fn tend(shards: Arc<Shards>, host: Arc<Host>) {
    let (mut catalogs, mut leaders) = (host.catalog_changes(), host.leader_changes());
    let (mut tasks, mut running) = (JoinSet::new(), FxHashSet::default());
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        // Copies move their chunks in `roaming`.
        let has_leader =
            |group: &Arc<Group>| catalog.group(group.id()).is_some_and(|it| it.shard_kind != ShardKind::AnyReplica);
        for group in shards.groups().into_iter().filter(has_leader) {
            let (shard, mut locked) = (group.id().owner, group.lock());
            if locked.serving().is_none() {
                locked.machine::<Replica>().desk = Desk::default();
                continue;
            }
            let (replica, intent) = (&*locked.machine::<Replica>(), intent_of(&catalog, shard));
            let transit = replica.transit.as_deref();
            let admitted = intent.filter(|intent| mending::admits(transit, shard, &catalog, intent.id));
            if let Some(repair) = mending::repair(transit, shard, &catalog) {
                if running.insert(Task::Perform(shard)) {
                    tasks.spawn(mend(shards.clone(), host.clone(), group.clone(), catalog.clone(), repair));
                }
            } else if let Some((passage, duty)) = duty(replica, shard, admitted)
                && running.insert(Task::Perform(shard))
            {
                tasks.spawn(work(shards.clone(), host.clone(), group.clone(), passage, duty));
            }
            if let Some(intent) = intent
                && let Some((phase, failure)) =
                    news(replica, shard, intent).or_else(|| mending::news(transit, shard, &catalog, intent))
                && let task = Task::Report(intent.id, phase >= Phase::Done)
                && running.insert(task)
            {
                let change = Change::Chunks(intent.collection, ChunkChange::Migrated { id: intent.id, phase, failure });
                tasks.spawn(report(host.clone(), change, task));
            }
        }
        tokio::select! {
            Ok(()) = catalogs.changed() => {}
            Ok(()) = leaders.changed() => {}
            () = shards.signals.migration.notified() => {}
            Some(task) = tasks.join_next() => drop(running.remove(&task.expect("a migration does not panic"))),
            () = sleep(REPORT_INTERVAL), if !running.is_empty() => {}
        }
    }
}

pub(super) fn intent_of(catalog: &Catalog, shard: OwnerId) -> Option<&Migration> {
    catalog.migrations().filter(|it| it.donor == shard || it.recipient == shard).max_by_key(|it| it.id)
}

async fn work(shards: Arc<Shards>, host: Arc<Host>, group: Arc<Group>, passage: Passage, duty: Duty) -> Task {
    let (shard, began, mut leaders) = (group.id().owner, Instant::now(), host.leader_changes());
    let leader = Leader { shards: &shards, gate: Gate { host: &host, signals: &shards.signals, group } };
    let (migration, collection) = (passage.id, passage.collection);
    match perform(&leader, &passage, duty.clone()).await {
        Ok(()) => {
            tracing::info!(%shard, %collection, ?migration, ?duty, took = ?began.elapsed(), "a step of a migration")
        }
        Err(failure) => {
            tracing::debug!(%shard, ?migration, ?duty, ?failure, "a migration goes on later, or elsewhere");
            timeout(RETRY_PAUSE, leaders.changed()).await.ok();
        }
    }
    Task::Perform(shard)
}

async fn mend(shards: Arc<Shards>, host: Arc<Host>, group: Arc<Group>, catalog: Arc<Catalog>, repair: Repair) -> Task {
    let shard = group.id().owner;
    let leader = Leader { shards: &shards, gate: Gate { host: &host, signals: &shards.signals, group } };
    match mending::perform(&leader, shard, &catalog, &host.dir().join("salvage"), repair).await {
        Ok(()) => tracing::info!(%shard, "a step after a recovery"),
        Err(failure) => {
            tracing::debug!(%shard, ?failure, "mending goes on later, or elsewhere");
            sleep(RETRY_PAUSE).await;
        }
    }
    Task::Perform(shard)
}

async fn report(host: Arc<Host>, change: Change, task: Task) -> Task {
    if let Err(error) = host.change_catalog(vec![change], false, Instant::now() + PATIENCE).await {
        tracing::debug!(%error, "the operator has not heard how a migration goes");
    }
    sleep(REPORT_INTERVAL).await;
    task
}

/// As the donor's leader.
pub(crate) async fn answer(shards: &Shards, host: &Host, (passage, ask): Request) -> Result<Reply, Failure> {
    let (gate, catalog) = (shards.gate(host, passage.donor)?, host.catalog());
    if !mending::admits(gate.group.lock().machine::<Replica>().transit.as_deref(), passage.donor, &catalog, passage.id)
    {
        return Err(Failure::Unavailable);
    }
    super::donor::serve(&Leader { shards, gate }, &passage, ask).await
}

impl Post for Leader<'_> {
    async fn run(&self, job: &mut (impl Job + Send)) -> Result<(), Failure> {
        self.gate.run(job, None).await.map(drop)
    }

    async fn ask(&self, passage: &Passage, ask: Ask) -> Result<Reply, Failure> {
        // A shard is deleted only when all its migrations have ended.
        if self.gate.host.catalog().is_deleted(passage.donor) {
            return Ok(Reply::Over("the donor was deleted".into()));
        }
        // The error makes the recipient decline, and delete what it has copied.
        if matches!(ask, Ask::Copy { .. } | Ask::Pull { .. })
            && let Err(full @ Refusal::Full(_)) = self.gate.group.lock().admit(Need::Growth)
        {
            return Err(Error::new(Code::OUT_OF_DISK_SPACE, full.to_string()).into());
        }
        self.shards.migrate(self.gate.host, passage.donor, (passage.clone(), ask)).await
    }

    async fn follow(&self, collection: OwnerId, version: u64) -> Result<(), Failure> {
        let known = self.gate.host.catalog().record_with_id(collection).map_or(0, |known| known.version);
        self.gate.pass(Purpose::Resume, (collection, version.max(known)), |_, _, _| Ok(())).await
    }

    async fn aside<T: Send + 'static>(&self, work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
        spawn_blocking(work).await?
    }

    fn parcel_bytes(&self) -> usize {
        let share = self.gate.host.throttle().bytes_per_second() / PARCELS_PER_SECOND;
        share.clamp(MIN_PARCEL_BYTES, MAX_PARCEL_BYTES) as usize
    }

    async fn throttle(&self, bytes: usize) {
        self.gate.host.throttle().take(bytes).await;
    }

    async fn pause(&self) {
        sleep(RECHECK).await;
    }
}
