//! Reads and writes on one copy that must see, or reach, several.
//!
//! Both first merge what a majority holds, so they meet every write that a majority has acknowledged. A write then
//! waits until enough copies have merged it. So does a read, or a later one could miss what it has returned.

use std::sync::Arc;
use std::time::Duration;

use ballast_query::{Code, Error};
use ballast_replication::{Host, Need};
use tokio::time::timeout;

use super::exchange::{Exchange, Intake, Peer, Progress};
use super::route::{holder, leaderless};
use crate::execute::Execution;
use crate::gate::{Gate, PATIENCE};
use crate::protocol::{Acknowledgement, Concern, Consistency, Failure, Level, Page, Read, Statement, Write, Written};
use crate::write::{DEFAULT_COPY_TIMEOUT, Job};

/// A copy that takes longer is far behind, and the request does better on another.
const LEVEL_PATIENCE: Duration = Duration::from_secs(1);
/// The most that a `w: 1` write waits for the merging: this much for itself, and for each 32 statements or 32 KiB.
const YIELD: Duration = Duration::from_millis(10);

impl Progress {
    /// With this copy.
    pub(super) fn count(&self, counts: impl Fn(u32, &Peer) -> bool) -> usize {
        1 + self.peers.iter().filter(|(copy, peer)| counts(**copy, peer)).count()
    }

    /// Whether too few copies keep up to make a majority, and one of them would gain from a pause.
    fn is_outrun(&self, majority: usize) -> bool {
        self.peers.values().any(|peer| peer.intake == Intake::Behind)
            && self.count(|_, peer| peer.intake == Intake::InStep) < majority
    }
}

impl Exchange {
    pub(super) fn copies(&self) -> usize {
        self.cursors.len()
    }

    pub(super) fn majority(&self) -> usize {
        self.copies() / 2 + 1
    }

    pub(super) fn begin_round(&self) -> u64 {
        let mut round = 0;
        self.progress.send_modify(|progress| {
            progress.round += 1;
            round = progress.round;
        });
        round
    }

    pub(super) async fn until(&self, is_met: impl FnMut(&Progress) -> bool) {
        // It has the sender itself, so the wait cannot fail.
        self.progress.subscribe().wait_for(is_met).await.ok();
    }

    /// Merges what `copies` whole copies hold, this one among them.
    pub(super) async fn level(&self, host: &Host, copies: usize, patience: Duration) -> Result<(), Failure> {
        if copies <= 1 {
            return Ok(());
        }
        if self.is_lagging() {
            return Err(Failure::Unavailable);
        }
        let (round, mut is_level) = (self.begin_round(), false);
        let may_count = |copy, peer: &Peer| peer.round < round && holder(host, self.id_of(copy)).is_some();
        let counts = |peer: &Peer| peer.whole_round >= round;
        let decided = self.until(|progress| {
            is_level = progress.count(|_, peer| counts(peer)) >= copies;
            is_level || progress.count(|copy, peer| counts(peer) || may_count(copy, peer)) < copies
        });
        if timeout(patience, decided).await.is_err() {
            self.progress.send_modify(|progress| progress.overdue = progress.overdue.max(round));
        }
        if is_level { Ok(()) } else { Err(Failure::Unavailable) }
    }

    /// Whether it is still merging what an earlier request gave up on.
    fn is_lagging(&self) -> bool {
        let progress = self.progress.borrow();
        progress.count(|_, peer| peer.round >= progress.overdue) < self.majority()
    }

    /// Tells whether `copies` copies came to hold all that this one has applied by now.
    pub(super) async fn spread(&self, copies: usize, patience: Duration) -> bool {
        let latest = *self.latest.borrow();
        timeout(patience, self.until(|it| it.count(|_, peer| peer.merged >= latest) >= copies)).await.is_ok()
    }

    /// Slows a write that waits for no other copy, since no quorum forms while the sequence grows faster than it is read.
    async fn yield_to_merging(&self, write: &Write) {
        if !self.progress.borrow().is_outrun(self.majority()) {
            return;
        }
        let weight = |(_, statement): &(u32, Statement)| match statement {
            Statement::Insert(document) => 1 + document.len() / 1024,
            _ => 1,
        };
        let shares = 1 + write.statements.iter().map(weight).sum::<usize>() / 32;
        let patience = LEVEL_PATIENCE.min(YIELD * shares as u32);
        timeout(patience, self.until(|progress| !progress.is_outrun(self.majority()))).await.ok();
    }

