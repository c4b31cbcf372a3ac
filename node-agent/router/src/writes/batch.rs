//! Runs the statements of one insert, update or delete command on their shards.

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Collection};
use ballast_query::{Code, Error, Result};
use ballast_shard::{Acknowledgement, Concern, Outcome, Output, Read, Retry, Selection, Statement, Upsert, Write};
use futures::future::{join_all, try_join_all};

use crate::Router;
use crate::concern::WriteConcern;
use crate::reply::Refusal;
use crate::request::Request;
use crate::writes::queue::Queue;
use crate::writes::route::{Change, Keyless, Route};
use crate::writes::tally::Tally;

pub(crate) struct Batch<'a> {
    router: &'a Router,
    pub(crate) collection: &'a Collection,
    pub(crate) retry: Option<Retry>,
    concern: Concern,
    ordered: bool,
    queued: Queue,
    tally: Tally,
}

impl<'a> Batch<'a> {
    /// Takes the options that all writes have, and refuses any that is left.
    pub(crate) fn new(request: &mut Request<'a>, catalog: &'a Catalog) -> Result<Self> {
        let namespace = request.namespace()?;
        let concern = WriteConcern::parse(request.fields.document("writeConcern")?)?;
        let (retry, ordered) = (request.retry()?, request.fields.flag("ordered")?.unwrap_or(true));
        // There are no validators to bypass, and an empty timestamp is always stored as it is.
        request.fields.flag("bypassDocumentValidation")?;
        request.fields.flag("bypassEmptyTsReplacement")?;
        request.finish()?;
        let collection = catalog.collection(&namespace).ok_or_else(|| {
            let message = format!("no Collection declares {namespace}, and creating one by a write is not supported");
            Error::new(Code::NAMESPACE_NOT_FOUND, message)
        })?;
        for shard in catalog.shards() {
            if let Err(error) = concern.check(&shard.name, shard.replication)
                && collection.chunks.iter().any(|chunk| chunk.shard == shard.id)
            {
                return Err(error);
            }
        }
        let (router, concern) = (request.router, concern.concern);
        Ok(Self { router, collection, retry, concern, ordered, queued: Queue::default(), tally: Tally::default() })
    }

    pub(crate) async fn run_changes(self, changes: Vec<Change>) -> Result<Tally, Refusal> {
        if self.retry.is_some() && changes.iter().any(|change| change.multi) {
            return Err(Error::new(Code::INVALID_OPTIONS, "a write to many documents cannot have a txnNumber").into());
        }
        let (collection, retry) = (self.collection, self.retry);
        self.run(changes.into_iter().enumerate().map(|(number, change)| change.route(collection, retry, number))).await
    }

    pub(crate) async fn run(mut self, routes: impl Iterator<Item = Result<Route>>) -> Result<Tally, Refusal> {
        match self.run_routes(routes).await.and_then(|()| self.tally.check_size()) {
            Ok(()) => Ok(self.tally),
            Err(error) => {
                Err(Refusal { retryable_write: self.retry.is_some() && error.code == Code::HOST_UNREACHABLE, error })
            }
        }
    }

    async fn run_routes(&mut self, routes: impl Iterator<Item = Result<Route>>) -> Result<()> {
        for (number, route) in (0..).zip(routes) {
            let route = match route {
                Ok(route) if route.may_upsert() => self.tally.admit_upsert().map(|()| route),
                other => other,
            };
            // In an ordered batch, a statement may start only behind those of its own shard, which stops at an error.
            let joins = match &route {
                Ok(Route::One(shard, _)) => !self.ordered || self.queued.is_only_for(*shard),
                Ok(Route::Each(_)) | Err(_) => !self.ordered,
                Ok(Route::Keyless(_)) => false,
            };
            if !joins {
                self.send_queued().await?;
            }
            if self.ordered && self.tally.has_errors() {
                return Ok(());
            }
            match route {
                Ok(Route::One(shard, statement)) => self.queued.push(shard, number, statement),
                Ok(Route::Each(parts)) => {
                    parts.into_iter().for_each(|(shard, part)| self.queued.push(shard, number, part))
                }
                Ok(Route::Keyless(keyless)) => {
                    let outcome = Box::pin(self.run_keyless(number, keyless)).await?;
                    self.tally.add(number, outcome);
                }
                Err(error) => self.tally.add(number, Outcome::Failed(error)),
            }
            if self.queued.is_full() {
                self.send_queued().await?;
            }
            // Routing a large batch is work too.
            tokio::task::coop::consume_budget().await;
        }
        self.send_queued().await
    }

