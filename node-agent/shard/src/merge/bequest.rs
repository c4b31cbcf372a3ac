//! A copy that was replaced while it was cut off hands over the writes that only it has. Only then is it erased.
//!
//! The others have purged tombstones without it. So a document that they have had, and have no version of, was deleted.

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
use super::shelf::{Address, Pointer, Shelf, Target};
use super::version::{Origin, Record};
use crate::Shards;
use crate::calls::call_heir;
use crate::gate::{Gate, PATIENCE, Purpose};
use crate::machine::Replica;
use crate::protocol::Failure;
use crate::store::{Source, Store};

const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
pub(crate) enum Bequest {
    /// How far has this origin's sequence been read?
    Ask(Origin),
    Take(Testator, Vec<Item>),
}

/// The replaced copy.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Testator {
    origin: Origin,
    /// No other copy has had what it inserted after this time.
    alone_after: u64,
}

impl Testator {
    /// Takes each sibling's answer, and also gives the time after which records are sent. A sibling with no answer may
    /// stand for one that had read further.
    pub(super) fn new(origin: Origin, answers: &[Option<u64>]) -> (Self, u64) {
        let read = answers.iter().flatten().copied().max().unwrap_or(0);
        (Self { origin, alone_after: if answers.contains(&None) { u64::MAX } else { read } }, read)
    }

    fn may_have_shared(self, Record { version, .. }: &Record) -> bool {
        version.birth.time <= self.alone_after || version.past.seen.keys().any(|&origin| origin != self.origin)
    }

    /// Merges one of its records. A change of a document that may have been deleted is kept as a conflict.
    pub(super) fn leave(self, mut shelf: Shelf<'_, '_>, address: &Address, record: &Record) -> Result<(), Failure> {
        let could_revive = !address.is_conflict && record.document.is_some() && self.may_have_shared(record);
        if could_revive && address.stored(&shelf.draft.head())?.is_none() {
            shelf.keep_conflict(address, record, record)
        } else {
            shelf.merge(address, record, None)
        }
    }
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
    let mut answers = Vec::new();
    for copy in catalog.shard(group.id().owner).into_iter().flat_map(Shard::groups).filter(|&copy| copy != group.id()) {
        answers.push(send(shards, host, copy, Bequest::Ask(origin)).await?);
    }
    let (testator, read) = Testator::new(origin, &answers);
    let (mut next, mut count) = (Some(read), 0);
    while let Some(after) = next {
        let items;
        (items, next) = aside(&store, move |store| unshared(store, after)).await?;
        count += items.len();
        for (shard, items) in by_owner(catalog, items) {
            let mut taken = Err(Failure::Unavailable);
            for heir in catalog.shard(shard).into_iter().flat_map(Shard::groups) {
                taken = send(shards, host, heir, Bequest::Take(testator, items.clone())).await;
                if taken.is_ok() {
                    break;
                }
            }
            taken?;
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
pub(super) fn unshared(source: &impl Source, after: u64) -> io::Result<(Vec<Item>, Option<u64>)> {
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
        let (testator, items) = match bequest {
            Bequest::Take(testator, items) => (testator, items),
            Bequest::Ask(origin) => {
                let mut read = None;
                for cursor in &exchange.cursors {
                    read = read.max(cursor.lock().await.0.read_of(origin));
                }
                return Ok(read);
            }
        };
        // A copy that is behind would take a live document for a deleted one.
        if !exchange.progress.borrow().is_whole {
            return Err(Failure::Unavailable);
        }
        exchange.level(self.host, exchange.majority(), PATIENCE).await?;
        let mut absorption = Absorption::new(&items);
        absorption.testator = Some(testator);
        // Before and after, since a seal in between could leave them behind.
        self.check_owned(&items).await?;
        self.absorb(absorption).await?;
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
