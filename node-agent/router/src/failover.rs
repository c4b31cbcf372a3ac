//! Hides a change of leader from clients: waits for the next one, and repeats what is safe to repeat.

use std::time::Duration;

use ballast_control::OwnerId;
use ballast_query::{Code, Error, Result};
use ballast_shard::{Courier, Failure, Page, Read, Step, Stepped, Write, Written};
use tokio::time::{Instant, timeout};

use crate::Router;

/// Below the 30 s after which drivers give up, so that they get the reason and can still try another agent.
const LEADER_WAIT: Duration = Duration::from_secs(15);
/// A refusal can also end with no change of leader, as when a shard learns of a new collection.
const RETRY_PAUSE: Duration = Duration::from_millis(25);

impl Router {
    pub(crate) async fn read(&self, shard: OwnerId, read: &Read) -> Result<Page> {
        self.persist(shard, Some((read.collection, read.version)), true, || self.shards.read(&self.host, shard, read))
            .await
    }

    /// Gives `StaleConfig` if the request was planned for a version of a collection that has since been replaced, and
    /// has done nothing that still counts.
    pub(crate) async fn persist<T, F>(
        &self,
        shard: OwnerId,
        planned_for: Option<(OwnerId, u64)>,
        is_repeatable: bool,
        attempt: impl Fn() -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut deadline = None;
        loop {
            let failure = match attempt().await {
                Ok(answer) => return Ok(answer),
                // The shard has heard of the drop first.
                Err(Failure::Error(error)) if error.code == Code::NAMESPACE_NOT_FOUND => Failure::NotOwned,
                Err(failure) => failure,
            };
            if let (Failure::NotOwned, Some((id, version))) = (&failure, planned_for)
                // Midway through a rename, the old name would still give the same plan.
                && !self.host.catalog().collections().any(|it| it.id == id && it.version <= version)
            {
                return Err(Error::new(Code::STALE_CONFIG, "the collection changed while the request ran"));
            }
            let is_final = matches!(failure, Failure::Error(_)) || (failure == Failure::Unknown && !is_repeatable);
            if is_final || Instant::now() >= *deadline.get_or_insert_with(|| Instant::now() + LEADER_WAIT) {
                return Err(self.explain_failure(shard, failure));
            }
            let mut leaders = self.host.leader_changes();
            leaders.mark_unchanged();
            timeout(RETRY_PAUSE, leaders.changed()).await.ok();
        }
    }

    /// Drivers retry on `HostUnreachable`, and do not take it as a fault of this agent.
    pub(crate) fn explain_failure(&self, shard: OwnerId, failure: Failure) -> Error {
        let reason = match failure {
            Failure::Error(error) => return error,
            Failure::Unknown => "lost its leader or stalled, and a write may or may not have happened",
            Failure::Unavailable => "has no leader that can serve this request",
            Failure::Overloaded => "is overloaded: its disks do not keep up",
            Failure::NotOwned | Failure::Moved(_) => "does not own the keys that the catalog gives it",
            Failure::Blocked => "holds this request back for a write across shards, or for the build of a unique index",
        };
        let name = self.host.catalog().shard(shard).map_or_else(|| shard.to_string(), |shard| shard.name.clone());
        Error::new(Code::HOST_UNREACHABLE, format!("the shard {name} {reason}"))
    }
}

impl Courier for Router {
    async fn deliver(&self, shard: OwnerId, write: &Write) -> Result<Written, Failure> {
        self.shards.write(&self.host, shard, write).await
    }

    async fn step(&self, shard: OwnerId, step: &Step) -> Result<Stepped, Failure> {
        self.shards.step(&self.host, shard, step).await
    }

    async fn insist(&self, shard: OwnerId, step: &Step) -> Result<Stepped, Failure> {
        Ok(self.persist(shard, None, true, || self.step(shard, step)).await?)
    }
}
