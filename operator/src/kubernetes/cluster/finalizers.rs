//! Holds a deleted Topic or Collection until its data has a tombstone, unless something larger is being deleted.

use std::collections::BTreeSet;

use ballast_crds::{Kind, Resource};
use ballast_plan::MirrorStep;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams};
use serde_json::json;

use super::{Board, Turns, Work, api_resource, reference, uid};
use crate::kubernetes::api::{CALLS_AT_ONCE, MANAGER, Trouble, call};
use crate::kubernetes::events::Notice;

pub(super) const FINALIZER: &str = "ballast.dev/data";

fn is_held(metadata: &ObjectMeta) -> bool {
    metadata.finalizers.iter().flatten().any(|finalizer| finalizer == FINALIZER)
}

fn has_data(resource: &Resource) -> bool {
    matches!(resource.kind(), Kind::Topic | Kind::Collection)
}

/// Deleting it now would not reach its data.
pub(super) fn lacks_finalizer(resource: &Resource) -> bool {
    has_data(resource) && !is_held(resource.metadata())
}

/// It is deleted, and only another's finalizer keeps it. Declaring it would make its data again.
pub(super) fn is_released(resource: &Resource) -> bool {
    lacks_finalizer(resource) && resource.metadata().deletion_timestamp.is_some()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Hold,
    /// Ask the API server whether this deletion is meant for the data.
    Confirm,
    Release,
}

/// How far the erasure of a resource's data has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Erasure {
    NotOrdered,
    Ordered,
    Stored,
}

fn step(resource: &Resource, cluster_stays: bool, erasure: Erasure) -> Option<Step> {
    let is_deleted = resource.metadata().deletion_timestamp.is_some();
    match (is_held(resource.metadata()), is_deleted) {
        (false, false) => (has_data(resource) && cluster_stays).then_some(Step::Hold),
        (false, true) => None,
        // With no cluster there is nothing to wait for, and an operator that is uninstalled next leaves nothing stuck.
        (true, false) => (!cluster_stays).then_some(Step::Release),
        (true, true) if erasure == Erasure::Stored => Some(Step::Release),
        // Also once ordered: a namespace may begin to go while an erasure is stuck.
        (true, true) => Some(Step::Confirm),
    }
}

pub(super) async fn keep(work: &Work, board: &Board) {
    let (mut turns, mut trouble) = (Turns::of(board), Trouble::default());
    loop {
        let judgement = turns.next().await;
        let (resources, cluster_stays) =
            (&judgement.snapshot.resources, judgement.snapshot.staying_cluster().is_some());
        board.doomed.send_if_modified(|doomed| {
            *doomed = resources.iter().filter_map(|resource| doomed.take(uid(resource))).collect();
            false
        });
        let leaving = judgement.mirrors.iter().filter_map(|step| match step {
            MirrorStep::Remove(mirror) => Some(uid(mirror)),
            _ => None,
        });
        let (leaving, mut due) = (BTreeSet::from_iter(leaving), Vec::new());
        for resource in resources.iter().filter(|resource| !leaving.contains(uid(resource))) {
            let erasure = match judgement.reports.get(&resource.key()) {
                Some(report) if report.erased => Erasure::Stored,
                _ if board.doomed.borrow().contains(uid(resource)) => Erasure::Ordered,
                _ => Erasure::NotOrdered,
            };
            due.extend(step(resource, cluster_stays, erasure).map(|step| take(work, board, resource, step, erasure)));
        }
        turns.again = !due.is_empty();
        let outcomes: Vec<_> = futures::stream::iter(due).buffered(CALLS_AT_ONCE).collect().await;
        trouble.check("update a finalizer", outcomes.into_iter().collect::<anyhow::Result<()>>());
    }
}

async fn take(work: &Work, board: &Board, resource: &Resource, step: Step, erasure: Erasure) -> anyhow::Result<()> {
    if step != Step::Confirm {
        return set_finalizer(work, resource, step == Step::Hold).await.map(drop);
    }
    // The watch may be far behind, and a new resource of this name may own the data by now.
    let current = call(work.api(resource.kind()).get_metadata_opt(&resource.key().name)).await?;
    if current.is_none_or(|current| current.metadata.uid != resource.metadata().uid || !is_held(&current.metadata)) {
        return Ok(());
    }
    let Some(cause) = larger_deletion(work, resource).await? else {
        board.doomed.send_if_modified(|doomed| doomed.insert(uid(resource).to_owned()));
        return Ok(());
    };
    set_finalizer(work, resource, false).await?;
    if erasure == Erasure::NotOrdered {
        let note = format!("its data was not erased, because its {cause} was being deleted or was gone");
        work.context.events.publish(reference(resource), Notice::normal("DataKept", note));
    }
    Ok(())
}