    fn check_room(&self, copies: usize) -> Result<(), Failure> {
        let progress = self.progress.borrow();
        match progress.peers.values().find_map(|peer| peer.state.full) {
            Some(node) if progress.count(|_, peer| peer.state.full.is_none()) < copies => Err(Failure::Full(node)),
            _ => Ok(()),
        }
    }
}

impl Gate<'_> {
    pub(crate) async fn read_on_copy(&self, read: &Read) -> Result<Page, Failure> {
        let Consistency { level, after, .. } = read.consistency;
        if level == Level::Linearizable {
            let message = "readConcern level 'linearizable' needs a leader, which writes: AnyReplica does not have";
            return Err(Error::new(Code::INVALID_OPTIONS, message).into());
        }
        if level == Level::Local && read.consistency.preference.as_ref().is_some_and(|it| it.max_staleness.is_some()) {
            let message = "maxStalenessSeconds needs a leader to measure against; under writes: AnyReplica, \
                           readConcern level 'majority' is never stale";
            return Err(Error::new(Code::INVALID_OPTIONS, message).into());
        }
        let exchange = self.whole_exchange()?;
        // The time of a causal session does not tell which copies have its writes, so only a majority can serve it.
        let is_local = level == Level::Local && (after == 0 || !read.resume.is_empty());
        let copies = if is_local { 1 } else { exchange.majority() };
        exchange.level(self.host, copies, LEVEL_PATIENCE).await?;
        let page = self.read(read).await?;
        if copies == 1 || exchange.spread(copies, LEVEL_PATIENCE).await { Ok(page) } else { Err(Failure::Unavailable) }
    }

    pub(crate) async fn write_on_copy(&self, write: &Write) -> Result<Written, Failure> {
        let (exchange, concern) = (self.whole_exchange()?, write.concern);
        let (copies, patience) = match concern.wait_for {
            Acknowledgement::Appended => {
                exchange.yield_to_merging(write).await;
                return self.write(write).await;
            }
            Acknowledgement::Committed => (exchange.majority(), PATIENCE),
            Acknowledgement::Copies(copies) => (exchange.copies().min(copies.into()), DEFAULT_COPY_TIMEOUT),
        };
        let quorum = copies.min(exchange.majority());
        exchange.level(self.host, quorum, LEVEL_PATIENCE).await?;
        if Execution::new(write).need() == Some(Need::Growth) {
            exchange.check_room(quorum)?;
        }
        let written = match concern.wait_for {
            Acknowledgement::Committed => self.write(write).await?,
            _ => {
                let concern = Concern { wait_for: Acknowledgement::Committed, ..concern };
                self.write(&Write { concern, ..write.clone() }).await?
            }
        };
        if written.timed_out {
            return Ok(written);
        }
        // The store may be behind the commit.
        self.pass_for_any(|_, _| Ok(())).await.or(Err(Failure::Unknown))?;
        let timed_out = !exchange.spread(copies, concern.timeout.unwrap_or(patience)).await;
        if timed_out && concern.timeout.is_none() && concern.wait_for == Acknowledgement::Committed {
            return Err(Failure::Unknown);
        }
        Ok(Written { timed_out, ..written })
    }

    /// For a write of the shard's own. A copy that is cut off must not delete what others have since changed.
    pub(crate) async fn write_with_quorum(&self, write: &Write) -> Result<Written, Failure> {
        match leaderless(self.host, self.group.id().owner) {
            true => self.write_on_copy(write).await,
            false => self.write(write).await,
        }
    }

    pub(super) fn whole_exchange(&self) -> Result<Arc<Exchange>, Failure> {
        let exchange = self.exchange()?;
        let is_whole = exchange.progress.borrow().is_whole;
        if is_whole { Ok(exchange) } else { Err(Failure::Unavailable) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_yield_only_while_a_copy_that_a_majority_needs_is_behind() {
        use Intake::{Away, Behind, InStep};
        let cases =
            [([Behind, Behind], true), ([Behind, Away], true), ([Behind, InStep], false), ([Away, Away], false)];
        for (number, (intakes, expected)) in cases.into_iter().enumerate() {
            let peers = (1..).zip(intakes.map(|intake| Peer { intake, ..Peer::default() })).collect();
            assert_eq!(Progress { peers, ..Progress::default() }.is_outrun(2), expected, "case {number}");
        }
    }
}
