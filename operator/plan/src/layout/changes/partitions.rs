//! Decides where a client wants a partition's replicas and leader.

use ballast_control::NodeId;
use ballast_control::catalog::{Edit, Group, Placer, Topic};
use ballast_control::messages::{Denial, Ground, PartitionChange};
use ballast_crds::MAX_REPLICAS;

use super::Clerk;

impl Clerk<'_> {
    pub(super) fn changed_partition(
        &mut self,
        name: &str,
        index: u32,
        change: &PartitionChange,
    ) -> Result<Vec<Edit>, Denial> {
        let topic = self.catalog.topic(name).filter(|topic| index < topic.partitions);
        let (topic, group) = (topic.and_then(|topic| Some((topic, self.catalog.group(topic.group(index))?))))
            .ok_or_else(|| Ground::Missing.because(format!("the partition {name:.249}-{index} does not exist")))?;
        let (replicas, placer) = match change {
            PartitionChange::Reassign { replicas, may_resize } => {
                self.check_reassignment(topic, group, replicas, *may_resize)?;
                (replicas.clone(), Placer::Hand)
            }
            PartitionChange::Cancel if !group.is_reassigning() => {
                return Err(Ground::Idle.because(format!("{name}-{index} is not being reassigned")));
            }
            // By hand, or the balancer would begin again at once.
            PartitionChange::Cancel => (group.moved_from.clone(), Placer::Hand),
            PartitionChange::Elect => (group.replicas.clone(), group.placer),
        };
        let moved = group.moved_to(replicas, topic.replication.min_in_sync, placer);
        let added = moved.replicas.iter().filter(|node| !group.replicas.contains(node));
        added.for_each(|&node| *self.holdings.entry(node).or_default() += 1);
        Ok(if moved == *group { Vec::new() } else { vec![Edit::PutGroup(moved)] })
    }

    fn check_reassignment(
        &self,
        topic: &Topic,
        group: &Group,
        replicas: &[NodeId],
        may_resize: bool,
    ) -> Result<(), Denial> {
        let (count, before) = (replicas.len(), group.replicas.len());
        if !(1..=usize::from(MAX_REPLICAS)).contains(&count) {
            return Err(
                Ground::BadAssignment.because(format!("a partition has 1 to {MAX_REPLICAS} replicas, not {count}"))
            );
        }
        self.layout.check_nodes(replicas)?;
        self.layout.check_holdings(replicas.iter().filter(|node| !group.replicas.contains(node)), &self.holdings)?;
        if count != before && !may_resize {
            let message = format!("the replication factor would change from {before} to {count}");
            return Err(Ground::BadReplicas.because(message));
        }
        if count == usize::from(topic.replication.replicas) {
            Ok(())
        } else if topic.is_internal() {
            Err(Ground::Forbidden.because(format!("{} has as many replicas as the StorageCluster says", topic.name)))
        } else {
            self.unclaimed(&topic.name, "change its spec.replication.replicas instead")
        }
    }
}
