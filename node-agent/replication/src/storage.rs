//! The protocol's [`Io`] on a real log, machine and network.

use std::fmt::Display;
use std::ops::Range;

use ballast_control::catalog::GroupKind;
use ballast_control::{Durability, Epoch, GroupId, Moment, NodeId, Offset, envelope};
use ballast_log::{Log, Ticket, batch};
use bytes::Bytes;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tracing::{debug, error, info};

use crate::chores::Chore;
use crate::group::{Copying, Permit};
use crate::protocol::{AppendFailed, Damaged, Io, Message, Stored};
use crate::{Group, Machine, SnapshotSink};

const META_FORMAT: u16 = 1;
/// How much a follower that is catching up is sent at a time.
const READ_BYTES: usize = 1 << 20;

/// What never changes about a replica.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Description {
    pub(crate) group: GroupId,
    pub(crate) kind: GroupKind,
    pub(crate) durability: Durability,
}

pub(crate) fn encode_meta(description: &Description, stored: &Stored) -> Vec<u8> {
    envelope::seal(META_FORMAT, &(description, stored))
}

pub(crate) fn decode_meta(bytes: &[u8]) -> Result<(Description, Stored), envelope::OpenError> {
    envelope::open(META_FORMAT, bytes)
}

/// Stops the agent. After such a failure, only recovery can tell what the disk holds.
pub(crate) fn or_exit<T>(result: Result<T, impl Display>, group: GroupId, action: &str) -> T {
    result.unwrap_or_else(|error| {
        error!(%group, "stopping, because it failed to {action}: {error}");
        std::process::exit(1)
    })
}

/// A replica's log and what it feeds.
pub(crate) struct Storage {
    pub(crate) log: Log,
    pub(crate) machine: Box<dyn Machine>,
    /// A finished snapshot, for the moment in which the protocol decides on it.
    pub(crate) arrived: Option<Box<dyn SnapshotSink>>,
    pub(crate) copying: FxHashMap<NodeId, Copying>,
    /// New data has been admitted, which commits without the followers whose disks are full.
    pub(crate) passes_over_full: bool,
}

impl Storage {
    pub(crate) fn new(log: Log, machine: Box<dyn Machine>) -> Self {
        Self { log, machine, arrived: None, copying: FxHashMap::default(), passes_over_full: false }
    }

    fn append(&mut self, entries: Bytes, durability: Durability) -> std::io::Result<Option<Ticket>> {
        let is_loose = durability == Durability::Replicated && !self.machine.must_sync(&entries);
        let ticket = self.log.append(entries.clone(), if is_loose { durability } else { Durability::Disk })?;
        self.machine.appended(&entries);
        Ok(ticket)
    }

    /// Makes the log continue where the machine's own state ends, if that is later. Returns the ticket for it.
    pub(crate) fn skip_to_applied(&mut self, group: GroupId) -> Option<Ticket> {
        let applied = self.machine.applied();
        (applied > self.log.end()).then(|| {
            // Or a restart would find a gap between the machine's state and the log's start.
            or_exit(self.log.space().insist(|| true, || self.machine.sync()), group, "sync the applied state");
            let ticket = or_exit(self.log.reset(applied, None), group, "empty the log");
            self.reshaped(group);
            ticket
        })
    }

    /// Drops the segments below the floor.
    pub(crate) fn trim(&mut self, floor: Offset, group: GroupId) {
        if floor > self.log.start() {
            or_exit(self.machine.will_trim(floor, &mut self.log), group, "prepare to trim the log");
            or_exit(self.log.trim(floor), group, "trim the log");
        }
    }

    fn reshaped(&mut self, group: GroupId) {
        or_exit(self.machine.truncated(&mut self.log), group, "follow a change of the log");
    }
}

/// One event's access to the world.
pub(crate) struct Access<'a> {
    pub(crate) group: &'a Group,
    pub(crate) storage: &'a mut Storage,
    /// Read once, so that all that follows from the event agrees on the time.
    pub(crate) now: Moment,
}

