//! Checks the nodes that a client has chosen for partitions.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::NodeId;
use ballast_control::messages::{Denial, Ground};

use super::Layout;
use crate::Slot;

/// How many replicas each node has.
pub(super) type Holdings = BTreeMap<NodeId, u64>;

impl Layout<'_> {
    /// Each of `partitions` needs `replicas` different nodes, unless `assignment` is empty.
    pub(super) fn check_assignment(
        &self,
        assignment: &[Vec<NodeId>],
        partitions: u32,
        replicas: u8,
        holdings: &Holdings,
    ) -> Result<(), Denial> {
        if !assignment.is_empty() && assignment.len() != partitions as usize {
            return bad(format!("has {} partitions, and {partitions} are to be added", assignment.len()));
        }
        for nodes in assignment {
            if nodes.len() != usize::from(replicas) {
                return bad(format!("gives a partition {} replicas, and others have {replicas}", nodes.len()));
            }
            self.check_nodes(nodes)?;
            if nodes.iter().all(|node| self.down.contains(node)) {
                return bad("gives a partition only brokers that are down".to_owned());
            }
        }
        self.check_holdings(assignment.iter().flatten(), holdings)
    }

    /// Those of one partition.
    pub(super) fn check_nodes(&self, nodes: &[NodeId]) -> Result<(), Denial> {
        for &id in nodes {
            match self.catalog.node(id).map(|node| Slot::of(node).is_declared(&self.declared.cluster.spec)) {
                None => return bad(format!("names broker {id}, which does not exist")),
                Some(false) => return bad(format!("names broker {id}, which is being removed")),
                Some(true) => {}
            }
        }
        if BTreeSet::from_iter(nodes).len() < nodes.len() {
            return bad("names a broker twice for one partition".to_owned());
        }
        Ok(())
    }

    /// Whether there is room for a further replica on each of `nodes`.
    pub(super) fn check_holdings<'n>(
        &self,
        nodes: impl Iterator<Item = &'n NodeId>,
        holdings: &Holdings,
    ) -> Result<(), Denial> {
        let mut added = Holdings::new();
        nodes.for_each(|&node| *added.entry(node).or_default() += 1);
        let limit = self.room.replicas_per_node;
        let crowded = added.into_iter().find(|(node, count)| holdings.get(node).unwrap_or(&0) + count > limit);
        let full =
            |node: NodeId| format!("node {} would hold more replicas than the {limit} its memory allows", node.0);
        crowded.map_or(Ok(()), |(node, _)| Err(Ground::Full.because(full(node))))
    }
}

fn bad(cause: String) -> Result<(), Denial> {
    Err(Ground::BadAssignment.because(format!("the manual assignment {cause}")))
}
