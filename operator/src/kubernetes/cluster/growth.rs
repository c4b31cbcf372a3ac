//! Has each claim follow a larger `storage.size`. It waits for nothing else, since a full disk may be what holds that up.

use std::collections::BTreeMap;
use std::time::Duration;

use ballast_control::Moment;
use ballast_crds::{Quantity, StorageCluster};
use ballast_plan::status::{APPLIED, Finding};
use ballast_plan::{Slot, listed};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{Board, Turns, Work};
use crate::kubernetes::api::{Refused, Trouble, call};
use crate::kubernetes::claims::Claim;
use crate::kubernetes::events::Notice;
use crate::kubernetes::objects;
use crate::kubernetes::snapshot::Snapshot;

/// Nothing tells the operator when a class or a quota changes.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);
const CANNOT_GROW: &str = "VolumeCannotGrow";

/// The claims that have a volume, with their names and the spec's size. No other can be changed.
fn sized<'a>(
    cluster: &'a StorageCluster,
    snapshot: &'a Snapshot,
    slots: &'a [Slot],
) -> impl Iterator<Item = (&'a String, &'a Claim, Quantity)> {
    slots.iter().filter(|slot| slot.has_pool(&cluster.spec)).filter_map(|slot| {
        let (name, claim) = snapshot.claims.get_key_value(&objects::claim_name(cluster, slot))?;
        let is_usable = claim.bytes > 0 && !claim.is_deleted && !claim.is_lost;
        is_usable.then(|| (name, &**claim, cluster.spec.storage_of(&slot.pool).size))
    })
}

pub(super) async fn keep(work: &Work, board: &Board) {
    let (mut turns, mut trouble) = (Turns::of(board), Trouble::default());
    // By uid: what was last asked for and when, and the refusal.
    let mut asked = BTreeMap::<String, (Quantity, Moment, Option<String>)>::new();
    loop {
        let judgement = turns.next().await;
        let Some(cluster) = judgement.snapshot.staying_cluster() else { continue };
        let mut earlier = std::mem::take(&mut asked);
        for (name, claim, size) in sized(cluster, &judgement.snapshot, &judgement.slots) {
            if size.bytes() <= Some(claim.requested_bytes) {
                continue;
            }
            let recent =
                earlier.remove(&claim.uid).filter(|it| it.0 == size && Moment::now().since(it.1) < ASK_AGAIN_AFTER);
            if let Some(recent) = recent {
                asked.insert(claim.uid.clone(), recent);
                continue;
            }
            let patch = Patch::Merge(json!({"spec": {"resources": {"requests": {"storage": size.to_string()}}}}));
            let outcome =
                call(work.objects::<PersistentVolumeClaim>().patch(name, &PatchParams::default(), &patch)).await;
            let refusal = outcome.as_ref().err().filter(|error| Refused::lasts(error));
            let refusal = refusal
                .map(|error| format!("{name}, of StorageClass {:?}, cannot grow to {size}: {error}", claim.class));
            if refusal.is_none() && trouble.check("grow a claim", outcome).is_some() {
                work.tell(&judgement, Notice::normal("VolumeGrowing", format!("{name} asks for {size}")));
            }
            asked.insert(claim.uid.clone(), (size, Moment::now(), refusal));
        }
        turns.again = !asked.is_empty();
        let refusal = asked.values().filter_map(|it| it.2.as_ref()).min();
        work.remark(board, "growth", refusal.map(|it| Finding::new(APPLIED, false, CANNOT_GROW, it)));
    }
}

pub(super) fn finding(cluster: &StorageCluster, snapshot: &Snapshot, slots: &[Slot]) -> Option<Finding> {
    let all = || sized(cluster, snapshot, slots).map(|(name, claim, size)| (name, claim, size.bytes().unwrap_or(0)));
    let unapplied = |reason, message| Finding::new(APPLIED, false, reason, message);
    let growing = || all().filter(|(_, claim, bytes)| claim.bytes.min(claim.requested_bytes) < *bytes);
    if let Some((name, error)) = growing().find_map(|(name, claim, _)| Some((name, claim.growth_error.as_ref()?))) {
        return Some(unapplied(CANNOT_GROW, format!("{name} fails to grow: {error}")));
    }
    if let Some(names) = listed(all().filter(|(_, claim, bytes)| claim.requested_bytes > *bytes).map(|it| it.0)) {
        let message = format!("volumes cannot shrink, so these stay larger than storage.size: {names}");
        return Some(unapplied("VolumeCannotShrink", message));
    }
    let names = listed(growing().map(|it| it.0))?;
    let rest = match growing().any(|(_, claim, _)| claim.grown_at.is_some()) {
        true => "; a Pod is restarted if its file system does not follow within 3 minutes",
        false => "",
    };
    Some(Finding {
        is_moving: true,
        ..unapplied("VolumesGrowing", format!("waiting for these to grow: {names}{rest}"))
    })
}
