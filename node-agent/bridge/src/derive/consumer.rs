//! Feeds one shard of one derived collection from the leaders of its topic's partitions.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballast_broker::{Draw, Portion, Unserved};
use ballast_control::key::RangeSet;
use ballast_control::messages::{Derivation, Halt};
use ballast_control::{GroupId, NodeId};
use ballast_query::Code;
use ballast_replication::{Host, Refusal};
use ballast_shard::{Advance, Failure, Footing, Seat, Stretch};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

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
            tokio::select! {
                Ok(()) = leaders.changed() => {
                    let mut present = Routes::new();
                    for index in 0..partitions {
                        if let Some(leader) = host.leader(GroupId { owner: topic, index }) {
                            present.entry(leader.node).or_default().push(index);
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
                    let portions = asked.positions.iter().zip(drawn).filter_map(|(at, it)| Some((at.0.index, it.ok()?)));
                    self.absorb(&mut run, portions.collect()).await?;
                    let mut led: Vec<_> = asked.positions.iter().map(|(partition, _)| partition.index).collect();
                    // So that a busy partition does not starve the others.
                    led.rotate_left(1);
                    draws.push(draw(&host, node, run.draw(&led), has_failed));
                }
                () = self.seat.outgrows(run.keys) => return Err(Stop::Interrupted),
            }
        }
    }

    async fn absorb(&mut self, run: &mut Run<'_>, portions: Vec<(u32, Portion)>) -> Result<(), Stop> {
        if let Some((partition, Portion { from, end, .. })) = portions.iter().find(|(_, it)| it.from > it.end) {
            let loss = format!("partition {partition} ends at offset {end}, but had been read up to offset {from}");
            return Err(Stop::Halted(Halt::RecordsLost(loss)));
        }
        let ends: Vec<_> = portions.iter().map(|(_, portion)| portion.end).collect();
        let _turn = self.turns.clone().acquire_owned().await;
        let (stretches, now) = (prepare(run.recipe.clone(), portions).await?, Instant::now());
        stretches.iter().zip(ends).for_each(|(it, end)| run.positions.pass(it.partition, it.to, end, now));
        let (brief, positions) = (run.brief, &run.positions);
        let (completes, may_start_late) = (positions.is_complete(), brief.may_start_late);
        let advance = Advance { keys: run.keys.clone(), stretches, completes, may_start_late };
        let outcome = self.seat.advance(brief.version, &advance).await;
        let reading = self.reading(brief);
        reading.lag = positions.lag();
        reading.skips.add(outcome?);
        reading.is_built |= completes;
        reading.is_late = positions.is_late(now);
        reading.halt.take_if(|_| positions.has_seen_all());
        self.post(brief);
        Ok(())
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
            is_prompt: partitions.iter().any(|&partition| !self.positions.has_seen(partition)),
        }
    }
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
