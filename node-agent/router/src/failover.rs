//! Hides a change of leader from clients: waits for the next one, and repeats what is safe to repeat.

use std::time::Duration;

use ballast_control::OwnerId;
use ballast_query::{Code, Error, Result};
use ballast_shard::{Failure, Page, Read, Write, Written};
use tokio::time::{Instant, timeout};

use crate::Router;

/// Below the 30 s after which drivers give up, so that they get the reason and can still try another agent.
const LEADER_WAIT: Duration = Duration::from_secs(15);
/// A refusal can also end with no change of leader, as when a shard learns of a new collection.
const RETRY_PAUSE: Duration = Duration::from_millis(25);

impl Router {
    pub(crate) async fn read(&self, shard: OwnerId, read: &Read) -> Result<Page> {
        self.persist(shard, true, || self.shards.read(&self.host, shard, read)).await
    }

    pub(crate) async fn write(&self, shard: OwnerId, write: &Write) -> Result<Written> {
        self.persist(shard, write.retry.is_some(), || self.shards.write(&self.host, shard, write)).await
    }

    async fn persist<T, F>(&self, shard: OwnerId, repeatable: bool, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut deadline = None;
        loop {
            let reason = match attempt().await {
                Ok(answer) => return Ok(answer),
                Err(Failure::Error(error)) => return Err(error),
                Err(Failure::Unknown) if !repeatable => {
                    return Err(self
                        .unreachable(shard, "lost its leader or stalled, and the write may or may not have happened"));
                }
                Err(Failure::Unknown | Failure::Unavailable) => "has no leader that can serve this request",
                Err(Failure::Overloaded) => "is overloaded: its disks do not keep up",
                Err(Failure::NotOwned) => "does not own the keys that the catalog gives it",
            };
            if Instant::now() >= *deadline.get_or_insert_with(|| Instant::now() + LEADER_WAIT) {
                return Err(self.unreachable(shard, reason));
            }
            let mut leaders = self.host.leader_changes();
            leaders.mark_unchanged();
            timeout(RETRY_PAUSE, leaders.changed()).await.ok();
        }
    }

    /// Drivers retry on this code, and do not take it as a fault of this agent.
    fn unreachable(&self, shard: OwnerId, reason: &str) -> Error {
        let name = self.host.catalog().shard(shard).map_or_else(|| shard.to_string(), |shard| shard.name.clone());
        Error::new(Code::HOST_UNREACHABLE, format!("the shard {name} {reason}"))
    }
}
