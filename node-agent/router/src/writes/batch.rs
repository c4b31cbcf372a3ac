//! Runs statements on the shards of one version of a collection.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Collection, ShardKind};
use ballast_query::{Code, Error, Result, document};
use ballast_shard::{Acknowledgement, Concern, Courier, Failure, Outcome, Statement, Write, Written, complete_move};
use futures::future::join_all;
use tokio::time::Instant;

use super::queue::{Queue, Routed};
use super::refusals::Refusals;
use super::route::{Route, Routing};
use super::{Operation, Options, Tally};
use crate::failover::Answer;
use crate::owners::Owners;
use crate::{Router, causality, target};

pub(super) struct Batch<'a> {
    pub(super) router: &'a Router,
    pub(super) collection: &'a Collection,
    pub(super) owners: Owners<'a>,
    pub(super) refusals: Refusals,
    pub(super) options: &'a Options,
    pub(super) tally: &'a mut Tally,
    /// The statements are about `<collection>.conflicts`.
    pub(super) is_of_conflicts: bool,
    concern: Concern,
    queued: Queue,
}

impl<'a> Batch<'a> {
    pub(super) fn new(
        router: &'a Router,
        catalog: &'a Catalog,
        collection: &'a Collection,
        options: &'a Options,
        tally: &'a mut Tally,
    ) -> Result<Self> {
        let mut concern = options.concern.concern;
        for shard in catalog.shards() {
            let holds_chunks = || catalog.chunks(collection).iter().any(|extent| extent.chunk.shard == shard.id);
            if let Err(error) = options.concern.check_copies(&shard.name, shard.replication)
                && holds_chunks()
            {
                (tally.unmet_concern, concern.wait_for) = (Some(error), Acknowledgement::Committed);
            }
        }
        let (owners, refusals) = (Owners::new(catalog, collection), Refusals::default());
        Ok(Self {
            router,
            collection,
            owners,
            refusals,
            options,
            tally,
            is_of_conflicts: false,
            concern,
            queued: Queue::default(),
        })
    }

    /// Without leaders there is no commit across shards, no logged choice of a shard, and no change of shard key.
    pub(super) fn has_leaders(&self) -> bool {
        self.collection.kind != ShardKind::AnyReplica
    }

    /// After `StaleConfig`, the operations that the tally lacks have done nothing.
    pub(super) async fn run(mut self, operations: &[Operation], numbers: &[u32]) -> Result<()> {
        let mut numbers = Cow::Borrowed(numbers);
        let error = loop {
            if let Err(error) = self.pass(operations, &numbers).await {
                break error;
            }
            match self.left_of(&numbers).await {
                Ok(Some(left)) => numbers = left.into(),
                Ok(None) => return Ok(()),
                Err(error) => break error,
            }
        };
        let rests = std::mem::take(&mut self.refusals.rests);
        self.fail_if_begun(rests.into_keys(), &error);
        Err(error)
    }

    /// Runs operations until a shard refuses one.
    async fn pass(&mut self, operations: &[Operation], numbers: &[u32]) -> Result<()> {
        let options = self.options;
        for &number in numbers {
            let operation = &operations[number as usize];
            let (owners, rest) = (&self.owners, self.refusals.rests.get(&number));
            let routing = Routing { owners, options, number, is_alone: operations.len() == 1, rest };
            let route = self.tally.admit(operation).and_then(|()| match self.is_of_conflicts {
                true => routing.route_to_conflicts(operation),
                false => routing.route(operation),
            });
            let joins = match &route {
                Ok(Route::One(shard, statement)) => !options.ordered || self.queued.keeps_order(*shard, statement),
                Ok(Route::Each { .. }) | Err(_) => !options.ordered,
                Ok(Route::Keyless(_)) => false,
            };
            if !joins {
                self.send_queued().await?;
            }
            if self.is_interrupted() {
                return Ok(());
            }
            let stands_alone = options.ordered && matches!(route, Ok(Route::Each { .. }));
            match route {
                Ok(Route::One(shard, statement)) => self.queued.push(shard, number, statement),
                Ok(Route::Each { parts, is_pinned }) => {
                    for (shard, part) in parts {
                        if is_pinned && self.has_leaders() {
                            self.queued.pin(shard, &part);
                        }
                        self.queued.push(shard, number, part);
                    }
                }
                Ok(Route::Keyless(keyless)) => Box::pin(self.run_keyless(number, *keyless)).await?,
                Err(error) => self.tally.add(number, Outcome::Failed(error)),
            }
            if stands_alone || self.queued.is_full() {
                self.send_queued().await?;
            }
            if self.refusals.is_pending {
                return Ok(());
            }
            // Routing a large batch is work too.
            tokio::task::coop::consume_budget().await;
        }
        self.send_queued().await
    }

