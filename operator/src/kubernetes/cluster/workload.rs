//! Keeps a cluster's Pods, claims and Services in existence. It deletes only a Pod that has ended or never began.

use std::collections::BTreeSet;
use std::fmt::Debug;

use anyhow::Context;
use ballast_control::{Moment, NodeId};
use ballast_crds::StorageCluster;
use ballast_plan::Slot;
use ballast_plan::rollout::is_template_suspect;
use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Board, Judgement, Turns, Work, recipes, set, spare_claims};
use crate::kubernetes::api::{CALLS_AT_ONCE, Refused, Taken, Trouble, call};
use crate::kubernetes::objects::{self, NODE_LABEL};
use crate::kubernetes::snapshot::{Life, Snapshot};
use crate::kubernetes::spread::{Spread, Waits};

#[derive(Debug, PartialEq)]
enum Chore {
    MakeService(Box<Service>),
    MakeClaimAndPod(Slot, Option<Spread>),
    /// A claim is not protected by a Pod that has no machine yet, so it may have been deleted under it.
    MakeClaim(Slot),
    RemovePod {
        name: String,
        uid: String,
        version: Option<String>,
    },
}

fn chores(cluster: &StorageCluster, snapshot: &Snapshot, slots: &[Slot], overdue: &BTreeSet<NodeId>) -> Vec<Chore> {
    let services =
        objects::services(cluster).into_iter().filter(|service| !snapshot.services.contains_key(&service.name_any()));
    let pods = slots.iter().filter_map(|slot| {
        let name = slot.name(&cluster.name_any());
        let is_overdue = overdue.contains(&slot.id);
        let Some(pod) = snapshot.pods.get(&name) else {
            return Some(Chore::MakeClaimAndPod(slot.clone(), (!is_overdue).then_some(snapshot.spread)));
        };
        // A Pod's rule cannot be changed. The version spares one that has found a machine meanwhile.
        let version = pod.held_back_at.clone().filter(|_| is_overdue);
        if pod.life == Life::Ended || version.is_some() {
            return Some(Chore::RemovePod { name, uid: pod.uid.clone(), version });
        }
        pod.machine.is_none().then(|| Chore::MakeClaim(slot.clone()))
    });
    services.map(|service| Chore::MakeService(service.into())).chain(pods).collect()
}

pub(super) async fn keep(work: &Work, board: &Board) {
    let (mut turns, mut trouble, mut waits) = (Turns::of(board), Trouble::default(), Waits::default());
    loop {
        let judgement = turns.next().await;
        let Some(cluster) = judgement.snapshot.staying_cluster() else { continue };
        let overdue = waits.overdue(&judgement.snapshot, Moment::now());
        let chores = chores(cluster, &judgement.snapshot, &judgement.slots, &overdue);
        turns.again = !chores.is_empty();
        let outcomes = futures::stream::iter(chores)
            .map(|chore| carry_out(work, cluster, &judgement, chore))
            .buffered(CALLS_AT_ONCE);
        let errors: Vec<_> = outcomes.filter_map(|outcome| std::future::ready(outcome.err())).collect().await;
        let lasting = errors.iter().find(|error| lasts(error));
        set(&board.obstacle, lasting.map(|error| format!("{error:#}")));
        trouble.check("make the cluster's objects", errors.into_iter().next().map_or(Ok(()), Err));
    }
}

pub(super) fn lasts(error: &anyhow::Error) -> bool {
    Refused::lasts(error) || error.is::<Taken>()
}

