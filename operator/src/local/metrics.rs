//! `dev --metrics-port`: the operator's figures on that port, and each node's on one after it.

use anyhow::Context;
use ballast_control::metrics::{self, Sheet};
use ballast_control::tls::Gate;
use ballast_control::{NodeId, http};
use ballast_plan::status::measure;
use tokio::net::TcpListener;

use super::addresses::HOST;
use super::cluster::Cluster;
use super::service::Service;

pub(super) fn node_port(base: Option<u16>, node: NodeId) -> Option<u16> {
    base?.checked_add(u16::try_from(node.0).ok()?)?.checked_add(1)
}

pub(super) async fn listen(port: Option<u16>) -> anyhow::Result<Option<TcpListener>> {
    let Some(port) = port else { return Ok(None) };
    TcpListener::bind((HOST, port)).await.map(Some).with_context(|| format!("cannot serve metrics on port {port}"))
}

/// Never returns.
pub(super) async fn serve(listener: Option<TcpListener>, service: &Service) {
    let Some(listener) = listener else { return std::future::pending().await };
    let page = async || service.locked(sheet).await.ok().map(metrics::text);
    http::serve(listener, Gate::default(), async |request| metrics::answer(&request, page).await).await;
}

fn sheet(cluster: &mut Cluster) -> anyhow::Result<Sheet> {
    let (status, mut sheet) = (cluster.status()?, Sheet::default());
    sheet.scope(&[("storage_cluster", &status.cluster)]);
    measure(&mut sheet, &status, &*cluster.observation()?);
    Ok(sheet)
}
