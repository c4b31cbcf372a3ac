//! Retention and compaction. `docs/kafka-retention.md` has the rules.
//!
//! Leaders apply `retention`, and their followers learn the floor. Each replica compacts its own log: `plan` says
//! whether a pass is due, `keys` finds the newest record of each key, `sieve` judges each batch, and `pass` does the I/O.

mod keys;
mod pass;
mod plan;
mod retention;
mod sieve;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use ballast_log::Log;
use ballast_replication::{Group, Host};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use self::pass::Pass;
use self::plan::Plan;
use crate::settings::Settings;
use crate::topics::{Topic, Topics};
use crate::{Broker, wall_clock};

/// The key map takes at most this share of the broker's memory.
const KEY_MAP_SHARE: usize = 4;
/// How often retention runs while writes may be waiting for it.
const URGENT_INTERVAL: Duration = Duration::from_secs(2);
const BACKOFF: &str = "log.cleaner.backoff.ms";

pub(crate) async fn run(broker: Arc<Broker>) {
    tokio::join!(follow_settings(&broker), retain(&broker), compact(&broker));
}

async fn follow_settings(broker: &Broker) {
    let mut catalogs = broker.host.catalog_changes();
    loop {
        // On this thread, so that a new partition has its limits before it has a leader.
        if let Ok(topics) = broker.topics() {
            let now = wall_clock();
            for (topic, group) in replicas(&broker.host, &topics, |_| true) {
                bound_segments(group.lock().log(), &topic.settings, now);
            }
        }
        if catalogs.changed().await.is_err() {
            return;
        }
    }
}

async fn retain(broker: &Arc<Broker>) {
    loop {
        let someone_is_full = async {
            sleep(URGENT_INTERVAL).await;
            while !broker.host.knows_of_a_full_disk() {
                sleep(URGENT_INTERVAL).await;
            }
        };
        tokio::select! {
            () = pause(&broker.host, "log.retention.check.interval.ms") => {}
            () = someone_is_full => {}
        }
        off_thread(broker, |broker, topics| {
            let now = wall_clock();
            for (topic, group) in replicas(&broker.host, topics, |settings| settings.deletes) {
                let mut locked = group.lock();
                bound_segments(locked.log(), &topic.settings, now);
                retention::apply(&mut locked, &topic.settings, now);
            }
        })
        .await;
    }
}

async fn compact(broker: &Arc<Broker>) {
    loop {
        pause(&broker.host, BACKOFF).await;
        while off_thread(broker, compact_dirtiest).await == Some(true) {}
    }
}

/// Makes the passes that are due, until it is time to look for dirtier partitions. Tells whether any succeeded.
fn compact_dirtiest(broker: &Broker, topics: &Topics) -> bool {
    let (began, now) = (Instant::now(), wall_clock());
    let mut due: Vec<_> = replicas(&broker.host, topics, |settings| settings.compacts)
        .filter_map(|(topic, group)| {
            let mut locked = group.lock();
            bound_segments(locked.log(), &topic.settings, now);
            let plan = Plan::of(&mut locked, &topic.settings, now)?;
            drop(locked);
            Some((topic, group, plan.dirty_ratio))
        })
        .collect();
    // A coordinator must read all of its partition before it can answer.
    due.sort_by(|one, other| other.0.is_internal.cmp(&one.0.is_internal).then(other.2.total_cmp(&one.2)));
    let (backoff, mut has_progressed) = (interval(&broker.host, BACKOFF), false);
    for (topic, group, _) in due {
        let durable = |ticket| Handle::current().block_on(broker.host.durable(ticket));
        has_progressed |= Pass::run(&group, &topic.settings, broker.memory_bytes / KEY_MAP_SHARE, &durable);
        if has_progressed && began.elapsed() >= backoff {
            break;
        }
    }
    has_progressed
}

/// Also closes an idle segment, so that it need not wait for another write to be compacted.
fn bound_segments(log: &mut Log, settings: &Settings, now: i64) {
    let lag = if settings.compacts { settings.max_compaction_lag_ms } else { i64::MAX };
    let age = settings.segment_ms.min(lag);
    log.limit_segments(settings.segment_bytes, age);
    // A restart may have opened one again that a pass has been through.
    let cleaned = log.cleaned().to;
    if log.active_segment().is_some_and(|active| now - active.times.opened >= age || active.offsets.start < cleaned) {
        log.close_segment();
    }
}

/// This node's replicas of the topics whose settings are `wanted`.
fn replicas<'a>(
    host: &'a Host,
    topics: &'a Topics,
    wanted: fn(&Settings) -> bool,
) -> impl Iterator<Item = (&'a Topic, Arc<Group>)> {
    let topics = topics.all().iter().filter(move |topic| wanted(&topic.settings));
    topics.flat_map(move |topic| topic.groups().filter_map(move |id| Some((topic, host.group(id)?))))
}

/// `None` while the node has no catalog.
async fn off_thread<T: Send + 'static>(broker: &Arc<Broker>, work: fn(&Broker, &Topics) -> T) -> Option<T> {
    let (broker, topics) = (broker.clone(), broker.topics().ok()?);
    spawn_blocking(move || work(&broker, &topics)).await.ok()
}

fn interval(host: &Host, setting: &str) -> Duration {
    Duration::from_millis(host.catalog().broker_setting(setting))
}

/// Waits as long as a broker setting says, even if it changes meanwhile.
async fn pause(host: &Host, setting: &str) {
    let (began, mut catalogs) = (Instant::now(), host.catalog_changes());
    loop {
        tokio::select! {
            () = sleep(interval(host, setting).saturating_sub(began.elapsed())) => return,
            Ok(()) = catalogs.changed() => {}
        }
    }
}
