//! Checks the nodes that a client has chosen for new partitions.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::NodeId;
use ballast_control::messages::{Denial, Ground};

use super::Layout;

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
        let bad = |cause: String| Err(Ground::BadAssignment.because(format!("the manual assignment {cause}")));
        if !assignment.is_empty() && assignment.len() != partitions as usize {
            return bad(format!("has {} partitions, and {partitions} are to be added", assignment.len()));
        }
        let mut added = Holdings::new();
        for nodes in assignment {
            if nodes.len() != usize::from(replicas) {
                return bad(format!("gives a partition {} replicas, and others have {replicas}", nodes.len()));
            }
            if let Some(node) = nodes.iter().find(|&&node| self.catalog.node(node).is_none()) {
                return bad(format!("names broker {}, which does not exist", node.0));
            }
            if BTreeSet::from_iter(nodes).len() < nodes.len() {
                return bad("names a broker twice for one partition".to_owned());
            }
            if nodes.iter().all(|node| self.down.contains(node)) {
                return bad("gives a partition only brokers that are down".to_owned());
            }
            nodes.iter().for_each(|&node| *added.entry(node).or_default() += 1);
        }
        let limit = self.room.replicas_per_node;
        let crowded = added.into_iter().find(|(node, count)| holdings.get(node).unwrap_or(&0) + count > limit);
        let full =
            |node: NodeId| format!("node {} would hold more replicas than the {limit} its memory allows", node.0);
        crowded.map_or(Ok(()), |(node, _)| Err(Ground::Full.because(full(node))))
    }
}
