//! What statistics and `explain` say about shards.

use ballast_control::catalog::{Collection, Shard};
use ballast_control::key::RangeSet;
use ballast_control::{NodeId, OwnerId};
use ballast_query::{Error, Result};
use ballast_shard::{Output, Page, Read, Selection, Statistics};
use futures::future::try_join_all;

use crate::Router;
use crate::failover::Chase;
use crate::owners::stale;

/// What to tell of a derived collection that is being built.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    /// What its shards have by now, as they take up room.
    Stored,
    /// Nothing until it is built, since a client would take the count for that of the collection.
    Whole,
}

impl Router {
    /// One entry for each shard that has a chunk, or has been handed one that the map does not show there yet.
    pub(crate) async fn statistics(
        &self,
        collection: &Collection,
        extent: Extent,
    ) -> Result<Vec<(OwnerId, Statistics)>> {
        let waits = extent == Extent::Whole && collection.source.is_some();
        let selection =
            Selection { ranges: waits.then(RangeSet::everything).unwrap_or_default(), ..Selection::default() };
        let read = &Read::first(collection.id, collection.version, selection, Output::Statistics, 0);
        let mut chase = Chase::default();
        loop {
            let catalog = self.host.catalog();
            let now =
                catalog.collection(&collection.namespace).filter(|now| now.id == collection.id).ok_or_else(stale)?;
            let map = catalog.chunks(now);
            let answers = map.shards_and_recipients().into_iter().map(|shard| async move {
                let statistics = |page: Page| page.statistics.map_or_else(|| unused(collection), |boxed| *boxed);
                Ok::<_, Error>(self.read(shard, read).await?.ok().map(|page| (shard, statistics(page))))
            });
            if let Some(all) = try_join_all(answers).await?.into_iter().collect::<Option<Vec<_>>>() {
                let owners = map.shards();
                return Ok(all
                    .into_iter()
                    .filter(|(shard, held)| held.documents > 0 || owners.contains(shard))
                    .collect());
            }
            chase.pause(self).await?;
        }
    }

    /// A shard's name, and the address at which clients reach its leader.
    pub(crate) fn describe_shard(&self, shard: OwnerId) -> (String, String) {
        let catalog = self.host.catalog();
        let address = self.host.leader(Shard::group(shard)).and_then(|leader| self.address_of(leader.node));
        (catalog.shard(shard).map(|shard| shard.name.clone()).unwrap_or_default(), address.unwrap_or_default())
    }

    pub(crate) fn address_of(&self, node: NodeId) -> Option<String> {
        self.host.catalog().node(node).map(|node| format!("{}:{}", node.client_host, node.mongo_port))
    }
}

fn unused(collection: &Collection) -> Statistics {
    let names = ["_id_"].into_iter().chain(collection.indexes.iter().map(|index| index.name.as_str()));
    Statistics { indexes: names.map(|name| (name.to_owned(), 0)).collect(), ..Statistics::default() }
}
