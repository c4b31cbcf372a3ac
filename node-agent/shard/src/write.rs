//! Takes a write through a shard's leader: runs it in short turns of the group's lock, then waits for its concern.

use std::time::Duration;

use ballast_control::{Durability, Epoch, Offset, OwnerId};
use ballast_query::{Code, Error};
use ballast_replication::{Commit, Locked, Need};
use tokio::time::{Instant, timeout, timeout_at};

use crate::commit::Stepping;
use crate::draft::{self, Draft};
use crate::execute::Execution;
use crate::gate::{Gate, PATIENCE, Purpose, RECHECK};
use crate::machine::Replica;
use crate::protocol::{Acknowledgement, Concern, Failure, Statement, Step, Stepped, Write, Written};

/// How long `w: <number>` waits for a replica when the client names no `wtimeout`.
pub(crate) const DEFAULT_COPY_TIMEOUT: Duration = Duration::from_secs(30);

/// A write that has begun may not be repeatable, so it sits out an overloaded shard or a held key for this long.
const MAX_STALL: Duration = Duration::from_secs(60);

/// Work on the head of a shard's log, free of I/O.
pub(crate) trait Job {
    /// After an error, the entries of the turn are discarded.
    fn turn(&mut self, draft: &mut Draft<'_>) -> Result<Turn, Failure>;

    /// What its entries need of the disks, if it may log any for a client.
    fn need(&self) -> Option<Need> {
        None
    }

    /// About the size of the next turn's batch.
    fn size_hint(&self) -> usize {
        0
    }

    /// Hears how long its last turn took.
    fn pace(&mut self, _took: Duration) {}

    fn concern(&self) -> Concern;

    /// Once it is done: what its answer rests on.
    fn proof(&self) -> Proof;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Turn {
    Done,
    More,
    /// A commit across shards holds what it needs next.
    Blocked,
}

/// What must be known before an answer is given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Proof {
    None,
    /// It only reports changes, so the write concern decides.
    Concern,
    /// It reports what it read, which must be committed and must have been current.
    Lease,
    /// The same with no trust in clocks, and no `wtimeout` on the commit, because other shards act on it.
    Quorum,
}

/// What stands between a job that has run and its answer.
#[derive(Default)]
struct Pending {
    /// The cluster time of the log's last entry.
    time: u64,
    commit: Option<Commit>,
    copies: Option<Commit>,
    /// Set when the job's last turn appended nothing, so that no commit shows that this node still led.
    confirm: Option<Epoch>,
}

/// What the turns of a job have done so far.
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
        let _long = is_long(write).then(|| self.group.begin_long_write()).transpose()?;
        let mut execution = Execution::new(write);
        let collection = Some((write.collection, write.version));
        let (timed_out, time) = self.run_after(write.after, &mut execution, collection).await?;
        Ok(Written { timed_out, time, ..execution.into_written() })
    }

    pub(crate) async fn step(&self, step: &Step) -> Result<Stepped, Failure> {
        let mut stepping = Stepping::new(step);
        let (timed_out, time) = self.run_after(0, &mut stepping, None).await?;
        Ok(Stepped { report: stepping.report, timed_out, time })
    }

    /// Tells whether the client's `wtimeout` passed.
    pub(crate) async fn run(&self, job: &mut impl Job, collection: Option<(OwnerId, u64)>) -> Result<bool, Failure> {
        Ok(self.run_after(0, job, collection).await?.0)
    }

    /// The job's entries follow the cluster time `after`. Also gives the time of the last one.
    pub(crate) async fn run_after(
        &self,
        after: u64,
        job: &mut impl Job,
        collection: Option<(OwnerId, u64)>,
    ) -> Result<(bool, u64), Failure> {
        let must_sync = job.concern().journaled && !self.syncs_always();
        let mut progress = Progress::default();
        let mut stalled_since = None;
        let pending = loop {
            let purpose = if progress.appended { Purpose::Resume } else { Purpose::Write };
            let mut take_turn = |locked: &mut Locked<'_>, epoch| {
                progress.enter(epoch)?;
                job.need().map_or(Ok(()), |need| locked.admit(need))?;
                let (mut turn, began) = (Turn::More, Instant::now());
                let appended = draft::append(locked, job.size_hint(), |draft| {
                    draft.follow_client(after);
                    turn = job.turn(draft)?;
                    if must_sync && turn == Turn::Done {
                        draft.sync();
                    }
                    Ok(())
                })?;
                progress.appended |= appended;
                job.pace(began.elapsed());
                Ok(match turn {
                    Turn::Done => (Some(Pending::new(locked, job, (!appended).then_some(epoch))), None),
                    Turn::More => (None, None),
                    Turn::Blocked => {
                        (None, Some(locked.machine::<Replica>().commits.released.clone().notified_owned()))
                    }
                })
            };
            let turn = match collection {
                Some(collection) => self.pass(purpose, collection, |locked, epoch, _| take_turn(locked, epoch)).await,
                None => self.pass_for_any(take_turn).await,
            };
            let (failure, released) = match turn {
                Ok((Some(pending), _)) => break pending,
                Ok((None, None)) => {
                    stalled_since = None;
                    tokio::task::yield_now().await;
                    continue;
                }
                Ok((None, released)) => (Failure::Blocked, released),
                Err(failure @ (Failure::Overloaded | Failure::Blocked)) if progress.appended => (failure, None),
                Err(Failure::Error(error)) => return Err(error.into()),
                Err(Failure::Full(node)) if progress.appended && job.need().is_some() => {
                    let message = format!("the disk of node {node} is full, and a part of the write may have happened");
                    return Err(Error::new(Code::OUT_OF_DISK_SPACE, message).into());
                }
                Err(failure) => return Err(if progress.appended { Failure::Unknown } else { failure }),
            };
            let stall = stalled_since.get_or_insert_with(Instant::now).elapsed();
            match released {
                _ if stall > PATIENCE && !progress.appended => return Err(failure),
                _ if stall > MAX_STALL => return Err(Failure::Unknown),
                Some(released) => drop(timeout(RECHECK, released).await),
                None => tokio::time::sleep(RECHECK).await,
            }
        };
        let time = pending.time;
        match self.settle(pending, job.concern(), job.proof()).await {
            Err(Failure::Unknown) => Err(progress.interruption()),
            settled => settled.map(|timed_out| (timed_out, time)),
        }
    }

    fn syncs_always(&self) -> bool {
        self.host.catalog().group(self.group.id()).is_some_and(|group| group.durability == Durability::Disk)
    }

    async fn settle(&self, pending: Pending, concern: Concern, proof: Proof) -> Result<bool, Failure> {
        let start = Instant::now();
        if let Some(commit) = pending.commit {
            let limit = concern.timeout.filter(|_| proof != Proof::Quorum);
            match timeout_at(start + limit.unwrap_or(PATIENCE), commit).await {
                Ok(Ok(())) => {}
                Err(_) if limit.is_some() && proof == Proof::Lease => {
                    let message = "waiting for replication timed out, and the result of the write is not certain";
                    return Err(Error::new(Code::WRITE_CONCERN_FAILED, message).into());
                }
                Err(_) if limit.is_some() => return Ok(true),
                Ok(Err(_)) | Err(_) => return Err(Failure::Unknown),
            }
        }
        if let Some(epoch) = pending.confirm
            && !self.confirms(epoch, proof != Proof::Quorum).await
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

/// Whether it may append in several turns, and could not be repeated if a new leader came between two.
fn is_long(write: &Write) -> bool {
    write.retry.is_none()
        && match &write.statements[..] {
            [(_, Statement::Change(change))] => change.multi,
            statements => statements.len() > 1,
        }
}

impl Pending {
    fn new(locked: &mut Locked<'_>, job: &impl Job, confirm: Option<Epoch>) -> Self {
        let end: Offset = locked.log().end();
        let time = locked.machine::<Replica>().cluster_time;
        let copies = match (job.proof(), job.concern().wait_for) {
            (Proof::None, _) => return Self { time, ..Self::default() },
            (Proof::Concern, Acknowledgement::Appended) => {
                locked.machine::<Replica>().answered = end;
                let copies = job.concern().journaled.then(|| locked.stored(end));
                return Self { time, copies, ..Self::default() };
            }
            (_, Acknowledgement::Copies(copies)) => Some(locked.copied(end, copies.into())),
            (_, Acknowledgement::Appended | Acknowledgement::Committed) => None,
        };
        Self { time, commit: Some(locked.committed(end)), copies, confirm }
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
