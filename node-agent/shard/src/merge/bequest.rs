//! A copy that was replaced while it was cut off hands over the writes that only it has. Only then is it erased.
//!
//! It sends nothing that another copy has merged, since that may have been deleted and purged by now.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::{Catalog, Shard};
use ballast_control::{GroupId, OwnerId};
use ballast_replication::{Group, Host};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::absorb::Absorption;
use super::parcel::{Item, PARCEL_BYTES, entries_after};
use super::route::holder;
use super::shelf::{Pointer, Target};
use super::version::Origin;
use crate::Shards;
use crate::calls::call_heir;
use crate::gate::{Gate, PATIENCE, Purpose};
use crate::machine::Replica;
use crate::protocol::Failure;
use crate::store::{Source, Store};

const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
pub(crate) enum Bequest {
    /// How far has this origin been merged?
    Ask(Origin),
    Take(Vec<Item>),
}

pub(crate) async fn tend(shards: Arc<Shards>, host: Arc<Host>) {
    let mut catalogs = host.catalog_changes();
    loop {
        let (catalog, mut is_unfinished) = (catalogs.borrow_and_update().clone(), false);
        for group in shards.groups().into_iter().filter(|group| group.is_replaced(&catalog)) {
            if let Err(failure) = bequeath(&shards, &host, &catalog, &group).await {
                tracing::debug!(group = %group.id(), ?failure, "a replaced copy hands its writes over later");
                is_unfinished = true;
            }
        }
        tokio::select! {
            Ok(()) = catalogs.changed() => {}
            () = sleep(RETRY_PAUSE), if is_unfinished => {}
        }
    }
}

async fn bequeath(shards: &Shards, host: &Host, catalog: &Catalog, group: &Group) -> Result<(), Failure> {
    let (origin, store) = {
        let mut locked = group.lock();
        let is_serving = locked.serving().is_some();
        match locked.machine::<Replica>() {
            replica if !replica.ledger.may_have_unshared_writes() => return Ok(()),
            // The operator's fence is on its way.
            replica if is_serving || replica.is_behind() => return Err(Failure::Unavailable),
            replica => (replica.ledger.origin(), replica.store.clone()),
        }
    };
    // After a restart, no leader would tell it again what is committed.
    aside(&store, Store::flush).await?;
    let (mut next, mut count) = (None, 0);
    for copy in catalog.shard(group.id().owner).into_iter().flat_map(Shard::groups).filter(|&copy| copy != group.id()) {
        next = next.max(send(shards, host, copy, Bequest::Ask(origin)).await?);
    }
    while let Some(after) = next {
        let items;
        (items, next) = aside(&store, move |store| unshared(store, after)).await?;
        count += items.len();
        for (shard, items) in by_owner(catalog, items) {
            let mut copies = catalog.shard(shard).into_iter().flat_map(Shard::groups);
            let heir = copies.find(|&copy| holder(host, copy).is_some()).ok_or(Failure::Unavailable)?;
            send(shards, host, heir, Bequest::Take(items)).await?;
        }
    }
    tracing::info!(group = %group.id(), count, "a replaced copy has handed over the writes that only it had");
    group.lock().machine::<Replica>().ledger.has_bequeathed = true;
    Ok(())
}

async fn aside<T: Send + 'static>(
    store: &Arc<Store>,
    work: impl FnOnce(&Store) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let store = store.clone();
    spawn_blocking(move || work(&store)).await?
}

/// The next records that were made here, and where to go on.
fn unshared(source: &impl Source, after: u64) -> io::Result<(Vec<Item>, Option<u64>)> {
    let (mut items, mut bytes) = (Vec::new(), 0);
    for entry in entries_after(source, after) {
        let (at, Pointer { via: None, target: Target::Document(address) | Target::Tombstone(address) }) = entry? else {
            continue;
        };
        let Some(held) = address.load(source)? else { continue };
        let item = Item::Record(address, held.record);
        bytes += item.weight();
        items.push(item);
        if bytes >= PARCEL_BYTES {
            return Ok((items, Some(at)));
        }
    }
    Ok((items, None))
}

/// Chunks may have moved meanwhile, and collections gone.
fn by_owner(catalog: &Catalog, items: Vec<Item>) -> BTreeMap<OwnerId, Vec<Item>> {
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    for item in items {
        if let Some(collection) = catalog.record_with_id(item.address().collection()) {
            let shard = catalog.chunks(collection).containing(&item.address().locator).chunk.shard;
            by_owner.entry(shard).or_default().push(item);
        }
    }
    by_owner
}

async fn send(shards: &Shards, host: &Host, copy: GroupId, bequest: Bequest) -> Result<Option<u64>, Failure> {
    match holder(host, copy).ok_or(Failure::Unavailable)? {
        node if node == host.node() => shards.gate_of(host, copy)?.inherit(bequest).await,
        node => call_heir(host, node, copy, bequest).await,
    }
}

impl Gate<'_> {
    /// Answers a question with a time in the origin's sequence, if this copy has read any of it.
    pub(crate) async fn inherit(&self, bequest: Bequest) -> Result<Option<u64>, Failure> {
        let exchange = self.exchange()?;
        let items = match bequest {
            Bequest::Take(items) => items,
            Bequest::Ask(origin) => {
                let mut merged = None;
                for cursor in &exchange.cursors {
                    merged = merged.max(cursor.lock().await.0.merged_of(origin));
                }
                return Ok(merged);
            }
        };
        // Before and after, since a seal in between could leave them behind.
        self.check_owned(&items).await?;
        self.absorb(Absorption::new(&items)).await?;
        self.check_owned(&items).await?;
        if exchange.spread(exchange.majority(), PATIENCE).await { Ok(None) } else { Err(Failure::Unavailable) }
    }

    async fn check_owned(&self, items: &[Item]) -> Result<(), Failure> {
        for run in items.chunk_by(|one, other| one.address().collection() == other.address().collection()) {
            self.pass(Purpose::Resume, (run[0].address().collection(), 0), |_, _, holding| {
                let ranges = &holding.ownership()?.ranges;
                run.iter().all(|item| ranges.contains(&item.address().locator)).then_some(()).ok_or(Failure::NotOwned)
            })
            .await?;
        }
        Ok(())
    }
}
