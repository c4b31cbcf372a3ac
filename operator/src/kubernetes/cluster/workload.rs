//! Keeps a cluster's Pods, claims and Services in existence. It deletes nothing but a Pod that has ended.

use std::fmt::Debug;

use anyhow::Context;
use ballast_crds::StorageCluster;
use ballast_plan::Slot;
use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::{DeleteParams, ObjectMeta, PostParams, Preconditions};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Board, Turns, Work, set};
use crate::kubernetes::api::{CALLS_AT_ONCE, Refused, Trouble, call};
use crate::kubernetes::objects::{self, CLUSTER_LABEL};
use crate::kubernetes::snapshot::{Life, Snapshot};

#[derive(Debug, PartialEq)]
enum Chore {
    MakeService(Box<Service>),
    MakeClaimAndPod(Slot),
    /// A claim is not protected by a Pod that has no machine yet, so it may have been deleted under it.
    MakeClaim(Slot),
    RemovePod {
        name: String,
        uid: String,
    },
}

fn chores(cluster: &StorageCluster, snapshot: &Snapshot, slots: &[Slot]) -> Vec<Chore> {
    let services =
        objects::services(cluster).into_iter().filter(|service| !snapshot.services.contains(&service.name_any()));
    let pods = slots.iter().filter_map(|slot| {
        let name = slot.name(&cluster.name_any());
        match snapshot.pods.get(&name) {
            None => Some(Chore::MakeClaimAndPod(slot.clone())),
            Some(pod) if pod.life == Life::Ended => Some(Chore::RemovePod { name, uid: pod.uid.clone() }),
            Some(pod) => pod.machine.is_none().then(|| Chore::MakeClaim(slot.clone())),
        }
    });
    services.map(|service| Chore::MakeService(service.into())).chain(pods).collect()
}

/// An object of the wanted name is somebody else's.
#[derive(Debug, thiserror::Error)]
#[error("it exists, and has no label {CLUSTER_LABEL} that names this cluster")]
struct Taken;

pub(super) async fn keep(work: &Work, board: &Board) {
    let (mut turns, mut trouble) = (Turns::of(board), Trouble::default());
    loop {
        let judgement = turns.next().await;
        let Some(cluster) = judgement.snapshot.staying_cluster() else { continue };
        let chores = chores(cluster, &judgement.snapshot, &judgement.slots);
        turns.again = !chores.is_empty();
        let outcomes =
            futures::stream::iter(chores).map(|chore| carry_out(work, cluster, chore)).buffered(CALLS_AT_ONCE);
        let errors: Vec<_> = outcomes.filter_map(|outcome| std::future::ready(outcome.err())).collect().await;
        let lasting = errors.iter().find(|error| Refused::lasts(error) || error.is::<Taken>());
        set(&board.obstacle, lasting.map(|error| format!("{error:#}")));
        trouble.check("make the cluster's objects", errors.into_iter().next().map_or(Ok(()), Err));
    }
}

async fn carry_out(work: &Work, cluster: &StorageCluster, chore: Chore) -> anyhow::Result<()> {
    match chore {
        Chore::MakeService(service) => ensure(work, *service).await.map(drop),
        Chore::MakeClaim(slot) => ensure(work, objects::claim(cluster, &slot)).await.map(drop),
        Chore::MakeClaimAndPod(slot) => {
            let claim = ensure(work, objects::claim(cluster, &slot)).await?;
            if claim.deletion_timestamp.is_none() {
                ensure(work, objects::pod(cluster, &slot, &work.context.installation)).await?;
            }
            Ok(())
        }
        Chore::RemovePod { name, uid } => {
            let only_that_pod =
                DeleteParams::default().preconditions(Preconditions { uid: Some(uid), resource_version: None });
            let pods = Api::<Pod>::namespaced(work.context.client.clone(), &work.namespace);
            call(pods.delete(&name, &only_that_pod)).await.map(drop).with_context(|| format!("Pod {name} has ended"))
        }
    }
}

/// Creates the object unless it exists. Names can collide: `demo-eu-0` fits pool `eu` of `demo`, and cluster `demo-eu`.
async fn ensure<K>(work: &Work, object: K) -> anyhow::Result<ObjectMeta>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned,
{
    let (api, name) = (Api::<K>::namespaced(work.context.client.clone(), &work.namespace), object.name_any());
    let describe = || format!("{} {name}", K::kind(&()));
    let Some(existing) = call(api.get_metadata_opt(&name)).await.with_context(describe)? else {
        let made = call(api.create(&PostParams::default(), &object)).await.with_context(describe)?;
        tracing::info!("made {}", describe());
        return Ok(made.meta().clone());
    };
    if belongs_to(&existing.metadata, &work.name) { Ok(existing.metadata) } else { Err(Taken).with_context(describe) }
}

/// A name proves nothing: a StatefulSet `demo` leaves claims named `data-demo-0` behind, with its own data on them.
fn belongs_to(object: &ObjectMeta, cluster: &str) -> bool {
    object.labels.as_ref().and_then(|labels| labels.get(CLUSTER_LABEL)).is_some_and(|label| label == cluster)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::fixtures::{pod_mut, running, slot};

    #[test]
    fn only_what_is_missing_or_has_ended_is_touched() {
        let mut snapshot = running(7);
        snapshot.pods.remove("demo-0");
        pod_mut(&mut snapshot, "demo-1").life = Life::Ended;
        pod_mut(&mut snapshot, "demo-2").machine = None;
        pod_mut(&mut snapshot, "demo-3").life = Life::Terminating;
        pod_mut(&mut snapshot, "demo-4").life = Life::NotReady;
        pod_mut(&mut snapshot, "demo-5").template = "older".into();
        snapshot.services.remove("demo");
        let cluster = snapshot.cluster().unwrap();
        let [service, _] = objects::services(cluster);
        let expected = [
            Chore::MakeService(service.into()),
            Chore::MakeClaimAndPod(slot(0)),
            Chore::RemovePod { name: "demo-1".into(), uid: String::new() },
            Chore::MakeClaim(slot(2)),
        ];
        let all_but_the_last: Vec<_> = (0..6).map(slot).collect();
        assert_eq!(chores(cluster, &snapshot, &all_but_the_last), expected);
    }

    #[test]
    fn a_claim_is_used_only_if_its_label_names_the_cluster() {
        let own = objects::claim(running(1).cluster().unwrap(), &slot(0)).metadata;
        assert!(belongs_to(&own, "demo") && !belongs_to(&own, "demo-eu"));
        for labels in [None, Some([("app".to_owned(), "demo".to_owned())].into())] {
            assert!(!belongs_to(&ObjectMeta { labels, ..own.clone() }, "demo"));
        }
    }
}
