//! Shards, and a network that loses and delays messages.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use ballast_control::OwnerId;
use futures::channel::oneshot;
use parking_lot::Mutex;

use crate::commit::{Courier, Stepping};
use crate::execute::Execution;
use crate::played::{Shard, Task, pause};
use crate::protocol::{Failure, Step, Stepped, Write, Written};
use crate::write::{Job, Proof, Turn};

pub(super) struct State {
    /// The shard with id `n` owns the shard key `n`.
    pub(super) shards: Vec<Shard>,
    pub(super) random: fastrand::Rng,
    pub(super) now: Instant,
    pub(super) has_faults: bool,
    pub(super) spawned: Vec<Task>,
    /// The changes to the moving document that were acknowledged.
    pub(super) changes: i32,
}

#[derive(Clone)]
pub(super) struct World {
    pub(super) state: Arc<Mutex<State>>,
    pub(super) collection: OwnerId,
}

impl World {
    fn chance(&self, one_in: u32) -> bool {
        let state = &mut *self.state.lock();
        state.has_faults && state.random.u32(..one_in) == 0
    }

    /// What the gate does, with this world's logs.
    async fn serve(&self, id: OwnerId, job: &mut impl Job) -> Result<(), Failure> {
        let (mut epoch, mut has_appended) = (None, false);
        let mut end = None;
        for stalls in 0.. {
            pause().await;
            let State { shards, now, .. } = &mut *self.state.lock();
            let shard = &mut shards[id.0 as usize];
            let interruption = if has_appended { Failure::Unknown } else { Failure::Unavailable };
            if *epoch.get_or_insert(shard.epoch) != shard.epoch {
                return Err(interruption);
            }
            match end {
                Some(end) if shard.commit >= end => break,
                Some(_) => continue,
                None => {}
            }
            let (turn, appended) = shard.take_turn(id, job, *now).map_err(|_| interruption)?;
            has_appended |= appended;
            match turn {
                Turn::Done if job.proof() == Proof::None => break,
                Turn::Done => end = Some(shard.end),
                Turn::Blocked if stalls > 5 && !has_appended => return Err(Failure::Blocked),
                Turn::Blocked | Turn::More => {}
            }
        }
        Ok(())
    }

    /// The callee goes on when its caller has died or given up.
    async fn call<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        if self.chance(20) {
            return Err(Failure::Unavailable);
        }
        let (reply, answer) = oneshot::channel();
        let delay = if self.chance(10) { 60 } else { 0 };
        self.state.lock().spawned.push(Box::pin(async move {
            for _ in 0..delay {
                pause().await;
            }
            reply.send(work.await).ok();
        }));
        if self.chance(20) {
            return Err(Failure::Unknown);
        }
        let answer = answer.await.unwrap();
        if self.chance(20) { Err(Failure::Unknown) } else { answer }
    }

    /// A router that may die at any step of `attempt`. Its client then tries again, through another.
    pub(super) async fn until_answered<T, F: Future<Output = Result<T, Failure>>>(&self, attempt: impl Fn() -> F) -> T {
        loop {
            if let Ok(answer) = self.mortal(attempt()).await {
                return answer;
            }
            pause().await;
        }
    }

    pub(super) async fn mortal<T>(&self, attempt: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let mut attempt = std::pin::pin!(attempt);
        let poll = |context: &mut Context<'_>| match self.chance(100) {
            true => Poll::Ready(Err(Failure::Unknown)),
            false => attempt.as_mut().poll(context),
        };
        std::future::poll_fn(poll).await
    }
}

impl Courier for World {
    async fn deliver(&self, shard: OwnerId, write: &Write) -> Result<Written, Failure> {
        let (world, write) = (self.clone(), write.clone());
        let work = async move {
            let mut execution = Execution::new(&write);
            world.serve(shard, &mut execution).await.map(|()| execution.into_written())
        };
        self.call(work).await
    }

    async fn step(&self, shard: OwnerId, step: &Step) -> Result<Stepped, Failure> {
        let (world, step) = (self.clone(), step.clone());
        let work = async move {
            let mut stepping = Stepping::new(&step);
            world.serve(shard, &mut stepping).await.map(|()| Stepped::from(stepping.report))
        };
        self.call(work).await
    }
}
