//! What every call to the API server shares.

use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::api::ObjectMeta;
use kube::{Client, Config};
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::objects::CLUSTER_LABEL;

/// The operator's name in field ownership, events and labels.
pub(super) const MANAGER: &str = "ballast-operator";
/// The pause before work that failed is tried again.
pub(super) const RETRY: Duration = Duration::from_secs(1);
/// The server ends a watch after this long, which bounds how long a dead connection can hide changes.
pub(super) const WATCH_SECONDS: u32 = 20;
/// How many calls one loop has in flight.
pub(super) const CALLS_AT_ONCE: usize = 8;
const CALL_LIMIT: Duration = Duration::from_secs(5);

/// A client with connections of its own.
pub(super) async fn connect() -> anyhow::Result<Client> {
    let mut config = Config::infer().await.context("found no Kubernetes cluster to talk to")?;
    config.connect_timeout = Some(CALL_LIMIT);
    config.read_timeout = Some(Duration::from_secs(2 * u64::from(WATCH_SECONDS)));
    // Callers retry from fresh state, which a repeat of the same request would only delay.
    config.default_retry = false;
    super::self_signed::client(&config)?.map_or_else(|| Ok(Client::try_from(config)?), Ok)
}

/// Makes one call. After an error other than a refusal, a write may or may not have landed.
pub(super) async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    call_within(CALL_LIMIT, request).await
}

pub(super) async fn call_within<T>(
    limit: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> anyhow::Result<T> {
    match tokio::time::timeout(limit, quietly(request)).await {
        Ok(answer) => answer.map_err(explain),
        Err(_) => Err(anyhow!("the API server did not answer within {limit:?}")),
    }
}

/// The client's errors repeat their first layers and leave out the last, which is the one that says what happened.
pub(super) fn explain(error: impl Into<anyhow::Error>) -> anyhow::Error {
    let error = error.into();
    match error.chain().find_map(|cause| cause.downcast_ref()) {
        Some(kube::Error::Api(status)) => Refused { code: status.code, message: status.message.clone() }.into(),
        _ => anyhow!("the call to the API server failed: {}", error.root_cause()),
    }
}

/// The client logs each failed request, which in an outage is several lines a second. Callers use [`Trouble`].
pub(super) fn quietly<F: Future>(request: F) -> impl Future<Output = F::Output> {
    request.with_subscriber(NoSubscriber::default())
}

/// The API server's own "no".
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Refused {
    code: u16,
    message: String,
}

impl Refused {
    /// Whether the request will keep failing until someone changes a quota, a policy or a spec.
    pub(super) fn lasts(error: &anyhow::Error) -> bool {
        matches!(error.downcast_ref(), Some(Self { code: 400 | 403 | 422, .. }))
    }

    /// Whether it says to come back later, as a disruption budget does.
    pub(super) fn is_early(error: &anyhow::Error) -> bool {
        matches!(error.downcast_ref(), Some(Self { code: 429, .. }))
    }

    /// Whether the object was changed, made or deleted meanwhile, which its watch is about to show.
    pub(super) fn is_race(error: &anyhow::Error) -> bool {
        matches!(error.downcast_ref(), Some(Self { code: 404 | 409, .. }))
    }
}

/// An object of the wanted name is somebody else's.
#[derive(Debug, thiserror::Error)]
#[error("it exists, and has no label {CLUSTER_LABEL} that names this cluster")]
pub(super) struct Taken;

impl Taken {
    /// A name proves nothing: a StatefulSet `demo` leaves claims named `data-demo-0` behind, with its own data on them.
    pub(super) fn check(object: &ObjectMeta, cluster: &str) -> Result<(), Self> {
        let label = object.labels.as_ref().and_then(|labels| labels.get(CLUSTER_LABEL));
        if label.is_some_and(|label| label == cluster) { Ok(()) } else { Err(Self) }
    }
}

/// Logs a failure that repeats only once.
#[derive(Default)]
pub(super) struct Trouble {
    last: Option<String>,
}

impl Trouble {
    pub(super) fn check<T>(&mut self, work: &str, outcome: anyhow::Result<T>) -> Option<T> {
        let failure = outcome.as_ref().err().filter(|error| !Refused::is_race(error)).map(|error| format!("{error:#}"));
        if let Some(cause) = failure.as_ref().filter(|_| failure != self.last) {
            tracing::warn!("cannot {work}: {cause}");
        }
        self.last = failure;
        outcome.ok()
    }
}
