//! What a group's log feeds: a partition's producer state, or a shard's documents.

use std::any::Any;
use std::io;
use std::path::Path;
use std::sync::Weak;

use ballast_control::catalog::Catalog;
use ballast_control::messages::GroupReading;
use ballast_control::{GroupId, Offset, ReplicaId};
use ballast_log::Log;
use bytes::Bytes;

use crate::Group;

/// Writes files under the node's data folder. Blocks.
pub type Salvage = Box<dyn FnOnce(&Path) -> io::Result<()> + Send>;

/// Called under the group's lock, mostly on network threads. An error stops the agent, which recovers as it starts.
pub trait Machine: Any + Send {
    /// Follows every append, a leader's or a follower's. The batches are not yet committed.
    fn appended(&mut self, batches: &Bytes);

    /// Whether these batches count only once they are synced, also under `Replicated`.
    fn must_sync(&self, _batches: &[u8]) -> bool {
        false
    }

    /// The log was cut to `log.end()`, replaced after [`Self::install`], or emptied back to offset 0 to be copied afresh.
    fn truncated(&mut self, log: &mut Log) -> io::Result<()>;

    /// The commit offset rose. Those who wait for it wake afterwards.
    fn committed(&mut self, commit: Offset, log: &mut Log) -> io::Result<()>;

    /// The log is about to lose the segments, if any, that end at or below `floor`, which is committed.
    fn will_trim(&mut self, _floor: Offset, _log: &mut Log) -> io::Result<()> {
        Ok(())
    }

    /// How much committed state it holds outside the log. A log that ends before this is emptied to start here.
    fn applied(&self) -> Offset;

    /// Whether it must stay for now, although a recovery has replaced it.
    fn may_have_unshared_writes(&self) -> bool {
        false
    }

    /// Its group is deleted, and it has ended. Gives what must be saved before it is erased. After an error it is asked again.
    fn salvage(&mut self, _id: GroupId, _catalog: &Catalog, _log: &mut Log) -> io::Result<Option<Salvage>> {
        Ok(None)
    }

    /// The size of that state, by a measure on which equal replicas agree.
    fn state_bytes(&self) -> Option<u64> {
        None
    }

    /// Makes what [`Self::applied`] counts durable, because the log is about to lose it. Rare, and may block.
    fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// What a leader tells the balancer, but for `load` and `copies`. After `None` it must call [`Group::stir`].
    fn reading(&mut self, log: &Log) -> Option<GroupReading> {
        Some(GroupReading { bytes: log.size(), ..GroupReading::default() })
    }

    /// Its state as of an offset between `log.start()` and `commit`.
    fn snapshot(&mut self, commit: Offset, log: &mut Log) -> io::Result<(Offset, Box<dyn SnapshotSource>)>;

    /// A place for an arriving snapshot. An abandoned one may still exist beside it. It must not wait for the disk.
    fn restore(&mut self, at: Offset) -> io::Result<Box<dyn SnapshotSink>>;

    /// Swaps a finished sink in, atomically and durably. Returns the checkpoint that the emptied log starts with.
    fn install(&mut self, at: Offset, sink: Box<dyn SnapshotSink>) -> io::Result<Option<Vec<u8>>>;

    fn erase(&mut self) -> io::Result<()>;
}

/// Read on a blocking thread, without the group's lock.
pub trait SnapshotSource: Send {
    /// About a mebibyte at a time.
    fn next_part(&mut self) -> io::Result<Option<Bytes>>;
}

/// Written on a blocking thread, without the group's lock. It is dropped if the transfer is abandoned.
pub trait SnapshotSink: Any + Send {
    fn write(&mut self, part: Bytes) -> io::Result<()>;
    fn finish(&mut self) -> io::Result<()>;
}

/// Opens the machines of one kind of group.
pub trait Machines: Send + Sync {
    fn open(&self, id: GroupId, replica: ReplicaId, log: &mut Log, group: Weak<Group>) -> io::Result<Box<dyn Machine>>;
}
