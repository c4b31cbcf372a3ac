//! Deletes an emptied node's claim so that it cannot hit one that is in use again, however stale this operator's caches
//! are and however late the request lands.
//!
//! [`remove`] reads the claim, then everything that says it is spare, and deletes only the version that it read. An
//! operator that wants the node again calls [`reserve`], which changes that version, before it makes the Pod.

use anyhow::Context;
use ballast_control::catalog::{Page, PageId};
use ballast_control::ids;
use ballast_crds::StorageCluster;
use ballast_plan::Slot;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::conductor::PageStore;
use crate::kubernetes::api::call;
use crate::kubernetes::objects::{self, CLUSTER_LABEL, NODE_LABEL};
use crate::kubernetes::pages::KubernetesPages;

const RESERVATION: &str = "ballast.dev/reservation";

pub(super) async fn remove(client: &Client, cluster: &StorageCluster, slot: &Slot) -> anyhow::Result<()> {
    let (own, namespace) = (objects::claim(cluster, slot), cluster.namespace().unwrap_or_default());
    let (claims, name) = (Api::<PersistentVolumeClaim>::namespaced(client.clone(), &namespace), own.name_any());
    let describe = || format!("claim {name}");
    let is_own = |claim: &PersistentVolumeClaim| {
        [CLUSTER_LABEL, NODE_LABEL].into_iter().all(|label| claim.labels().get(label) == own.labels().get(label))
    };
    if let Some(claim) = call(claims.get_opt(&name)).await.with_context(describe)?.filter(is_own)
        && is_spare(client, &namespace, cluster.name_any(), slot).await.with_context(describe)?
    {
        let as_read = Preconditions { uid: claim.uid(), resource_version: claim.resource_version() };
        call(claims.delete(&name, &DeleteParams::default().preconditions(as_read))).await.with_context(describe)?;
        tracing::info!("deleted {}", describe());
    }
    Ok(())
}

/// Asks in the order in which a node comes back: it is declared, gets a Pod, and joins the catalog.
async fn is_spare(client: &Client, namespace: &str, cluster: String, slot: &Slot) -> anyhow::Result<bool> {
    let declared = call(Api::<StorageCluster>::namespaced(client.clone(), namespace).get(&cluster)).await?;
    let pod = call(Api::<Pod>::namespaced(client.clone(), namespace).get_opt(&slot.name(&cluster))).await?;
    let root = KubernetesPages::new(client.clone(), namespace, cluster).read(PageId::Root).await?;
    let root = root.map(|(_, bytes)| Page::decode(&bytes)).transpose()?;
    Ok(!slot.is_declared(&declared.spec) && pod.is_none() && root.is_some_and(|root| root.emptied.contains(&slot.id)))
}

/// Returns the claim as it is then. It may already be going.
pub(super) async fn reserve(client: &Client, claim: &PersistentVolumeClaim) -> anyhow::Result<PersistentVolumeClaim> {
    let (namespace, name) = (claim.namespace().unwrap_or_default(), claim.name_any());
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &namespace);
    let patch = Patch::Merge(json!({"metadata": {"annotations": {RESERVATION: format!("{:016x}", ids::random())}}}));
    call(claims.patch(&name, &PatchParams::default(), &patch)).await.with_context(|| format!("reserve claim {name}"))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use k8s_openapi::ByteString;
    use kube::client::Body;
    use parking_lot::Mutex;
    use serde_json::Value;

    use super::*;
    use crate::kubernetes::fixtures::{cluster, slot};

    /// The deletions that an API server gets from an operator who believes that node 3 has been emptied.
    async fn deletions(nodes: u32, has_pod: bool, is_emptied: bool) -> Vec<Value> {
        let (believed, deletions) = (cluster(json!({"nodes": 3})), Arc::new(Mutex::new(Vec::new())));
        let mut claim = objects::claim(&believed, &slot(3));
        (claim.metadata.uid, claim.metadata.resource_version) = (Some("u".into()), Some("7".into()));
        let root = Page { emptied: is_emptied.then_some(slot(3).id).into_iter().collect(), ..Page::default() };
        let page = json!({"metadata": {"resourceVersion": "1"}, "binaryData": {"page": ByteString(root.encode())}});
        let mut objects = vec![
            ("/data-demo-3".to_owned(), json!(claim)),
            ("/storageclusters/demo".to_owned(), json!(cluster(json!({"nodes": nodes})))),
            (format!("/demo-catalog-{}", PageId::Root), page),
        ];
        objects.extend(has_pod.then(|| ("/pods/demo-3".to_owned(), json!(Pod::default()))));
        let heard = deletions.clone();
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let found = objects.iter().find(|(path, _)| request.uri().path().ends_with(path));
            let missing = (404, json!({"status": "Failure", "reason": "NotFound", "code": 404}));
            let ((code, answer), heard) = (found.map_or(missing, |(_, it)| (200_u16, it.clone())), heard.clone());
            async move {
                if request.method() == http::Method::DELETE {
                    let body = request.into_body().collect_bytes().await.unwrap();
                    heard.lock().push(serde_json::from_slice(&body).unwrap());
                }
                http::Response::builder().status(code).body(Body::from(answer.to_string().into_bytes()))
            }
        });
        remove(&Client::new(server, "shop"), &believed, &slot(3)).await.unwrap();
        deletions.lock().clone()
    }

    #[tokio::test]
    async fn a_claim_is_deleted_as_it_was_read_and_not_at_any_step_of_its_nodes_return() {
        assert_eq!(deletions(3, false, true).await, [json!({"preconditions": {"uid": "u", "resourceVersion": "7"}})]);
        for (nodes, has_pod, is_emptied) in [(4, false, true), (3, true, true), (3, false, false)] {
            assert!(deletions(nodes, has_pod, is_emptied).await.is_empty(), "{nodes} {has_pod} {is_emptied}");
        }
    }
}
