//! Tells the operator the size, the middle and the load of every chunk of the shards that this node leads.
//!
//! A chunk is measured from a sample of the store when it is new to its leader, and when much of it has changed. In
//! between, the [`Meter`] adds up its writes. A shard that nobody uses has no rounds.

mod heat;
mod measure;
mod meter;
mod sheet;
mod surveyor;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use ballast_control::catalog::ShardKind;
use ballast_control::messages::Survey;
use ballast_control::{Epoch, GroupId};
use ballast_replication::{Group, Host};
use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

pub(crate) use self::meter::Meter;
use self::surveyor::Surveyor;
use crate::Shards;
use crate::machine::Replica;

/// Between rounds, while clients are busy. A change of the catalog or of a leader starts one sooner.
const INTERVAL: Duration = Duration::from_millis(400);
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// A pause is this many times as long as the round before it, which bounds the survey's share of a core.
const PAUSE_FACTOR: u32 = 3;
const CHUNKS_PER_MESSAGE: usize = 512;

/// Each for one term.
type Surveyors = FxHashMap<GroupId, (Epoch, Surveyor)>;

pub(crate) async fn run(shards: Arc<Shards>, host: Arc<Host>) {
    let (mut catalogs, mut leaders, mut operators) =
        (host.catalog_changes(), host.leader_changes(), host.survey_line());
    let (stirred, mut surveyors, mut operator) = (Arc::new(Notify::new()), Surveyors::default(), None);
    loop {
        if operator.is_none() {
            operator.clone_from(&operators.borrow_and_update());
            surveyors.values_mut().for_each(|(_, surveyor)| surveyor.forget_sent());
        }
        let (groups, host, signal, began) = (shards.groups(), host.clone(), stirred.clone(), Instant::now());
        let rounds = spawn_blocking(move || {
            let (mut kept, mut surveys, mut is_busy) = (Surveyors::default(), Vec::new(), false);
            for group in groups {
                let shard = group.id();
                match round(&group, surveyors.remove(&shard), &host, &signal, &mut surveys) {
                    Ok(led) => kept.extend(led.map(|led| (shard, led))),
                    Err(error) => {
                        tracing::warn!(%shard, %error, "cannot measure a shard's chunks");
                        is_busy = true;
                    }
                }
            }
            is_busy |= kept.values().any(|(_, surveyor)| !surveyor.is_at_rest());
            (kept, surveys, is_busy)
        });
        let Ok((kept, surveys, is_busy)) = rounds.await else { return };
        let pause = (PAUSE_FACTOR * began.elapsed()).clamp(MIN_PAUSE, MAX_PAUSE);
        surveyors = kept;
        if let Some(operator) = &operator {
            for page in pages(surveys) {
                // What is lost with a connection is sent again on the next.
                operator.send(page).await.ok();
            }
        }
        sleep(pause).await;
        tokio::select! {
            Ok(()) = catalogs.changed() => {}
            Ok(()) = leaders.changed() => {}
            Ok(()) = operators.changed() => operator = None,
            () = stirred.notified(), if !is_busy => {}
            () = sleep(INTERVAL.saturating_sub(pause)), if is_busy => {}
        }
    }
}

/// Gives the surveyor back while this node leads. After an error, the next round starts afresh. Blocks.
fn round(
    group: &Group,
    known: Option<(Epoch, Surveyor)>,
    host: &Host,
    stirred: &Arc<Notify>,
    surveys: &mut Vec<Survey>,
) -> std::io::Result<Option<(Epoch, Surveyor)>> {
    let (epoch, is_refilling) = {
        let mut locked = group.lock();
        let Some(term) = locked.serving() else {
            locked.machine::<Replica>().meter = Meter::default();
            return Ok(None);
        };
        let is_copy = host.catalog().group(group.id()).is_some_and(|it| it.shard_kind == ShardKind::AnyReplica);
        let last_loss = is_copy.then(|| locked.history().last_loss());
        let ledger = &mut locked.machine::<Replica>().ledger;
        ledger.last_loss = last_loss;
        (term.epoch, ledger.is_refilling())
    };
    let known = known.filter(|(led, _)| *led == epoch);
    let mut surveyor = known.map_or_else(|| Surveyor::new(group.id().owner), |(_, surveyor)| surveyor);
    let before = (surveyor.bytes(), surveyor.is_retired());
    let redrawn = surveyor.follow(host.catalog());
    let glimpse = surveyor.glimpse(redrawn, group.lock().machine(), stirred);
    let written_bytes = glimpse.written_bytes();
    let news = surveyor.survey(glimpse, Instant::now())?;
    // The operator goes by whichever copy it has heard last, and one that refills holds only a part.
    match is_refilling {
        true => surveyor.forget_sent(),
        false => surveys.extend(news),
    }
    let after = (surveyor.bytes(), surveyor.is_retired());
    if written_bytes > 0 || after != before {
        let mut locked = group.lock();
        let meter = &mut locked.machine::<Replica>().meter;
        (meter.bytes, meter.is_retired) = after;
        drop(locked);
        group.count_load(written_bytes);
    }
    Ok(Some((epoch, surveyor)))
}

/// Messages that are too small to hold up the reports that elections wait for.
fn pages(surveys: Vec<Survey>) -> Vec<Vec<Survey>> {
    let (mut pages, mut room) = (Vec::<Vec<Survey>>::new(), 0);
    for Survey { collection, shard, chunks } in surveys {
        let mut chunks = chunks.into_iter();
        while chunks.len() > 0 {
            if room == 0 {
                room = CHUNKS_PER_MESSAGE;
                pages.push(Vec::new());
            }
            let chunks: Vec<_> = chunks.by_ref().take(room).collect();
            room -= chunks.len();
            pages.last_mut().expect("a page has been begun").push(Survey { collection, shard, chunks });
        }
    }
    pages
}
