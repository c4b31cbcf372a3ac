//! Carries out the rollout's restarts, and words its conditions.

use anyhow::Context;
use ballast_crds::StorageCluster;
use ballast_plan::balance::PAUSED;
use ballast_plan::coordinator::Observation;
use ballast_plan::disruption::{Presence, Runner, Standing, fragile};
use ballast_plan::listed;
use ballast_plan::rollout::{Step, next_step};
use ballast_plan::status::{APPLIED, Finding};
use k8s_openapi::api::core::v1::Pod;
use kube::api::PostParams;
use serde_json::{Value, json};

use super::{Board, Judgement, Turns, Work, recipes, warning};
use crate::kubernetes::api::{Refused, Trouble, call};
use crate::kubernetes::events::Notice;
use crate::kubernetes::objects;

const STUCK: &str = "RolloutStuck";

pub(super) async fn keep(work: &Work, board: &Board) {
    let (mut turns, mut trouble, mut restarted) = (Turns::of(board), Trouble::default(), None);
    loop {
        let judgement = turns.next().await;
        let Some(cluster) = judgement.snapshot.staying_cluster() else { continue };
        let mut refusal = None;
        if let Step::Restart(runner) = next_step(&judgement.standings, cluster.spec.paused)
            && let Some(pod) =
                judgement.snapshot.pods.get(&runner.name).filter(|it| restarted.as_ref() != Some(&it.uid))
        {
            let outcome = restart(work, &judgement, cluster, runner, &pod.uid).await;
            turns.again = outcome.is_err();
            match outcome {
                Ok(()) => {
                    restarted = Some(pod.uid.clone());
                    let note = format!("restarting {}: {}", runner.name, runner.restart_reason().unwrap_or_default());
                    work.tell(&judgement, Notice::normal("Restarting", note));
                }
                // The budget has yet to open, or a drain has just used it.
                Err(error) if Refused::is_early(&error) || Refused::is_race(&error) => {}
                Err(error) => {
                    refusal = error.is::<Refused>().then(|| Finding::new(APPLIED, false, STUCK, format!("{error:#}")));
                    trouble.check::<()>("restart a Pod", Err(error));
                }
            }
        }
        work.remark(board, "rollouts", refusal);
    }
}

/// A running Pod is evicted, so that the API server lets either the rollout or a drain go ahead, and never both.
async fn restart(
    work: &Work,
    judgement: &Judgement,
    cluster: &StorageCluster,
    runner: &Runner,
    uid: &str,
) -> anyhow::Result<()> {
    let (name, claim) = (&runner.name, objects::claim_name(cluster, &runner.slot));
    if runner.presence == Presence::Down {
        if runner.is_outdated && judgement.snapshot.claims.contains_key(&claim) {
            recipes::forget(work, &claim).await?;
        }
        return work.delete_pod(name, uid, None).await;
    }
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name},
        "deleteOptions": {"preconditions": {"uid": uid}},
    });
    let (pods, params) = (work.objects::<Pod>(), PostParams::default());
    let evicted = call(pods.create_subresource::<_, Value>("eviction", name, &params, &eviction)).await;
    evicted.map(drop).with_context(|| format!("cannot evict Pod {name}"))
}

pub(super) fn findings(cluster: &StorageCluster, nodes: &[Standing], observation: &Observation) -> Vec<Finding> {
    let left = listed(nodes.iter().filter(|it| it.runner.restart_reason().is_some()).map(|it| &it.runner.name));
    let left = left.map(|names| format!("; still to restart: {names}")).unwrap_or_default();
    let unapplied = |reason, message: &str| Finding::new(APPLIED, false, reason, format!("{message}{left}"));
    let rolling = |message: &str| Finding { is_moving: true, ..unapplied("RollingOut", message) };
    let progress = match next_step(nodes, cluster.spec.paused) {
        Step::Done => listed(nodes.iter().filter_map(|it| it.runner.complaint())).map(|it| warning("PodFailing", it)),
        Step::Restart(runner) => Some(rolling(&format!("restarting {}", runner.name))),
        Step::Wait(wait) => Some(rolling(&wait)),
        Step::Stuck(cause) => Some(unapplied(STUCK, &cause)),
        Step::Paused => Some(unapplied(PAUSED, "spec.paused holds the rollout back")),
    };
    // With fewer nodes, that goes for all data and surprises nobody.
    let fragile = listed(fragile(&observation.catalog)).filter(|_| nodes.len() >= 3).map(|owners| {
        warning(
            "NoSpareCopy",
            format!("these need all their copies, so they are unavailable while a node restarts: {owners}"),
        )
    });
    progress.into_iter().chain(fragile).collect()
}
