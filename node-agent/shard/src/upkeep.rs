//! A node's background work for all its shards: flushes, compactions, late applies, purges and expiry.

use std::cmp::Reverse;
use std::io;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::ShardKind;
use ballast_control::clock::wall_clock;
use ballast_control::{Offset, OwnerId};
use ballast_log::{Level, Usage};
use ballast_replication::{Group, Host};
use bytes::Bytes;
use tokio::sync::Notify;
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::{interval, sleep, timeout};

use crate::Shards;
use crate::draft;
use crate::entry::{Operation, Raw};
use crate::feed::{self, Window};
use crate::gate::Gate;
use crate::index::{self, IndexChanges};
use crate::machine::Replica;
use crate::protocol::Failure;
use crate::store::{Source, Store};
use crate::{layout, receipts};
use ballast_control::key::KeyRange;

/// After this long with no pressure, memtables above `QUIET_BYTES` are flushed to give their memory back.
const QUIET_TIME: Duration = Duration::from_secs(30);
const QUIET_BYTES: usize = 1 << 20;
/// The longest that a flush waits for compaction. The flushes of all other stores wait behind it.
const MAX_STALL: Duration = Duration::from_secs(30);
/// The same on a full disk, where every memtable is flushed, so that logs are trimmed and deletes free their room.
const FULL_DISK_TIME: Duration = Duration::from_secs(1);
/// The most log that is kept for a follower that is known to need it.
const MAX_LOG_BYTES: u64 = 4 << 30;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(300);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const KEYS_PER_TURN: usize = 512;
/// Fewer keys than this are deleted in memory, with no flush.
const SMALL_PURGE_KEYS: usize = 2048;

#[derive(Default)]
pub(crate) struct Signals {
    /// A replica has committed entries to apply, and perhaps the memory for them.
    pub(crate) behind: Notify,
    /// Wakes all requests that wait for such entries.
    pub(crate) applied: Notify,
    pub(crate) compaction: Notify,
    compacted: Notify,
    /// A shard has logged a new version of a collection, or built its indexes.
    pub(crate) followed: Notify,
    /// Wakes all who wait for a replica to apply a holding.
    pub(crate) held: Notify,
    /// A shard has applied a step of a migration.
    pub(crate) migration: Notify,
    /// This node leads a shard with a TTL index.
    pub(crate) expiry: Notify,
    /// A request waits for a new shard to make itself known.
    pub(crate) joining: Notify,
    /// A shard has opened an outbox.
    pub(crate) outbox: Notify,
    pub(crate) published: crate::publication::PublishedVersions,
    pub(crate) exchanges: crate::merge::Exchanges,
    /// Held through one run of an index build.
    pub(crate) building: tokio::sync::Mutex<()>,
}

impl Signals {
    async fn compact_while(&self, patience: Duration, is_needed: impl Fn() -> bool) {
        let rounds = async {
            while is_needed() {
                let compacted = self.compacted.notified();
                self.compaction.notify_one();
                compacted.await;
            }
        };
        if timeout(patience, rounds).await.is_err() {
            tracing::warn!("a shard's compaction is far behind its writes");
        }
    }
}

pub(crate) fn start(shards: &Arc<Shards>, host: &Arc<Host>) {
    tokio::spawn(apply_late(shards.clone()));
    tokio::spawn(flush(shards.clone(), host.clone()));
    tokio::spawn(compact(shards.clone(), host.clone()));
    tokio::spawn(feed::attend(shards.clone(), host.clone()));
    tokio::spawn(index::tend(shards.clone(), host.clone()));
    tokio::spawn(index::expire(shards.clone(), host.clone()));
    tokio::spawn(expire_receipts(shards.clone(), host.clone()));
}

fn store_of(group: &Group) -> Arc<Store> {
    group.lock().machine::<Replica>().store.clone()
}

