//! What statistics and `explain` say about shards.

use ballast_control::OwnerId;
use ballast_control::catalog::{Collection, Shard};
use ballast_query::Result;
use ballast_shard::{Output, Read, Selection, Statistics};
use futures::future::try_join_all;

use crate::Router;

impl Router {
    /// One entry for each shard that has a chunk.
    pub(crate) async fn statistics(&self, collection: &Collection) -> Result<Vec<(OwnerId, Statistics)>> {
        let read = &Read::first(collection.id, collection.version, Selection::default(), Output::Statistics, 0);
        let answers = collection.shards().into_iter().map(|shard| async move {
            let statistics = self.read(shard, read).await?.statistics;
            Ok((shard, statistics.map_or_else(|| unused(collection), |statistics| *statistics)))
        });
        try_join_all(answers).await
    }

    /// A shard's name, and the address at which clients reach its leader.
    pub(crate) fn describe_shard(&self, shard: OwnerId) -> (String, String) {
        let catalog = self.host.catalog();
        let leader = self.host.leader(Shard::group(shard)).and_then(|leader| catalog.node(leader.node));
        let address = leader.map(|node| format!("{}:{}", node.client_host, node.mongo_port));
        (catalog.shard(shard).map(|shard| shard.name.clone()).unwrap_or_default(), address.unwrap_or_default())
    }
}

fn unused(collection: &Collection) -> Statistics {
    let names = ["_id_"].into_iter().chain(collection.indexes.iter().map(|index| index.name.as_str()));
    Statistics { indexes: names.map(|name| (name.to_owned(), 0)).collect(), ..Statistics::default() }
}
