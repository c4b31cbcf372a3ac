//! Finds a cluster's nodes by their claims, which are all that is left when every other object has been lost.

use ballast_control::NodeId;
use ballast_plan::{ORDINAL_LABEL, POOL_LABEL, Slot};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::api::call;
use super::objects::{CLUSTER_LABEL, Labels, NODE_LABEL};

pub(super) async fn list(claims: &Api<PersistentVolumeClaim>, cluster: &str) -> anyhow::Result<Vec<Slot>> {
    let listed =
        call(claims.list_metadata(&ListParams::default().labels(&format!("{CLUSTER_LABEL}={cluster}")))).await?;
    Ok(listed.iter().filter_map(|claim| slot_of(cluster, &claim.name_any(), claim.labels())).collect())
}

/// A claim that a person has handed over has only the cluster's label, and then its name tells a node of the default pool.
fn slot_of(cluster: &str, name: &str, labels: &Labels) -> Option<Slot> {
    let number = |label| labels.get(label)?.parse().ok();
    let labelled = || {
        Some(Slot {
            id: NodeId(number(NODE_LABEL)?),
            pool: labels.get(POOL_LABEL)?.clone(),
            ordinal: number(ORDINAL_LABEL)?,
        })
    };
    let named = || {
        let ordinal = name.rsplit_once('-')?.1.parse().ok()?;
        Some(Slot { id: NodeId(ordinal), pool: ballast_crds::DEFAULT_POOL.to_owned(), ordinal })
    };
    labelled().or_else(named).filter(|slot| name.strip_prefix("data-") == Some(&slot.name(cluster)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_counts_only_under_the_name_that_its_nodes_pod_mounts() {
        let slot = Slot { id: NodeId(1000), pool: "eu".into(), ordinal: 0 };
        let mut labels = slot.labels();
        labels.insert(NODE_LABEL.to_owned(), "1000".to_owned());
        assert_eq!(slot_of("demo", "data-demo-eu-0", &labels), Some(slot));
        assert_eq!(slot_of("demo", "copy-of-data-demo-eu-0", &labels), None);
        assert_eq!(slot_of("demo", "data-demo-2", &Labels::new()).map(|slot| slot.id), Some(NodeId(2)));
    }
}
