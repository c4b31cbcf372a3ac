//! Feeds one shard of one derived collection from the leaders of its topic's partitions.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballast_broker::{Draw, Portion, Unserved};
use ballast_control::key::RangeSet;
use ballast_control::messages::{Derivation, Halt};
use ballast_control::{GroupId, NodeId, Offset};
use ballast_query::Code;
use ballast_replication::{Host, Refusal};
use ballast_shard::{Advance, Failure, Footing, Seat, Stretch};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, sleep_until};

use super::Brief;
use super::positions::Positions;
use super::recipe::Recipe;

const DRAW_BYTES: usize = 512 << 10;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const HALT_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Consumer {
    host: Arc<Host>,
    seat: Seat,
    turns: Arc<Semaphore>,
    reading: Option<Derivation>,
}

/// Why a run ends. The next starts from what the shard has.
enum Stop {
    /// Its cause passes by itself.
    Interrupted,
    Halted(Halt),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Error(error) if error.code == Advance::GAP => Self::Halted(Halt::RecordsLost(error.message)),
            // The catalog is about to say so.
            Failure::Error(error) if error.code == Code::NAMESPACE_NOT_FOUND => Self::Interrupted,
            Failure::Error(error) => Self::Halted(Halt::Stalled(error.message)),
            Failure::Full(node) => Self::Halted(Halt::Stalled(Refusal::Full(node).to_string())),
            _ => Self::Interrupted,
        }
    }
}

/// What lasts while the shard owns the same keys.
struct Run<'a> {
    brief: &'a Brief,
    recipe: Arc<Recipe>,
    keys: &'a RangeSet,
    positions: Positions,
}

/// The partitions that each node leads.
type Routes = BTreeMap<NodeId, Vec<u32>>;
type Drawn = (NodeId, Draw, Vec<Result<Portion, Unserved>>);

impl Consumer {
    pub(super) fn new(host: Arc<Host>, seat: Seat, turns: Arc<Semaphore>) -> Self {
        Self { host, seat, turns, reading: None }
    }

    /// Never returns, and may be cancelled at any point.
    pub(super) async fn follow(&mut self, brief: &Brief) {
        self.post(brief);
        loop {
            let Err(stop) = self.begin(brief).await;
            let Stop::Halted(halt) = stop else {
                sleep(RETRY_PAUSE).await;
                continue;
            };
            let is_for_good = matches!(halt, Halt::InvalidPipeline(_) | Halt::TopicDeleted);
            let reading = self.reading(brief);
            if reading.halt.replace(halt.clone()).as_ref() != Some(&halt) {
                tracing::warn!(collection = %brief.collection, ?halt, "a derived collection does not follow its topic");
            }
            self.post(brief);
            if is_for_good { std::future::pending().await } else { sleep(HALT_PAUSE).await }
        }
    }

    async fn begin(&mut self, brief: &Brief) -> Result<Infallible, Stop> {
        let Footing { keys, next, is_built, skips } =
            self.seat.footing(brief.version, brief.partitions.unwrap_or(0)).await?;
        let reading = self.reading(brief);
        (reading.is_built, reading.skips) = (is_built, skips);
        if keys.is_empty() {
            (reading.lag, reading.is_late, reading.halt) = (0, false, None);
            self.post(brief);
            self.seat.outgrows(&keys).await;
            return Err(Stop::Interrupted);
        }
        let recipe = Recipe::new(&brief.source.pipeline, brief.shard_key.clone(), keys.clone());
        let recipe = Arc::new(recipe.map_err(|error| Stop::Halted(Halt::InvalidPipeline(error.message)))?);
        let partitions = brief.partitions.ok_or(Stop::Halted(Halt::TopicDeleted))?;
        self.post(brief);
        self.run(Run { brief, recipe, keys: &keys, positions: Positions::new(&next) }, partitions).await
    }

    async fn run(&mut self, mut run: Run<'_>, partitions: u32) -> Result<Infallible, Stop> {
        let (host, topic) = (self.host.clone(), run.brief.source.topic);
        let (mut leaders, mut routes, mut draws) = (host.leader_changes(), Routes::new(), FuturesUnordered::new());
        leaders.mark_changed();
        loop {
            let stall = run.positions.next_stall().filter(|_| self.reading(run.brief).halt.is_none());
            let stalls_at = stall.map_or_else(Instant::now, |(at, _)| at);
            tokio::select! {
                Ok(()) = leaders.changed() => {
                    let mut present = Routes::new();
                    for index in 0..partitions {
                        match host.leader(GroupId { owner: topic, index }) {
                            Some(leader) => present.entry(leader.node).or_default().push(index),
                            None => run.positions.miss(index, Instant::now()),
                        }
                    }
                    if present != routes {
                        routes = present;
                        let first = |(&node, led): (&NodeId, &Vec<u32>)| draw(&host, node, run.draw(led), false);
                        draws = routes.iter().map(first).collect();
                    }
                }
                Some((node, asked, drawn)) = draws.next() => {
                    let has_failed = drawn.iter().any(Result::is_err);
                    let mut portions = Vec::new();
                    for ((partition, _), portion) in asked.positions.iter().zip(drawn) {
                        match portion {
                            Ok(portion) => portions.push((partition.index, portion)),
                            Err(_) => run.positions.miss(partition.index, Instant::now()),
                        }
                    }
                    self.absorb(&mut run, portions).await?;
                    let mut led: Vec<_> = asked.positions.iter().map(|(partition, _)| partition.index).collect();
                    // So that a busy partition does not starve the others.
                    led.rotate_left(1);
                    draws.push(draw(&host, node, run.draw(&led), has_failed));
                }
                () = async { sleep_until(stalls_at.into()).await }, if stall.is_some() => self.post_reach(&run),
                () = self.seat.outgrows(run.keys) => return Err(Stop::Interrupted),
            }
        }
    }

