//! A node's background work for all its shards: flushes, compactions, late applies, drops and expiry.

use std::cmp::Reverse;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::clock::wall_clock;
use ballast_control::{Offset, OwnerId};
use ballast_replication::{Group, Host};
use bytes::Bytes;
use tokio::sync::Notify;
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::{interval, sleep, timeout};

use crate::Shards;
use crate::draft;
use crate::entry::{Operation, Raw};
use crate::gate::Gate;
use crate::holding::Holding;
use crate::machine::Replica;
use crate::protocol::Failure;
use crate::range::KeyRange;
use crate::store::{Source, Store};
use crate::{layout, receipts};

/// After this long with no pressure, memtables above `QUIET_BYTES` are flushed to give their memory back.
const QUIET_TIME: Duration = Duration::from_secs(30);
const QUIET_BYTES: usize = 1 << 20;
/// Flushes, and in turn writes, wait for compaction beyond this.
const MAX_UNCOMPACTED_RUNS: usize = 24;
/// The log that is always kept, so that a follower that lags needs no snapshot, also from the next leader.
const LOG_MARGIN_BYTES: u64 = 64 << 20;
/// The most that is kept for a follower that is known to need it.
const MAX_LOG_BYTES: u64 = 4 << 30;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(300);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const KEYS_PER_TURN: usize = 512;

#[derive(Default)]
pub(crate) struct Signals {
    /// A replica has committed entries to apply, and perhaps the memory for them.
    pub(crate) behind: Notify,
    /// Wakes all requests that wait for such entries.
    pub(crate) applied: Notify,
    pub(crate) compaction: Notify,
    compacted: Notify,
}

pub(crate) fn start(shards: &Arc<Shards>, host: &Arc<Host>) {
    tokio::spawn(apply_late(shards.clone()));
    tokio::spawn(flush(shards.clone()));
    tokio::spawn(compact(shards.clone()));
    tokio::spawn(drop_deleted(shards.clone(), host.clone()));
    tokio::spawn(expire_receipts(shards.clone(), host.clone()));
}

fn store_of(group: &Group) -> Arc<Store> {
    group.lock().machine::<Replica>().store.clone()
}

async fn on_thread<T: Send + 'static>(
    store: &Arc<Store>,
    work: impl FnOnce(&Store) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let store = store.clone();
    spawn_blocking(move || work(&store)).await?
}

async fn report(group: &Group, job: &str, error: io::Error, again: &Notify) {
    tracing::error!(group = %group.id(), %error, "cannot {job} a shard's store");
    sleep(RETRY_PAUSE).await;
    again.notify_one();
}

async fn apply_late(shards: Arc<Shards>) {
    loop {
        shards.signals.behind.notified().await;
        for group in shards.groups() {
            let result = {
                let mut locked = group.lock();
                let (replica, log) = locked.machine_and_log::<Replica>();
                let result = replica.catch_up(log);
                if let Some(from) = replica.damage.take() {
                    locked.damaged(from);
                }
                result
            };
            if let Err(error) = result {
                report(&group, "apply the log to", error, &shards.signals.behind).await;
            }
            yield_now().await;
        }
        shards.signals.applied.notify_waiters();
    }
}

async fn flush(shards: Arc<Shards>) {
    let budget = &shards.budget;
    loop {
        let quiet = timeout(QUIET_TIME, budget.pressure.notified()).await.is_err();
        let mut stores: Vec<_> = shards.groups().into_iter().map(|group| (store_of(&group), group)).collect();
        stores.sort_by_cached_key(|(store, _)| Reverse(store.unflushed_bytes()));
        for (store, group) in stores {
            let due = if quiet { store.unflushed_bytes() > QUIET_BYTES } else { budget.wants_flush() };
            if !due || store.unflushed_bytes() == 0 {
                break;
            }
            while store.uncompacted_runs() > MAX_UNCOMPACTED_RUNS && Arc::ptr_eq(&store, &store_of(&group)) {
                shards.signals.compaction.notify_one();
                if timeout(QUIET_TIME, shards.signals.compacted.notified()).await.is_err() {
                    break;
                }
            }
            if let Err(error) = on_thread(&store, Store::flush).await.and_then(|()| trim(&group)) {
                report(&group, "flush", error, &budget.pressure).await;
            }
            shards.signals.behind.notify_one();
            shards.signals.compaction.notify_one();
        }
    }
}

fn trim(group: &Group) -> io::Result<()> {
    let mut locked = group.lock();
    let needed = locked.needed_from();
    let (replica, log) = locked.machine_and_log::<Replica>();
    if replica.erased {
        return Ok(());
    }
    log.trim(trim_point(log.start()..log.end(), log.size(), needed, replica.store.flushed()))
}

/// Takes entries to be of equal size.
fn trim_point(log: Range<Offset>, size: u64, needed: Offset, flushed: Offset) -> Offset {
    let keeping = |bytes| {
        let excess = u128::from(size.saturating_sub(bytes));
        log.start + (u128::from(log.end - log.start) * excess / u128::from(size.max(1))) as u64
    };
    needed.clamp(keeping(MAX_LOG_BYTES), keeping(LOG_MARGIN_BYTES)).min(flushed)
}

