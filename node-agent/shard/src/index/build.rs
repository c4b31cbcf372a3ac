//! Builds a collection's indexes on its shard's leader, while writes go on.
//!
//! Writes keep a new index from the moment that it is logged. The leader logs the entries of older documents in sorted
//! runs, each with the place to go on from, so that any later leader can continue. Followers only apply the log.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::{Epoch, OwnerId};
use ballast_query::{Code, Error};
use ballast_replication::{Locked, Need};
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::{sleep, timeout};

use super::changes::IndexChanges;
use super::run::{Run, check_unique};
use crate::draft;
use crate::entry::Operation;
use crate::gate::{Gate, PATIENCE, Purpose};
use crate::holding::{Holding, Index, Ownership, Stage};
use crate::layout;
use crate::machine::Replica;
use crate::migrate::Foreign;
use crate::overlay::Head;
use crate::protocol::Failure;
use crate::store::View;

/// Inserts that are prepared across shards keep a new stage out of the log until they end.
const BLOCKED_PAUSE: Duration = Duration::from_millis(5);
const MIN_RUN_BYTES: usize = 64 << 10;
/// How many entries are checked for duplicates in one view.
const CHECKED_AT_ONCE: usize = 1 << 20;

/// One stage of one index, under one leader.
struct Build<'a> {
    gate: &'a Gate<'a>,
    collection: OwnerId,
    epoch: Epoch,
    index: Index,
}