    async fn absorb(&mut self, run: &mut Run<'_>, portions: Vec<(u32, Portion)>) -> Result<(), Stop> {
        for &(partition, Portion { floor, from, end, .. }) in &portions {
            if let Some(loss) = loss(floor, from, end, run.brief.is_replayed) {
                return Err(Stop::Halted(Halt::RecordsLost(format!("partition {partition} {loss}"))));
            }
        }
        let ends: Vec<_> = portions.iter().map(|(_, portion)| (portion.end, portion.has_gaps())).collect();
        let _turn = self.turns.clone().acquire_owned().await;
        let (stretches, now) = (prepare(run.recipe.clone(), portions).await?, Instant::now());
        for (stretch, (end, has_gaps)) in stretches.iter().zip(ends) {
            run.positions.pass(stretch.partition, stretch.to, end, has_gaps, now);
        }
        let (brief, positions) = (run.brief, &run.positions);
        let (completes, may_start_late) = (positions.is_complete(), brief.may_start_late);
        let advance = Advance { keys: run.keys.clone(), stretches, completes, may_start_late };
        let outcome = self.seat.advance(brief.version, &advance).await;
        let reading = self.reading(brief);
        reading.lag = positions.lag();
        reading.skips.add(outcome?);
        reading.is_built |= completes;
        reading.is_late = positions.is_late(now);
        self.post_reach(run);
        Ok(())
    }

    /// A partition that cannot be read is a halt, though the others go on.
    fn post_reach(&mut self, run: &Run<'_>) {
        let halt = &mut self.reading(run.brief).halt;
        match run.positions.next_stall().filter(|&(at, _)| at <= Instant::now()) {
            Some((_, partition)) => *halt = Some(Halt::Stalled(format!("partition {partition} cannot be read"))),
            None if run.positions.has_seen_all() => *halt = None,
            None => {}
        }
        self.post(run.brief);
    }

    fn reading(&mut self, brief: &Brief) -> &mut Derivation {
        self.reading.get_or_insert_with(|| Derivation { collection: brief.collection, ..Derivation::default() })
    }

    fn post(&self, brief: &Brief) {
        self.seat.post(self.reading.clone(), brief.is_replacement);
    }
}

impl Run<'_> {
    fn draw(&self, partitions: &[u32]) -> Draw {
        let position = |&index: &u32| (GroupId { owner: self.brief.source.topic, index }, self.positions.next(index));
        Draw {
            positions: partitions.iter().map(position).collect(),
            max_bytes: DRAW_BYTES,
            is_prompt: partitions.iter().any(|&partition| !self.positions.is_in_sight(partition)),
        }
    }
}

/// What a partition lacks. A replayed collection must tell of a lost start before it loses a disk too.
fn loss(floor: Offset, from: Offset, end: Offset, is_replayed: bool) -> Option<String> {
    if from > end {
        return Some(format!("ends at offset {end}, but had been read up to offset {from}"));
    }
    (is_replayed && floor > Offset(0)).then(|| format!("starts at offset {floor}, and a replay needs offset 0"))
}

async fn draw(host: &Host, node: NodeId, draw: Draw, pauses: bool) -> Drawn {
    if pauses {
        sleep(RETRY_PAUSE).await;
    }
    let drawn = draw.from(host, node).await;
    (node, draw, drawn)
}

/// One stretch for each portion.
async fn prepare(recipe: Arc<Recipe>, portions: Vec<(u32, Portion)>) -> Result<Vec<Stretch>, Stop> {
    let prepared = spawn_blocking(move || recipe.stretches(&portions));
    let unreadable = |error| Stop::Halted(Halt::Stalled(format!("cannot read the topic: {error}")));
    prepared.await.map_err(std::io::Error::from).flatten().map_err(unreadable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replayed_collection_also_needs_the_records_that_it_has_applied() {
        let lacks = |floor, from, is_replayed| loss(Offset(floor), Offset(from), Offset(9), is_replayed);
        assert_eq!([lacks(0, 5, true), lacks(3, 5, false)], [None, None]);
        assert!(lacks(3, 5, true).unwrap().starts_with("starts at offset 3"));
        assert!(lacks(0, 10, false).unwrap().starts_with("ends at offset 9"));
    }
}
