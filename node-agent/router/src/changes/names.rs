//! What a drop or a rename does for change streams. None of it may fail the command, or hold it up for long.

use std::time::Duration;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Collection};
use ballast_control::messages::{Change, CollectionChange, DatabaseChange};
use ballast_shard::{Write, ordered_shards};
use futures::future::join_all;
use futures::{StreamExt, stream};
use tokio::time::timeout;

use crate::Router;

/// Above the silence after which a node counts as lost.
const PATIENCE: Duration = Duration::from_secs(2);
const ASKED_AT_ONCE: usize = 32;

impl Router {
    /// A shard sees a drop only if it has logged the name, which it may not have before the first write.
    pub(crate) async fn log_doomed_names(&self, catalog: &Catalog, change: &Change) {
        let doomed: Vec<&Collection> = match change {
            Change::Collection(name, CollectionChange::Drop(_)) => catalog.collection(name).into_iter().collect(),
            Change::Database(name, DatabaseChange::Drop) => catalog.collections_in(name).collect(),
            _ => return,
        };
        let stored = doomed.into_iter().filter(|collection| !collection.is_view());
        let firsts: Vec<_> =
            stored.map(|it| (catalog.chunks(it).containing(&[]).chunk.shard, it.id, it.version)).collect();
        let logged = stream::iter(firsts).for_each_concurrent(ASKED_AT_ONCE, |(shard, id, version)| async move {
            self.shards.write(&self.host, shard, &Write::new(id, version, Vec::new())).await.ok();
        });
        timeout(PATIENCE, logged).await.ok();
    }

    /// Logs a `dropDatabase` after its drops. Then puts all later writes after these events, whatever a shard's clock
    /// says, since the name may be used again on another shard.
    pub(crate) async fn order_after_names(&self, before: &Catalog, change: &Change) {
        let database = match change {
            Change::Collection(_, CollectionChange::Drop(_) | CollectionChange::Rename { .. }) => None,
            Change::Database(name, DatabaseChange::Drop) if before.collections_in(name).next().is_some() => Some(name),
            _ => return,
        };
        let mut times = self.times_of(ordered_shards(before).collect()).await;
        // A shard that drains may have said already that it has no further event.
        let staying = times.iter().map(|&(_, id)| id).find(|&id| before.shard(id).is_some_and(|it| !it.is_draining));
        if let (Some(database), Some(shard), Some(&(time, _))) = (database, staying, times.iter().max()) {
            timeout(PATIENCE, self.shards.note_drop(&self.host, shard, database, time)).await.ok();
            times.extend(self.times_of(vec![shard]).await);
        }
        let Some(&(latest, _)) = times.iter().max() else { return };
        let passes: Vec<_> = times.iter().map(|&(_, shard)| self.shards.outrun(&self.host, shard, latest)).collect();
        timeout(PATIENCE, join_all(passes)).await.ok();
    }

    /// Of those that answer.
    async fn times_of(&self, shards: Vec<OwnerId>) -> Vec<(u64, OwnerId)> {
        let ask = |shard| async move {
            Some((timeout(PATIENCE, self.shards.standing(&self.host, shard)).await.ok()?.ok()?.time, shard))
        };
        join_all(shards.into_iter().map(ask)).await.into_iter().flatten().collect()
    }
}
