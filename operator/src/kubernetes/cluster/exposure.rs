//! Keeps one external Service for each node while the StorageCluster asks for them.

use std::collections::BTreeMap;

use anyhow::Context;
use ballast_crds::{Kind, StorageCluster};
use ballast_plan::listed;
use ballast_plan::status::{APPLIED, Finding};
use k8s_openapi::api::core::v1::Service;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, ResourceExt};

use super::{Board, Judgement, Turns, Work};
use crate::kubernetes::api::{MANAGER, Refused, Taken, Trouble, call};
use crate::kubernetes::external;
use crate::kubernetes::objects::TEMPLATE_LABEL;

pub(super) async fn keep(work: &Work, board: &Board) {
    let (mut turns, mut trouble) = (Turns::of(board), Trouble::default());
    loop {
        let judgement = turns.next().await;
        let Some(cluster) = judgement.snapshot.staying_cluster().filter(|_| !judgement.slots.is_empty()) else {
            continue;
        };
        let outcome = settle(work, cluster, &judgement).await;
        let refusal = outcome.as_ref().err().filter(|error| Refused::lasts(error) || error.is::<Taken>());
        let finding = match refusal {
            Some(error) => Some(Finding::new(APPLIED, false, "CannotCreate", format!("{error:#}"))),
            None => awaited(cluster, &judgement),
        };
        board.remark("exposure", finding.map(|it| (Kind::StorageCluster.named(&work.name), it)).into_iter().collect());
        turns.again = trouble.check("keep the external Services", outcome).is_none();
    }
}

fn awaited(cluster: &StorageCluster, judgement: &Judgement) -> Option<Finding> {
    cluster.spec.external.as_ref()?;
    let pods = judgement.slots.iter().map(|slot| slot.name(&cluster.name_any()));
    let awaited = listed(pods.filter(|pod| judgement.snapshot.external_endpoint(pod).is_none()))?;
    Some(Finding::new(APPLIED, false, "WaitingForNodes", format!("these have no external address yet: {awaited}")))
}

async fn settle(work: &Work, cluster: &StorageCluster, judgement: &Judgement) -> anyhow::Result<()> {
    let api = Api::<Service>::namespaced(work.context.client.clone(), &work.namespace);
    let services = cluster
        .spec
        .external
        .iter()
        .flat_map(|external| judgement.slots.iter().map(|slot| external::service(cluster, external, slot)));
    let wanted: BTreeMap<_, _> = services.map(|service| (service.name_any(), service)).collect();
    let seen = &judgement.snapshot.services;
    for (name, _) in seen.iter().filter(|&(name, service)| service.template.is_some() && !wanted.contains_key(name)) {
        call(api.delete(name, &DeleteParams::default())).await.with_context(|| format!("Service {name}"))?;
    }
    for (name, service) in wanted {
        if seen.get(&name).and_then(|seen| seen.template.as_ref()) != service.labels().get(TEMPLATE_LABEL) {
            let describe = || format!("Service {name}");
            let stored = call(api.get_metadata_opt(&name)).await.with_context(describe)?;
            stored.map_or(Ok(()), |stored| Taken::check(&stored.metadata, &work.name)).with_context(describe)?;
            // An apply leaves the ports and annotations that Kubernetes and its load balancers have added.
            let params = PatchParams::apply(MANAGER).force();
            call(api.patch(&name, &params, &Patch::Apply(service))).await.with_context(describe)?;
        }
    }
    Ok(())
}