impl Io for Access<'_> {
    fn now(&self) -> Moment {
        self.now
    }

    fn start(&self) -> Offset {
        self.storage.log.start()
    }

    fn end(&self) -> Offset {
        self.storage.log.end()
    }

    fn store(&mut self, state: &Stored) -> Ticket {
        self.storage.log.store_meta(&encode_meta(&self.group.description, state))
    }

    fn append(&mut self, entries: Bytes) -> Result<Option<Ticket>, AppendFailed> {
        self.storage.append(entries, self.group.description.durability).map_err(|error| {
            match ballast_log::is_out_of_room(&error) {
                true => debug!(group = %self.group.id(), "an append found no room: {error}"),
                false => error!(group = %self.group.id(), "an append failed: {error}"),
            }
            AppendFailed
        })
    }

    fn read(&mut self, from: Offset) -> Result<(Bytes, Offset), Damaged> {
        let end = self.end();
        let entries = match self.storage.log.read(from, end, READ_BYTES) {
            Err(error) if ballast_log::is_damage(&error) => {
                error!(group = %self.group.id(), "the log is damaged after offset {from}: {error}");
                return Err(Damaged);
            }
            read => or_exit(read, self.group.id(), "read the log"),
        };
        let end = batch::split(&entries).last().map_or(end, |(header, _)| header.end_offset);
        Ok((entries, end))
    }

    fn truncate(&mut self, end: Offset) -> Ticket {
        let ticket = or_exit(self.storage.log.truncate(end), self.group.id(), "cut the log");
        self.storage.reshaped(self.group.id());
        ticket
    }

    fn set_aside(&mut self, from: Offset) -> Ticket {
        let (id, from) = (self.group.id(), from.max(self.start()));
        let ticket = or_exit(self.storage.log.set_aside(from), id, "set a damaged tail aside");
        self.storage.skip_to_applied(id).unwrap_or_else(|| {
            self.storage.reshaped(id);
            ticket
        })
    }

    fn clear(&mut self) -> Ticket {
        let (id, storage) = (self.group.id(), &mut *self.storage);
        if storage.log.end() > Offset(0) {
            info!(group = %id, "copying the log afresh: it ends before tombstones that have been purged");
        }
        let ticket = or_exit(storage.log.reset(Offset(0), None), id, "empty the log");
        storage.reshaped(id);
        ticket
    }

    fn install_snapshot(&mut self, at: Offset) -> Ticket {
        let (id, storage) = (self.group.id(), &mut *self.storage);
        let sink = storage.arrived.take().expect("a snapshot is installed as it arrives");
        let checkpoint = or_exit(storage.machine.install(at, sink), id, "install a snapshot");
        let ticket = or_exit(storage.log.reset(at, checkpoint.as_deref()), id, "empty the log");
        storage.reshaped(id);
        ticket
    }

    fn reaches(&self, node: NodeId) -> bool {
        self.group.services.peers.reaches(node)
    }

    fn has_room(&mut self, node: NodeId) -> bool {
        self.group.services.peers.has_room(node, self.group.id())
    }

    fn may_send(&mut self, node: NodeId, from: Offset) -> bool {
        let room = self.group.services.full_peers.get().get(&node).copied();
        room.is_none_or(|room| self.storage.may_send_to_full(room, from))
    }

    fn may_copy(&mut self, node: NodeId, backlog: Range<Offset>) -> bool {
        let permit = &mut self.storage.copying.entry(node).or_default().permit;
        let held = *permit;
        *permit = if held == Permit::Granted { Permit::None } else { Permit::Awaited };
        if held == Permit::None {
            // The read that follows reports what is wrong with the log.
            let piece = self.storage.log.locate(backlog.start, backlog.end, READ_BYTES).ok().flatten();
            self.group.ask(|group| Chore::Permit(group, node, piece.map_or(0, |piece| piece.length)));
        }
        held == Permit::Granted
    }

    fn send(&mut self, node: NodeId, message: Message, entries: Bytes) {
        self.group.services.peers.send(node, self.group.id(), message, entries);
    }

    fn send_snapshot(&mut self, node: NodeId, epoch: Epoch) {
        self.group.ask(|group| Chore::SendSnapshot(group, node, epoch));
    }
}

#[cfg(test)]
mod tests {
    use std::io::{ErrorKind, Result};

    use ballast_control::{OwnerId, ReplicaId};
    use ballast_log::{Disk, Options};

    use super::*;
    use crate::SnapshotSource;

    const SYNCED_EPOCH: i32 = 9;

    /// Holds what it applied in memory until it is synced, as a shard does.
    struct Buffered {
        applied: Offset,
        synced: Offset,
    }

    impl Machine for Buffered {
        fn appended(&mut self, _: &Bytes) {}

        fn must_sync(&self, batches: &[u8]) -> bool {
            batch::split(batches).any(|(header, _)| header.leader_epoch == SYNCED_EPOCH)
        }

        fn truncated(&mut self, log: &mut Log) -> Result<()> {
            assert!(log.start() <= self.synced, "a restart would find a gap");
            Ok(())
        }

        fn committed(&mut self, _: Offset, _: &mut Log) -> Result<()> {
            Ok(())
        }

        fn applied(&self) -> Offset {
            self.applied
        }

        fn sync(&mut self) -> Result<()> {
            self.synced = self.applied;
            Ok(())
        }

        fn snapshot(&mut self, _: Offset, _: &mut Log) -> Result<(Offset, Box<dyn SnapshotSource>)> {
            Err(ErrorKind::Unsupported.into())
        }

        fn restore(&mut self, _: Offset) -> Result<Box<dyn SnapshotSink>> {
            Err(ErrorKind::Unsupported.into())
        }

        fn install(&mut self, _: Offset, _: Box<dyn SnapshotSink>) -> Result<Option<Vec<u8>>> {
            Err(ErrorKind::Unsupported.into())
        }

        fn erase(&mut self) -> Result<()> {
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_replicated_log_syncs_what_its_machine_asks_for() {
        let dir = tempfile::tempdir().unwrap();
        let disk = Disk::open(dir.path(), Options::default()).unwrap().0;
        let (log, _) = disk.create(ReplicaId(1), b"");
        let machine = Box::new(Buffered { applied: Offset(0), synced: Offset(0) });
        let mut storage = Storage::new(log, machine);
        let mut append = |epoch| {
            let filler = batch::filler(storage.log.end()..storage.log.end() + 1, epoch);
            storage.append(Bytes::copy_from_slice(&filler), Durability::Replicated).unwrap()
        };
        let switch = append(1).unwrap();
        disk.durable().wait_for(|durable| *durable >= switch).await.unwrap();
        assert!(append(1).is_none());
        assert!(append(SYNCED_EPOCH).is_some());
    }

    #[test]
    fn the_log_skips_only_what_the_machine_has_synced() {
        let dir = tempfile::tempdir().unwrap();
        let (log, _) = Disk::open(dir.path(), Options::default()).unwrap().0.create(ReplicaId(1), b"");
        let machine = Box::new(Buffered { applied: Offset(7), synced: Offset(0) });
        let mut storage = Storage::new(log, machine);
        assert!(storage.skip_to_applied(GroupId { owner: OwnerId(1), index: 0 }).is_some());
        assert_eq!((storage.log.start(), storage.log.end()), (Offset(7), Offset(7)));
    }
}
