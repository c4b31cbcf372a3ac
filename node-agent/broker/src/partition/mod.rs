//! The state that every replica of a partition builds from its log: its idempotent producers.

pub(crate) mod epochs;
mod producers;

use std::any::Any;
use std::io;
use std::ops::Range;
use std::sync::Weak;

use ballast_control::{GroupId, Offset, ReplicaId, envelope};
use ballast_log::Log;
use ballast_log::batch::{self, Header};
use ballast_replication::{Group, Machine, Machines, SnapshotSink, SnapshotSource};
use bytes::Bytes;
use producers::{Producers, Settled};
pub(crate) use producers::{Verdict, out_of_order};

use crate::error::Failure;
use crate::wall_clock;

const FORMAT: u16 = 1;
/// A restart reads the headers of at most about this many batches of a partition, or of this many bytes.
const CHECKPOINT_BATCHES: usize = 16_384;
const CHECKPOINT_BYTES: usize = 64 << 20;
const EXPIRY_CHECK_MS: i64 = 600_000;

/// Opens the replicas of topic partitions.
pub struct Partitions;

impl Machines for Partitions {
    fn open(&self, id: GroupId, _: ReplicaId, log: &mut Log, _: Weak<Group>) -> io::Result<Box<dyn Machine>> {
        Ok(Box::new(Partition::load(id, log)?))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Aborted {
    pub(crate) producer_id: i64,
    pub(crate) first: Offset,
    pub(crate) marker: Offset,
}

pub(crate) struct Partition {
    id: GroupId,
    producers: Producers,
    /// The offset that the settled producers are as of.
    settled_at: Offset,
    since_checkpoint: Backlog,
    next_expiry_check: i64,
}

#[derive(Default)]
struct Backlog {
    batches: usize,
    bytes: usize,
}

impl Partition {
    fn new(id: GroupId, settled_at: Offset, settled: Settled) -> Self {
        let producers = Producers::new(settled);
        Self { id, producers, settled_at, since_checkpoint: Backlog::default(), next_expiry_check: 0 }
    }

    fn load(id: GroupId, log: &mut Log) -> io::Result<Self> {
        let checkpoint = log.checkpoint()?.and_then(|(at, bytes)| {
            let settled = envelope::open(FORMAT, &bytes);
            Some((at, settled.inspect_err(|error| tracing::warn!(group = %id, %error, "ignored a checkpoint")).ok()?))
        });
        let (at, settled) = checkpoint.unwrap_or_default();
        let mut partition = Self::new(id, at.max(log.start()), settled);
        let now = wall_clock();
        log.headers(partition.settled_at, |header| partition.note(header, now))?;
        Ok(partition)
    }

    fn note(&mut self, header: &Header, now: i64) {
        self.producers.append(header, now);
        self.since_checkpoint.batches += 1;
        self.since_checkpoint.bytes += header.size;
    }

    /// The last stable offset: below it, every transaction's outcome is committed.
    pub(crate) fn last_stable(&self, commit: Offset) -> Offset {
        commit
    }

    /// The aborted transactions that overlap `range`, which ends at or below the last stable offset, by first offset.
    pub(crate) fn aborted(&mut self, _range: Range<Offset>, _log: &mut Log) -> io::Result<Vec<Aborted>> {
        Ok(Vec::new())
    }

    /// Whether compaction must keep this batch's header, since a replica that copies the log learns a producer from it.
    pub(crate) fn needs_header(&self, header: &Header) -> bool {
        header.producer_id >= 0
    }

    /// Whether a producer's batch may be appended now.
    pub(crate) fn judge(&self, header: &Header) -> Result<Verdict, Failure> {
        self.producers.judge(header)
    }
}

impl Machine for Partition {
    fn appended(&mut self, batches: &Bytes) {
        let now = wall_clock();
        batch::split(batches).for_each(|(header, _)| self.note(&header, now));
    }

    fn truncated(&mut self, log: &mut Log) -> io::Result<()> {
        if (log.start()..=log.end()).contains(&self.settled_at) {
            self.producers.truncate(log.end());
        } else {
            *self = Self::load(self.id, log)?;
        }
        Ok(())
    }

    fn committed(&mut self, commit: Offset, log: &mut Log) -> io::Result<()> {
        // After a restart the commit offset climbs back to the checkpoint.
        if commit <= self.settled_at {
            return Ok(());
        }
        self.settled_at = commit;
        self.producers.commit(commit);
        let now = wall_clock();
        if now >= self.next_expiry_check {
            self.producers.expire(now);
            self.next_expiry_check = now + EXPIRY_CHECK_MS;
        }
        if self.since_checkpoint.batches >= CHECKPOINT_BATCHES || self.since_checkpoint.bytes >= CHECKPOINT_BYTES {
            self.since_checkpoint = Backlog::default();
            if let Err(error) = log.store_checkpoint(commit, &envelope::seal(FORMAT, self.producers.settled())) {
                tracing::warn!(group = %self.id, %error, "cannot store a checkpoint; the next start reads more of the log");
            }
        }
        Ok(())
    }

    /// A partition holds nothing outside its log.
    fn applied(&self) -> Offset {
        Offset(0)
    }

    /// As of the log's start, so that the follower goes on to copy every record that is retained.
    fn snapshot(&mut self, _commit: Offset, log: &mut Log) -> io::Result<(Offset, Box<dyn SnapshotSource>)> {
        let state = envelope::seal(FORMAT, &self.producers.settled().below(log.start()));
        Ok((log.start(), Box::new(Snapshot(state))))
    }

    fn restore(&mut self, _at: Offset) -> io::Result<Box<dyn SnapshotSink>> {
        Ok(Box::new(Snapshot(Vec::new())))
    }

    fn install(&mut self, at: Offset, sink: Box<dyn SnapshotSink>) -> io::Result<Option<Vec<u8>>> {
        let sink: Box<dyn Any> = sink;
        let Snapshot(state) = *sink.downcast().expect("the sink came from `restore`");
        *self = Self::new(self.id, at, envelope::open(FORMAT, &state).map_err(io::Error::other)?);
        Ok(Some(state))
    }

    fn erase(&mut self) -> io::Result<()> {
        self.producers = Producers::default();
        Ok(())
    }
}

/// Sealed producers. Their number is bounded, so one part holds them all.
struct Snapshot(Vec<u8>);

impl SnapshotSource for Snapshot {
    fn next_part(&mut self) -> io::Result<Option<Bytes>> {
        Ok((!self.0.is_empty()).then(|| std::mem::take(&mut self.0).into()))
    }
}

impl SnapshotSink for Snapshot {
    fn write(&mut self, part: Bytes) -> io::Result<()> {
        self.0.extend_from_slice(&part);
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        envelope::open::<Settled>(FORMAT, &self.0).map(drop).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use ballast_control::{Durability, OwnerId};
    use ballast_log::{Disk, Options};
    use tempfile::TempDir;

    use super::*;
    use crate::records::samples;

    const ID: GroupId = GroupId { owner: OwnerId(1), index: 0 };

    struct Replica {
        partition: Partition,
        log: Log,
        disk: Disk,
        folder: TempDir,
    }

    impl Replica {
        fn open(folder: TempDir) -> Self {
            let (disk, mut found) = Disk::open(folder.path(), Options::default()).unwrap();
            let mut log = found.pop().map_or_else(|| disk.create(ReplicaId(1), b"meta").0, |found| found.log);
            Self { partition: Partition::load(ID, &mut log).unwrap(), log, disk, folder }
        }

        fn restart(self) -> Self {
            self.disk.close().unwrap();
            drop((self.log, self.disk));
            Self::open(self.folder)
        }

        fn write(&mut self, producer: i64, sequence: i32) {
            let mut batch = samples::idempotent(producer, 0, sequence, 1);
            batch::stamp(&mut batch, self.log.end(), 0);
            let batch = batch.freeze();
            self.log.append(batch.clone(), Durability::Replicated).unwrap();
            self.partition.appended(&batch);
        }

        fn commit(&mut self) {
            self.partition.committed(self.log.end(), &mut self.log).unwrap();
        }

        fn offset_of(&self, producer: i64, sequence: i32) -> Option<u64> {
            match self.partition.judge(&Header::parse(&samples::idempotent(producer, 0, sequence, 1)).unwrap()) {
                Ok(Verdict::Repeat(written)) => Some(written.base.0),
                _ => None,
            }
        }
    }

    #[test]
    fn a_restart_knows_every_producer_and_reads_only_what_follows_the_checkpoint() {
        let mut replica = Replica::open(TempDir::new().unwrap());
        replica.write(7, 0);
        replica.partition.since_checkpoint.batches = CHECKPOINT_BATCHES;
        replica.write(7, 1);
        replica.commit();
        replica.write(8, 0);
        let replica = replica.restart();
        assert_eq!([(7, 0), (7, 1), (8, 0)].map(|(id, at)| replica.offset_of(id, at)), [Some(0), Some(1), Some(2)]);
        assert_eq!(replica.partition.since_checkpoint.batches, 1);
    }

    #[test]
    fn a_cut_forgets_its_batches_even_below_the_commit() {
        let mut replica = Replica::open(TempDir::new().unwrap());
        (0..2).for_each(|sequence| replica.write(7, sequence));
        replica.commit();
        replica.write(7, 2);
        for end in [2, 1] {
            replica.log.truncate(Offset(end)).unwrap();
            replica.partition.truncated(&mut replica.log).unwrap();
            assert_eq!([end - 1, end].map(|sequence| replica.offset_of(7, sequence as i32)), [Some(end - 1), None]);
        }
    }

    #[test]
    fn a_snapshot_carries_the_producers_whose_batches_are_gone() {
        let [mut leader, mut follower] = [(); 2].map(|()| Replica::open(TempDir::new().unwrap()));
        leader.write(7, 0);
        leader.commit();
        leader.log.reset(Offset(1), None).unwrap();
        leader.write(8, 0);
        leader.commit();
        follower.write(9, 0);

        let (at, mut source) = leader.partition.snapshot(Offset(2), &mut leader.log).unwrap();
        let mut sink = follower.partition.restore(at).unwrap();
        while let Some(part) = source.next_part().unwrap() {
            sink.write(part).unwrap();
        }
        sink.finish().unwrap();
        let checkpoint = follower.partition.install(at, sink).unwrap();
        follower.log.reset(at, checkpoint.as_deref()).unwrap();
        follower.partition.truncated(&mut follower.log).unwrap();

        assert_eq!(at, Offset(1));
        let known = |replica: &Replica| [7, 8, 9].map(|id| replica.offset_of(id, 0));
        assert_eq!(known(&follower), [Some(0), None, None]);
        assert_eq!(known(&follower.restart()), [Some(0), None, None]);
    }
}
