//! `ballast status` and `ballast plan` for Kubernetes. They ask the active operator through the API server's proxy,
//! since lag, leaders and sizes change too fast to be kept in any object.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use ballast_control::http::MAX_BODY_BYTES;
use ballast_crds::StorageCluster;
use ballast_plan::Status;
use ballast_plan::forecast::Forecast;
use http::{HeaderValue, Method};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use super::api::{call, call_within, connect};
use super::http::{HTTP_PORT, STATUS_PATH, TOKEN_HEADER, text_of};
use super::lease::{LEASE_NAME, holder};
use super::objects::{OPERATOR_NAMESPACE_KEY, TOKEN_KEY, status_secret};
use crate::manifest;
use crate::preview::FORECAST_LIMIT;

const STATUS_LIMIT: Duration = Duration::from_secs(5);

/// A command that asks over and over keeps its connections, and runs a kubeconfig's login plugin only once.
static CLIENT: OnceCell<Client> = OnceCell::const_new();

pub async fn status(namespace: Option<String>, cluster: Option<String>) -> anyhow::Result<Status> {
    let desk = Desk::find(&Subject::find(namespace, cluster).await?).await?;
    desk.ask(Method::GET, Vec::new(), STATUS_LIMIT).await
}

/// What applying manifests would move. They name the cluster, and may name its namespace.
pub async fn plan(namespace: Option<String>, files: &[PathBuf]) -> anyhow::Result<Forecast> {
    let resources: Vec<_> = manifest::read_all(files)?.into_iter().flat_map(|manifest| manifest.resources).collect();
    let mut named = resources.iter().filter_map(|resource| resource.metadata().namespace.clone());
    let namespace = namespace.or_else(|| named.next());
    ensure!(named.all(|other| Some(other) == namespace), "the manifests must be for one namespace, the one given");
    let body = serde_json::to_vec(&resources)?;
    ensure!(body.len() <= MAX_BODY_BYTES, "the manifests are larger than {} MiB", MAX_BODY_BYTES >> 20);
    let cluster = resources.first().map(|resource| resource.cluster().to_owned());
    let desk = Desk::find(&Subject::find(namespace, cluster).await?).await?;
    let answer: Result<Forecast, String> = desk.ask(Method::POST, body, 2 * FORECAST_LIMIT).await?;
    answer.map_err(|refusal| anyhow!(refusal))
}

/// Sets or removes an annotation of a StorageCluster.
pub async fn annotate(
    namespace: Option<String>,
    cluster: Option<String>,
    key: &str,
    value: Option<String>,
) -> anyhow::Result<()> {
    let Subject { client, namespace, cluster } = Subject::find(namespace, cluster).await?;
    let patch = Patch::Merge(serde_json::json!({"metadata": {"annotations": {key: value}}}));
    let clusters = Api::<StorageCluster>::namespaced(client, &namespace);
    let patched = call(clusters.patch_metadata(&cluster, &PatchParams::default(), &patch)).await;
    patched.map(drop).with_context(|| format!("cannot annotate StorageCluster {cluster}"))
}

/// The cluster that a command is for.
struct Subject {
    client: Client,
    namespace: String,
    cluster: String,
}

impl Subject {
    /// The namespace defaults to the kubeconfig's, and the cluster to the only one in it.
    async fn find(namespace: Option<String>, cluster: Option<String>) -> anyhow::Result<Self> {
        let client = CLIENT.get_or_try_init(connect).await?.clone();
        let namespace = checked(namespace.unwrap_or_else(|| client.default_namespace().to_owned()))?;
        let clusters = Api::<StorageCluster>::namespaced(client.clone(), &namespace);
        let clusters = call(clusters.list_metadata(&ListParams::default())).await;
        let clusters = clusters.with_context(|| format!("cannot list the StorageClusters of namespace {namespace}"))?;
        let cluster = choose(&clusters.iter().map(ResourceExt::name_any).collect::<Vec<_>>(), cluster, &namespace)?;
        Ok(Self { client, namespace, cluster })
    }
}

/// Where to ask about a cluster.
struct Desk {
    client: Client,
    url: String,
    token: HeaderValue,
    /// What to say if no answer comes.
    silence: String,
}

impl Desk {
    /// The cluster's Secret names its operator, since each of several may serve namespaces of its own.
    async fn find(Subject { client, namespace, cluster }: &Subject) -> anyhow::Result<Self> {
        let name = status_secret(cluster);
        let secret = call(Api::<Secret>::namespaced(client.clone(), namespace).get_opt(&name)).await;
        let secret = secret.with_context(|| format!("cannot read Secret {name}, which holds the token"))?;
        let secret = secret.with_context(|| format!("no operator has taken {cluster} on: Secret {name} is missing"))?;
        let token = HeaderValue::try_from(text_of(&secret, TOKEN_KEY)?);
        let mut token = token.with_context(|| format!("the token in Secret {name} is not fit for a header"))?;
        token.set_sensitive(true);
        let home = checked(text_of(&secret, OPERATOR_NAMESPACE_KEY)?)?;
        let lease = call(Api::<Lease>::namespaced(client.clone(), &home).get_opt(LEASE_NAME)).await;
        let lease = lease.with_context(|| format!("cannot read Lease {home}/{LEASE_NAME}"))?;
        let pod = lease.as_ref().and_then(holder);
        let pod = pod.with_context(|| format!("no operator is active: nobody holds Lease {home}/{LEASE_NAME}"))?;
        let pod = checked(pod.to_owned())?;
        Ok(Self {
            client: client.clone(),
            url: format!(
                "/api/v1/namespaces/{home}/pods/https:{pod}:{HTTP_PORT}/proxy{STATUS_PATH}{namespace}/{cluster}"
            ),
            token,
            silence: format!("the operator {home}/{pod} said nothing of {cluster}; it may be down or taking over"),
        })
    }

    async fn ask<T: DeserializeOwned>(self, method: Method, body: Vec<u8>, limit: Duration) -> anyhow::Result<T> {
        let request = http::Request::builder().method(method).uri(self.url).header(TOKEN_HEADER, self.token);
        call_within(limit, self.client.request(request.body(body)?)).await.context(self.silence)
    }
}

/// These names go into URLs that are called with the user's rights, and others may have written them.
fn checked(name: String) -> anyhow::Result<String> {
    let is_label = !name.is_empty() && name.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    ensure!(is_label, "{name:?} is not the name of a namespace or of an operator");
    Ok(name)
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
