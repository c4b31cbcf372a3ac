//! Gives the balancer the settings of the StorageCluster, and keeps those that clients have made.

use ballast_control::catalog::{Balancing, Edit};
use ballast_crds::Quantity;

use super::Layout;

impl Layout<'_> {
    pub(super) fn plan_balancer(&mut self) {
        let (spec, current) = (&self.declared.cluster.spec.balancer, self.catalog.balancing());
        let wanted = Balancing {
            is_enabled: spec.enabled.unwrap_or(Balancing::DEFAULT.is_enabled),
            bandwidth: spec.bandwidth.as_ref().and_then(Quantity::bytes).unwrap_or(Balancing::DEFAULT.bandwidth),
            ..current
        };
        if wanted != current {
            self.edit(&self.cluster_key(), Edit::ConfigureBalancer(wanted));
        }
    }
}
