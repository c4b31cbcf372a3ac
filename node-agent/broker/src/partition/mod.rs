//! The state that every replica of a partition builds from its log: its producers, their transactions, and the shards
//! that publish to it.

mod aborts;
pub(crate) mod epochs;
mod producers;
mod sources;
#[cfg(test)]
mod tests;
mod write;

use std::any::Any;
use std::io;
use std::ops::Range;
use std::sync::Weak;

pub(crate) use aborts::Aborted;
use aborts::Aborts;
use ballast_control::{GroupId, Offset, ReplicaId, envelope};
use ballast_log::Log;
use ballast_log::batch::{self, Header};
use ballast_replication::{Group, Locked, Machine, Machines, SnapshotSink, SnapshotSource};
use bytes::Bytes;
use producers::Settled;
pub(crate) use producers::{Producers, Verdict, out_of_order};
pub use sources::Position;
pub(crate) use sources::Stamp;
use sources::{Marks, Sources};
pub(crate) use write::{Identity, Marker, Number, Write};

use crate::records::CONTROL;
use crate::wall_clock;

const FORMAT: u16 = 1;
/// A restart reads the headers of at most about this many batches of a partition, or of this many bytes.
const CHECKPOINT_BATCHES: usize = 16_384;
const CHECKPOINT_BYTES: usize = 64 << 20;
/// What a marker counts as, since it takes a read of its own.
const MARKER_BATCHES: usize = 16;

/// What a checkpoint or a snapshot holds.
type Stored = (Settled, Aborts, Marks);

/// Opens the replicas of topic partitions.
pub struct Partitions;

impl Machines for Partitions {
    fn open(&self, id: GroupId, _: ReplicaId, log: &mut Log, _: Weak<Group>) -> io::Result<Box<dyn Machine>> {
        Ok(Box::new(Partition::load(id, log)?))
    }
}

/// The last stable offset that clients are told. An open transaction may have begun below the floor.
pub(crate) fn last_stable(locked: &mut Locked<'_>) -> Offset {
    let (floor, commit) = (locked.floor(), locked.commit());
    locked.machine::<Partition>().last_stable(commit).max(floor)
}

pub(crate) struct Partition {
    id: GroupId,
    pub(crate) producers: Producers,
    pub(crate) sources: Sources,
    aborts: Aborts,
    /// The offset that the settled producers, the settled sources and the aborts are as of.
    settled_at: Offset,
    checkpoint: Checkpoint,
}

/// Where a restart would begin.
#[derive(Default)]
struct Checkpoint {
    at: Offset,
    batches_since: usize,
    bytes_since: usize,
}

impl Checkpoint {
    fn new(at: Offset) -> Self {
        Self { at, ..Self::default() }
    }

    fn count(&mut self, header: &Header) {
        self.batches_since += if header.attributes & CONTROL == 0 { 1 } else { MARKER_BATCHES };
        self.bytes_since += header.size;
    }
}

impl Partition {
    fn new(id: GroupId, settled_at: Offset, (settled, aborts, marks): Stored) -> Self {
        let (producers, sources) = (Producers::new(settled), Sources::new(marks));
        Self { id, producers, sources, aborts, settled_at, checkpoint: Checkpoint::new(settled_at) }
    }

    fn load(id: GroupId, log: &mut Log) -> io::Result<Self> {
        // One from before the log's start could hold a transaction whose marker is gone.
        let checkpoint = log.checkpoint()?.filter(|(at, _)| *at >= log.start()).and_then(|(at, bytes)| {
            let stored = envelope::open(FORMAT, &bytes);
            Some((at, stored.inspect_err(|error| tracing::warn!(group = %id, %error, "ignored a checkpoint")).ok()?))
        });
        let (at, stored) = checkpoint.unwrap_or_else(|| (log.start(), Stored::default()));
        let (mut partition, mut headers) = (Self::new(id, at, stored), Vec::new());
        log.headers(at, |header| {
            partition.checkpoint.count(header);
            headers.extend((header.producer_id != -1).then_some(*header));
        })?;
        let now = wall_clock();
        for header in headers {
            let is_marker = header.attributes & CONTROL != 0;
            let batch = if is_marker { log.read(header.base_offset, header.end_offset, 0)? } else { Bytes::new() };
            partition.note(&header, &batch, now);
        }
        Ok(partition)
    }

    fn note(&mut self, header: &Header, batch: &[u8], now: i64) {
        self.sources.append(header);
        if let Some(write) = Write::of(header, batch) {
            self.producers.append(write, now);
        }
    }

