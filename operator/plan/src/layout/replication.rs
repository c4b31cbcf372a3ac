//! Works out how a topic or shard is copied.

use ballast_control::Durability;
use ballast_control::catalog::Replication;
use ballast_crds::{ReplicationSpec, ResourceKey, StorageClusterSpec};

use super::{Effect, Hold, Layout};

const DEFAULT_REPLICAS: u8 = 3;
const DEFAULT_MIN_IN_SYNC: u8 = 2;

impl Layout<'_> {
    /// For a new topic or shard.
    pub(super) fn replication(&self, own: ReplicationSpec) -> Replication {
        self.replication_within(own, u8::try_from(self.declared_node_count()).unwrap_or(u8::MAX))
    }

    /// A count that `own` sets stands as it is. One that comes from the cluster is capped by `limit`.
    fn replication_within(&self, own: ReplicationSpec, limit: u8) -> Replication {
        let inherited = self.declared.cluster.spec.replication;
        let replicas = own.replicas.unwrap_or(inherited.replicas.unwrap_or(DEFAULT_REPLICAS).min(limit));
        let min_in_sync = own.min_in_sync.unwrap_or(inherited.min_in_sync.unwrap_or(DEFAULT_MIN_IN_SYNC).min(replicas));
        let durability = match own.durability.or(inherited.durability) {
            None | Some(ballast_crds::Durability::Disk) => Durability::Disk,
            Some(ballast_crds::Durability::Replicated) => Durability::Replicated,
        };
        Replication { replicas, min_in_sync, durability }
    }

    pub(super) fn declared_node_count(&self) -> usize {
        declared_node_count(&self.declared.cluster.spec)
    }

    /// `current` with as much of `own` as is possible. Fewer nodes alone never cost a replica.
    pub(super) fn changed_replication(
        &mut self,
        key: &ResourceKey,
        current: Replication,
        own: ReplicationSpec,
    ) -> Replication {
        let nodes = self.declared_node_count();
        let wanted = self.replication_within(own, u8::try_from(nodes).unwrap_or(u8::MAX).max(current.replicas));
        if wanted.durability != current.durability {
            let message = format!("changing durability is not supported, so it stays {:?}", current.durability);
            self.hold(key, Effect::Harmless.because("DurabilityChangeUnsupported", message));
        }
        let fitting = match wanted.replicas > current.replicas {
            true => check_node_count(wanted, nodes, "the cluster has").and_then(|()| self.nodes_are_known()),
            false => Ok(()),
        };
        match fitting {
            Ok(()) => Replication { durability: current.durability, ..wanted },
            // A minInSync that was chosen for another replica count could stop writes or weaken them.
            Err(hold) => {
                self.hold(key, Hold { effect: Effect::Harmless, ..hold });
                current
            }
        }
    }
}

pub(crate) fn declared_node_count(spec: &StorageClusterSpec) -> usize {
    spec.pool_sizes().map(|(_, nodes)| nodes as usize).sum()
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
