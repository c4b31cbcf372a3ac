//! What matters about a node's claim.

use ballast_crds::Quantity;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apimachinery::pkg::api::resource;
use k8s_openapi::jiff::Timestamp;

use super::objects::{CLUSTER_LABEL, TEMPLATE_LABEL};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Claim {
    pub cluster: String,
    pub uid: String,
    pub class: String,
    /// Set once it is bound.
    pub volume: Option<String>,
    /// Its PersistentVolume no longer exists.
    pub is_lost: bool,
    pub is_deleted: bool,
    pub requested_bytes: u64,
    pub bytes: u64,
    /// Since when only its file system is left to grow.
    pub grown_at: Option<Timestamp>,
    pub growth_error: Option<String>,
    /// The template under which its node last caught up.
    pub proven: Option<String>,
}

impl Claim {
    pub(super) fn of(claim: PersistentVolumeClaim) -> Option<Self> {
        let (metadata, spec, status) = (claim.metadata, claim.spec?, claim.status.unwrap_or_default());
        let conditions = || status.conditions.iter().flatten().filter(|it| it.status == "True");
        let remount = conditions().find(|it| it.type_ == "FileSystemResizePending");
        Some(Self {
            cluster: metadata.labels?.remove(CLUSTER_LABEL)?,
            uid: metadata.uid.unwrap_or_default(),
            class: spec.storage_class_name.unwrap_or_default(),
            volume: spec.volume_name,
            is_lost: status.phase.as_deref() == Some("Lost"),
            is_deleted: metadata.deletion_timestamp.is_some(),
            requested_bytes: spec.resources.and_then(|it| bytes(it.requests?.get("storage")?)).unwrap_or_default(),
            bytes: status.capacity.as_ref().and_then(|it| bytes(it.get("storage")?)).unwrap_or_default(),
            grown_at: remount.and_then(|it| Some(it.last_transition_time.as_ref()?.0)),
            growth_error: conditions().find(|it| it.type_.ends_with("ResizeError")).and_then(|it| it.message.clone()),
            proven: metadata.annotations.and_then(|mut all| all.remove(TEMPLATE_LABEL)),
        })
    }
}

/// Kubernetes stores a size such as 1.1Gi in thousandths of a byte.
fn bytes(resource::Quantity(text): &resource::Quantity) -> Option<u64> {
    match text.strip_suffix('m') {
        Some(thousandths) => thousandths.parse::<u64>().ok().map(|it| it / 1000),
        None => Quantity::Text(text.clone()).bytes(),
    }
}
