//! Gives a node that has lost its machine or its volume a new Pod, and if need be a new claim.
//!
//! It goes by what Kubernetes says of machines and volumes. A node that is merely down, as with a bad image or a full
//! quota, or to an operator that is cut off, loses nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use ballast_control::{Moment, NodeId};
use ballast_crds::StorageCluster;
use ballast_plan::disruption::{Presence, Standing};
use ballast_plan::listed;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::Api;
use kube::api::{DeleteParams, Preconditions};

use super::{Board, Judgement, Turns, Work, warning};
use crate::kubernetes::api::{Refused, Trouble, call};
use crate::kubernetes::events::Notice;
use crate::kubernetes::machines::Tether;
use crate::kubernetes::objects;
use crate::kubernetes::snapshot::Snapshot;

/// How long a loss that looks final must stand. Watches lag, and a Node may be deleted only to be registered again.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Loss {
    MachineDown,
    MachineGone,
    ClaimGone,
    VolumeGone,
    VolumeMachineGone,
    VolumeOutOfReach,
}

impl Loss {
    /// `tether` is that of the node's volume.
    pub(super) fn of(
        node: &Standing,
        cluster: &StorageCluster,
        snapshot: &Snapshot,
        tether: Option<&Tether>,
    ) -> Option<Self> {
        let pod = snapshot.pods.get(&node.runner.name).filter(|_| node.runner.presence <= Presence::Unreached)?;
        let claim = snapshot.claims.get(&objects::claim_name(cluster, &node.runner.slot));
        let machines = || snapshot.machines.iter();
        // A new Pod would have nowhere to go.
        machines().find(|(_, machine)| machine.takes_pods())?;
        match pod.machine.as_ref().map(|name| snapshot.machines.get(name)) {
            Some(None) => Some(Self::MachineGone),
            Some(Some(machine)) if !machine.is_ready => Some(Self::MachineDown),
            _ if node.runner.presence != Presence::Down => None,
            _ if claim.is_some_and(|claim| claim.is_lost && !claim.is_deleted) => Some(Self::VolumeGone),
            Some(Some(_)) => claim.is_none().then_some(Self::ClaimGone),
            None => {
                let tether = tether?;
                let homes = || machines().filter(|(name, machine)| tether.allows(name, machine));
                match homes().next() {
                    None if tether.is_local() => Some(Self::VolumeMachineGone),
                    _ => homes().all(|(_, machine)| !machine.takes_pods()).then_some(Self::VolumeOutOfReach),
                }
            }
        }
    }

    fn patience(self, cluster: &StorageCluster) -> Duration {
        match self {
            Self::MachineDown | Self::VolumeOutOfReach => cluster.spec.lost_node_patience(),
            _ => GRACE,
        }
    }

    fn costs_claim(self) -> bool {
        matches!(self, Self::VolumeGone | Self::VolumeMachineGone | Self::VolumeOutOfReach)
    }

    fn cause(self) -> &'static str {
        match self {
            Self::MachineDown => "its machine is down",
            Self::MachineGone => "its machine is gone",
            Self::ClaimGone => "its claim is gone",
            Self::VolumeGone => "its volume is gone",
            Self::VolumeMachineGone => "the machine of its volume is gone",
            Self::VolumeOutOfReach => "no machine that can use its volume takes Pods",
        }
    }
}

/// Since when each node has been at a loss. After a takeover, the wait begins again.
#[derive(Default)]
pub(super) struct Losses(BTreeMap<NodeId, Moment>);

impl Losses {
    /// Whether the loss has lasted long enough to act on. The wait goes on while the node has no Pod.
    pub(super) fn is_due(
        &mut self,
        node: &Standing,
        loss: Option<Loss>,
        cluster: &StorageCluster,
        now: Moment,
    ) -> bool {
        let id = node.runner.slot.id;
        if loss.is_none() && node.runner.presence != Presence::Gone {
            self.0.remove(&id);
        }
        loss.is_some_and(|loss| now.since(*self.0.entry(id).or_insert(now)) >= loss.patience(cluster))
    }
}

