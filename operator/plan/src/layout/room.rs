//! How many more partitions a cluster can serve.

use ballast_control::catalog::Catalog;
use ballast_crds::StorageClusterSpec;

/// Every node holds the whole catalog, and the operator looks at every group each second.
const MAX_PARTITIONS: u64 = 100_000;
/// A replica that has been written to takes about 8 KiB, so replicas get a quarter of a node's memory.
const MEMORY_PER_REPLICA: u64 = 32 << 10;

#[derive(Clone, Copy)]
pub(super) struct Room {
    partitions: u64,
    replicas: u64,
    nodes: u64,
    pub(super) replicas_per_node: u64,
}

impl Room {
    /// Replicas are spread evenly, so the smallest node sets the limit.
    pub(super) fn of(spec: &StorageClusterSpec, catalog: &Catalog) -> Self {
        let memory = |(pool, _)| spec.resources_of(pool).and_then(|resources| resources.memory_limit());
        let memories = spec.pool_sizes().map(|pool| memory(pool).unwrap_or(ballast_control::DEFAULT_NODE_MEMORY));
        let counts = || catalog.topics().map(|topic| (u64::from(topic.partitions), topic.replication.replicas));
        Self {
            partitions: counts().map(|(partitions, _)| partitions).sum(),
            replicas: counts().map(|(partitions, replicas)| partitions * u64::from(replicas)).sum(),
            nodes: spec.pool_sizes().map(|(_, nodes)| u64::from(nodes)).sum(),
            replicas_per_node: memories.min().unwrap_or_default() / MEMORY_PER_REPLICA,
        }
    }

    /// Counts further partitions, or says why they do not fit.
    pub(super) fn take(&mut self, more: u32, copies: u8) -> Result<(), String> {
        let partitions = self.partitions + u64::from(more);
        let replicas = self.replicas + u64::from(more) * u64::from(copies);
        if partitions > MAX_PARTITIONS {
            return Err(format!("the cluster would have {partitions} partitions, and the limit is {MAX_PARTITIONS}"));
        }
        let each = replicas.div_ceil(self.nodes);
        if each > self.replicas_per_node {
            return Err(format!(
                "each node would hold {each} replicas of partitions, and its memory allows {}; add nodes or memory",
                self.replicas_per_node
            ));
        }
        (self.partitions, self.replicas) = (partitions, replicas);
        Ok(())
    }
}
