//! Shards, a catalog that each of them sees late, and a network that loses and delays messages.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use ballast_control::OwnerId;
use ballast_control::catalog::Migration;
use ballast_replication::Machine;
use bytes::Bytes;
use futures::channel::oneshot;
use parking_lot::Mutex;

use crate::commit::{Courier, Stepping};
use crate::execute::Execution;
use crate::layout;
use crate::migrate::donor;
use crate::migrate::messages::{Ask, Reply};
use crate::migrate::post::Post;
use crate::migrate::records::Passage;
use crate::played::{Shard, Task, pause};
use crate::protocol::{Failure, Step, Stepped, Write, Written};
use crate::write::{Job, Proof, Turn};

/// A mistake that the model must notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Flaw {
    ReceiptsStayBehind,
    StepsCountBeforeTheirCommit,
    ALostPullIsAskedAgain,
    ARecallOverridesTheHandOver,
    NothingIsPulledOnceFrozen,
    ARecipientPublishesAtOnce,
}

pub(super) struct State {
    pub(super) shards: Vec<Shard>,
    /// The catalog's shard of each chunk.
    pub(super) map: Vec<OwnerId>,
    pub(super) intent: Option<Migration>,
    pub(super) random: fastrand::Rng,
    pub(super) now: Instant,
    pub(super) has_faults: bool,
    pub(super) spawned: Vec<Task>,
}

#[derive(Clone)]
pub(super) struct World {
    pub(super) state: Arc<Mutex<State>>,
    pub(super) collection: OwnerId,
    pub(super) flaw: Option<Flaw>,
}

/// It finds its shard's present leader, as a task does whose node is elected again.
pub(super) struct Leader(pub(super) World, pub(super) OwnerId);

impl World {
    fn chance(&self, one_in: u32) -> bool {
        let state = &mut *self.state.lock();
        state.has_faults && state.random.u32(..one_in) == 0
    }

    /// What the gate does, with this world's logs.
    async fn serve(&self, id: OwnerId, job: &mut impl Job, is_write: bool) -> Result<(), Failure> {
        let (mut epoch, mut has_appended, mut end, mut stalls) = (None, false, None, 0);
        let is_hasty = !is_write && self.flaw == Some(Flaw::StepsCountBeforeTheirCommit);
        loop {
            pause().await;
            let State { shards, now, .. } = &mut *self.state.lock();
            let shard = &mut shards[id.0 as usize];
            if *epoch.get_or_insert(shard.epoch) != shard.epoch {
                return Err(if has_appended { Failure::Unknown } else { Failure::Unavailable });
            }
            match end {
                Some(end) if shard.commit >= end => return Ok(()),
                None if !is_write || !shard.replica.overlay.contains(&layout::holding(self.collection)) => {}
                _ => continue,
            }
            let (turn, appended) = shard.take_turn(id, job, *now)?;
            has_appended |= appended;
            let newest = shard.uncommitted.last().filter(|_| appended && !is_write);
            assert!(newest.is_none_or(|batch| shard.replica.must_sync(batch)), "every step is synced");
            match turn {
                Turn::Done if job.proof() == Proof::None || is_hasty => return Ok(()),
                Turn::Done => end = Some(shard.end),
                Turn::Blocked if stalls > 5 && !has_appended => return Err(Failure::Blocked),
                Turn::Blocked => stalls += 1,
                Turn::More => {}
            }
        }
    }

    /// The callee goes on when its caller has died or given up.
    async fn call<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        let (reply, answer) = oneshot::channel();
        let delay = if self.chance(20) { 60 } else { 0 };
        self.state.lock().spawned.push(Box::pin(async move {
            for _ in 0..delay {
                pause().await;
            }
            reply.send(work.await).ok();
        }));
        if self.chance(40) {
            return Err(Failure::Unknown);
        }
        let answer = answer.await.unwrap();
        if self.chance(20) { Err(Failure::Unknown) } else { answer }
    }
}

impl Courier for World {
    async fn deliver(&self, shard: OwnerId, write: &Write) -> Result<Written, Failure> {
        let (world, write) = (self.clone(), write.clone());
        let work = async move {
            let mut execution = Execution::new(&write);
            world.serve(shard, &mut execution, true).await.map(|()| execution.into_written())
        };
        self.call(work).await
    }

    async fn step(&self, shard: OwnerId, step: &Step) -> Result<Stepped, Failure> {
        let (world, step) = (self.clone(), step.clone());
        let work = async move {
            let mut stepping = Stepping::new(&step);
            let served = world.serve(shard, &mut stepping, true).await;
            served.map(|()| Stepped::from(stepping.report))
        };
        self.call(work).await
    }
}

impl Post for Leader {
    async fn run(&self, job: &mut (impl Job + Send)) -> Result<(), Failure> {
        self.0.serve(self.1, job, false).await
    }

    async fn ask(&self, passage: &Passage, ask: Ask) -> Result<Reply, Failure> {
        let (donor, passage, question) = (Self(self.0.clone(), passage.donor), passage.clone(), ask.clone());
        let mut reply = self.0.call(async move { donor::serve(&donor, &passage, question).await }).await;
        match (self.0.flaw, &ask, &mut reply) {
            (Some(Flaw::ReceiptsStayBehind), _, Ok(Reply::Parcel(parcel))) => parcel.receipts = Bytes::new(),
            (Some(Flaw::ALostPullIsAskedAgain), Ask::Pull { .. }, Err(Failure::Unknown)) => {
                reply = Err(Failure::Blocked)
            }
            (Some(Flaw::NothingIsPulledOnceFrozen), _, Ok(Reply::Parcel(parcel))) if parcel.is_frozen => {
                parcel.documents = Bytes::new();
            }
            (Some(Flaw::ARecallOverridesTheHandOver), Ask::HandOver { .. }, Ok(Reply::HandedOver(_))) => {
                let state = &mut *self.0.state.lock();
                state.intent.take_if(|intent| intent.is_recalled);
            }
            _ => {}
        }
        reply
    }

    async fn follow(&self, _: OwnerId, _: u64) -> Result<(), Failure> {
        Ok(())
    }

    async fn aside<T: Send + 'static>(&self, work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
        pause().await;
        work()
    }

    fn parcel_bytes(&self) -> usize {
        200
    }

    async fn throttle(&self, _: usize) {
        pause().await;
    }

    async fn pause(&self) {
        pause().await;
    }
}
