//! Deletes the Pod of a node that is neither declared nor in the catalog, and then its claim if that holds nothing.
//!
//! The Pod goes first. One that ran on a deleted claim could be declared again, and would lose its data at its next start.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use ballast_control::NodeId;
use ballast_crds::StorageCluster;
use ballast_plan::Slot;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::api::{DeleteParams, Preconditions};
use kube::{Api, ResourceExt};

use super::{Board, Turns, Work};
use crate::kubernetes::api::{Trouble, call};
use crate::kubernetes::objects::{self, CLUSTER_LABEL, NODE_LABEL};
use crate::kubernetes::snapshot::{Life, Snapshot};

#[derive(Debug, PartialEq)]
enum Chore {
    RemovePod { name: String, uid: String },
    RemoveClaim(Slot),
}

/// The nodes whose Pods this operator has seen outlive them.
#[derive(Default)]
struct Retired(BTreeMap<NodeId, Slot>);

impl Retired {
    fn chores(&mut self, snapshot: &Snapshot, slots: &[Slot], emptied: &BTreeSet<NodeId>) -> Vec<Chore> {
        // There is none only until the catalog is open.
        if slots.is_empty() {
            return Vec::new();
        }
        let places: BTreeSet<_> = slots.iter().map(|slot| (&slot.pool, slot.ordinal)).collect();
        let is_wanted = |slot: &Slot| places.contains(&(&slot.pool, slot.ordinal));
        let surplus: Vec<_> = snapshot.pods.iter().filter(|(_, pod)| !is_wanted(&pod.slot)).collect();
        self.0.retain(|_, slot| !is_wanted(slot));
        self.0.extend(surplus.iter().map(|(_, pod)| (pod.slot.id, pod.slot.clone())));
        let running = surplus.iter().filter(|(_, pod)| pod.life != Life::Terminating);
        let pods = running.map(|&(name, pod)| Chore::RemovePod { name: name.clone(), uid: pod.uid.clone() });
        let has_pod = |id| surplus.iter().any(|(_, pod)| pod.slot.id == id);
        let claims = self.0.values().filter(|slot| emptied.contains(&slot.id) && !has_pod(slot.id));
        pods.chain(claims.cloned().map(Chore::RemoveClaim)).collect()
    }
}

pub(super) async fn keep(work: &Work, board: &Board) {
    let (mut turns, mut trouble, mut retired) = (Turns::of(board), Trouble::default(), Retired::default());
    loop {
        let judgement = turns.next().await;
        let Some(cluster) = judgement.snapshot.staying_cluster() else { continue };
        // Each rests on the latest judgement, since the node may be declared again at any moment.
        for chore in retired.chores(&judgement.snapshot, &judgement.slots, &judgement.emptied) {
            turns.again = true;
            if turns.judgements.has_changed().unwrap_or(true) {
                break;
            }
            let outcome = match &chore {
                Chore::RemovePod { name, uid } => remove_pod(work, name, uid).await,
                Chore::RemoveClaim(slot) => remove_claim(work, cluster, slot).await,
            };
            if let (Some(()), Chore::RemoveClaim(slot)) = (trouble.check("remove a node", outcome), chore) {
                retired.0.remove(&slot.id);
            }
        }
    }
}

fn only(uid: Option<String>) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid, resource_version: None })
}

async fn remove_pod(work: &Work, name: &str, uid: &str) -> anyhow::Result<()> {
    let pods = Api::<Pod>::namespaced(work.context.client.clone(), &work.namespace);
    call(pods.delete(name, &only(Some(uid.to_owned())))).await.with_context(|| format!("Pod {name}"))?;
    tracing::info!("deleted Pod {name}");
    Ok(())
}

async fn remove_claim(work: &Work, cluster: &StorageCluster, slot: &Slot) -> anyhow::Result<()> {
    let claims = Api::<PersistentVolumeClaim>::namespaced(work.context.client.clone(), &work.namespace);
    let own = objects::claim(cluster, slot);
    let (name, describe) = (own.name_any(), || format!("claim {}", own.name_any()));
    let is_own = |claim: &PersistentVolumeClaim| {
        [CLUSTER_LABEL, NODE_LABEL].into_iter().all(|label| claim.labels().get(label) == own.labels().get(label))
    };
    if let Some(claim) = call(claims.get_opt(&name)).await.with_context(describe)?.filter(is_own) {
        call(claims.delete(&name, &only(claim.uid()))).await.with_context(describe)?;
        tracing::info!("deleted {}", describe());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::fixtures::{pod_mut, running, slot};

    #[test]
    fn a_claim_goes_after_its_pod_and_only_if_its_node_was_empty_and_is_not_wanted_again() {
        let (mut snapshot, mut retired, emptied) = (running(4), Retired::default(), [1, 3].map(NodeId).into());
        assert_eq!(retired.chores(&snapshot, &[], &emptied), []);

        pod_mut(&mut snapshot, "demo-3").life = Life::Terminating;
        let pods = ["demo-1", "demo-2"].map(|name| Chore::RemovePod { name: name.into(), uid: String::new() });
        assert_eq!(retired.chores(&snapshot, &[slot(0)], &emptied), pods);

        let claims = [1, 3].map(|id| Chore::RemoveClaim(slot(id)));
        assert_eq!(retired.chores(&running(1), &[slot(0)], &emptied), claims);
        assert_eq!(retired.chores(&running(1), &[slot(0), slot(1)], &emptied), claims[1..]);
    }
}