impl Gate<'_> {
    /// Returns once no index of the collection is left to build. After a failure, it can begin again.
    pub(super) async fn build_indexes(&self, collection: OwnerId) -> Result<(), Failure> {
        loop {
            let (epoch, holding) = self.at_head(collection, |_, epoch, holding| Ok((epoch, holding))).await?;
            let Some(index) = holding.ownership()?.next_build()?.cloned() else { return Ok(()) };
            if index.stage == Stage::Filling {
                self.group.lock().admit(Need::Growth)?;
            }
            let (group, name) = (self.group.id(), index.spec.name());
            tracing::info!(%group, %collection, index = name, stage = ?index.stage, "building an index");
            let build = Build { gate: self, collection, epoch, index };
            let outcome = match build.index.stage {
                Stage::Filling => build.fill().await,
                Stage::Checking | Stage::Ready => build.check().await,
            };
            match outcome {
                Ok(()) => build.conclude(None).await?,
                // Those are the store's and the shard's errors. The others are about a document.
                Err(Failure::Error(error))
                    if ![Code::INTERNAL_ERROR, Code::NAMESPACE_NOT_FOUND].contains(&error.code) =>
                {
                    build.conclude(Some(error)).await?;
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    /// Passes the gate as a write does, for whichever version the shard holds.
    async fn at_head<T>(
        &self,
        collection: OwnerId,
        enter: impl FnOnce(&mut Locked<'_>, Epoch, Arc<Holding>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let holding = self.group.lock().machine::<Replica>().holdings.get(&collection).cloned();
        let version = holding.ok_or(Failure::NotOwned)?.ownership()?.version;
        self.pass(Purpose::Write, (collection, version), enter).await
    }
}

impl Build<'_> {
    /// Runs `enter` under the group's lock, unless the leader or the index's stage has changed.
    async fn turn<T>(
        &self,
        enter: impl FnOnce(&mut Locked<'_>, &Ownership) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let turn = self.gate.at_head(self.collection, |locked, epoch, holding| {
            let ownership = holding.ownership()?;
            let stands = ownership.index(self.index.id).is_some_and(|index| index.stage == self.index.stage);
            if stands && epoch == self.epoch { enter(locked, ownership) } else { Err(Failure::Unavailable) }
        });
        turn.await
    }

    /// The holding comes with the view, since a migration may have brought documents since the build began.
    fn look(&self, locked: &mut Locked<'_>) -> (View, Arc<Holding>) {
        let replica = locked.machine::<Replica>();
        (replica.store.view(), replica.holdings[&self.collection].clone())
    }

    async fn on_thread<T: Send + 'static>(
        &self,
        (view, holding): (View, Arc<Holding>),
        work: impl FnOnce(&View, OwnerId, &Ownership, &Index) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (collection, index) = (self.collection, self.index.clone());
        spawn_blocking(move || work(&view, collection, holding.ownership()?, &index)).await.map_err(io::Error::from)?
    }

    async fn fill(&self) -> Result<(), Failure> {
        let store = self.turn(|locked, _| Ok(locked.machine::<Replica>().store.clone())).await?;
        let mut run_bytes = store.budget().flush_bytes();
        loop {
            // A run holds much memory and its store's watch, so a node makes one at a time.
            let _alone = self.gate.signals.building.lock().await;
            let prefix = layout::prefix(self.collection, self.index.id);
            let (watch, view) = self.turn(|locked, _| Ok((store.watch(&prefix), self.look(locked)))).await?;
            let collect = move |view: &View, id, ownership: &Ownership, index: &Index| {
                Run::collect(view, id, ownership, index, run_bytes)
            };
            let mut run = self.on_thread(view, collect).await?;
            let is_logged = loop {
                let chunk = self.turn(|locked, _| {
                    locked.admit(Need::Growth)?;
                    let replica = locked.machine::<Replica>();
                    let chunk = run.next_chunk(&Head { overlay: &replica.overlay, store: &replica.store }, &watch)?;
                    chunk.map(|chunk| self.log(locked, chunk)).transpose()
                });
                match chunk.await? {
                    None => break false,
                    Some(()) if run.is_logged() => break true,
                    Some(()) => yield_now().await,
                }
            };
            self.await_applied().await?;
            if !is_logged {
                run_bytes = MIN_RUN_BYTES.max(run_bytes / 2);
            } else if run.is_last {
                return Ok(());
            }
        }
    }

    fn log(&self, locked: &mut Locked<'_>, changes: IndexChanges) -> Result<(), Failure> {
        let log = |draft: &mut draft::Draft<'_>| {
            draft.log(self.collection, Operation::Nothing, changes, None);
            Ok(())
        };
        draft::append(locked, 0, log).map(drop)
    }

    /// Waits until the store has all that is logged by now.
    async fn await_applied(&self) -> Result<(), Failure> {
        let commit = self.turn(|locked, _| {
            let end = locked.log().end();
            Ok(locked.committed(end))
        });
        let committed = timeout(PATIENCE, commit.await?).await;
        committed.map_err(|_| Failure::Overloaded)?.map_err(|_| Failure::Unavailable)?;
        self.turn(|_, _| Ok(())).await
    }

    /// Writes add no duplicate at this stage, so one pass decides.
    async fn check(&self) -> Result<(), Failure> {
        let mut from = Some(Vec::new());
        while let Some(key) = from {
            let view = self.turn(|locked, _| Ok(self.look(locked))).await?;
            let check = |view: &View, id, ownership: &Ownership, index: &Index| {
                check_unique(view, id, ownership, index, (key, CHECKED_AT_ONCE))
            };
            from = self.on_thread(view, check).await?;
        }
        Ok(())
    }

    async fn conclude(&self, failure: Option<Error>) -> Result<(), Failure> {
        let advance = |locked: &mut Locked<'_>, ownership: &Ownership| {
            draft::hold(locked, self.collection, ownership.advanced(self.index.id, failure.clone()).into())
        };
        loop {
            match self.turn(advance).await {
                Err(Failure::Blocked) => sleep(BLOCKED_PAUSE).await,
                outcome => return outcome,
            }
        }
    }
}

impl Ownership {
    /// Gives `Blocked` while a range is lent: its documents may be outdated, and may also become its own again.
    pub(super) fn next_build(&self) -> Result<Option<&Index>, Failure> {
        match (self.indexes.iter().find(|index| index.stage != Stage::Ready), &self.foreign) {
            (Some(_), Some((_, Foreign::Lent))) => Err(Failure::Blocked),
            (unready, _) => Ok(unready),
        }
    }

    /// With an index at its next stage, or given up.
    pub(super) fn advanced(&self, id: u32, failure: Option<Error>) -> Self {
        let mut next = self.clone();
        next.indexes.retain(|index| index.id != id || failure.is_none());
        next.failures.extend(failure.map(|error| (id, error)));
        for index in next.indexes.iter_mut().filter(|index| index.id == id) {
            let must_check = index.stage == Stage::Filling && index.spec.is_unique();
            index.stage = if must_check { Stage::Checking } else { Stage::Ready };
        }
        next
    }
}
