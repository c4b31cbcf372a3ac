//! What `ballast undelete` can bring back.

use ballast_control::catalog::{Binned, BinnedData};
use ballast_crds::Kind;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Declared;
use crate::coordinator::Observation;
use crate::layout::bin;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeletedStatus {
    /// `Topic` or `Collection`.
    pub kind: Kind,
    pub name: String,
    /// It tells those of one name apart.
    pub id: String,
    pub deleted_at: Timestamp,
    /// Unless its room is needed earlier.
    pub kept_until: Timestamp,
    /// Of one copy. `None` until it is measured.
    pub bytes: Option<u64>,
    /// Why an order to bring it back is not carried out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

impl DeletedStatus {
    /// The annotation of the StorageCluster that brings it back as `name`.
    pub fn order(&self, name: &str) -> (String, String) {
        bin::order(&self.id, self.deleted_at.as_millisecond(), name)
    }
}

/// The latest first.
pub(super) fn list(declared: &Declared, observation: &Observation) -> Vec<DeletedStatus> {
    let Observation { catalog, gauges, .. } = observation;
    let mut refusals = bin::refusals(declared, catalog);
    let time = |millis| Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX);
    let describe = |binned: &Binned| DeletedStatus {
        kind: if matches!(binned.data, BinnedData::Topic(_)) { Kind::Topic } else { Kind::Collection },
        name: binned.name(),
        id: binned.id().to_string(),
        deleted_at: time(binned.deletion.at),
        kept_until: time(bin::expiry(declared, binned.deletion)),
        bytes: bin::bytes_of(binned, catalog, gauges),
        refusal: refusals.remove(&binned.id()),
    };
    catalog.bin().iter().rev().map(describe).collect()
}
