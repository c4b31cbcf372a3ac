//! Looks after one cluster while this operator is active.
//!
//! One loop, which never waits for the API server, feeds the conductor and judges what it observes. The others
//! carry that judgement out, each at its own pace, so that a slow status write never delays a Pod.

mod budget;
mod exposure;
mod finalizers;
mod growth;
mod judge;
mod mirrors;
mod notices;
mod recipes;
mod replacement;
mod retirement;
mod rollouts;
mod runners;
mod secrets;
mod spare_claims;
mod statuses;
#[cfg(test)]
mod tests;
mod work;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ballast_control::transport::Keyring;
use ballast_control::{Moment, NodeId};
use ballast_crds::{Collection, Kind, Resource, ShardZone, StorageCluster, StorageUser, Topic};
use ballast_plan::coordinator::Observation;
use ballast_plan::disruption::{Presence, Standing, standings};
use ballast_plan::{Declared, MirrorStep, ResourceReport, Slot, Status, mirror_steps, mirrored};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject};
use kube::{Api, Client};
use tokio::sync::{OnceCell, watch};
use tokio::task::{AbortHandle, block_in_place, spawn_blocking};
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use self::judge::{Facts, Freshness};
use self::notices::Notices;
use self::runners::Spells;
use self::secrets::Credentials;
use self::work::warning;
use super::api::RETRY;
use super::events::Events;
use super::lease::{Reach, Tenure};
use super::mirror::Key;
use super::objects::{Installation, peer_name};
use super::pages::KubernetesPages;
use super::snapshot::Snapshot;
use crate::conductor::Conductor;
use crate::credentials::{Locksmith, Remarks};

const JUDGE_INTERVAL: Duration = Duration::from_millis(100);
/// A takeover leaves statuses as they are. If the catalog is still not open after this long, they say so.
const OPENING_LIMIT: Duration = Duration::from_secs(10);

/// What all clusters share.
pub(super) struct Context {
    pub client: Client,
    pub events: Events,
    pub installation: Installation,
    pub tenure: watch::Receiver<Tenure>,
}

pub(super) struct Summary {
    pub status: Status,
    pub reach: Reach,
    pub credentials: Credentials,
    /// What the status was made from.
    pub declared: Arc<Declared>,
    pub observation: Arc<Observation>,
    json: OnceCell<Option<Arc<str>>>,
}

impl Summary {
    /// A large cluster's takes long to write, so that is done once, and away from the task that renews the Lease.
    pub(super) async fn status_json(self: &Arc<Self>, operator: &str) -> Option<Arc<str>> {
        let (summary, operator) = (self.clone(), Some(operator.to_owned()));
        let write = move || serde_json::to_string(&Status { operator, ..summary.status.clone() }).ok().map(Arc::from);
        self.json.get_or_init(|| async { spawn_blocking(write).await.ok()? }).await.clone()
    }
}

/// Dropping it stops all work on the cluster.
pub(super) struct Keeper {
    snapshot: watch::Sender<Arc<Snapshot>>,
    summary: watch::Receiver<Option<Arc<Summary>>>,
    task: AbortHandle,
}

impl Keeper {
    pub(super) fn start(context: Arc<Context>, (namespace, name): Key, snapshot: Snapshot) -> Self {
        let span = tracing::info_span!("in", namespace);
        let (snapshot, snapshots) = watch::channel(Arc::new(snapshot));
        let (publisher, summary) = watch::channel(None);
        let work = Work { context, namespace, name, snapshots, summary: publisher };
        Self { snapshot, summary, task: tokio::spawn(work.run().instrument(span)).abort_handle() }
    }

    /// False once the StorageCluster has come, gone or been replaced, which takes a new keeper.
    pub(super) fn fits(&self, snapshot: &Snapshot) -> bool {
        let uid = |snapshot: &Snapshot| snapshot.cluster().map(|cluster| cluster.metadata.uid.clone());
        uid(&self.snapshot.borrow()) == uid(snapshot) && !self.task.is_finished()
    }

    pub(super) fn update(&self, snapshot: Snapshot) {
        set(&self.snapshot, Arc::new(snapshot));
    }

