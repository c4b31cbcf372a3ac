//! The cluster that a command is for: one under `ballast dev`, or one in Kubernetes.

use std::path::PathBuf;

use anyhow::Context;
use ballast_operator::{kubernetes, local};
use ballast_plan::Status;
use clap::Args;

#[derive(Args, Clone)]
pub(crate) struct Place {
    /// Use the `dev` cluster in this folder, and not one in Kubernetes
    #[arg(long, num_args = 0..=1, default_missing_value = local::DEFAULT_DIR, conflicts_with = "namespace")]
    pub(crate) dir: Option<PathBuf>,
    /// The Kubernetes namespace [default: the kubeconfig's]
    #[arg(short, long)]
    pub(crate) namespace: Option<String>,
}

#[derive(Args, Clone)]
pub(crate) struct Target {
    #[command(flatten)]
    place: Place,
    /// The StorageCluster, if the namespace has several
    #[arg(short, long, conflicts_with = "dir")]
    cluster: Option<String>,
}

impl Target {
    pub(crate) async fn status(&self) -> anyhow::Result<Status> {
        match &self.place.dir {
            Some(dir) => local::status(dir).await,
            None => kubernetes::status(self.place.namespace.clone(), self.cluster.clone())
                .await
                .context("cannot get the status from Kubernetes (for `ballast dev`, pass --dir)"),
        }
    }

    /// Sets or removes an annotation of the StorageCluster. Orders take this way, so the right to give one is the right
    /// to patch that resource, and the audit log has them.
    pub(crate) async fn annotate(&self, key: &str, value: Option<String>) -> anyhow::Result<()> {
        match &self.place.dir {
            Some(dir) => local::annotate(dir, key, value).await,
            None => kubernetes::annotate(self.place.namespace.clone(), self.cluster.clone(), key, value).await,
        }
    }
}
