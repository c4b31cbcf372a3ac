//! Carries out the commands that reach a running `dev`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::preview::preview;
use ballast_crds::{Kind, Resource, ResourceKey};
use ballast_plan::Status;
use ballast_plan::forecast::Forecast;
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use super::Outcome;
use super::addresses::BasePorts;
use super::applied::holds_data;
use super::cluster::Cluster;
use super::folder::Folder;
use super::progress::Goal;
use super::secrets::CHECK_INTERVAL;
use crate::manifest::Manifest;

pub(super) const WAIT_LIMIT: Duration = Duration::from_secs(30);
/// A change reaches the catalog in rounds, and may look stuck between two of them.
const STUCK_LIMIT: Duration = Duration::from_secs(1);
const MIRROR_INTERVAL: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The cluster's lock is never held while waiting for a goal. Work under it runs in `block_in_place`, because it syncs
/// files and evaluates rules, and elections must go on meanwhile.
pub(super) struct Service {
    cluster: Mutex<Cluster>,
}

impl Service {
    pub(super) fn start(folder: Folder, ports: BasePorts, mut manifests: Vec<Manifest>) -> anyhow::Result<Self> {
        let mut cluster = Cluster::open(folder, ports)?;
        if manifests.is_empty() && cluster.applied().cluster.is_none() {
            manifests.push(Manifest::quickstart()?);
        }
        let (next, _) = cluster.applied().with(&manifests)?;
        cluster.adopt(next)?;
        Ok(Self { cluster: Mutex::new(cluster) })
    }

    pub(super) async fn stop(&self) {
        self.cluster.lock().await.stop().await;
    }

    /// Stores the mirrors of what clients make, and stops forgotten nodes. Never returns.
    pub(super) async fn follow_catalog(&self) {
        loop {
            let mut observations = self.locked(|cluster| cluster.observations()).await;
            observations.iter_mut().for_each(|observations| observations.mark_unchanged());
            if let Err(error) = self.locked(Cluster::reflect).await {
                tracing::warn!("cannot follow the catalog: {error:#}");
                observations = None;
            }
            tokio::time::sleep(MIRROR_INTERVAL).await;
            if let Some(mut observations) = observations {
                _ = observations.changed().await;
            }
        }
    }

    /// Never returns.
    pub(super) async fn keep_secrets(&self) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            if let Err(error) = self.locked(Cluster::keep_secrets).await {
                tracing::warn!("{error:#}");
            }
        }
    }

    pub(super) async fn admin_secret(&self) -> Option<PathBuf> {
        self.cluster.lock().await.admin_secret()
    }

    pub(super) async fn status(&self) -> anyhow::Result<Status> {
        self.locked(Cluster::status).await
    }

    pub(super) async fn plan(&self, manifests: &[Manifest]) -> anyhow::Result<Forecast> {
        let prepare = |cluster: &mut Cluster| {
            let declared = cluster.declared_by(&cluster.applied().with(manifests)?.0)?;
            anyhow::Ok((declared, cluster.observation()?))
        };
        let (declared, observation) = self.locked(prepare).await?;
        preview(|_| Ok(declared), observation).await
    }

    pub(super) async fn annotate(&self, key: String, value: Option<String>) -> anyhow::Result<Outcome> {
        self.locked(|cluster| cluster.adopt(cluster.applied().annotated(key, value))).await?;
        Ok(Outcome::default())
    }

    pub(super) async fn apply(&self, manifests: &[Manifest]) -> anyhow::Result<Outcome> {
        let adopt = |cluster: &mut Cluster| {
            let (next, changes) = cluster.applied().with(manifests)?;
            anyhow::Ok([changes, cluster.adopt(next)?].concat())
        };
        let mut changes = self.locked(adopt).await?;
        let keys = manifests.iter().flat_map(|manifest| &manifest.resources).map(Resource::key);
        let obstacles = self.wait(&Goal::InEffect(keys.collect())).await?;
        let status = self.status().await?;
        let is_scaling_in = status.nodes.iter().any(|it| it.leaving) || status.shards.iter().any(|it| it.draining);
        if obstacles.is_empty() && (is_scaling_in || !status.moves.is_empty()) {
            changes.push("data is moving; `ballast status --watch` follows it".to_owned());
        }
        Ok(Outcome { changes, obstacles })
    }

    /// Topics and Collections go first, since erasing them takes a running cluster.
    pub(super) async fn delete(&self, manifests: &[Manifest]) -> anyhow::Result<Outcome> {
        let resources = || manifests.iter().flat_map(|manifest| &manifest.resources);
        self.locked(|cluster| cluster.adopt(cluster.applied().erasing(resources())?)).await?;
        let keys: BTreeSet<_> = resources().map(Resource::key).collect();
        let (with_data, others): (BTreeSet<_>, _) = keys.iter().cloned().partition(holds_data);
        let obstacles = self.wait(&Goal::Erased(with_data)).await?;
        if !obstacles.is_empty() {
            return Ok(Outcome { changes: Vec::new(), obstacles });
        }
        let mut cluster = self.cluster.lock().await;
        let next = cluster.applied().without(&others);
        if others.iter().any(|key| key.kind == Kind::StorageCluster) {
            cluster.retire(next).await?;
        } else {
            block_in_place(|| cluster.adopt(next))?;
        }
        let change = |key: &ResourceKey| match key.kind {
            Kind::StorageCluster => format!("{key} deleted; its nodes are stopped and their folders kept"),
            _ => format!("{key} deleted"),
        };
        Ok(Outcome { changes: keys.iter().map(change).collect(), obstacles })
    }

    /// Returns nothing once the goal is reached, or what stands in its way once waiting is of no more use.
    pub(super) async fn wait(&self, goal: &Goal) -> anyhow::Result<Vec<String>> {
        let began = Instant::now();
        let mut last_moving = began;
        loop {
            let polled = Instant::now();
            let progress =
                |cluster: &mut Cluster| anyhow::Ok(goal.progress(&cluster.status()?, &cluster.starting_nodes()));
            let progress = self.locked(progress).await?;
            if !progress.is_stuck {
                last_moving = polled;
            }
            if progress.obstacles.is_empty() || polled - last_moving > STUCK_LIMIT || polled - began > WAIT_LIMIT {
                return Ok(progress.obstacles);
            }
            // A large catalog takes longer to judge, and is judged less often.
            tokio::time::sleep(POLL_INTERVAL + 4 * polled.elapsed()).await;
        }
    }

    pub(super) async fn locked<T>(&self, action: impl FnOnce(&mut Cluster) -> T) -> T {
        let mut cluster = self.cluster.lock().await;
        block_in_place(|| action(&mut cluster))
    }
}