pub(super) async fn keep(work: &Work, board: &Board) {
    let (mut turns, mut trouble, mut losses) = (Turns::of(board), Trouble::default(), Losses::default());
    let mut replaced = BTreeMap::new();
    loop {
        let judgement = turns.next().await;
        let Some(cluster) = judgement.snapshot.staying_cluster() else { continue };
        losses.0.retain(|id, _| judgement.slots.iter().any(|slot| slot.id == *id));
        let mut obstacles = Vec::new();
        for node in &judgement.standings {
            let (name, id) = (&node.runner.name, node.runner.slot.id);
            let outcome = async {
                let tether = tether(work, &judgement, cluster, node).await?;
                let loss = Loss::of(node, cluster, &judgement.snapshot, tether.as_ref());
                let loss = loss.filter(|_| judgement.missed.contains(&id));
                turns.again |= loss.is_some();
                let is_due = losses.is_due(node, loss, cluster, Moment::now()) && !cluster.spec.paused;
                let Some((loss, pod)) = loss.zip(judgement.snapshot.pods.get(name)).filter(|_| is_due) else {
                    return Ok(());
                };
                if let Some(risk) =
                    node.may_lose.as_ref().err().filter(|_| loss.costs_claim() || node.runner.is_volume_going)
                {
                    obstacles.push(format!("{name} keeps its claim although {}, since {risk}", loss.cause()));
                // Each step rests on the latest judgement, since another copy may fail at any moment.
                } else if replaced.get(&id) != Some(&pod.uid) && turns.judgements.borrow().as_ref() == Some(&judgement)
                {
                    replace(work, &judgement, cluster, node, loss, &pod.uid).await?;
                    replaced.insert(id, pod.uid.clone());
                }
                anyhow::Ok(())
            };
            if let Err(error) = outcome.await {
                turns.again = true;
                obstacles.extend(Refused::lasts(&error).then(|| format!("{name} cannot be replaced: {error:#}")));
                trouble.check::<()>("replace a lost node", Err(error));
            }
        }
        let advice = "if what is missing cannot be brought back, `ballast recover` is the way on";
        work.remark(
            board,
            "replacement",
            listed(obstacles).map(|it| warning("ReplacementBlocked", format!("{it}; {advice}"))),
        );
    }
}

/// Asks only about the volume of a Pod that has no machine.
async fn tether(
    work: &Work,
    judgement: &Judgement,
    cluster: &StorageCluster,
    node: &Standing,
) -> anyhow::Result<Option<Tether>> {
    let snapshot = &judgement.snapshot;
    let is_waiting = snapshot.pods.get(&node.runner.name).is_some_and(|pod| pod.machine.is_none());
    let claim = snapshot.claims.get(&objects::claim_name(cluster, &node.runner.slot)).filter(|_| is_waiting);
    let Some(name) = claim.and_then(|claim| claim.volume.as_ref()) else { return Ok(None) };
    let volume = call(Api::<PersistentVolume>::all(work.context.client.clone()).get_opt(name)).await;
    Ok(volume.with_context(|| format!("PersistentVolume {name}"))?.map(Tether::of))
}

/// The claim goes first, so that the next Pod is placed like a new node's.
async fn replace(
    work: &Work,
    judgement: &Judgement,
    cluster: &StorageCluster,
    node: &Standing,
    loss: Loss,
    pod_uid: &str,
) -> anyhow::Result<()> {
    let (pod, name) = (&node.runner.name, objects::claim_name(cluster, &node.runner.slot));
    if let Some(claim) = judgement.snapshot.claims.get(&name).filter(|claim| loss.costs_claim() && !claim.is_deleted) {
        let only_that = Preconditions { uid: Some(claim.uid.clone()), resource_version: None };
        let params = DeleteParams::default().preconditions(only_that);
        call(work.objects::<PersistentVolumeClaim>().delete(&name, &params))
            .await
            .with_context(|| format!("claim {name}"))?;
        let note = format!("{pod} gets a new volume and is filled from the other copies: {}", loss.cause());
        work.tell(judgement, Notice::warning("VolumeReplaced", note));
    }
    // No kubelet is left to confirm that the Pod has ended.
    let grace = matches!(loss, Loss::MachineDown | Loss::MachineGone).then_some(0);
    work.delete_pod(pod, pod_uid, grace).await?;
    if !loss.costs_claim() {
        work.tell(judgement, Notice::warning("PodReplaced", format!("{pod} is made again: {}", loss.cause())));
    }
    Ok(())
}
