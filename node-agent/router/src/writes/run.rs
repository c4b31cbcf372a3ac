//! Finds or creates the collection of a write, and plans again when the collection changes under it.

use ballast_control::catalog::Namespace;
use ballast_query::{Code, Error, Result};
use ballast_shard::Outcome;
use tokio::time::Instant;

use super::batch::Batch;
use super::route::on_missing_collection;
use super::{Operation, Options, Tally};
use crate::commands::catalog::{check_new, check_writable, lookup};
use crate::concern::WriteConcern;
use crate::reply::Refusal;
use crate::{Router, conflicts};

/// Each new plan takes a change to the collection in the catalog.
const MAX_PLANS: usize = 16;

impl Router {
    /// Runs all operations of a command on one collection.
    pub(crate) async fn run_command(
        &self,
        namespace: &Namespace,
        operations: &[Operation],
        options: &Options,
    ) -> Result<Tally, Refusal> {
        let mut tally = Tally::new(operations.len(), options);
        self.run_some(namespace, operations, (0..operations.len() as u32).collect(), options, &mut tally).await?;
        Ok(tally)
    }

    /// Writes for a pipeline, in no order between shards. Gives the number of documents inserted or matched.
    pub(crate) async fn run_statements(
        &self,
        namespace: &Namespace,
        operations: Vec<Operation>,
        concern: WriteConcern,
        bypass_validation: bool,
        deadline: Option<Instant>,
    ) -> Result<u64> {
        let options = Options { concern, bypass_validation, deadline, ..Options::default() };
        let tally = self.run_command(namespace, &operations, &options).await.map_err(|refusal| refusal.error)?;
        let failure = tally.effects().find_map(|(_, effect)| effect.error.as_deref().cloned());
        failure
            .or_else(|| tally.concern_error())
            .map_or(Ok(tally.effects().map(|(_, effect)| effect.count()).sum()), Err)
    }

    /// Runs the operations at the ascending positions `numbers`.
    pub(crate) async fn run_some(
        &self,
        namespace: &Namespace,
        operations: &[Operation],
        mut numbers: Vec<u32>,
        options: &Options,
        tally: &mut Tally,
    ) -> Result<(), Refusal> {
        let mut plans = 0;
        loop {
            plans += 1;
            let result = self.run_plan(namespace, operations, &numbers, options, tally).await;
            let Err(error) = result.and_then(|()| tally.check_size()) else { return Ok(()) };
            numbers.retain(|&number| !tally.has(number));
            match error.code {
                Code::STALE_CONFIG if plans < MAX_PLANS => {}
                Code::INVALID_NAMESPACE
                | Code::COMMAND_NOT_SUPPORTED_ON_VIEW
                | Code::DATABASE_DIFFER_CASE
                | Code::TRANSACTION_TOO_OLD
                | Code::MAX_TIME_MS_EXPIRED => {
                    for number in numbers {
                        if !tally.is_stopped() {
                            tally.add(number, Outcome::Failed(error.clone()));
                        }
                    }
                    return Ok(());
                }
                code => {
                    return Err(Refusal {
                        retryable_write: options.retry.is_some()
                            && matches!(code, Code::HOST_UNREACHABLE | Code::OUT_OF_DISK_SPACE),
                        error,
                    });
                }
            }
        }
    }

    async fn run_plan(
        &self,
        namespace: &Namespace,
        operations: &[Operation],
        mut numbers: &[u32],
        options: &Options,
        tally: &mut Tally,
    ) -> Result<()> {
        let mut catalog = self.host.catalog();
        if let Some(subject) = conflicts::subject(&catalog, namespace) {
            let mut batch = Batch::new(self, &catalog, subject, options, tally)?;
            batch.is_of_conflicts = true;
            return Box::pin(batch.run(operations, numbers)).await;
        }
        if catalog.collection(namespace).is_none() {
            match check_new(&catalog, namespace) {
                // The other faults matter only to a write that creates the collection.
                Err(error) if error.code == Code::INVALID_NAMESPACE => return Err(error),
                Err(error) if error.code == Code::NOT_IMPLEMENTED => {
                    return Err(Error { code: Code::INVALID_NAMESPACE, ..error });
                }
                _ => {}
            }
            let mut is_surely_missing = false;
            loop {
                let Some(&number) = numbers.first().filter(|_| !tally.is_stopped()) else { return Ok(()) };
                let Some(outcome) = on_missing_collection(&operations[number as usize], options) else { break };
                if !std::mem::replace(&mut is_surely_missing, true) && self.was_only_unheard_of(namespace).await? {
                    return Err(crate::owners::stale());
                }
                tally.add(number, outcome);
                numbers = &numbers[1..];
                tokio::task::coop::consume_budget().await;
            }
            catalog = Box::pin(self.ensure_collection(namespace)).await?;
        }
        let dropped = || Error::new(Code::STALE_CONFIG, format!("{namespace} was dropped as it was created"));
        let collection = lookup(&catalog, namespace)?.ok_or_else(dropped)?;
        if let Err(error) = check_writable(collection) {
            for &number in numbers {
                if !tally.is_stopped() {
                    tally.add(number, Outcome::Failed(error.clone()));
                }
            }
            return Ok(());
        }
        Batch::new(self, &catalog, collection, options, tally)?.run(operations, numbers).await
    }
}
