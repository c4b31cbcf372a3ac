//! Publishes collections' changes to their change topics. `docs/change-topics.md` has the rules.
//!
//! A shard keeps its changes in an outbox for each topic, and its leader runs a `publisher` for each. `record` and
//! `json` turn a change into a record, and `window` decides what is sent when. A partition drops repeats by itself.

mod json;
mod publisher;
pub(crate) mod record;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use ballast_control::metrics::Sheet;
use ballast_replication::Host;
use ballast_shard::Shards;
use tokio::task::{AbortHandle, JoinSet};

static PUBLISHED: AtomicU64 = AtomicU64::new(0);
static SHORTENED: AtomicU64 = AtomicU64::new(0);
static DISCARDED: AtomicU64 = AtomicU64::new(0);

/// Keeps one publisher running for each outbox that this node leads. They share `memory_bytes` evenly.
pub(crate) async fn run(host: Arc<Host>, shards: Arc<Shards>, memory_bytes: usize) {
    let (mut leaders, share) = (host.leader_changes(), Arc::new(AtomicUsize::new(memory_bytes)));
    let (mut tasks, mut running) = (JoinSet::new(), BTreeMap::<_, AbortHandle>::new());
    loop {
        let outboxes = shards.outboxes().into_iter();
        let wanted: BTreeMap<_, _> = outboxes.map(|it| ((it.shard(), it.topic().to_owned()), it)).collect();
        share.store(memory_bytes / wanted.len().max(1), Relaxed);
        running.iter().filter(|(key, _)| !wanted.contains_key(key)).for_each(|(_, task)| task.abort());
        for (key, outbox) in wanted {
            running.entry(key).or_insert_with(|| tasks.spawn(publisher::run(host.clone(), outbox, share.clone())));
        }
        tokio::select! {
            Ok(()) = leaders.changed() => {}
            () = shards.outbox_opened() => {}
            Some(ended) = tasks.join_next() => {
                assert!(!ended.is_err_and(|error| error.is_panic()), "a publisher does not panic");
                running.retain(|_, task| !task.is_finished());
            }
        }
    }
}

/// Adds this node's figures to a scrape.
pub fn measure(shards: &Arc<Shards>, sheet: &mut Sheet) {
    let backlogs = shards.outboxes().into_iter().filter_map(|outbox| outbox.undelivered().ok());
    let backlog = backlogs.map(|numbers| numbers.end - numbers.start).sum();
    sheet
        .gauge("unpublished_changes", "Changes that wait for a change topic, in the shards led here")
        .put(&[], backlog);
    for (name, help, count) in [
        (
            "published_changes",
            "Changes that a change topic has confirmed, with the repeats that it dropped",
            &PUBLISHED,
        ),
        ("shortened_changes", "Changes that were too large to publish whole", &SHORTENED),
        ("discarded_changes", "Changes given up since their topic is missing and no longer named", &DISCARDED),
    ] {
        sheet.counter(name, help).put(&[], count.load(Relaxed));
    }
}
