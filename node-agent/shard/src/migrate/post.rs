//! All that a migration needs from the world, so that a model can play it.

use std::io;

use ballast_control::OwnerId;

use super::messages::{Ask, Reply};
use super::records::Passage;
use crate::draft::Draft;
use crate::protocol::{Concern, Failure};
use crate::write::{Job, Proof, Turn};

/// What one turn comes to: `None` if there is more to do, and `Blocked` if it has to wait.
pub(super) type Turned<T> = Result<Option<T>, Failure>;

/// One shard's leader.
pub(super) trait Post: Sync {
    /// Runs a job on the head of this shard's log.
    fn run(&self, job: &mut (impl Job + Send)) -> impl Future<Output = Result<(), Failure>> + Send;

    /// One try.
    fn ask(&self, passage: &Passage, ask: Ask) -> impl Future<Output = Result<Reply, Failure>> + Send;

    /// Logs the catalog's version of a collection, which must be `version` at least.
    fn follow(&self, collection: OwnerId, version: u64) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Runs work that blocks.
    fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> impl Future<Output = io::Result<T>> + Send;

    /// How much to send at a time.
    fn parcel_bytes(&self) -> usize;

    fn throttle(&self, bytes: usize) -> impl Future<Output = ()> + Send;

    /// Lets a moment pass.
    fn pause(&self) -> impl Future<Output = ()> + Send;
}

/// Takes turns until one has a result. By then, all that it has logged or read is committed, and this node still led.
pub(super) async fn commit<T: Send>(
    post: &impl Post,
    turn: impl FnMut(&mut Draft<'_>) -> Turned<T> + Send,
) -> Result<T, Failure> {
    take_turns(post, Proof::Quorum, turn).await
}

/// For a turn that logs nothing, and whose result decides nothing.
pub(super) async fn glance<T: Send>(
    post: &impl Post,
    mut turn: impl FnMut(&mut Draft<'_>) -> Result<T, Failure> + Send,
) -> Result<T, Failure> {
    take_turns(post, Proof::None, move |draft| turn(draft).map(Some)).await
}

async fn take_turns<T: Send>(
    post: &impl Post,
    proof: Proof,
    turn: impl FnMut(&mut Draft<'_>) -> Turned<T> + Send,
) -> Result<T, Failure> {
    let mut job = Turns { turn, proof, result: None };
    post.run(&mut job).await?;
    job.result.ok_or(Failure::Unknown)
}

struct Turns<F, T> {
    turn: F,
    proof: Proof,
    result: Option<T>,
}

impl<T, F: FnMut(&mut Draft<'_>) -> Turned<T>> Job for Turns<F, T> {
    fn turn(&mut self, draft: &mut Draft<'_>) -> Result<Turn, Failure> {
        self.result = match (self.turn)(draft) {
            Err(Failure::Blocked) => return Ok(Turn::Blocked),
            turned => turned?,
        };
        Ok(if self.result.is_some() { Turn::Done } else { Turn::More })
    }

    fn concern(&self) -> Concern {
        Concern::default()
    }

    fn proof(&self) -> Proof {
        self.proof
    }
}
