//! Notes on each claim what its node last ran well with, so that a Pod can be made again without a change that is held
//! back or has failed elsewhere.

use anyhow::Context;
use ballast_crds::{StorageCluster, StorageClusterSpec};
use ballast_plan::Slot;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Board, Turns, Work};
use crate::kubernetes::api::{Trouble, call};
use crate::kubernetes::objects::{self, Installation, TEMPLATE_LABEL};
use crate::kubernetes::spread::Spread;

pub(super) const RECIPE: &str = "ballast.dev/recipe";

/// All that a Pod's template follows from, and that can change.
#[derive(Serialize, Deserialize)]
struct Recipe {
    spec: StorageClusterSpec,
    image: String,
    pull_policy: String,
    pull_secrets: Vec<String>,
}

pub(super) async fn keep(work: &Work, board: &Board) {
    let (mut turns, mut trouble) = (Turns::of(board), Trouble::default());
    let installation = &work.context.installation;
    loop {
        let judgement = turns.next().await;
        let Some(cluster) = judgement.snapshot.staying_cluster() else { continue };
        for slot in judgement.standings.iter().filter(|node| node.is_caught_up).map(|node| &node.runner.slot) {
            let (template, name) = (objects::template(cluster, slot, installation), objects::claim_name(cluster, slot));
            let runs_it = judgement.snapshot.pods.get(&slot.name(&work.name)).is_some_and(|it| it.template == template);
            if runs_it && judgement.snapshot.claims.get(&name).is_some_and(|it| it.proven.as_ref() != Some(&template)) {
                let outcome = note(work, &name, &template, Some(recipe(cluster, installation))).await;
                turns.again |= trouble.check("note a Pod's template", outcome).is_none();
            }
        }
    }
}

pub(super) fn recipe(cluster: &StorageCluster, installation: &Installation) -> String {
    let Installation { image, pull_policy, pull_secrets, .. } = installation.clone();
    json!(Recipe { spec: cluster.spec.clone(), image, pull_policy, pull_secrets }).to_string()
}

/// For a node that no longer runs as it did.
pub(super) async fn forget(work: &Work, claim: &str) -> anyhow::Result<()> {
    note(work, claim, "", None).await
}

async fn note(work: &Work, claim: &str, template: &str, recipe: Option<String>) -> anyhow::Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {TEMPLATE_LABEL: template, RECIPE: recipe}}}));
    let claims = work.objects::<PersistentVolumeClaim>();
    call(claims.patch(claim, &PatchParams::default(), &patch)).await.map(drop).with_context(|| format!("claim {claim}"))
}

/// The Pod that last ran well on this claim.
pub(super) fn proven_pod(
    claim: &PersistentVolumeClaim,
    cluster: &StorageCluster,
    slot: &Slot,
    installation: &Installation,
    rule: Option<Spread>,
) -> Option<Pod> {
    let Recipe { spec, image, pull_policy, pull_secrets } =
        serde_json::from_str(claim.annotations().get(RECIPE)?).ok()?;
    let (cluster, installation) = (
        StorageCluster { spec, ..cluster.clone() },
        Installation { image, pull_policy, pull_secrets, ..installation.clone() },
    );
    Some(objects::pod(&cluster, slot, &installation, rule))
}
