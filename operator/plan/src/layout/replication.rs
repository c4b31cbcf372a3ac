//! Works out how a topic or shard is copied.

use ballast_control::Durability;
use ballast_control::catalog::Replication;
use ballast_crds::{ReplicationSpec, ResourceKey};

use super::{Effect, Hold, Layout};

const DEFAULT_REPLICAS: u8 = 3;
const DEFAULT_MIN_IN_SYNC: u8 = 2;

impl Layout<'_> {
    /// A count that `own` sets stands as it is. One that comes from the cluster is capped to what is possible.
    pub(super) fn replication(&self, own: ReplicationSpec) -> Replication {
        let inherited = self.declared.cluster.spec.replication;
        let nodes = u8::try_from(self.declared_node_count()).unwrap_or(u8::MAX);
        let replicas = own.replicas.unwrap_or(inherited.replicas.unwrap_or(DEFAULT_REPLICAS).min(nodes));
        let min_in_sync = own.min_in_sync.unwrap_or(inherited.min_in_sync.unwrap_or(DEFAULT_MIN_IN_SYNC).min(replicas));
        let durability = match own.durability.or(inherited.durability) {
            None | Some(ballast_crds::Durability::Disk) => Durability::Disk,
            Some(ballast_crds::Durability::Replicated) => Durability::Replicated,
        };
        Replication { replicas, min_in_sync, durability }
    }

    pub(super) fn declared_node_count(&self) -> usize {
        self.declared.cluster.spec.pool_sizes().map(|(_, nodes)| nodes as usize).sum()
    }

    /// `current` with as much of `wanted` as needs no copying.
    pub(super) fn changed_replication(
        &mut self,
        key: &ResourceKey,
        current: Replication,
        wanted: Replication,
    ) -> Replication {
        if wanted.durability != current.durability {
            let message = format!("changing durability is not supported, so it stays {:?}", current.durability);
            self.hold(key, Effect::Harmless.because("DurabilityChangeUnsupported", message));
        }
        if wanted.replicas == current.replicas {
            return Replication { min_in_sync: wanted.min_in_sync, ..current };
        }
        // A minInSync that was chosen for another replica count could stop writes or weaken them.
        let message = format!(
            "changing replicas to {} is not supported, so it stays {} with minInSync {}",
            wanted.replicas, current.replicas, current.min_in_sync
        );
        self.hold(key, Effect::NeedsMove.because("ReplicaChangeUnsupported", message));
        current
    }
}

pub(super) fn check_min_in_sync(Replication { replicas, min_in_sync, .. }: Replication) -> Result<(), Hold> {
    if min_in_sync <= replicas {
        return Ok(());
    }
    let message = format!("minInSync ({min_in_sync}) cannot be above replicas ({replicas})");
    Err(Effect::Blocks.because("InvalidReplication", message))
}

pub(super) fn check_node_count(replication: Replication, nodes: usize, source: &str) -> Result<(), Hold> {
    if usize::from(replication.replicas) <= nodes {
        return Ok(());
    }
    let message = format!("{} replicas need as many nodes, and {source} {nodes}", replication.replicas);
    Err(Effect::Blocks.because("NotEnoughNodes", message))
}
