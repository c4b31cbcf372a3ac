//! Where the data of something in the bin lies, and how much it is.

use std::collections::BTreeMap;

use ballast_control::catalog::{Binned, BinnedData, Catalog, Shard};
use ballast_control::{GroupId, NodeId};

use crate::coordinator::Gauges;

/// The bytes of one copy in each of its groups. `None` where a leader has not measured them.
fn parts(binned: &Binned, catalog: &Catalog, gauges: &Gauges) -> Vec<(GroupId, Option<u64>)> {
    match binned.data {
        BinnedData::Topic(topic) => topic.groups().map(|id| (id, gauges.group(id).map(|it| it.bytes))).collect(),
        BinnedData::Collection(collection) => (gauges.walk(collection.id, catalog.chunks(collection)))
            .map(|(extent, reading)| (Shard::group(extent.chunk.shard), reading.map(|it| it.bytes)))
            .collect(),
    }
}

/// Of one copy, once all of it is measured.
pub(crate) fn bytes_of(binned: &Binned, catalog: &Catalog, gauges: &Gauges) -> Option<u64> {
    parts(binned, catalog, gauges).into_iter().map(|(_, bytes)| bytes).sum()
}

pub(super) fn bytes_by_node(binned: &Binned, catalog: &Catalog, gauges: &Gauges) -> BTreeMap<NodeId, Option<u64>> {
    let mut nodes = BTreeMap::new();
    for (id, bytes) in parts(binned, catalog, gauges) {
        let groups = catalog.shard(id.owner).map_or_else(|| vec![id], |shard| shard.groups().collect());
        for node in groups.into_iter().filter_map(|id| catalog.group(id)).flat_map(|group| group.holders()) {
            let sum = nodes.entry(node).or_insert(Some(0));
            *sum = sum.zip(bytes).map(|(sum, bytes)| sum + bytes);
        }
    }
    nodes
}