async fn carry_out(work: &Work, cluster: &StorageCluster, judgement: &Judgement, chore: Chore) -> anyhow::Result<()> {
    match chore {
        Chore::MakeService(service) => ensure(work, *service).await.map(drop),
        Chore::MakeClaim(slot) => ensure(work, objects::claim(cluster, &slot)).await.map(drop),
        Chore::MakeClaimAndPod(slot, rule) => {
            let mut claim = ensure(work, objects::claim(cluster, &slot)).await?;
            // In a pool, a place may come back under another id than the one that its claim was made for.
            let made_for = claim.labels().get(NODE_LABEL).and_then(|id| id.parse().ok()).map(NodeId);
            if judgement.emptied.as_ref().zip(made_for).is_some_and(|(emptied, id)| emptied.contains(&id)) {
                claim = spare_claims::reserve(&work.context.client, &claim).await?;
            }
            if claim.metadata.deletion_timestamp.is_none() {
                let rule = rule.and_then(|rule| rule.unless_bound(&claim));
                let installation = &work.context.installation;
                let is_spared = cluster.spec.paused
                    || !slot.has_pool(&cluster.spec)
                    || is_template_suspect(&judgement.standings, &slot.pool);
                let proven =
                    is_spared.then(|| recipes::proven_pod(&claim, cluster, &slot, installation, rule)).flatten();
                ensure(work, proven.unwrap_or_else(|| objects::pod(cluster, &slot, installation, rule))).await?;
            }
            Ok(())
        }
        Chore::RemovePod { name, uid, version } => {
            let only_that_pod =
                DeleteParams::default().preconditions(Preconditions { uid: Some(uid), resource_version: version });
            let pods = Api::<Pod>::namespaced(work.context.client.clone(), &work.namespace);
            call(pods.delete(&name, &only_that_pod)).await.map(drop).with_context(|| format!("replace Pod {name}"))
        }
    }
}

/// Creates the object unless it exists. Names can collide: `demo-eu-0` fits pool `eu` of `demo`, and cluster `demo-eu`.
pub(super) async fn ensure<K>(work: &Work, object: K) -> anyhow::Result<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned,
{
    let (api, name) = (Api::<K>::namespaced(work.context.client.clone(), &work.namespace), object.name_any());
    let describe = || format!("{} {name}", K::kind(&()));
    let Some(existing) = call(api.get_opt(&name)).await.with_context(describe)? else {
        let made = call(api.create(&PostParams::default(), &object)).await.with_context(describe)?;
        tracing::info!("made {}", describe());
        return Ok(made);
    };
    Taken::check(existing.meta(), &work.name).with_context(describe)?;
    Ok(existing)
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
            Chore::MakeClaimAndPod(slot(0), Some(Spread::Machines)),
            Chore::RemovePod { name: "demo-1".into(), uid: String::new(), version: None },
            Chore::MakeClaim(slot(2)),
        ];
        let all_but_the_last: Vec<_> = (0..6).map(slot).collect();
        assert_eq!(chores(cluster, &snapshot, &all_but_the_last, &BTreeSet::new()), expected);
    }

    #[test]
    fn only_an_overdue_pod_is_replaced_by_one_without_the_rule() {
        let mut snapshot = running(4);
        snapshot.pods.remove("demo-0");
        for (name, version) in [("demo-1", Some("7")), ("demo-2", None), ("demo-3", Some("8"))] {
            let pod = pod_mut(&mut snapshot, name);
            (pod.machine, pod.held_back_at) = (None, version.map(String::from));
        }
        let expected = [
            Chore::MakeClaimAndPod(slot(0), None),
            Chore::RemovePod { name: "demo-1".into(), uid: String::new(), version: Some("7".into()) },
            Chore::MakeClaim(slot(2)),
            Chore::MakeClaim(slot(3)),
        ];
        let (slots, overdue) = ([0, 1, 2, 3].map(slot), [0, 1, 2].map(NodeId).into());
        assert_eq!(chores(snapshot.cluster().unwrap(), &snapshot, &slots, &overdue), expected);
    }

    #[test]
    fn a_claim_is_used_only_if_its_label_names_the_cluster() {
        let own = objects::claim(running(1).cluster().unwrap(), &slot(0)).metadata;
        assert!(Taken::check(&own, "demo").is_ok() && Taken::check(&own, "demo-eu").is_err());
        for labels in [None, Some([("app".to_owned(), "demo".to_owned())].into())] {
            assert!(Taken::check(&kube::api::ObjectMeta { labels, ..own.clone() }, "demo").is_err());
        }
    }
}
