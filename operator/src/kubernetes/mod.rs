//! `ballast operator`: runs every StorageCluster of a Kubernetes cluster.
//!
//! ```text
//! watches ──> snapshot ──> keeper of one cluster ──> conductor ──> agents, catalog pages
//!                  Lease ──┘ (only while active) └──> Pods, claims, Services, finalizers, statuses, events
//! ```

mod api;
mod claims;
mod cluster;
mod events;
mod external;
mod faults;
#[cfg(test)]
mod fixtures;
mod http;
mod inquiry;
mod lease;
mod machines;
mod mirror;
mod objects;
mod pages;
mod proposal;
mod self_signed;
mod snapshot;
mod spread;
mod volumes;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;

use self::cluster::{Context, Keeper};
use self::events::Events;
use self::http::{HTTP_PORT, Office};
pub use self::inquiry::{annotate, plan, status};
use self::lease::{Contender, Reach};
use self::mirror::Key;
use self::objects::{Installation, service_domain};
use self::snapshot::Watches;

/// Changes that arrive within this time are sorted out together.
const DISPATCH_INTERVAL: Duration = Duration::from_millis(50);

/// The Helm chart sets all of these.
#[derive(clap::Args)]
pub struct Options {
    /// The image of the agents' Pods
    #[arg(long, value_name = "IMAGE")]
    agent_image: String,
    /// The imagePullPolicy of the agents' Pods
    #[arg(long, value_name = "POLICY", default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    agent_pull_policy: String,
    /// A Secret, in each cluster's namespace, with which the agents' image is pulled
    #[arg(long = "agent-pull-secret", value_name = "NAME")]
    agent_pull_secrets: Vec<String>,
    /// A namespace to serve [default: all]
    #[arg(long = "watch-namespace", value_name = "NAME")]
    namespaces: Vec<String>,
    /// This Pod's name, which it holds the Lease under
    #[arg(long, env = "POD_NAME")]
    pod_name: String,
    /// This Pod's namespace, where the Lease is
    #[arg(long, env = "POD_NAMESPACE")]
    pod_namespace: String,
    /// This Pod's address, where it serves its readiness, metrics and `ballast status`
    #[arg(long, env = "POD_IP")]
    pod_ip: IpAddr,
}

/// Empty on standby.
type Keepers = watch::Sender<BTreeMap<Key, Keeper>>;

/// Runs until SIGTERM or SIGINT.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let Options { agent_image, agent_pull_policy, agent_pull_secrets, namespaces, pod_name, pod_namespace, pod_ip } =
        options;
    let client = api::connect().await?;
    let listener = TcpListener::bind((pod_ip, HTTP_PORT)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {HTTP_PORT} of {pod_ip}"))?;
    let gate = http::gate().context("cannot make a certificate for that port")?;
    // After a network fault, the Lease must not work through a pool of other calls' dead connections.
    let contender = Contender::new(api::connect().await?, &pod_namespace, pod_name.clone());
    let installation = Installation {
        image: agent_image,
        pull_policy: agent_pull_policy,
        pull_secrets: agent_pull_secrets,
        namespace: pod_namespace.clone(),
        listen: if pod_ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() },
        service_domain: service_domain(&std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default()),
    };
    let (watches, keepers, (tenure, tenures)) =
        (Watches::start(&client, &namespaces), Keepers::default(), watch::channel(None));
    let events = Events::start(client.clone(), pod_name.clone());
    let context = Arc::new(Context { client, events, installation, tenure: tenures });

    let operate = async {
        let mut watches = watches.clone();
        while !watches.are_listed() {
            watches.changed().await;
        }
        tokio::join!(contender.contend(&tenure, || reach(&keepers)), dispatch(&context, watches, &keepers));
    };
    let office = Office { context: &context, watches: &watches, keepers: &keepers, pod_name: &pod_name };
    tokio::select! {
        () = operate => {}
        () = office.serve(listener, gate) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    drop(keepers);
    contender.release().await.context("cannot release the Lease")
}

fn reach(keepers: &Keepers) -> Reach {
    let add = |sum: Reach, one: Reach| Reach { ready: sum.ready + one.ready, reached: sum.reached + one.reached };
    keepers.borrow().values().filter_map(|keeper| Some(keeper.summary()?.reach)).fold(Reach::default(), add)
}

/// Gives each cluster a keeper and its latest snapshot, whenever this operator is active. Never returns.
async fn dispatch(context: &Arc<Context>, mut watches: Watches, keepers: &Keepers) {
    let mut tenure = context.tenure.clone();
    loop {
        let is_active = tenure.borrow().is_some();
        let snapshots = if is_active { watches.snapshots() } else { BTreeMap::new() };
        keepers.send_modify(|keepers| {
            keepers.retain(|key, keeper| snapshots.get(key).is_some_and(|snapshot| keeper.fits(snapshot)));
            for (key, snapshot) in snapshots {
                match keepers.get(&key) {
                    Some(keeper) => keeper.update(snapshot),
                    None => drop(keepers.insert(key.clone(), Keeper::start(context.clone(), key, snapshot))),
                }
            }
        });
        let changed = async {
            sleep(DISPATCH_INTERVAL).await;
            watches.changed().await;
        };
        tokio::select! {
            () = changed, if is_active => {}
            _ = tenure.wait_for(|held_at| held_at.is_some() != is_active) => {}
        }
    }
}