/// Nothing compacts a store that is erased or replaced.
fn is_in_use(store: &Arc<Store>, group: &Group) -> bool {
    let mut locked = group.lock();
    let replica = locked.machine::<Replica>();
    !replica.erased && Arc::ptr_eq(store, &replica.store)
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

fn is_full(host: &Host) -> bool {
    host.space().level() > Level::Ample
}

async fn flush(shards: Arc<Shards>, host: Arc<Host>) {
    let (budget, mut rooms) = (&shards.budget, host.space().changes());
    loop {
        let was_full = is_full(&host);
        let quiet = tokio::select! {
            () = budget.pressure.notified() => false,
            () = sleep(if was_full { FULL_DISK_TIME } else { QUIET_TIME }) => true,
            _ = rooms.wait_for(|room| room.level > Level::Ample), if !was_full => true,
        };
        let is_squeezing = quiet && is_full(&host);
        // A flush would only take the journal's last room.
        if host.space().measure().is_ok_and(|usage| usage.free == 0) {
            continue;
        }
        let mut stores: Vec<_> = shards.groups().into_iter().map(|group| (store_of(&group), group)).collect();
        stores.sort_by_cached_key(|(store, _)| Reverse(store.unflushed_bytes()));
        let replicas = stores.len();
        for (store, group) in stores {
            let due = if quiet { store.unflushed_bytes() > QUIET_BYTES } else { budget.wants_flush() };
            // The window of an idle shard shrinks too.
            if let Err(error) = trim(&host, &group, replicas) {
                report(&group, "trim the log of", error, &budget.pressure).await;
            }
            if !(due || is_squeezing || store.is_read_mostly() || store.has_erasures()) || store.unflushed_bytes() == 0
            {
                continue;
            }
            shards.signals.compact_while(MAX_STALL, || store.awaits_compaction() && is_in_use(&store, &group)).await;
            if let Err(error) = on_thread(&store, Store::flush).await.and_then(|()| trim(&host, &group, replicas)) {
                report(&group, "flush", error, &budget.pressure).await;
            }
            shards.signals.behind.notify_one();
            shards.signals.compaction.notify_one();
        }
        if is_squeezing && !was_full {
            shards.signals.compaction.notify_one();
        }
    }
}

fn trim(host: &Host, group: &Group, replicas: usize) -> io::Result<()> {
    let mut locked = group.lock();
    let needed = locked.needed_from();
    let (replica, log) = locked.machine_and_log::<Replica>();
    if replica.erased {
        return Ok(());
    }
    let (usage, level, start) = (log.space().measure()?, log.space().level(), log.start());
    let point = trim_point(start..log.end(), log.size(), kept_log(usage, level), needed, replica.store.flushed());
    let catalog = host.catalog();
    let is_watched = catalog.shard(group.id().owner).is_none_or(|shard| shard.kind == ShardKind::Leader);
    let window = Window::new(&catalog, (usage, level), replicas, wall_clock()).start(log.segments());
    let window = window.filter(|_| is_watched);
    log.trim(window.map_or(point, |window| window.min(point)))?;
    if log.start() > start {
        feed::forget_trimmed(replica, log);
    }
    Ok(())
}

/// The bytes of log that are always kept, so that a follower that lags needs no snapshot, also from the next leader,
/// and the most that are kept for one that is known to need them.
fn kept_log(usage: Usage, level: Level) -> Range<u64> {
    match level {
        Level::Ample => usage.unit()..MAX_LOG_BYTES.min(usage.total / 4),
        Level::Full | Level::Spent => usage.unit() / 4..usage.reserve() / 2,
    }
}

/// Takes entries to be of equal size.
fn trim_point(log: Range<Offset>, size: u64, kept: Range<u64>, needed: Offset, flushed: Offset) -> Offset {
    let keeping = |bytes| {
        let excess = u128::from(size.saturating_sub(bytes));
        log.start + (u128::from(log.end - log.start) * excess / u128::from(size.max(1))) as u64
    };
    needed.clamp(keeping(kept.end), keeping(kept.start)).min(flushed)
}

async fn compact(shards: Arc<Shards>, host: Arc<Host>) {
    let signals = &shards.signals;
    loop {
        signals.compaction.notified().await;
        for group in shards.groups() {
            let (store, dropped, garbage) = {
                let mut locked = group.lock();
                let replica = locked.machine::<Replica>();
                let dropped = std::mem::take(&mut replica.to_purge);
                let garbage = dropped.iter().filter_map(|&id| Some(replica.holdings.get(&id)?.garbage(id)));
                let garbage: Vec<_> = garbage.flatten().collect();
                (replica.store.clone(), dropped, garbage)
            };
            // A purge that keeps failing must not stop the merges.
            let is_full = is_full(&host);
            let merge = move |store: &Store| Ok(store.compact()? || (is_full && store.reclaim()?));
            let work = move |store: &Store| purge(store, garbage).and(merge(store));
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

/// Erases dropped collections and indexes. Nothing reads or writes them any more, so each replica does this by itself,
/// and again after a restart. Blocks.
pub(crate) fn purge(store: &Store, garbage: Vec<KeyRange>) -> io::Result<()> {
    if !garbage.is_empty() {
        store.settle()?;
    }
    let mut large = Vec::new();
    for range in garbage {
        // Deletions take memory, and thousands of small collections may go at once.
        let Some(keys) = few_keys(store, &range)?.filter(|keys| keys.is_empty() || !store.budget().is_spent()) else {
            large.push(range);
            continue;
        };
        for turn in keys.chunks(KEYS_PER_TURN) {
            store.write(None, |batch| turn.iter().for_each(|key| batch.set(key, None)));
        }
    }
    if large.is_empty() { Ok(()) } else { store.flush_and_erase(&large) }
}

/// `None` if there are many. A large value counts as many keys.
fn few_keys(store: &Store, range: &KeyRange) -> io::Result<Option<Vec<Vec<u8>>>> {
    let (mut keys, mut weight) = (Vec::new(), 0);
    let flow = store.visit(range, false, |key, value| {
        keys.push(key.to_vec());
        weight += value.map_or(SMALL_PURGE_KEYS, |value| 1 + (key.len() + value.bytes().len()) / 1024);
        if weight < SMALL_PURGE_KEYS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok(flow.is_continue().then_some(keys))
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
            draft.log(OwnerId::default(), Operation::Forget(Raw(key)), IndexChanges::default(), None);
        }
    }
    Ok(pages.last().map(|(key, _)| key.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Budget;

    #[tokio::test]
    async fn the_compactions_of_other_stores_do_not_prolong_a_stall() {
        let signals = Signals::default();
        let others = async {
            for _ in 0..10_000 {
                signals.compacted.notify_waiters();
                sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::select! {
            biased;
            () = signals.compact_while(Duration::from_millis(50), || true) => {}
            () = others => panic!("the flush still waits"),
        }
    }

    #[test]
    fn a_purge_of_many_small_collections_stays_within_the_budget() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), Budget::new(1 << 20)).unwrap();
        store.write(None, |batch| (0..10_000_u16).for_each(|key| batch.set(&key.to_be_bytes(), Some(b""))));
        store.flush().unwrap();
        purge(&store, (0..40).map(|first| KeyRange::prefixed(&[first])).collect()).unwrap();
        assert!(!store.budget().is_spent());
        assert_eq!(store.scan(&KeyRange::default()).count(), 0);
    }

    #[test]
    fn the_log_keeps_a_margin_and_all_that_is_not_flushed() {
        const LOG_MARGIN_BYTES: u64 = 64 << 20;
        let kept = || kept_log(Usage { total: 1 << 40, free: 1 << 39 }, Level::Ample);
        let point = |size, needed, flushed| {
            trim_point(Offset(100)..Offset(500), size, kept(), Offset(needed), Offset(flushed)).0
        };
        assert_eq!(point(0, 500, 500), 100);
        assert_eq!(point(LOG_MARGIN_BYTES, 500, 500), 100);
        assert_eq!(point(4 * LOG_MARGIN_BYTES, 500, 500), 400);
        assert_eq!(point(4 * LOG_MARGIN_BYTES, 500, 250), 250);
        assert_eq!(point(4 * LOG_MARGIN_BYTES, 150, 500), 150);
        assert_eq!(point(2 * MAX_LOG_BYTES, 150, 500), 300);
    }
}
