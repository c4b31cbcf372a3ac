//! Takes a write through a shard's leader: runs it in short turns of the group's lock, then waits for its concern.

use std::time::Duration;

use ballast_control::{Epoch, Offset};
use ballast_query::{Code, Error};
use ballast_replication::{Commit, Locked};
use tokio::time::{Instant, timeout_at};

use crate::draft;
use crate::execute::Execution;
use crate::gate::{Gate, PATIENCE, Purpose};
use crate::machine::Replica;
use crate::protocol::{Acknowledgement, Concern, Failure, Write, Written};

/// How long `w: <number>` waits for a replica when the client names no `wtimeout`.
const DEFAULT_COPY_TIMEOUT: Duration = Duration::from_secs(30);

/// A write that has begun may not be repeatable, so it sits out this many waits for an overloaded shard.
const MAX_STALLS: u32 = 12;

/// What stands between a write that has run and its answer.
struct Pending {
    commit: Option<Commit>,
    copies: Option<Commit>,
    /// Set when the write's last turn appended nothing, so that no commit shows that this node still led.
    confirm: Option<Epoch>,
}

/// What the turns of a write have done so far.
#[derive(Default)]
struct Progress {
    epoch: Option<Epoch>,
    appended: bool,
}

impl Progress {
    /// Even a turn that appends nothing reads uncommitted entries, which a later epoch may have lost.
    fn enter(&mut self, epoch: Epoch) -> Result<(), Failure> {
        if *self.epoch.get_or_insert(epoch) == epoch { Ok(()) } else { Err(self.interruption()) }
    }

    fn interruption(&self) -> Failure {
        if self.appended { Failure::Unknown } else { Failure::Unavailable }
    }
}

impl Gate<'_> {
    pub(crate) async fn write(&self, write: &Write) -> Result<Written, Failure> {
        let mut execution = Execution::new(write);
        let mut progress = Progress::default();
        let mut stalls = 0;
        let pending = loop {
            let turn = self.pass(Purpose::Write, (write.collection, write.version), |locked, epoch, holding| {
                progress.enter(epoch)?;
                let ownership = holding.ownership()?;
                let appended = draft::append(locked, execution.size_hint(), |draft| execution.turn(draft, ownership))?;
                progress.appended |= appended;
                let confirm = (!appended).then_some(epoch);
                Ok(execution
                    .is_done()
                    .then(|| Pending::new(locked, write.concern, execution.rests_on_reads(), confirm)))
            });
            match turn.await {
                Ok(Some(pending)) => break pending,
                Ok(None) => {
                    stalls = 0;
                    tokio::task::yield_now().await;
                }
                Err(failure) if !progress.appended => return Err(failure),
                Err(Failure::Overloaded) if stalls < MAX_STALLS => stalls += 1,
                Err(Failure::Error(error)) => return Err(error.into()),
                Err(_) => return Err(Failure::Unknown),
            }
        };
        match self.settle(pending, write.concern, execution.rests_on_reads()).await {
            Ok(timed_out) => Ok(Written { outcomes: execution.into_outcomes(), timed_out }),
            Err(Failure::Unknown) => Err(progress.interruption()),
            Err(failure) => Err(failure),
        }
    }

    /// Tells whether the client's `wtimeout` passed.
    async fn settle(&self, pending: Pending, concern: Concern, rests_on_reads: bool) -> Result<bool, Failure> {
        let start = Instant::now();
        if let Some(commit) = pending.commit {
            match timeout_at(start + concern.timeout.unwrap_or(PATIENCE), commit).await {
                Ok(Ok(())) => {}
                Err(_) if concern.timeout.is_some() && rests_on_reads => {
                    let message = "waiting for replication timed out, and the result of the write is not certain";
                    return Err(Error::new(Code::WRITE_CONCERN_FAILED, message).into());
                }
                Err(_) if concern.timeout.is_some() => return Ok(true),
                Ok(Err(_)) | Err(_) => return Err(Failure::Unknown),
            }
        }
        if let Some(epoch) = pending.confirm
            && !self.confirms(epoch, true).await
        {
            return Err(Failure::Unknown);
        }
        let Some(copies) = pending.copies else { return Ok(false) };
        match timeout_at(start + concern.timeout.unwrap_or(DEFAULT_COPY_TIMEOUT), copies).await {
            Ok(held) => held.map(|()| false).map_err(|_| Failure::Unknown),
            Err(_) => Ok(true),
        }
    }
}

impl Pending {
    fn new(locked: &mut Locked<'_>, concern: Concern, rests_on_reads: bool, confirm: Option<Epoch>) -> Self {
        let end: Offset = locked.log().end();
        if concern.wait_for == Acknowledgement::Appended && !rests_on_reads {
            locked.machine::<Replica>().answered = end;
            return Self { commit: None, copies: None, confirm: None };
        }
        let copies = match concern.wait_for {
            Acknowledgement::Copies(copies) => Some(locked.copied(end, copies.into())),
            Acknowledgement::Appended | Acknowledgement::Committed => None,
        };
        Self { commit: Some(locked.committed(end)), copies, confirm }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_stays_in_the_epoch_of_its_first_turn_even_if_that_only_read() {
        let epoch = |number| Epoch { counter: number, ..Epoch::default() };
        for (appended, failure) in [(false, Failure::Unavailable), (true, Failure::Unknown)] {
            let mut progress = Progress::default();
            assert_eq!(progress.enter(epoch(3)), Ok(()));
            progress.appended = appended;
            assert_eq!(progress.enter(epoch(3)), Ok(()));
            assert_eq!(progress.enter(epoch(5)), Err(failure));
        }
    }
}
