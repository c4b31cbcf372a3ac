//! Runs statements on the shards of one version of a collection.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Collection};
use ballast_query::{Code, Error, Result, document};
use ballast_shard::{Acknowledgement, Concern, Failure, Outcome, Statement, Write, Written, complete_move};
use futures::future::join_all;
use tokio::time::Instant;

use super::queue::{Queue, Routed};
use super::route::{Route, Routing};
use super::{Operation, Options, Tally};
use crate::{Router, target};

pub(super) struct Batch<'a> {
    pub(super) router: &'a Router,
    pub(super) collection: &'a Collection,
    pub(super) options: &'a Options,
    pub(super) tally: &'a mut Tally,
    concern: Concern,
    queued: Queue,
}

impl<'a> Batch<'a> {
    pub(super) fn new(
        router: &'a Router,
        catalog: &Catalog,
        collection: &'a Collection,
        options: &'a Options,
        tally: &'a mut Tally,
    ) -> Result<Self> {
        let mut concern = options.concern.concern;
        for shard in catalog.shards() {
            let holds_chunks = || collection.chunks.iter().any(|chunk| chunk.shard == shard.id);
            if let Err(error) = options.concern.check_journal(&shard.name, shard.replication)
                && holds_chunks()
            {
                return Err(error);
            }
            if let Err(error) = options.concern.check_copies(&shard.name, shard.replication)
                && holds_chunks()
            {
                (tally.unmet_concern, concern.wait_for) = (Some(error), Acknowledgement::Committed);
            }
        }
        Ok(Self { router, collection, options, tally, concern, queued: Queue::default() })
    }

    /// After `StaleConfig`, the operations that the tally lacks have done nothing.
    pub(super) async fn run(mut self, operations: &[Operation], numbers: &[u32]) -> Result<()> {
        let (collection, options) = (self.collection, self.options);
        for &number in numbers {
            let operation = &operations[number as usize];
            let routing = Routing { collection, options, number, is_alone: operations.len() == 1 };
            let route = self.tally.admit(operation).and_then(|()| routing.route(operation));
            let joins = match &route {
                Ok(Route::One(shard, statement)) => !options.ordered || self.queued.keeps_order(*shard, statement),
                Ok(Route::Each { .. }) | Err(_) => !options.ordered,
                Ok(Route::Keyless(_)) => false,
            };
            if !joins {
                self.send_queued().await?;
            }
            if self.tally.is_stopped() {
                return Ok(());
            }
            let stands_alone = options.ordered && matches!(route, Ok(Route::Each { .. }));
            match route {
                Ok(Route::One(shard, statement)) => self.queued.push(shard, number, statement),
                Ok(Route::Each { parts, is_pinned }) => {
                    for (shard, part) in parts {
                        self.queued.pinned.extend(is_pinned.then_some(shard));
                        self.queued.push(shard, number, part);
                    }
                }
                Ok(Route::Keyless(keyless)) => Box::pin(self.run_keyless(number, *keyless)).await?,
                Err(error) => self.tally.add(number, Outcome::Failed(error)),
            }
            if stands_alone || self.queued.is_full() {
                self.send_queued().await?;
            }
            // Routing a large batch is work too.
            tokio::task::coop::consume_budget().await;
        }
        self.send_queued().await
    }

    async fn send_queued(&mut self) -> Result<()> {
        let Queue { statements, pinned, spans_shards, .. } = std::mem::take(&mut self.queued);
        let (router, collection) = (self.router, self.collection.id);
        match statements.first().map(|first| &first.statement) {
            None => Ok(()),
            Some(Statement::Insert(_)) if self.options.ordered && spans_shards => {
                Box::pin(self.insert_across_shards(&statements)).await
            }
            Some(_) if pinned.is_empty() => self.send(statements).await,
            Some(_) => Box::pin(router.while_pinned(collection, &pinned, self.send(statements))).await,
        }
    }

    /// Sends each shard its statements, all at once.
    pub(super) async fn send(&mut self, statements: Vec<Routed>) -> Result<()> {
        let writes = self.writes_of(statements);
        let results = join_all(writes.iter().map(|(shard, write)| self.write(*shard, write))).await;
        let mut refused = Vec::new();
        for ((_, write), result) in writes.iter().zip(results) {
            match result {
                Ok(written) => self.tally.add_all(write, written),
                Err(error) => refused.push((write, error)),
            }
        }
        for (write, error) in &refused {
            let was_dropped = self.router.host.catalog().collection_with_id(self.collection.id).is_none();
            // A statement that has run on other shards cannot be planned again, and must not pass for complete.
            for (number, _) in &write.statements {
                if self.tally.has(*number) && !was_dropped {
                    self.tally.add(*number, Outcome::Failed(error.clone()));
                }
            }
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
            ..Write::new(self.collection.id, self.collection.version, statements)
        }
    }

    /// Also takes a document whose shard key has changed to its new shard.
    pub(super) async fn write(&self, shard: OwnerId, write: &Write) -> Result<Written> {
        let Self { router, collection, .. } = *self;
        let attempt = || async {
            let mut written = router.shards.write(&router.host, shard, write).await?;
            match written.outcomes.pop_if(|outcome| matches!(outcome, Outcome::Leaving { .. })) {
                Some(Outcome::Leaving { txn, document: new }) => {
                    let (origin, destination) =
                        ((write, write.statements[0].0), target::of_document(collection, document(&new)?)?);
                    Box::pin(complete_move(router, origin, (txn, new), destination)).await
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
        let result = router.persist(shard, Some((collection.id, collection.version)), is_repeatable, watched).await;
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
