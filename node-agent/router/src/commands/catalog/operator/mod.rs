//! Has the operator change the catalog, and turns its answers into MongoDB's errors.

mod fence;

use std::time::Duration;

use ballast_control::catalog::{Catalog, Collection, Fault};
use ballast_control::envelope;
use ballast_control::messages::{self, Change, CollectionChange, Denial, Ground, Outcome, Record, Revision};
use ballast_query::{Code, Error, Result};
use tokio::time::Instant;

use crate::Router;
use crate::concern::WriteConcern;
use crate::request::Request;

/// Long enough for a standby operator to take over, and below the 30 s after which drivers give up.
const OPERATOR_WAIT: Duration = Duration::from_secs(20);
/// More than a catalog page holds. The operator would take a much larger request for an overload, which passes.
const MAX_CHANGE_BYTES: usize = 1 << 20;
/// Each lost attempt is another client's success.
const MAX_ATTEMPTS: usize = 1000;

impl Router {
    /// Asks for what `plan` makes of the catalog, and plans again if another change came first. Returns what else the
    /// plan gave, and the collection as its change left it.
    pub(super) async fn propose<T>(
        &self,
        plan: impl Fn(&Catalog) -> Result<(T, Option<Change>)>,
    ) -> Result<(T, Option<Collection>)> {
        for _ in 0..MAX_ATTEMPTS {
            let (value, change) = plan(&self.host.catalog())?;
            let Some(change) = change else { return Ok((value, None)) };
            match self.ask(change).await? {
                Ok(Record::Collection(collection)) => return Ok((value, Some(*collection))),
                Ok(_) => return Ok((value, None)),
                Err(Denial { ground: Ground::Stale | Ground::Exists | Ground::Missing, .. }) => {}
                Err(denial) => return Err(denied(denial)),
            }
        }
        Err(Error::new(Code::CONFLICTING_OPERATION_IN_PROGRESS, "other clients keep changing this collection"))
    }

    /// Once it has an outcome, every agent that is up has the catalog that led to it, and the shards refuse the names
    /// that it has ended.
    pub(crate) async fn ask(&self, change: Change) -> Result<Outcome> {
        if envelope::seal(0, &change).len() > MAX_CHANGE_BYTES {
            return Ok(Err(Ground::Full.because("the catalog has no room for options or indexes of this size")));
        }
        // Drivers retry on this code, and do not take it as a fault of this agent.
        let unreachable = |cause| Error::new(Code::HOST_UNREACHABLE, format!("cannot change the catalog: {cause}"));
        let before = self.host.catalog();
        self.prepare_fences(&before, &change).await?;
        self.log_doomed_names(&before, &change).await;
        let answer = self.host.change_catalog(vec![change.clone()], false, Instant::now() + OPERATOR_WAIT).await;
        let outcome = answer.map_err(unreachable)?.pop();
        let outcome = outcome.ok_or_else(|| Error::new(Code::INTERNAL_ERROR, "the operator gave no outcome"))?;
        self.raise_fences(&before, &change, &outcome).await?;
        if outcome.is_ok() {
            self.order_after_names(&before, &change).await;
        }
        Ok(outcome)
    }

    /// Waits for what shards report of a collection. `None` if it has been dropped.
    pub(super) async fn await_reports(
        &self,
        known: &Collection,
        is_settled: impl Fn(&Collection) -> bool,
    ) -> Option<Collection> {
        let mut catalogs = self.host.catalog_changes();
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            let named = catalog.collection(&known.namespace).filter(|named| named.id == known.id);
            let current = named.or_else(|| catalog.collection_with_id(known.id))?;
            if is_settled(current) {
                return Some(current.clone());
            }
            catalogs.changed().await.ok()?;
        }
    }

    /// Lets the other agents learn what this one has, so that the client's next command may go to any of them.
    pub(crate) async fn await_agents(&self) {
        // The change stands either way, and an agent that is behind finds out from the shard.
        let request = messages::Request { changes: Vec::new(), is_trial: true, patience: OPERATOR_WAIT };
        self.host.ask_operator(&request).await.ok();
    }
}

pub(super) fn revise(collection: &Collection, revision: Revision) -> Change {
    Change::Collection(collection.namespace.clone(), CollectionChange::Revise(collection.into(), revision))
}

pub(crate) fn denied(Denial { ground, message }: Denial) -> Error {
    let code = match ground {
        Ground::Exists => Code::NAMESPACE_EXISTS,
        Ground::Missing => Code::NAMESPACE_NOT_FOUND,
        Ground::Forbidden => Code::ILLEGAL_OPERATION,
        _ => Code::OPERATION_FAILED,
    };
    Error::new(code, message)
}

/// Why a shard refused this proposal.
pub(super) fn refusal(collection: &Collection, proposal: u64) -> Option<Error> {
    let Fault { code, message, details } = collection.refusals.get(&proposal)?.clone();
    Some(Error { code: Code(code), message, details })
}

/// Like [`Request::finish`]. A stored catalog meets any write concern.
pub(crate) fn finish(request: &mut Request<'_>) -> Result<()> {
    WriteConcern::parse(request.fields.document("writeConcern")?)?;
    request.finish()
}
