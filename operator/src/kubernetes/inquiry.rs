//! `ballast status` and `ballast plan` for Kubernetes. They ask the active operator through the API server's proxy,
//! since lag, leaders and sizes change too fast to be kept in any object.

use std::path::PathBuf;

use anyhow::{Context, anyhow, bail, ensure};
use ballast_crds::StorageCluster;
use ballast_plan::Status;
use ballast_plan::forecast::Forecast;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::Request;
use kube::{Api, Client, ResourceExt};

use super::api::{call, call_within, connect};
use super::http::{HTTP_PORT, MAX_BODY_BYTES};
use super::lease::{LEASE_NAME, holder};
use super::mirror::Key;
use crate::manifest;
use crate::preview::FORECAST_LIMIT;

const PATH: &str = "/status/";

/// The cluster that `path` is about. A GET gives its status, and a POST of resources a forecast.
pub(super) fn cluster_at(path: &str) -> Option<Key> {
    let (namespace, cluster) = path.strip_prefix(PATH)?.split_once('/')?;
    Some((namespace.to_owned(), cluster.to_owned()))
}

pub async fn status(namespace: Option<String>, cluster: Option<String>) -> anyhow::Result<Status> {
    let Desk { client, url, silence, cluster, .. } = Desk::find(namespace, cluster).await?;
    call(client.request(Request::new(url).get(&cluster, &GetParams::default())?)).await.context(silence)
}

/// What applying manifests would move. They name the cluster, and may name its namespace.
pub async fn plan(namespace: Option<String>, files: &[PathBuf]) -> anyhow::Result<Forecast> {
    let resources: Vec<_> = manifest::read_all(files)?.into_iter().flat_map(|manifest| manifest.resources).collect();
    let mut named = resources.iter().filter_map(|resource| resource.metadata().namespace.clone());
    let namespace = namespace.or_else(|| named.next());
    ensure!(named.all(|other| Some(other) == namespace), "the manifests must be for one namespace, the one given");
    let body = serde_json::to_vec(&resources)?;
    ensure!(body.len() as u64 <= MAX_BODY_BYTES, "the manifests are larger than {} MiB", MAX_BODY_BYTES >> 20);
    let cluster = resources.first().map(|resource| resource.cluster().to_owned());
    let Desk { client, url, silence, cluster, .. } = Desk::find(namespace, cluster).await?;
    let request = Request::new(format!("{url}/{cluster}")).create(&PostParams::default(), body)?;
    let answer: Result<Forecast, String> =
        call_within(2 * FORECAST_LIMIT, client.request(request)).await.context(silence)?;
    answer.map_err(|refusal| anyhow!(refusal))
}

/// Sets or removes an annotation of a StorageCluster.
pub async fn annotate(
    namespace: Option<String>,
    cluster: Option<String>,
    key: &str,
    value: Option<String>,
) -> anyhow::Result<()> {
    let Desk { client, namespace, cluster, .. } = Desk::find(namespace, cluster).await?;
    let patch = Patch::Merge(serde_json::json!({"metadata": {"annotations": {key: value}}}));
    let clusters = Api::<StorageCluster>::namespaced(client, &namespace);
    let patched = call(clusters.patch_metadata(&cluster, &PatchParams::default(), &patch)).await;
    patched.map(drop).with_context(|| format!("cannot annotate StorageCluster {cluster}"))
}

/// Where to ask about a cluster.
struct Desk {
    client: Client,
    /// Up to the cluster's name.
    url: String,
    namespace: String,
    cluster: String,
    /// What to say if no answer comes.
    silence: String,
}

impl Desk {
    /// The namespace defaults to the kubeconfig's, and the cluster to the only one in it.
    async fn find(namespace: Option<String>, cluster: Option<String>) -> anyhow::Result<Self> {
        let client = connect().await?;
        let namespace = namespace.unwrap_or_else(|| client.default_namespace().to_owned());
        let is_label =
            |name: &str| !name.is_empty() && name.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        ensure!(is_label(&namespace), "{namespace:?} is not the name of a namespace");
        let clusters = Api::<StorageCluster>::namespaced(client.clone(), &namespace);
        let clusters = call(clusters.list_metadata(&ListParams::default())).await;
        let clusters = clusters.with_context(|| format!("cannot list the StorageClusters of namespace {namespace}"))?;
        let cluster = choose(&clusters.iter().map(ResourceExt::name_any).collect::<Vec<_>>(), cluster, &namespace)?;
        let (home, pod) = active_operator(&client).await?;
        Ok(Self {
            client,
            url: format!("/api/v1/namespaces/{home}/pods/{pod}:{HTTP_PORT}/proxy{PATH}{namespace}"),
            silence: format!("the operator {home}/{pod} said nothing of {cluster}; it may be down or taking over"),
            namespace,
            cluster,
        })
    }
}

fn choose(names: &[String], wanted: Option<String>, namespace: &str) -> anyhow::Result<String> {
    match (wanted, names) {
        (Some(wanted), _) if names.contains(&wanted) => Ok(wanted),
        (None, [only]) => Ok(only.clone()),
        (_, []) => bail!("namespace {namespace} has no StorageCluster"),
        (Some(wanted), _) => bail!("namespace {namespace} has no StorageCluster {wanted:?}, only {}", names.join(", ")),
        (None, _) => bail!("namespace {namespace} has several StorageClusters; name one of {}", names.join(", ")),
    }
}

/// Its namespace and Pod. An earlier installation in another namespace may have left its Lease behind.
async fn active_operator(client: &Client) -> anyhow::Result<(String, String)> {
    let named = ListParams::default().fields(&format!("metadata.name={LEASE_NAME}"));
    let leases =
        call(Api::<Lease>::all(client.clone()).list(&named)).await.context("cannot look for the operator's Lease")?;
    let latest = leases.iter().max_by_key(|lease| lease.spec.as_ref().and_then(|spec| spec.renew_time.clone()));
    let active = latest.and_then(|lease| Some((lease.namespace()?, holder(lease)?.to_owned())));
    active.with_context(|| format!("no operator is active: nobody holds a Lease named {LEASE_NAME}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_is_chosen_only_when_there_is_no_doubt() {
        let cases = [
            ("a", None, "a"),
            ("a b", Some("b"), "b"),
            ("", None, "namespace shop has no StorageCluster"),
            ("a b", None, "namespace shop has several StorageClusters; name one of a, b"),
            ("a", Some("../b"), r#"namespace shop has no StorageCluster "../b", only a"#),
        ];
        for (names, wanted, expected) in cases {
            let names: Vec<_> = names.split_whitespace().map(String::from).collect();
            assert_eq!(
                choose(&names, wanted.map(String::from), "shop").unwrap_or_else(|error| error.to_string()),
                expected
            );
        }
    }
}
