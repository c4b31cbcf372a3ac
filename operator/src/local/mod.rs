//! `ballast dev`: the operator with its catalog in files, and a child process for each node.

mod addresses;
mod applied;
mod cluster;
mod folder;
mod metrics;
mod pages;
mod process;
mod progress;
mod secrets;
mod service;
mod socket;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::bail;
use ballast_plan::Status;
use ballast_plan::forecast::Forecast;
use tokio::signal::unix::{SignalKind, signal};

pub use process::LOG_VARIABLE;

use addresses::BasePorts;
use folder::Folder;
use progress::Goal;
use service::Service;
use socket::{Reply, Request};

use crate::manifest;

pub const DEFAULT_DIR: &str = ".ballast";

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Where the cluster keeps its manifests, catalog and data
    #[arg(long, default_value = DEFAULT_DIR)]
    dir: PathBuf,
    /// A manifest to apply, or - for standard input [default: the quickstart, if DIR is new]
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Node N serves Kafka clients on this port plus N
    #[arg(long, value_name = "PORT", default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..))]
    kafka_port: u16,
    /// Node N serves MongoDB drivers on this port plus N
    #[arg(long, value_name = "PORT", default_value_t = 27017, value_parser = clap::value_parser!(u16).range(1..))]
    mongo_port: u16,
    /// Serve the cluster's metrics on this port, and those of node N on this port plus 1 plus N
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..=65_000))]
    metrics_port: Option<u16>,
}

/// Runs a cluster until SIGINT or SIGTERM.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let manifests = manifest::read_all(&options.files)?;
    let folder = Folder::claim(&options.dir).await?;
    let listener = socket::listen(folder.path())?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let metrics = metrics::listen(options.metrics_port).await?;
    let ports = BasePorts { kafka: options.kafka_port, mongo: options.mongo_port, metrics: options.metrics_port };
    let service = Arc::new(Service::start(folder, ports, manifests)?);
    let outcome = tokio::select! {
        failure = socket::serve(listener, &service) => failure,
        failure = announce(&service) => failure,
        () = service.follow_catalog() => Ok(()),
        () = service.keep_secrets() => Ok(()),
        () = metrics::serve(metrics, &service) => Ok(()),
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    service.stop().await;
    outcome
}

/// Prints how to connect once everything is usable, and until then why it is not. Returns only on failure.
async fn announce(service: &Service) -> anyhow::Result<()> {
    let mut reported = Vec::new();
    loop {
        let obstacles = service.wait(&Goal::Usable).await?;
        if obstacles.is_empty() {
            break;
        }
        for obstacle in obstacles.iter().filter(|obstacle| !reported.contains(*obstacle)) {
            tracing::warn!("not ready: {obstacle}");
        }
        reported = obstacles;
    }
    let greeting = greeting(&service.status().await?, service.admin_secret().await);
    // The cluster is of use even if nobody reads its output.
    _ = std::io::stdout().write_all(greeting.as_bytes());
    std::future::pending().await
}

fn greeting(status: &Status, secret: Option<PathBuf>) -> String {
    let kafka: Vec<_> = status.nodes.iter().map(|node| node.kafka.as_str()).collect();
    let mongo: Vec<_> = status.nodes.iter().map(|node| node.mongo.as_str()).collect();
    let (kafka, mongo, cluster) = (kafka.join(","), mongo.join(","), &status.cluster);
    let secret = secret.map(|folder| format!("Secret   {}\n", folder.display())).unwrap_or_default();
    format!(
        "Kafka    {kafka}\nMongoDB  mongodb://{mongo}\n{secret}Ready: cluster {cluster} is serving. Ctrl-C stops it.\n"
    )
}

/// What `apply` or `delete` did.
#[derive(Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Outcome {
    /// A line for each resource.
    pub changes: Vec<String>,
    /// Why an accepted change is not in effect.
    pub obstacles: Vec<String>,
}

/// Applies manifests to the cluster that runs in `dir`, and waits until they are in effect or cannot be.
pub async fn apply(dir: &Path, files: &[PathBuf]) -> anyhow::Result<Outcome> {
    change(dir, Request::Apply(manifest::read_all(files)?)).await
}

/// Deletes the resources that manifests name from the cluster that runs in `dir`.
pub async fn delete(dir: &Path, files: &[PathBuf]) -> anyhow::Result<Outcome> {
    change(dir, Request::Delete(manifest::read_all(files)?)).await
}

/// Sets or removes an annotation of the StorageCluster that runs in `dir`.
pub async fn annotate(dir: &Path, key: &str, value: Option<String>) -> anyhow::Result<()> {
    change(dir, Request::Annotate(key.to_owned(), value)).await.map(drop)
}

async fn change(dir: &Path, request: Request) -> anyhow::Result<Outcome> {
    let Reply::Outcome(outcome) = socket::ask(dir, request).await? else { bail!("unexpected reply") };
    Ok(outcome)
}

/// What applying manifests to the cluster that runs in `dir` would move.
pub async fn plan(dir: &Path, files: &[PathBuf]) -> anyhow::Result<Forecast> {
    let request = Request::Plan(manifest::read_all(files)?);
    let Reply::Forecast(forecast) = socket::ask(dir, request).await? else { bail!("unexpected reply") };
    Ok(forecast)
}

/// The status of the cluster that runs in `dir`.
pub async fn status(dir: &Path) -> anyhow::Result<Status> {
    let Reply::Status(status) = socket::ask(dir, Request::Status).await? else { bail!("unexpected reply") };
    Ok(status)
}