    async fn send_queued(&mut self) -> Result<()> {
        let Queue { statements, pinned, spans_shards, .. } = std::mem::take(&mut self.queued);
        match statements.first().map(|first| &first.statement) {
            None => Ok(()),
            Some(Statement::Insert(_)) if self.options.ordered && spans_shards => {
                Box::pin(self.insert_across_shards(&statements)).await
            }
            Some(_) if pinned.is_empty() => self.send(statements).await,
            Some(_) => Box::pin(self.send_pinned(pinned, statements)).await,
        }
    }

    /// Sends each shard its statements, all at once.
    pub(super) async fn send(&mut self, statements: Vec<Routed>) -> Result<()> {
        // Whatever is refused again is noted again.
        for Routed { number, .. } in &statements {
            self.refusals.rests.remove(number);
        }
        let writes = self.writes_of(statements);
        let results = join_all(writes.iter().map(|(shard, write)| self.write(*shard, write))).await;
        let mut refused = Vec::new();
        for ((_, write), result) in writes.iter().zip(results) {
            match result {
                Ok(answer) => self.record(write, answer),
                Err(error) => refused.push((write, error)),
            }
        }
        for (write, error) in &refused {
            self.fail_if_begun(write.statements.iter().map(|(number, _)| *number), error);
        }
        // Only if every refusal is harmless may the caller plan again.
        let worst = refused.into_iter().map(|(_, error)| error).min_by_key(|error| match error.code {
            Code::HOST_UNREACHABLE => 0,
            Code::STALE_CONFIG => 2,
            _ => 1,
        });
        worst.map_or(Ok(()), Err)
    }

    pub(super) fn writes_of(&self, statements: impl IntoIterator<Item = Routed>) -> Vec<(OwnerId, Write)> {
        let mut by_shard: BTreeMap<OwnerId, Vec<(u32, Statement)>> = BTreeMap::new();
        for Routed { shard, number, statement } in statements {
            by_shard.entry(shard).or_default().push((number, statement));
        }
        by_shard.into_iter().map(|(shard, statements)| (shard, self.write_of(statements))).collect()
    }

    pub(super) fn write_of(&self, statements: Vec<(u32, Statement)>) -> Write {
        // Once a replica has been waited for in vain, the rest of the batch need not wait for it again.
        let wait_for = if self.tally.timed_out { Acknowledgement::Appended } else { self.concern.wait_for };
        Write {
            retry: self.options.retry,
            concern: Concern { wait_for, ..self.concern },
            ordered: self.options.ordered,
            bypass_validation: self.options.bypass_validation,
            time_limit: self.options.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())),
            after: causality::gossiped(),
            ..Write::new(self.collection.id, self.collection.version, statements)
        }
    }

    /// Also takes a document whose shard key has changed to its new shard.
    pub(super) async fn write(&self, shard: OwnerId, write: &Write) -> Result<Answer<Written>> {
        let Self { router, collection, .. } = *self;
        let attempt = || async {
            let mut written = router.deliver(shard, write).await?;
            match written.outcomes.pop_if(|outcome| matches!(outcome, Outcome::Leaving { .. })) {
                Some(Outcome::Leaving { txn, document: new }) => {
                    let (origin, destination) =
                        ((write, write.statements[0].0), target::of_document(&self.owners, document(&new)?)?);
                    match Box::pin(complete_move(router, origin, (txn, new), destination)).await {
                        Err(Failure::Unavailable) if router.host.catalog().shard(destination).is_none() => {
                            Err(Failure::Moved(Vec::new()))
                        }
                        moved => moved,
                    }
                }
                _ => Ok(written),
            }
        };
        let only_reads = matches!(write.statements[..], [(_, Statement::Probe(_))]);
        let is_repeatable = write.retry.is_some() || only_reads;
        let may_have_run = AtomicBool::new(false);
        let watched = || async {
            let result = attempt().await;
            may_have_run.fetch_or(!only_reads && matches!(result, Err(Failure::Unknown)), Relaxed);
            result
        };
        let result = router.reach(shard, (collection.id, collection.version), is_repeatable, watched).await;
        result.map_err(|error| {
            let (catalog, name) = (router.host.catalog(), &collection.namespace);
            let is_renamed = || catalog.collection_with_id(collection.id).is_some_and(|now| now.namespace != *name);
            // A new plan, or the driver's retry, would run it once more in the next collection of that name.
            if may_have_run.load(Relaxed) && is_renamed() {
                let message = format!("{name} was renamed during a write that may or may not have happened");
                return Error::new(Code::QUERY_PLAN_KILLED, message);
            }
            error
        })
    }
}

pub(super) fn no_outcome() -> Error {
    Error::new(Code::INTERNAL_ERROR, "a shard gave no fitting outcome for a statement")
}
