//! The protocol's `Io`, on a simulated disk and network.

use ballast_control::{Durability, Epoch, GroupId, Moment, NodeId, Offset};
use ballast_replication::protocol::{AppendFailed, Damaged, FollowerMessage, Io, Message, Stored, Ticket};
use bytes::Bytes;

use crate::agent::Machine;
use crate::disk::{Change, Disk};
use crate::entries::Entry;
use crate::network::{Event, Network, Packet};

pub(crate) struct Access<'a> {
    pub(crate) group: GroupId,
    pub(crate) durability: Durability,
    pub(crate) disk: &'a mut Disk,
    pub(crate) machine: &'a mut Machine,
    pub(crate) network: &'a mut Network,
    /// The snapshot that has just arrived.
    pub(crate) arrived: Vec<Entry>,
    /// It has read from the log, which tends to fill the link.
    pub(crate) has_read: bool,
}

pub(crate) fn encode(entries: &[Entry]) -> Bytes {
    entries.iter().flat_map(|entry| entry.to_be_bytes()).collect()
}

impl Access<'_> {
    pub(crate) fn change(&mut self, change: Change) -> Ticket {
        self.machine.ticket.0 += 1;
        self.disk.change(self.machine.ticket, change);
        self.machine.ticket
    }

    fn transmit(&mut self, node: NodeId, packet: Packet) {
        if let Some(&wire) = self.machine.peers.get(&node) {
            self.network.send(wire, self.machine.process(), packet);
        }
    }
}

impl Io for Access<'_> {
    fn now(&self) -> Moment {
        Moment(self.network.now.0 * self.machine.clock_rate / 1000)
    }

    fn start(&self) -> Offset {
        Offset(self.disk.cached.start as u64)
    }

    fn end(&self) -> Offset {
        self.disk.cached.end()
    }

    fn store(&mut self, state: &Stored) -> Ticket {
        self.change(Change::Store(state.clone()))
    }

    fn append(&mut self, entries: Bytes) -> Result<Option<Ticket>, AppendFailed> {
        if self.network.chance(self.network.slowness / 20) {
            return Err(AppendFailed);
        }
        let entries = entries.as_chunks().0.iter().map(|&bytes| Entry::from_be_bytes(bytes)).collect();
        Ok(Some(self.change(Change::Append(entries))).filter(|_| self.durability == Durability::Disk))
    }

    fn read(&mut self, from: Offset) -> Result<(Bytes, Offset), Damaged> {
        self.has_read = true;
        let (image, from) = (&self.disk.cached, from.0 as usize);
        let end = image.entries.len().min(from + self.network.rng.usize(1..20));
        let end = image.rot.filter(|rot| (from..end).contains(rot)).unwrap_or(end);
        if end == from { Err(Damaged) } else { Ok((encode(&image.entries[from..end]), Offset(end as u64))) }
    }

    fn truncate(&mut self, end: Offset) -> Ticket {
        self.change(Change::Truncate(end.0 as usize))
    }

    fn set_aside(&mut self, from: Offset) -> Ticket {
        self.truncate(from.max(self.start()))
    }

    fn clear(&mut self) -> Ticket {
        self.disk.rebuilds += u32::from(self.end() > Offset(0));
        // It may forget this much. That no committed entry is lost by it is checked like any other loss.
        self.disk.acknowledged.1 = Offset(0);
        self.change(Change::Install(Vec::new()))
    }

    fn install_snapshot(&mut self, _: Offset) -> Ticket {
        let entries = std::mem::take(&mut self.arrived);
        self.change(Change::Install(entries))
    }

    fn reaches(&self, node: NodeId) -> bool {
        self.machine.peers.contains_key(&node)
    }

    fn has_room(&mut self, node: NodeId) -> bool {
        let is_full = self.network.chance(if self.has_read { self.network.congestion } else { 100 });
        if is_full {
            self.network.soon(self.machine.process(), Event::Room(self.group, node));
        }
        !is_full
    }

    fn send(&mut self, node: NodeId, message: Message, entries: Bytes) {
        if let Message::FromFollower(epoch, _, FollowerMessage::Acknowledge(end)) = message {
            self.disk.acknowledged = self.disk.acknowledged.max((epoch, end));
        }
        self.transmit(node, Packet::Peer(self.machine.node, self.group, message, entries));
    }

    fn send_snapshot(&mut self, node: NodeId, epoch: Epoch) {
        let image = &self.disk.cached;
        self.transmit(node, Packet::Snapshot(self.group, epoch, image.entries[..image.start].to_vec()));
        self.network.soon(self.machine.process(), Event::SnapshotEnded(self.group, node));
    }
}