    pub(super) fn summary(&self) -> Option<Arc<Summary>> {
        self.summary.borrow().clone()
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// What is due. It holds no offset or lag, so it stays the same while clients write.
#[derive(Default, PartialEq)]
struct Judgement {
    snapshot: Arc<Snapshot>,
    /// The nodes that should have a Pod.
    slots: Vec<Slot>,
    standings: Vec<Standing>,
    /// The nodes that this operator knows not to answer.
    missed: BTreeSet<NodeId>,
    /// The forgotten nodes that said themselves that they held nothing. `None` while the catalog cannot be trusted.
    emptied: Option<BTreeSet<NodeId>>,
    /// By kind and name.
    reports: BTreeMap<ballast_crds::ResourceKey, ResourceReport>,
    mirrors: Vec<MirrorStep>,
}

impl Judgement {
    /// With nothing to say of nodes.
    fn new(snapshot: Arc<Snapshot>, reports: Vec<ResourceReport>, mirrors: Vec<MirrorStep>) -> Self {
        let reports = reports.into_iter().map(|it| (it.key.clone(), it)).collect();
        Self { snapshot, reports, mirrors, ..Self::default() }
    }
}

/// What the loops tell each other.
#[derive(Default)]
struct Board {
    judgement: watch::Sender<Option<Arc<Judgement>>>,
    /// The uids of the resources whose data is to be erased.
    doomed: watch::Sender<BTreeSet<String>>,
    /// Why a Pod, claim or Service cannot be made.
    obstacle: watch::Sender<Option<String>>,
    credentials: watch::Sender<Credentials>,
    /// By the loop that made them.
    remarks: watch::Sender<BTreeMap<&'static str, Remarks>>,
}

impl Board {
    /// Replaces what `source` has to say in the resources' conditions.
    fn remark(&self, source: &'static str, remarks: Remarks) {
        self.remarks.send_if_modified(|all| all.insert(source, remarks.clone()).unwrap_or_default() != remarks);
    }
}

/// Hands a loop the latest judgement.
struct Turns {
    judgements: watch::Receiver<Option<Arc<Judgement>>>,
    /// Set it to have another turn soon, even if nothing changes.
    again: bool,
}

impl Turns {
    fn of(board: &Board) -> Self {
        let mut judgements = board.judgement.subscribe();
        judgements.mark_changed();
        Self { judgements, again: false }
    }

    async fn next(&mut self) -> Arc<Judgement> {
        loop {
            let patience = if std::mem::take(&mut self.again) { RETRY } else { Duration::MAX };
            let _ = timeout(patience, self.judgements.changed()).await;
            if let Some(judgement) = self.judgements.borrow_and_update().clone() {
                return judgement;
            }
        }
    }
}

struct Work {
    context: Arc<Context>,
    namespace: String,
    name: String,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    summary: watch::Sender<Option<Arc<Summary>>>,
}

impl Work {
    async fn run(self) {
        loop {
            let (board, locksmith) = (Board::default(), Locksmith::default());
            let keyring = Some(locksmith.keys());
            let exists = self.snapshots.borrow().cluster().is_some();
            tokio::select! {
                () = self.conduct(&board, keyring), if exists => {}
                () = secrets::keep(&self, &board, locksmith), if exists => {}
                () = exposure::keep(&self, &board) => {}
                () = self.report_missing(&board), if !exists => {}
                () = workload::keep(&self, &board) => {}
                () = rollouts::keep(&self, &board) => {}
                () = budget::keep(&self, &board) => {}
                () = recipes::keep(&self, &board) => {}
                () = growth::keep(&self, &board) => {}
                () = replacement::keep(&self, &board) => {}
                () = retirement::keep(&self, &board) => {}
                () = finalizers::keep(&self, &board) => {}
                () = mirrors::keep(&self, &board) => {}
                () = statuses::keep(&self, &board) => {}
            }
            self.summary.send_replace(None);
            tracing::warn!("another operator took cluster {} over; waiting to see who holds the Lease", self.name);
            // The other operator may be the deposed one, which this gives the time to find that out.
            let proof = Some(Moment::now() + RETRY);
            if self.context.tenure.clone().wait_for(|&held_at| held_at > proof).await.is_err() {
                return;
            }
        }
    }

    /// Returns when the conductor is superseded.
    async fn conduct(&self, board: &Board, keyring: Keyring) {
        let pages = KubernetesPages::new(self.context.client.clone(), &self.namespace, self.name.clone());
        let conductor = Conductor::start(peer_name(&self.namespace, &self.name), pages, keyring);
        tokio::select! {
            () = conductor.superseded() => {}
            () = self.judge(&conductor, board) => {}
        }
    }

    async fn judge(&self, conductor: &Conductor, board: &Board) {
        let (mut snapshots, mut observations) = (self.snapshots.clone(), conductor.observations());
        let (mut doomed, mut obstacle) = (board.doomed.subscribe(), board.obstacle.subscribe());
        let (mut credentials, mut remarks) = (board.credentials.subscribe(), board.remarks.subscribe());
        let (mut freshness, mut notices, mut spells) = (Freshness::default(), Notices::default(), Spells::default());
        let _ = timeout(OPENING_LIMIT, observations.changed()).await;
        loop {
            let (snapshot, observation) =
                (snapshots.borrow_and_update().clone(), observations.borrow_and_update().clone());
            let Some(cluster) = snapshot.cluster() else { return };
            let now = Moment::now();
            let facts = Facts {
                cluster,
                snapshot: &snapshot,
                observation: &observation,
                installation: &self.context.installation,
            };
            let slots = facts.slots();
            let declared = facts.declared(&slots, &doomed.borrow_and_update(), freshness.fresh(&snapshot, now));
            let known = credentials.borrow_and_update().clone();
            let declared = Arc::new(Declared { verifiers: Some(known.verifiers.clone()), ..declared });
            conductor.declare(declared.clone());
            let cause = obstacle.borrow_and_update().clone();
            let mut status = block_in_place(|| facts.status(&declared, cause.as_deref()));
            remarks.borrow_and_update().values().flatten().for_each(|(key, finding)| status.note(key, finding));
            let standings = standings(spells.runners(&facts, &slots, now, Timestamp::now()), &observation);
            let findings = rollouts::findings(cluster, &standings, &observation);
            for finding in findings.into_iter().chain(growth::finding(cluster, &snapshot, &slots)) {
                status.note(&Kind::StorageCluster.named(&self.name), &finding);
            }
            let is_settling =
                standings.iter().any(|node| (Presence::Arriving..Presence::Rested).contains(&node.runner.presence));
            let is_growing = snapshot.claims.values().any(|claim| claim.grown_at.is_some());
            let is_at_rest =
                status.balanced && !is_growing && standings.iter().all(|it| it.runner.presence == Presence::Rested);
            for notice in notices.observe(&self.name, &observation, now) {
                self.context.events.publish(reference(&snapshot.resources[0]), notice);
            }
            let is_timed = !declared.fresh.is_empty() || notices.are_pending();
            let stays = snapshot.staying_cluster().is_some();
            let mirrors = if stays { mirror_steps(&declared, &observation) } else { Vec::new() };
            let judgement = Judgement {
                missed: facts.missed(&slots),
                slots,
                standings,
                emptied: observation.is_trusted().then(|| observation.catalog.emptied_nodes()),
                ..Judgement::new(snapshot.clone(), status.resources.clone(), mirrors)
            };
            set(&board.judgement, Some(Arc::new(judgement)));
            let summary = Summary {
                status,
                reach: facts.reach(),
                credentials: known,
                declared,
                observation: observation.clone(),
                json: OnceCell::new(),
            };
            self.summary.send_replace(Some(Arc::new(summary)));
            // A large catalog takes longer to judge, and is judged less often.
            sleep(JUDGE_INTERVAL + 2 * Moment::now().since(now)).await;
            tokio::select! {
                Ok(()) = snapshots.changed() => {}
                Ok(()) = observations.changed() => {}
                Ok(()) = doomed.changed() => {}
                Ok(()) = obstacle.changed() => {}
                Ok(()) = credentials.changed() => {}
                Ok(()) = remarks.changed() => {}
                () = async {}, if is_timed => {}
                // Some waits end by the clock alone.
                () = sleep(if is_settling { JUDGE_INTERVAL } else { RETRY }), if !is_at_rest => {}
                else => return,
            }
        }
    }

    async fn report_missing(&self, board: &Board) {
        // A StorageCluster that was applied together with these resources may be a moment behind them.
        sleep(RETRY).await;
        let mut snapshots = self.snapshots.clone();
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            let reports = snapshot.resources.iter().map(|resource| judge::cluster_missing(resource)).collect();
            // They come back with the StorageCluster.
            let mirrors = snapshot.resources.iter().filter(|resource| {
                mirrored(resource.metadata()).is_some() && resource.metadata().deletion_timestamp.is_none()
            });
            let removals = mirrors.map(|mirror| MirrorStep::Remove(Resource::clone(mirror))).collect();
            set(&board.judgement, Some(Arc::new(Judgement::new(snapshot, reports, removals))));
            if snapshots.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    fn api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.context.client.clone(), &self.namespace, &api_resource(kind))
    }
}

/// Wakes the receivers only if the value is new.
fn set<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    if *sender.borrow() != value {
        sender.send_replace(value);
    }
}

fn api_resource(kind: Kind) -> ApiResource {
    match kind {
        Kind::StorageCluster => ApiResource::erase::<StorageCluster>(&()),
        Kind::Topic => ApiResource::erase::<Topic>(&()),
        Kind::Collection => ApiResource::erase::<Collection>(&()),
        Kind::ShardZone => ApiResource::erase::<ShardZone>(&()),
        Kind::StorageUser => ApiResource::erase::<StorageUser>(&()),
    }
}

fn uid(resource: &Resource) -> &str {
    resource.metadata().uid.as_deref().unwrap_or_default()
}

fn reference(resource: &Resource) -> ObjectReference {
    let (ApiResource { api_version, kind, .. }, metadata) = (api_resource(resource.kind()), resource.metadata());
    ObjectReference {
        api_version: Some(api_version),
        kind: Some(kind),
        namespace: metadata.namespace.clone(),
        name: metadata.name.clone(),
        uid: metadata.uid.clone(),
        ..ObjectReference::default()
    }
}