async fn compact(shards: Arc<Shards>) {
    let signals = &shards.signals;
    loop {
        signals.compaction.notified().await;
        for group in shards.groups() {
            let (store, dropped) = {
                let mut locked = group.lock();
                let replica = locked.machine::<Replica>();
                (replica.store.clone(), std::mem::take(&mut replica.to_purge))
            };
            let purging = dropped.clone();
            let work =
                move |store: &Store| purging.iter().try_for_each(|&id| purge(store, id)).and_then(|()| store.compact());
            match on_thread(&store, work).await {
                Ok(true) => signals.compaction.notify_one(),
                Ok(false) => {}
                Err(error) => {
                    group.lock().machine::<Replica>().to_purge.extend(&dropped);
                    report(&group, "compact", error, &signals.compaction).await;
                }
            }
            signals.compacted.notify_waiters();
            // A purge flushes, which frees memory.
            signals.behind.notify_one();
        }
    }
}

/// Erases a dropped collection. Nothing reads or writes it any more, so each replica does this by itself. Blocks.
pub(crate) fn purge(store: &Store, collection: OwnerId) -> io::Result<()> {
    let mut range = layout::data(collection);
    if store.scan(&range).next().is_none() {
        return Ok(());
    }
    store.flush()?;
    store.drop_files_within(&range)?;
    loop {
        let pairs = store.scan(&range).take(KEYS_PER_TURN);
        let keys: Vec<_> = pairs.map(|pair| Ok(pair?.0.to_vec())).collect::<io::Result<_>>()?;
        let Some(last) = keys.last() else { return store.flush() };
        range.min.clone_from(last);
        store.write(None, |batch| keys.iter().for_each(|key| batch.set(key, None)));
        if store.budget().is_spent() {
            store.flush()?;
        }
    }
}

/// Logs the drop of each held collection that has a tombstone, in the shards that this node leads.
async fn drop_deleted(shards: Arc<Shards>, host: Arc<Host>) {
    let (mut catalogs, mut leaders) = (host.catalog_changes(), host.leader_changes());
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        let mut unfinished = false;
        for group in shards.groups() {
            let held: Vec<_> = {
                let mut locked = group.lock();
                let leads = locked.serving().is_some();
                let replica = locked.machine::<Replica>();
                // A holding that is not applied yet may turn out to be of a deleted collection.
                unfinished |= leads && (replica.is_behind() || replica.overlay.contains_any(layout::HOLDINGS));
                let owned = replica.holdings.iter().filter(|(_, holding)| leads && holding.ownership().is_ok());
                owned.map(|(&id, _)| id).collect()
            };
            let gate = Gate { host: &host, signals: &shards.signals, group };
            for id in held.into_iter().filter(|&id| catalog.is_deleted(id)) {
                unfinished = true;
                if let Ok(mut locked) = gate.writable().await
                    && !locked.machine::<Replica>().overlay.contains(&layout::holding(id))
                    && let Err(failure) = draft::hold(&mut locked, id, Holding::Dropped)
                {
                    tracing::debug!(collection = %id, ?failure, "the drop of a collection must wait");
                }
            }
        }
        tokio::select! {
            Ok(()) = catalogs.changed() => {}
            Ok(()) = leaders.changed() => {}
            () = sleep(RETRY_PAUSE), if unfinished => {}
            else => return,
        }
    }
}

async fn expire_receipts(shards: Arc<Shards>, host: Arc<Host>) {
    let mut rounds = interval(EXPIRY_INTERVAL);
    loop {
        rounds.tick().await;
        for group in shards.groups() {
            let gate = Gate { host: &host, signals: &shards.signals, group };
            if let Err(failure) = gate.expire_receipts().await {
                tracing::debug!(group = %gate.group.id(), ?failure, "receipts expire in a later round, or elsewhere");
            }
        }
    }
}

impl Gate<'_> {
    async fn expire_receipts(&self) -> Result<(), Failure> {
        let mut range = KeyRange::prefixed(layout::RECEIPTS);
        loop {
            {
                let mut locked = self.writable().await?;
                if locked.serving().is_none() || locked.machine::<Replica>().is_behind() {
                    return Err(Failure::Unavailable);
                }
                let mut last = None;
                draft::append(&mut locked, 0, |draft| {
                    last = forget_expired(draft, &range, wall_clock() as u64 / 1000)?;
                    Ok(())
                })?;
                let Some(last) = last else { return Ok(()) };
                range.min = [&last[..], &[0]].concat();
            }
            yield_now().await;
        }
    }
}

/// Looks at the first pages of `range`, and returns the key of the last one.
pub(crate) fn forget_expired(
    draft: &mut draft::Draft<'_>,
    range: &KeyRange,
    now_seconds: u64,
) -> io::Result<Option<Bytes>> {
    let pages: Vec<_> = draft.head().scan(range).take(KEYS_PER_TURN).collect::<io::Result<_>>()?;
    for (key, page) in &pages {
        if receipts::has_expired(page, now_seconds)? {
            draft.log(OwnerId::default(), Operation::Forget(Raw(key)), None);
        }
    }
    Ok(pages.last().map(|(key, _)| key.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_keeps_a_margin_and_all_that_is_not_flushed() {
        let point =
            |size, needed, flushed| trim_point(Offset(100)..Offset(500), size, Offset(needed), Offset(flushed)).0;
        assert_eq!(point(0, 500, 500), 100);
        assert_eq!(point(LOG_MARGIN_BYTES, 500, 500), 100);
        assert_eq!(point(4 * LOG_MARGIN_BYTES, 500, 500), 400);
        assert_eq!(point(4 * LOG_MARGIN_BYTES, 500, 250), 250);
        assert_eq!(point(4 * LOG_MARGIN_BYTES, 150, 500), 150);
        assert_eq!(point(2 * MAX_LOG_BYTES, 150, 500), 300);
    }
}
