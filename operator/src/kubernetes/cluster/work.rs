//! What several of a cluster's loops do.

use anyhow::Context;
use ballast_crds::Kind;
use ballast_plan::status::Finding;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Preconditions};
use kube::{Api, Resource};

use super::{Board, Judgement, Work, reference};
use crate::kubernetes::api::call;
use crate::kubernetes::events::Notice;

impl Work {
    pub(super) fn objects<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.context.client.clone(), &self.namespace)
    }

    /// Spares a successor of the same name.
    pub(super) async fn delete_pod(
        &self,
        name: &str,
        uid: &str,
        grace_period_seconds: Option<u32>,
    ) -> anyhow::Result<()> {
        let preconditions = Some(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
        let params = DeleteParams { preconditions, grace_period_seconds, ..DeleteParams::default() };
        call(self.objects::<Pod>().delete(name, &params)).await.with_context(|| format!("Pod {name}"))?;
        tracing::info!("deleted Pod {name}");
        Ok(())
    }

    /// Publishes an event about the StorageCluster.
    pub(super) fn tell(&self, judgement: &Judgement, notice: Notice) {
        self.context.events.publish(reference(&judgement.snapshot.resources[0]), notice);
    }

    /// Replaces what `source` has to say in the StorageCluster's conditions.
    pub(super) fn remark(&self, board: &Board, source: &'static str, finding: Option<Finding>) {
        board.remark(source, finding.map(|it| (Kind::StorageCluster.named(&self.name), it)).into_iter().collect());
    }
}

/// A condition that is present only while it holds.
pub(super) fn warning(type_: &str, message: String) -> Finding {
    Finding::new(type_, true, type_, message)
}
