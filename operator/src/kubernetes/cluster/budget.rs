//! Keeps the PodDisruptionBudget, and the label by which it selects Pods.
//!
//! The budget lets go whatever labelled Pods there are above its minimum. So it is closed before any label changes, and
//! opened only once all are right.

use std::collections::BTreeMap;

use anyhow::Context;
use ballast_crds::StorageCluster;
use ballast_plan::rollout::budget;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::workload::{ensure, lasts};
use super::{Board, Judgement, Turns, Work, warning};
use crate::kubernetes::api::{Trouble, call};
use crate::kubernetes::objects::{self, GUARD_LABEL};
use crate::kubernetes::snapshot::Life;

#[derive(Debug, PartialEq)]
struct Terms {
    /// By the Pod's name and uid.
    is_guarded: BTreeMap<(String, String), bool>,
    minimum: usize,
    /// A minimum that allows no eviction.
    closed: usize,
}

impl Terms {
    fn of(judgement: &Judgement) -> Self {
        let (budget, pods) = (budget(&judgement.standings), &judgement.snapshot.pods);
        let staying = pods.iter().filter(|(_, pod)| pod.life != Life::Terminating);
        let is_guarded =
            staying.map(|(name, pod)| ((name.clone(), pod.uid.clone()), budget.guarded.contains(&pod.slot.id)));
        let closed = pods.len().max(judgement.slots.len());
        let minimum = budget.guarded.len().checked_sub(1).filter(|_| budget.is_open).unwrap_or(closed);
        Self { is_guarded: is_guarded.collect(), minimum, closed }
    }
}

pub(super) async fn keep(work: &Work, board: &Board) {
    let (mut turns, mut trouble, mut written) = (Turns::of(board), Trouble::default(), None);
    loop {
        let judgement = turns.next().await;
        let Some(cluster) = judgement.snapshot.staying_cluster().filter(|_| !judgement.slots.is_empty()) else {
            continue;
        };
        let terms = Terms::of(&judgement);
        let outcome = write(work, &judgement, cluster, &terms, written.as_ref()).await;
        let refusal = outcome.as_ref().err().filter(|error| lasts(error));
        work.remark(board, "budget", refusal.map(|error| warning("NoDisruptionBudget", format!("{error:#}"))));
        written = trouble.check("keep the disruption budget", outcome).map(|()| terms);
        turns.again = written.is_none();
    }
}

/// The snapshot may not show what was `written` yet, so a value counts as stored only if both have it.
async fn write(
    work: &Work,
    judgement: &Judgement,
    cluster: &StorageCluster,
    terms: &Terms,
    written: Option<&Terms>,
) -> anyhow::Result<()> {
    let snapshot = &judgement.snapshot;
    if snapshot.min_available.is_none() {
        ensure(work, objects::budget(cluster, terms.closed)).await?;
    }
    let is_stored = |pod: &(String, String), wanted: bool| {
        snapshot.pods[&pod.0].is_guarded == wanted
            && written.is_some_and(|written| written.is_guarded.get(pod).is_none_or(|&it| it == wanted))
    };
    let due: Vec<_> = terms.is_guarded.iter().filter(|&(pod, &wanted)| !is_stored(pod, wanted)).collect();
    let mut minimum = snapshot.min_available.filter(|&it| written.is_some_and(|written| written.minimum == it));
    if !due.is_empty() && minimum.replace(terms.closed) != Some(terms.closed) {
        set_minimum(work, cluster, terms.closed).await?;
    }
    for ((name, uid), wanted) in due {
        // With the uid, it cannot land on a successor that has yet to catch up.
        let patch = Patch::Merge(json!({"metadata": {"uid": uid, "labels": {GUARD_LABEL: wanted.then_some("true")}}}));
        let patched = call(work.objects::<Pod>().patch(name, &PatchParams::default(), &patch)).await;
        // As text, since a Pod that has been replaced is refused as invalid, which does not last.
        patched.map_err(|error| anyhow::anyhow!("label Pod {name}: {error}"))?;
    }
    if minimum != Some(terms.minimum) {
        set_minimum(work, cluster, terms.minimum).await?;
    }
    Ok(())
}

async fn set_minimum(work: &Work, cluster: &StorageCluster, minimum: usize) -> anyhow::Result<()> {
    let (budget, budgets) = (objects::budget(cluster, minimum), work.objects::<PodDisruptionBudget>());
    let (name, patch) = (budget.name_any(), Patch::Merge(json!({"spec": budget.spec})));
    let patched = call(budgets.patch(&name, &PatchParams::default(), &patch)).await;
    patched.map(drop).with_context(|| format!("PodDisruptionBudget {name}"))
}