    fn settle(&mut self, commit: Offset) {
        // After a restart the commit offset climbs back to the checkpoint.
        if commit > self.settled_at {
            self.settled_at = commit;
            self.sources.commit(commit);
            self.producers.commit(commit, |aborted| self.aborts.push(aborted));
        }
    }

    fn store_checkpoint(&mut self, log: &mut Log) -> io::Result<()> {
        let stored = (self.producers.settled(), &self.aborts, self.sources.settled());
        log.store_checkpoint(self.settled_at, &envelope::seal(FORMAT, &stored))?;
        self.checkpoint = Checkpoint::new(self.settled_at);
        Ok(())
    }

    /// The last stable offset: below it, every transaction's outcome is committed.
    pub(crate) fn last_stable(&self, commit: Offset) -> Offset {
        self.producers.unstable().next().map_or(self.settled_at, |(first, _)| first).min(commit)
    }

    /// The aborted transactions with records in `range`, which ends at or below the last stable offset, by first
    /// offset. Others that overlap it may be listed too. An old range is read from the log, so it should be short.
    pub(crate) fn aborted(&mut self, range: Range<Offset>, log: &mut Log) -> io::Result<Vec<Aborted>> {
        self.aborts.overlapping(range, self.settled_at, log)
    }

    /// Whether compaction must keep this batch's header, since a replica that copies the log learns a producer or a
    /// shard's last change from it.
    pub(crate) fn needs_header(&self, header: &Header) -> bool {
        self.producers.settled().rests_on(header) || self.sources.rests_on(header)
    }

    /// Compaction is about to drop these markers and their records, under the same hold of the lock. A client that is
    /// told of an abort hides the producer's records until it meets the marker, and a restart must not wait for one.
    pub(crate) fn will_purge(&mut self, markers: &[Offset], log: &mut Log) -> io::Result<()> {
        self.aborts.will_purge(markers, log)?;
        self.store_checkpoint(log)
    }
}

impl Machine for Partition {
    fn appended(&mut self, batches: &Bytes) {
        let now = wall_clock();
        for (header, batch) in batch::split(batches) {
            self.checkpoint.count(&header);
            self.note(&header, batch, now);
        }
    }

    fn truncated(&mut self, log: &mut Log) -> io::Result<()> {
        if (log.start()..=log.end()).contains(&self.settled_at) {
            self.producers.truncate(log.end());
            self.sources.truncate(log.end());
        } else {
            // What is left of the committed part stays committed, and no rise of the commit offset will say so.
            let committed = self.settled_at.min(log.end());
            *self = Self::load(self.id, log)?;
            self.settle(committed);
        }
        Ok(())
    }

    fn committed(&mut self, commit: Offset, log: &mut Log) -> io::Result<()> {
        self.settle(commit);
        let is_due =
            self.checkpoint.batches_since >= CHECKPOINT_BATCHES || self.checkpoint.bytes_since >= CHECKPOINT_BYTES;
        if is_due && let Err(error) = self.store_checkpoint(log) {
            self.checkpoint = Checkpoint::new(self.checkpoint.at);
            tracing::warn!(group = %self.id, %error, "cannot store a checkpoint; the next start reads more of the log");
        }
        Ok(())
    }

    fn will_trim(&mut self, floor: Offset, log: &mut Log) -> io::Result<()> {
        self.settle(floor.min(log.end()));
        self.aborts.trim(log.start());
        if self.checkpoint.at < floor { self.store_checkpoint(log) } else { Ok(()) }
    }

    /// A partition holds nothing outside its log.
    fn applied(&self) -> Offset {
        Offset(0)
    }

    /// As of the log's start, so that the follower goes on to copy every record that is retained, and finds the
    /// aborts among them by itself.
    fn snapshot(&mut self, _commit: Offset, log: &mut Log) -> io::Result<(Offset, Box<dyn SnapshotSource>)> {
        let marks = self.sources.below(log.start());
        let stored: Stored = (self.producers.settled().below(log.start()), Aborts::default(), marks);
        Ok((log.start(), Box::new(Snapshot(envelope::seal(FORMAT, &stored)))))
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
        *self = Self::new(self.id, Offset(0), Stored::default());
        Ok(())
    }
}

/// Sealed producers and sources. Their number is bounded, so one part holds them all.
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
        envelope::open::<Stored>(FORMAT, &self.0).map(drop).map_err(io::Error::other)
    }
}
