//! Hides a change of leader or owner from clients: waits for the next one, and repeats what is safe to repeat.

use std::time::Duration;

use ballast_control::OwnerId;
use ballast_control::catalog::ShardKind;
use ballast_query::{Code, Error, Result};
use ballast_replication::Refusal;
use ballast_shard::{Courier, Failure, Page, Read, Step, Stepped, Write, Written};
use futures::FutureExt;
use tokio::time::{Instant, sleep};

use crate::owners::{Forwards, stale};
use crate::{Router, causality};

/// Below the 30 s after which drivers give up, so that they get the reason and can still try another agent.
pub(crate) const LEADER_WAIT: Duration = Duration::from_secs(15);
/// A refusal can also end with no change of leader, as when a shard learns of a new collection.
const RETRY_PAUSE: Duration = Duration::from_millis(25);
/// A refusal usually names the next owner, so this many are followed without a pause.
const PROMPT_TRIES: u32 = 3;

/// A shard's answer, or its word that it has done nothing because the keys are not its own.
pub(crate) type Answer<T> = Result<T, Forwards>;

/// Paces a request that follows its keys from shard to shard. Progress starts a new one.
#[derive(Default)]
pub(crate) struct Chase {
    refusals: u32,
    deadline: Option<Instant>,
}

impl Chase {
    /// Comes between a refusal and the next try.
    pub(crate) async fn pause(&mut self, router: &Router) -> Result<()> {
        if self.count_refusal(Instant::now())? {
            router.await_news().await;
        }
        Ok(())
    }

    /// The request is in a queue, which lasts as long as the work before it, so its time to find an owner starts anew.
    pub(crate) fn note_queue(&mut self) {
        self.deadline = None;
    }

    /// Tells whether to pause.
    fn count_refusal(&mut self, now: Instant) -> Result<bool> {
        self.refusals = self.refusals.saturating_add(1);
        if self.refusals <= PROMPT_TRIES {
            return Ok(false);
        }
        if now >= *self.deadline.get_or_insert(now + LEADER_WAIT) {
            let message = "the keys of this request are moving between shards, and none of them has taken it";
            return Err(Error::new(Code::HOST_UNREACHABLE, message));
        }
        Ok(true)
    }
}

impl Router {
    pub(crate) async fn read(&self, shard: OwnerId, read: &Read) -> Result<Answer<Page>> {
        let attempt = || self.shards.read(&self.host, shard, read);
        let answer = match &read.consistency.preference {
            None => self.reach(shard, (read.collection, read.version), true, attempt).await,
            Some(preference) => Box::pin(self.read_preferring(shard, read, preference)).await,
        };
        if let Ok(Ok(page)) = &answer {
            causality::observe(page.time);
        }
        answer
    }

    /// Like [`Self::persist`], for a request that can go to another shard instead.
    pub(crate) async fn reach<T, F>(
        &self,
        shard: OwnerId,
        planned_for: (OwnerId, u64),
        is_repeatable: bool,
        attempt: impl Fn() -> F,
    ) -> Result<Answer<T>>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let attempt = || {
            attempt().map(|result| match result {
                Err(Failure::Moved(forwards)) => Ok(Err(forwards)),
                Err(Failure::NotOwned) if self.is_current(planned_for) => Ok(Err(Forwards::new())),
                Err(Failure::Unavailable) if self.host.catalog().shard(shard).is_none() => Ok(Err(Forwards::new())),
                result => result.map(Ok),
            })
        };
        self.persist(shard, Some(planned_for), is_repeatable, attempt).await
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
            if failure == Failure::NotOwned && planned_for.is_some_and(|planned| !self.is_current(planned)) {
                return Err(stale());
            }
            let is_final = matches!(failure, Failure::Error(_) | Failure::Full(_))
                || (failure == Failure::Unknown && !is_repeatable);
            if is_final || Instant::now() >= *deadline.get_or_insert_with(|| Instant::now() + LEADER_WAIT) {
                return Err(self.explain_failure(shard, failure));
            }
            self.await_news().await;
        }
    }

    /// Midway through a rename, the old name would still give the same plan.
    fn is_current(&self, (id, version): (OwnerId, u64)) -> bool {
        self.host.catalog().collections().any(|it| it.id == id && it.version <= version)
    }

    pub(crate) async fn await_news(&self) {
        let (mut leaders, mut catalogs) = (self.host.leader_changes(), self.host.catalog_changes());
        leaders.mark_unchanged();
        catalogs.mark_unchanged();
        tokio::select! {
            _ = leaders.changed() => {}
            _ = catalogs.changed() => {}
            () = sleep(RETRY_PAUSE) => {}
        }
    }

    /// Drivers retry on `HostUnreachable`, and do not take it as a fault of this agent.
    pub(crate) fn explain_failure(&self, shard: OwnerId, failure: Failure) -> Error {
        let is_leaderless = self.host.catalog().shard(shard).is_some_and(|it| it.kind == ShardKind::AnyReplica);
        let reason = match failure {
            Failure::Error(error) => return error,
            Failure::Full(node) => return Error::new(Code::OUT_OF_DISK_SPACE, Refusal::Full(node).to_string()),
            Failure::Unknown if is_leaderless => "lost a replica or stalled, and a write may or may not have happened",
            Failure::Unavailable if is_leaderless => "has too few whole replicas within reach for this concern",
            Failure::Unknown => "lost its leader or stalled, and a write may or may not have happened",
            Failure::Unavailable => "has no leader that can serve this request",
            Failure::Overloaded => "is overloaded: its disks do not keep up",
            Failure::NotOwned | Failure::Moved(_) | Failure::Arriving => {
                "does not own the keys that the catalog gives it"
            }
            Failure::Rebuilding => {
                "is still computing its part of this collection from the topic; see `ballast status`"
            }
            Failure::Blocked => {
                "holds this request back for a write across shards, a chunk move or a unique index build"
            }
        };
        let name = self.host.catalog().shard(shard).map_or_else(|| shard.to_string(), |shard| shard.name.clone());
        Error::new(Code::HOST_UNREACHABLE, format!("the shard {name} {reason}"))
    }
}

impl Courier for Router {
    async fn deliver(&self, shard: OwnerId, write: &Write) -> Result<Written, Failure> {
        self.shards.write(&self.host, shard, write).await.inspect(|written| causality::observe(written.time))
    }

    async fn step(&self, shard: OwnerId, step: &Step) -> Result<Stepped, Failure> {
        self.shards.step(&self.host, shard, step).await.inspect(|stepped| causality::observe(stepped.time))
    }

    async fn insist(&self, shard: OwnerId, step: &Step) -> Result<Stepped, Failure> {
        Ok(self.persist(shard, None, true, || self.step(shard, step)).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chase_gives_up_on_refusals_but_not_in_a_queue() {
        let (mut now, mut chase) = (Instant::now(), Chase::default());
        assert!((0..PROMPT_TRIES).all(|_| chase.count_refusal(now) == Ok(false)));
        for _ in 0..3 {
            now += LEADER_WAIT;
            chase.note_queue();
            assert_eq!(chase.count_refusal(now), Ok(true));
        }
        assert_eq!(chase.count_refusal(now + LEADER_WAIT).unwrap_err().code, Code::HOST_UNREACHABLE);
    }
}
