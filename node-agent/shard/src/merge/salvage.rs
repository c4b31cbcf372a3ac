//! A copy with nobody to hand its writes to puts them into files: when its shard has been deleted, and when it stops
//! while cut off, since its node may have been forgotten and never run again.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use ballast_control::GroupId;
use ballast_control::catalog::{Catalog, Shard};
use ballast_replication::{Host, Salvage};
use tokio::task::spawn_blocking;

use super::absorb::takes;
use super::bequest::unshared;
use super::ledger::Cursor;
use super::parcel::Item;
use super::route::holder;
use super::shelf::Address;
use super::version::Origin;
use crate::Shards;
use crate::machine::Replica;
use crate::store::Source;

impl Shards {
    /// The last thing that a stopping agent does.
    pub async fn salvage_unshared_writes(&self, host: &Host) {
        let catalog = host.catalog();
        for group in self.groups() {
            let id = group.id();
            let copies = catalog.shard(id.owner).into_iter().flat_map(Shard::groups);
            let siblings: Vec<_> = copies.filter(|&copy| copy != id).collect();
            let is_cut_off = !siblings.is_empty() && siblings.iter().all(|&copy| holder(host, copy).is_none());
            if !is_cut_off && !group.is_replaced(&catalog) {
                continue;
            }
            let exchange = self.signals.exchanges.0.read().get(&id).cloned();
            let merged = exchange.and_then(|it| it.progress.borrow().peers.values().map(|peer| peer.merged).max());
            let salvage = plan(group.lock().machine::<Replica>(), id, &catalog, merged.unwrap_or(0));
            let (Some(salvage), dir) = (salvage, host.dir().to_owned()) else { continue };
            if let Err(error) = spawn_blocking(move || salvage(&dir)).await.map_err(io::Error::other).flatten() {
                tracing::error!(group = %id, %error, "the writes that only this copy has stay in its store");
            }
        }
    }
}

/// Another copy is known to have merged this one up to `merged`.
pub(crate) fn plan(replica: &Replica, copy: GroupId, catalog: &Catalog, merged: u64) -> Option<Salvage> {
    if !replica.ledger.may_have_unshared_writes() {
        return None;
    }
    let mut holdings = replica.holdings.clone();
    holdings.retain(|&id, holding| {
        let has_keys = holding.ownership().is_ok_and(|it| !it.ranges.is_empty() || it.foreign.is_some());
        has_keys && catalog.record_with_id(id).is_some()
    });
    if holdings.is_empty() {
        return None;
    }
    let (store, origin) = (replica.store.clone(), replica.ledger.origin());
    Some(Box::new(move |dir: &Path| {
        let is_wanted = |address: &Address| {
            let ownership = holdings.get(&address.collection()).and_then(|holding| holding.ownership().ok());
            ownership.is_some_and(|ownership| takes(ownership, &address.locator))
        };
        let view = store.view();
        let shared = Cursor::load(&view, copy.index)?.read_of(origin).unwrap_or(0);
        write(&view, merged.max(shared), is_wanted, origin, &dir.join("salvage"))
    }))
}

/// One file for each collection, as `mongodump` writes it.
fn write(
    source: &impl Source,
    after: u64,
    is_wanted: impl Fn(&Address) -> bool,
    origin: Origin,
    folder: &Path,
) -> io::Result<()> {
    let (mut files, mut next) = (BTreeMap::new(), Some(after));
    while let Some(after) = next {
        let items;
        (items, next) = unshared(source, after)?;
        for item in items.iter().filter(|item| is_wanted(item.address())) {
            let Item::Record(address, record) = item else { continue };
            let Some(document) = record.shown() else { continue };
            let (file, _) = match files.entry(address.space) {
                Entry::Occupied(file) => file.into_mut(),
                Entry::Vacant(place) => {
                    let what = if address.is_conflict { "conflicts" } else { "unshared" };
                    let path = folder.join(format!("{}-{what}-{:x}.bson", address.collection(), origin.0));
                    tracing::warn!(file = ?path, "setting aside writes that no other copy is known to have");
                    fs::create_dir_all(folder)?;
                    // It gets its name once it is whole, so a crash cannot leave a part in place of an earlier file.
                    place.insert((BufWriter::new(File::create(path.with_extension("part"))?), path))
                }
            };
            file.write_all(&document)?;
        }
    }
    for (file, path) in files.into_values() {
        file.into_inner()?.sync_all()?;
        fs::rename(path.with_extension("part"), path)?;
        folder.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())?;
    }
    Ok(())
}
