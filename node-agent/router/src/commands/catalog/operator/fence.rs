//! An agent with an old catalog still routes by a name that was renamed or dropped. Only the collection's shards can
//! stop it, so such a change is not answered before they have logged it.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Collection};
use ballast_control::messages::{Change, CollectionChange, DatabaseChange, Outcome, Record};
use ballast_query::{Code, Error, Result};
use ballast_shard::{Failure, Write};
use futures::{StreamExt, TryStreamExt, stream};

use crate::Router;

const ASKED_AT_ONCE: usize = 32;
/// The version that only a dropped collection has reached.
const DROPPED: u64 = u64::MAX;

/// A shard, and the collection and version that it must have logged.
type Fence = (OwnerId, OwnerId, u64);

impl Router {
    /// A shard notices a new name only if it has logged the old one. An error leaves the catalog as it is.
    pub(super) async fn prepare_fences(&self, before: &Catalog, change: &Change) -> Result<()> {
        let Change::Collection(name, CollectionChange::Rename { .. }) = change else { return Ok(()) };
        let Some(source) = before.collection(name) else { return Ok(()) };
        self.await_fences(fences(before, source, source.version)).await
    }

    /// Waits for the shards of the collections that `change` has renamed or dropped.
    pub(super) async fn raise_fences(&self, before: &Catalog, change: &Change, outcome: &Outcome) -> Result<()> {
        // The operator's record, since `before` may be behind.
        let changed = if let Ok(Record::Collection(changed)) = outcome { Some(&**changed) } else { None };
        let (renamed, doomed): (_, Vec<_>) = match change {
            Change::Collection(_, CollectionChange::Rename { to, .. }) => {
                (changed, before.collection(to).into_iter().collect())
            }
            Change::Collection(name, CollectionChange::Drop(_)) => {
                (None, changed.or(before.collection(name)).into_iter().collect())
            }
            Change::Database(name, DatabaseChange::Drop) => (None, before.collections_in(name).collect()),
            _ => return Ok(()),
        };
        let after = self.host.catalog();
        // One that is in the bin has a hidden name, and is fenced as after a rename.
        let binned: BTreeMap<_, _> = after.binned_collections().map(|it| (it.id, it)).collect();
        let dropped = doomed.into_iter().flat_map(|it| match binned.get(&it.id) {
            Some(binned) => fences(&after, binned, binned.version),
            None if after.is_deleted(it.id) => fences(before, it, DROPPED),
            None => Vec::new(),
        });
        let all = renamed.into_iter().flat_map(|it| fences(&after, it, it.version)).chain(dropped).collect();
        // Not a code on which a client would send the command again.
        self.await_fences(all).await.map_err(|Error { message, .. }| {
            let risk = "an agent with an old catalog may still use the old name";
            Error::new(Code::WRITE_CONCERN_FAILED, format!("the catalog has changed, but {risk}: {message}"))
        })
    }

    async fn await_fences(&self, fences: Vec<Fence>) -> Result<()> {
        let waits = stream::iter(fences).map(|fence| self.await_fence(fence));
        waits.buffer_unordered(ASKED_AT_ONCE).try_collect().await
    }

    /// A shard commits a version before it serves or refuses a write of that version, even an empty one.
    async fn await_fence(&self, (shard, collection, version): Fence) -> Result<()> {
        let write = Write::new(collection, version, Vec::new());
        let attempt = || async {
            match self.shards.write(&self.host, shard, &write).await {
                Ok(_) | Err(Failure::NotOwned | Failure::Moved(_)) => Ok(()),
                Err(Failure::Error(error)) if error.code == Code::NAMESPACE_NOT_FOUND => Ok(()),
                // It has been emptied and removed meanwhile.
                Err(_) if self.host.catalog().shard(shard).is_none() => Ok(()),
                Err(failure) => Err(failure),
            }
        };
        self.persist(shard, None, true, attempt).await
    }
}

/// `collection` may be newer than `catalog`, so the shards of both count. A migration's recipient does too, since it
/// may serve its range before the map says so.
fn fences(catalog: &Catalog, collection: &Collection, version: u64) -> Vec<Fence> {
    let mut shards = BTreeSet::new();
    let known = catalog.record(&collection.namespace).filter(|known| known.id == collection.id);
    for chunks in known.into_iter().chain([collection]).map(|record| catalog.chunks(record)) {
        shards.extend(chunks.shards().into_iter().chain(chunks.migrations().map(|migration| migration.recipient)));
    }
    shards.into_iter().map(|shard| (shard, collection.id, version)).collect()
}