    fn write_of(&self, statements: Vec<(u32, Statement)>) -> Write {
        // Once a replica has been waited for in vain, the rest of the batch need not wait for it again.
        let wait_for = if self.tally.timed_out { Acknowledgement::Appended } else { self.concern.wait_for };
        let concern = Concern { wait_for, ..self.concern };
        Write {
            collection: self.collection.id,
            version: self.collection.version,
            retry: self.retry,
            concern,
            ordered: self.ordered,
            statements,
        }
    }

    async fn send_queued(&mut self) -> Result<()> {
        let queued = self.queued.take().into_iter();
        let writes: Vec<_> = queued.map(|(shard, statements)| (shard, self.write_of(statements))).collect();
        let results = join_all(writes.iter().map(|(shard, write)| self.router.write(*shard, write))).await;
        for ((_, write), written) in writes.iter().zip(results) {
            let written = written?;
            self.tally.timed_out |= written.timed_out;
            for ((number, _), outcome) in write.statements.iter().zip(written.outcomes) {
                self.tally.add(*number, outcome);
            }
        }
        Ok(())
    }

    async fn send_one(&mut self, shard: OwnerId, number: u32, statement: Statement) -> Result<Outcome> {
        let mut written = self.router.write(shard, &self.write_of(vec![(number, statement)])).await?;
        self.tally.timed_out |= written.timed_out;
        written
            .outcomes
            .pop()
            .ok_or_else(|| Error::new(Code::INTERNAL_ERROR, "a shard gave no outcome for a statement"))
    }

    /// Looks for a shard with a match and runs the change there. If the match is gone by then, it looks on.
    async fn run_keyless(&mut self, number: u32, keyless: Keyless) -> Result<Outcome> {
        let Keyless { change, shards, upsert } = keyless;
        let home = upsert.as_ref().and_then(|upsert| upsert.as_ref().ok());
        let mut ruled_out = Vec::new();
        loop {
            let open: Vec<_> = shards.iter().filter(|(shard, _)| !ruled_out.contains(shard)).collect();
            let probes = open.iter().map(|(shard, ranges)| {
                let selection =
                    Selection { filter: change.filter.clone(), ranges: ranges.clone(), ..Selection::default() };
                self.router.count(
                    *shard,
                    Read::first(self.collection.id, self.collection.version, selection, Output::Count, 1),
                )
            });
            let matches = try_join_all(probes).await?;
            let found = open.iter().zip(matches).find(|(_, count)| *count > 0).map(|((shard, _), _)| *shard);
            let candidate = found.or(home.map(|(shard, _)| *shard).filter(|shard| !ruled_out.contains(shard)));
            let Some(shard) = self.choose(number, candidate, &ruled_out).await? else {
                return Ok(upsert
                    .and_then(Result::err)
                    .map_or(Outcome::Done { matched: 0, changed: 0 }, Outcome::Failed));
            };
            let ranges = shards.iter().find(|(other, _)| *other == shard).map(|(_, ranges)| ranges.clone());
            let insert = home
                .filter(|(home, _)| *home == shard)
                .map_or(Upsert::Nothing, |(_, new)| Upsert::Document(new.clone()));
            match self.send_one(shard, number, change.statement(ranges.unwrap_or_default(), insert)).await? {
                Outcome::Done { matched: 0, .. } => ruled_out.push(shard),
                outcome => return Ok(outcome),
            }
        }
    }

    /// A retry through any agent must go to the same shard, so the owner of the first chunk logs the choice.
    async fn choose(
        &mut self,
        number: u32,
        candidate: Option<OwnerId>,
        ruled_out: &[OwnerId],
    ) -> Result<Option<OwnerId>> {
        if self.retry.is_none() {
            return Ok(candidate);
        }
        let choose = Statement::Choose { candidate, ruled_out: ruled_out.to_vec() };
        match self.send_one(self.collection.chunks[0].shard, number, choose).await? {
            Outcome::Chose(shard) => Ok(shard),
            _ => Err(Error::new(Code::INTERNAL_ERROR, "a shard did not log the target of a write")),
        }
    }
}