/// Reads afresh, since the watch of one kind says nothing about how current that of another is.
async fn larger_deletion(work: &Work, resource: &Resource) -> anyhow::Result<Option<&'static str>> {
    // Without a StorageCluster, `work.name` is just the text of a spec, and not fit for a URL.
    let Some(known) = work.snapshots.borrow().cluster().map(|cluster| cluster.metadata.uid.clone()) else {
        return Ok(Some("StorageCluster"));
    };
    let (client, api) = (&work.context.client, api_resource(resource.kind()));
    let (namespaces, definitions) =
        (Api::<Namespace>::all(client.clone()), Api::<CustomResourceDefinition>::all(client.clone()));
    let (clusters, definition) = (work.api(Kind::StorageCluster), format!("{}.{}", api.plural, api.group));
    let (cluster, namespace, definition) = tokio::try_join!(
        call(clusters.get_metadata_opt(&work.name)),
        call(namespaces.get_metadata_opt(&work.namespace)),
        call(definitions.get_metadata_opt(&definition)),
    )?;
    // A StorageCluster that was deleted and applied again at once is a deletion of the cluster too.
    let cluster = cluster.map(|it| it.metadata).filter(|it| it.uid == known && predates_deletion(it, resource));
    let parents = [
        ("namespace", namespace.map(|it| it.metadata)),
        ("CustomResourceDefinition", definition.map(|it| it.metadata)),
        ("StorageCluster", cluster),
    ];
    let is_going = |parent: &Option<ObjectMeta>| parent.as_ref().is_none_or(|it| it.deletion_timestamp.is_some());
    Ok(parents.into_iter().find(|(_, parent)| is_going(parent)).map(|(name, _)| name))
}

/// If not, the resource went with an earlier StorageCluster, which no operator need have seen go.
/// Both times are the API server's, in whole seconds, and a tie keeps the data.
fn predates_deletion(cluster: &ObjectMeta, resource: &Resource) -> bool {
    let times = cluster.creation_timestamp.as_ref().zip(resource.metadata().deletion_timestamp.as_ref());
    times.is_some_and(|(created, deleted)| created < deleted)
}

/// Fails if the resource has changed, so that nobody else's finalizer is lost.
pub(super) async fn set_finalizer(work: &Work, resource: &Resource, held: bool) -> anyhow::Result<ObjectMeta> {
    let metadata = resource.metadata();
    let others = metadata.finalizers.iter().flatten().map(String::as_str).filter(|&finalizer| finalizer != FINALIZER);
    let finalizers: Vec<_> = others.chain(held.then_some(FINALIZER)).collect();
    let patch =
        Patch::Merge(json!({"metadata": {"resourceVersion": metadata.resource_version, "finalizers": finalizers}}));
    let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
    Ok(call(work.api(resource.kind()).patch_metadata(&resource.key().name, &params, &patch)).await?.metadata)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::fixtures::{running, topic};

    #[test]
    fn a_finalizer_is_held_only_while_it_can_lead_to_an_erasure() {
        let cases = [
            ("", Erasure::NotOrdered, Some(Step::Hold)),
            ("orphan", Erasure::NotOrdered, None),
            ("held", Erasure::NotOrdered, None),
            ("held orphan", Erasure::NotOrdered, Some(Step::Release)),
            ("deleted", Erasure::NotOrdered, None),
            ("held deleted", Erasure::NotOrdered, Some(Step::Confirm)),
            ("held deleted orphan", Erasure::NotOrdered, Some(Step::Confirm)),
            ("held deleted", Erasure::Ordered, Some(Step::Confirm)),
            ("held deleted", Erasure::Stored, Some(Step::Release)),
        ];
        for (state, erasure, expected) in cases {
            let topic = topic(json!({
                "name": "orders",
                "finalizers": [if state.contains("held") { FINALIZER } else { "example.com/other" }],
                "deletionTimestamp": state.contains("deleted").then_some("2027-01-01T00:00:00Z"),
            }));
            assert_eq!(step(&topic, !state.contains("orphan"), erasure), expected, "{state}, {erasure:?}");
        }
        assert_eq!(step(&running(1).resources[0], true, Erasure::NotOrdered), None);
    }

    #[test]
    fn a_deletion_from_before_the_cluster_was_applied_again_does_not_erase() {
        let topic = topic(json!({"name": "orders", "deletionTimestamp": "2027-01-01T00:00:05Z"}));
        for (second, erases) in [(4, true), (5, false), (6, false)] {
            let cluster = json!({"creationTimestamp": format!("2027-01-01T00:00:0{second}Z")});
            assert_eq!(predates_deletion(&serde_json::from_value(cluster).unwrap(), &topic), erases, "{second}");
        }
    }
}
