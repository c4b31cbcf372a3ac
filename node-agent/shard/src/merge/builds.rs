//! Each copy builds an index by itself. The shard has built it once every copy within reach has.

use ballast_control::OwnerId;
use ballast_control::catalog::Shard;
use ballast_control::messages::{Change, CollectionChange};
use tokio::time::timeout;

use super::route::holder;
use crate::calls::call_builder;
use crate::gate::{Gate, PATIENCE};
use crate::holding::Stage;
use crate::machine::Replica;

impl Gate<'_> {
    /// Leaves out the indexes that another copy has yet to build. A shard with a leader has no other.
    pub(crate) async fn due_reports(&self, reports: Vec<Change>) -> Vec<Change> {
        let mut due = Vec::new();
        for report in reports {
            match &report {
                Change::Collection(_, CollectionChange::IndexBuilt { id, index, failure: None, .. })
                    if self.awaits_siblings(*id, *index).await => {}
                _ => due.push(report),
            }
        }
        due
    }

    /// Whether this copy has heard of the index, and does not have it yet.
    pub(crate) fn owes_index(&self, collection: OwnerId, index: u32) -> bool {
        let catalog = self.host.catalog();
        let is_listed = catalog.record_with_id(collection).is_some_and(|it| it.indexes.iter().any(|it| it.id == index));
        let holding = self.group.lock().machine::<Replica>().holdings.get(&collection).cloned();
        let stage = holding.and_then(|holding| Some(holding.ownership().ok()?.index(index)?.stage));
        is_listed && stage != Some(Stage::Ready)
    }

    async fn awaits_siblings(&self, collection: OwnerId, index: u32) -> bool {
        let (host, me) = (self.host, self.group.id());
        let copies: Vec<_> = host.catalog().shard(me.owner).into_iter().flat_map(Shard::groups).collect();
        for copy in copies.into_iter().filter(|&copy| copy != me) {
            let owes = match (holder(host, copy), host.group(copy)) {
                (Some(node), Some(group)) if node == host.node() => {
                    Gate { group, ..*self }.owes_index(collection, index)
                }
                (Some(node), _) => {
                    matches!(timeout(PATIENCE, call_builder(host, node, copy, (collection, index))).await, Ok(Ok(true)))
                }
                (None, _) => false,
            };
            if owes {
                return true;
            }
        }
        false
    }
}
