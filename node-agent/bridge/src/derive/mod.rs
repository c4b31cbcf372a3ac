//! Keeps derived collections equal to their topics.
//!
//! The leader of each shard reads every partition, and keeps the records whose keys it owns. So shards need nothing
//! from each other, and a lost one is recomputed alone.

mod consumer;
mod json;
mod positions;
mod recipe;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ballast_control::catalog::{Catalog, Collection, KeyField, Shard, ShardKind, Source};
use ballast_control::{Epoch, OwnerId};
use ballast_replication::Host;
use ballast_shard::{Seat, Shards};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use self::consumer::Consumer;
use self::recipe::PREPARED_BYTES;

/// How many consumers hold parsed records at a time. One slow shard must not stop the rest, and each takes a thread.
const MIN_TURNS: usize = 2;
const MAX_TURNS: usize = 8;

/// All that a consumer needs of the catalog. It starts again when that changes.
#[derive(Clone, Debug, PartialEq)]
struct Brief {
    collection: OwnerId,
    version: u64,
    shard_key: Vec<KeyField>,
    source: Source,
    /// `None` while the topic is deleted.
    partitions: Option<u32>,
    /// It is stored once, and so needs the whole topic.
    is_replayed: bool,
    /// It is neither a replay nor a rebuild, so it takes the topic as it finds it.
    may_start_late: bool,
    /// Clients read it, and the shard's only replica has taken the place of a lost one.
    is_replacement: bool,
}

/// By shard and collection, with the epoch in which this node leads the shard.
type Duties = BTreeMap<(OwnerId, OwnerId), (Epoch, Arc<Brief>)>;

pub(crate) fn start(host: &Arc<Host>, shards: &Arc<Shards>, memory_bytes: usize) {
    ballast_broker::serve_draws(host);
    let turns = Semaphore::new((memory_bytes / PREPARED_BYTES).clamp(MIN_TURNS, MAX_TURNS));
    tokio::spawn(supervise(host.clone(), shards.clone(), Arc::new(turns)));
}

async fn supervise(host: Arc<Host>, shards: Arc<Shards>, turns: Arc<Semaphore>) {
    let (mut catalogs, mut leaders) = (host.catalog_changes(), host.leader_changes());
    let mut wanted = briefs(&catalogs.borrow_and_update().clone());
    let (duties, mut tasks, mut running) = (watch::Sender::new(Duties::new()), JoinSet::new(), BTreeSet::new());
    loop {
        let (mut led, mut seats) = (Duties::new(), Vec::new());
        for (shard, brief) in &wanted {
            let Some(group) = host.group(Shard::group(*shard)) else { continue };
            let Some(term) = group.lock().serving() else { continue };
            let key = (*shard, brief.collection);
            led.insert(key, (term.epoch, brief.clone()));
            if running.insert(key) {
                seats.push((key, term.epoch, Seat::new(shards.clone(), host.clone(), group, brief.collection)));
            }
        }
        duties.send_replace(led);
        for (key, epoch, seat) in seats {
            tasks.spawn(serve(Consumer::new(host.clone(), seat, turns.clone()), key, epoch, duties.subscribe()));
        }
        tokio::select! {
            Ok(()) = catalogs.changed() => wanted = briefs(&catalogs.borrow_and_update().clone()),
            Ok(()) = leaders.changed() => {}
            Some(key) = tasks.join_next() => drop(running.remove(&key.expect("a consumer does not panic"))),
            else => return,
        }
    }
}

/// Ends with its duty, or with the term: the next may be that of another replica.
async fn serve(
    mut consumer: Consumer,
    key: (OwnerId, OwnerId),
    epoch: Epoch,
    mut duties: watch::Receiver<Duties>,
) -> (OwnerId, OwnerId) {
    while let Some(duty) = duty_of(&duties, key).filter(|(led, _)| *led == epoch) {
        tokio::select! {
            () = consumer.follow(&duty.1) => {}
            is_stopping = async { duties.wait_for(|now| now.get(&key) != Some(&duty)).await.is_err() } => {
                if is_stopping {
                    break;
                }
            }
        }
    }
    key
}

fn duty_of(duties: &watch::Receiver<Duties>, key: (OwnerId, OwnerId)) -> Option<(Epoch, Arc<Brief>)> {
    duties.borrow().get(&key).cloned()
}

/// For each shard of each derived collection that is not in the bin.
fn briefs(catalog: &Catalog) -> Vec<(OwnerId, Arc<Brief>)> {
    let mut all = Vec::new();
    for collection in catalog.collections().filter(|it| it.source.is_some()).chain(catalog.shadows()) {
        for shard in catalog.chunks(collection).shards_and_recipients() {
            all.extend(Brief::of(catalog, collection, shard).map(|brief| (shard, Arc::new(brief))));
        }
    }
    // Midway through a rename a collection has two records, and the later must win.
    all.sort_by_key(|(_, brief)| brief.version);
    all
}

impl Brief {
    fn of(catalog: &Catalog, collection: &Collection, shard: OwnerId) -> Option<Self> {
        let (source, is_replayed) = (collection.source.clone()?, collection.kind == ShardKind::Replay);
        let replaced = collection.namespace.shadowed().and_then(|name| catalog.collection(&name)?.source.as_ref());
        Some(Self {
            collection: collection.id,
            version: collection.version,
            shard_key: collection.shard_key.clone(),
            partitions: catalog.topics().find(|topic| topic.id == source.topic).map(|topic| topic.partitions),
            is_replayed,
            may_start_late: !is_replayed && replaced.is_none_or(|old| old.topic != source.topic),
            is_replacement: is_replayed
                && collection.is_shown()
                && catalog.group(Shard::group(shard)).is_some_and(|group| group.recovery.is_some()),
            source,
        })
    }
}
