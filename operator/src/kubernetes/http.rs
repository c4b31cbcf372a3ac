//! The operator's HTTPS port. No request changes anything, and only `/ready` is answered without a token.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use ballast_control::http::{self, Method, Request, Response, StatusCode};
use ballast_control::metrics::{self, Sheet};
use ballast_control::tls::{Gate, Renewed, ServerKeys};
use ballast_plan::status::measure;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::api::{RETRY, Trouble, call};
use super::cluster::{Context, Summary};
use super::mirror::Key;
use super::objects::TOKEN_KEY;
use super::snapshot::Watches;
use super::{Keepers, proposal};
use crate::preview::preview;

pub(super) const HTTP_PORT: u16 = 7401;
/// Followed by a cluster's namespace and name. A GET gives its status, and a POST of resources a forecast.
pub(super) const STATUS_PATH: &str = "/status/";
/// The API server's proxy drops `Authorization`.
pub(super) const TOKEN_HEADER: &str = "ballast-token";
const METRICS_SECRET: &str = "ballast-metrics";
const TOKEN_INTERVAL: Duration = Duration::from_secs(10);

/// What the port tells of.
pub(super) struct Office<'a> {
    pub context: &'a Context,
    pub watches: &'a Watches,
    pub keepers: &'a Keepers,
    pub pod_name: &'a str,
}

/// The API server's proxy and the kubelet check no certificate of a Pod, so this one only keeps tokens from being overheard.
pub(super) fn gate() -> anyhow::Result<Gate> {
    let made = rcgen::generate_simple_self_signed(["ballast-operator".to_owned()])?;
    let keys = ServerKeys::new((made.signing_key.serialize_pem() + &made.cert.pem()).as_bytes())?;
    Ok(Gate { keys: Some(Renewed::by(&watch::Sender::new(Some(Arc::new(keys))))), needs_login: false })
}

impl Office<'_> {
    /// Never returns.
    pub(super) async fn serve(&self, listener: TcpListener, gate: Gate) {
        let metrics_token = Mutex::default();
        let answer = async |request: Request| match request.uri().path() {
            "/ready" if self.watches.are_listed() => http::page(http::JSON, "true"),
            "/ready" => http::refusal(StatusCode::SERVICE_UNAVAILABLE),
            "/metrics" if !is_bearer(&request, &metrics_token) => http::refusal(StatusCode::UNAUTHORIZED),
            "/metrics" => metrics::answer(&request, async || self.metrics().await).await,
            _ => self.about_cluster(request).await.unwrap_or_else(http::refusal),
        };
        tokio::join!(http::serve(listener, gate, answer), self.follow_token(&metrics_token));
    }

    /// A stranger cannot tell a wrong token from a cluster that does not exist.
    fn admit(&self, request: &Request) -> Option<Arc<Summary>> {
        let (namespace, cluster) = request.uri().path().strip_prefix(STATUS_PATH)?.split_once('/')?;
        let summary = self.keepers.borrow().get(&(namespace.to_owned(), cluster.to_owned()))?.summary()?;
        http::is_token(http::header_of(request, TOKEN_HEADER), summary.credentials.token.as_ref()?).then_some(summary)
    }

    async fn about_cluster(&self, request: Request) -> Result<Response, StatusCode> {
        let summary = self.admit(&request).ok_or(StatusCode::NOT_FOUND)?;
        let json = match *request.method() {
            Method::GET => summary.status_json(self.pod_name).await.map(|json| json.to_string()),
            Method::POST => {
                let (body, observation) = (http::body(request).await?, summary.observation.clone());
                let forecast =
                    preview(move |seen| proposal::declare(&summary.declared, &seen.catalog, &body), observation);
                serde_json::to_string(&forecast.await.map_err(|error| format!("{error:#}"))).ok()
            }
            _ => return Err(StatusCode::METHOD_NOT_ALLOWED),
        };
        Ok(http::page(http::JSON, json.ok_or(StatusCode::INTERNAL_SERVER_ERROR)?))
    }

    /// Written away from the task that renews the Lease.
    async fn metrics(&self) -> Option<String> {
        let is_active = self.context.tenure.borrow().is_some();
        let clusters: Vec<_> =
            self.keepers.borrow().iter().filter_map(|(key, keeper)| Some((key.clone(), keeper.summary()?))).collect();
        spawn_blocking(move || metrics::text(sheet(is_active, &clusters))).await.ok()
    }

    /// The last token stays good while the API server is away. Never returns.
    async fn follow_token(&self, token: &Mutex<String>) {
        let mut trouble = Trouble::default();
        loop {
            let stored = metrics_token(self.context.client.clone(), &self.context.installation.namespace).await;
            match trouble.check("keep the token for metrics", stored) {
                Some(stored) => {
                    *token.lock() = stored;
                    sleep(TOKEN_INTERVAL).await;
                }
                None => sleep(RETRY).await,
            }
        }
    }
}

fn is_bearer(request: &Request, token: &Mutex<String>) -> bool {
    let offered = http::header_of(request, "authorization").split_once(' ');
    offered.is_some_and(|(scheme, offered)| {
        scheme.eq_ignore_ascii_case("bearer") && http::is_token(offered, &token.lock())
    })
}

fn sheet(is_active: bool, clusters: &[(Key, Arc<Summary>)]) -> Sheet {
    let mut sheet = Sheet::default();
    sheet.gauge("operator_active", "1 while it holds the Lease, and 0 on standby").put(&[], is_active.into());
    for ((namespace, name), summary) in clusters {
        sheet.scope(&[("namespace", namespace), ("storage_cluster", name)]);
        measure(&mut sheet, &summary.status, &summary.observation);
        if let Some(end) = summary.credentials.expires_at.and_then(|end| u64::try_from(end).ok()) {
            sheet.gauge("certificate_expiry_timestamp_seconds", "When the first certificate ends").put(&[], end);
        }
    }
    sheet
}

/// Makes the Secret if it is missing. The chart cannot, since a random value would differ with each rendering.
async fn metrics_token(client: Client, namespace: &str) -> anyhow::Result<String> {
    let secrets = Api::<Secret>::namespaced(client, namespace);
    let secret = match call(secrets.get_opt(METRICS_SECRET)).await? {
        Some(secret) => secret,
        None => {
            let metadata = ObjectMeta { name: Some(METRICS_SECRET.to_owned()), ..ObjectMeta::default() };
            let string_data = Some([(TOKEN_KEY.to_owned(), http::new_token())].into());
            call(secrets.create(&PostParams::default(), &Secret { metadata, string_data, ..Secret::default() })).await?
        }
    };
    text_of(&secret, TOKEN_KEY)
}

pub(super) fn text_of(secret: &Secret, key: &str) -> anyhow::Result<String> {
    let text = secret.data.as_ref().and_then(|data| str::from_utf8(&data.get(key)?.0).ok());
    let name = secret.metadata.name.as_deref().unwrap_or_default();
    text.map(|text| text.trim().to_owned()).with_context(|| format!("Secret {name} has no text under the key {key}"))
}
