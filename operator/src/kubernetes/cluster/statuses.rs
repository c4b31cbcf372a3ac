//! Writes each resource's status when it has changed, and the events that go with the change.

use std::collections::BTreeMap;
use std::time::Duration;

use ballast_crds::{Resource, ResourceStatus};
use ballast_plan::{Event, ResourceReport};
use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::sleep;

use super::finalizers::lacks_finalizer;
use super::{Board, Turns, Work, api_resource, reference, uid};
use crate::kubernetes::api::{CALLS_AT_ONCE, MANAGER, Trouble, call};
use crate::kubernetes::events::Notice;
use crate::kubernetes::objects::image;

/// How long a verdict must stand to be written, so that a quick failover costs no write for each resource.
const SETTLE: Duration = Duration::from_millis(300);

/// A status that was stored over this resourceVersion. It counts until the watch shows a later version.
struct Written {
    over: Option<String>,
    status: ResourceStatus,
}

pub(super) async fn keep(work: &Work, board: &Board) {
    let (mut turns, mut trouble) = (Turns::of(board), Trouble::default());
    let mut written = BTreeMap::<String, Written>::new();
    loop {
        let first = turns.next().await;
        sleep(SETTLE).await;
        let judgement = turns.judgements.borrow_and_update().clone().unwrap_or_else(|| first.clone());
        let (mut earlier, mut due) = (std::mem::take(&mut written), Vec::new());
        for resource in &judgement.snapshot.resources {
            // Whoever has seen a Topic Ready can count on its deletion to erase it.
            let is_early = lacks_finalizer(resource) && judgement.snapshot.staying_cluster().is_some();
            let Some(report) = judgement.reports.get(&resource.key()).filter(|_| !is_early) else { continue };
            let unseen = earlier.remove(uid(resource)).filter(|it| it.over == resource.metadata().resource_version);
            let old = unseen.as_ref().map(|it| &it.status).or(resource.status());
            let mut new = report.to_status(old, Timestamp::now());
            if let Resource::StorageCluster(cluster) = &**resource {
                let installation = &work.context.installation;
                let has_rolled = judgement.standings.iter().all(|it| it.is_caught_up && !it.runner.is_outdated);
                let image =
                    (has_rolled && !judgement.standings.is_empty()).then(|| image(cluster, installation).into());
                new.image = image.or_else(|| old?.image.clone());
                new.endpoint = Some(format!("{}.{}.{}", work.name, work.namespace, installation.service_domain));
            }
            if first.reports.get(&report.key).is_none_or(|first| !verdicts(first).eq(verdicts(report))) {
                turns.judgements.mark_changed();
            } else if Some(&new) != old {
                due.push(write(work, resource, new, ballast_plan::events(old, report)));
            }
            written.extend(unseen.map(|unseen| (uid(resource).to_owned(), unseen)));
        }
        let mut outcome = Ok(());
        for result in futures::stream::iter(due).buffered(CALLS_AT_ONCE).collect::<Vec<_>>().await {
            outcome = outcome.and(result.map(|stored| written.extend([stored])));
        }
        turns.again = trouble.check("write a status", outcome).is_none();
    }
}

/// Leaves out reasons and messages, which may keep changing for as long as the trouble lasts.
fn verdicts(report: &ResourceReport) -> impl Iterator<Item = bool> {
    report.conditions.iter().map(|finding| finding.status)
}

async fn write(
    work: &Work,
    resource: &Resource,
    status: ResourceStatus,
    events: Vec<Event>,
) -> anyhow::Result<(String, Written)> {
    let (key, api) = (resource.key(), api_resource(resource.kind()));
    // The uid keeps the status off a new resource of the same name.
    let metadata = json!({"name": key.name, "uid": uid(resource)});
    let patch =
        Patch::Apply(json!({"apiVersion": api.api_version, "kind": api.kind, "metadata": metadata, "status": status}));
    call(work.api(key.kind).patch_status(&key.name, &PatchParams::apply(MANAGER).force(), &patch)).await?;
    for event in events {
        work.context
            .events
            .publish(reference(resource), Notice { warning: event.warning, reason: event.reason, note: event.message });
    }
    Ok((uid(resource).to_owned(), Written { over: resource.metadata().resource_version.clone(), status }))
}
