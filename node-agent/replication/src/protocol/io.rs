//! All that a replica can do to the world. The agent does it with files and sockets, the simulation in memory.

use std::ops::Range;

use ballast_control::{Epoch, Moment, NodeId, Offset};
use ballast_log::Ticket;
use bytes::Bytes;

use super::{Message, Stored};

/// The disk took none of the entries.
#[derive(Debug)]
pub struct AppendFailed;

/// The entry at the offset that was asked for cannot be read.
#[derive(Debug)]
pub struct Damaged;

/// Changes to storage show at once, and survive a crash once their [`Ticket`] is durable. Tickets become durable in
/// order. Messages between two nodes arrive in order, unless both are told that their link went down.
pub trait Io {
    fn now(&self) -> Moment;

    fn start(&self) -> Offset;
    fn end(&self) -> Offset;
    fn store(&mut self, state: &Stored) -> Ticket;
    /// No ticket means that the group's durability asks for no sync.
    fn append(&mut self, entries: Bytes) -> Result<Option<Ticket>, AppendFailed>;
    /// Some entries from exactly `from` on, even inside a gap that compaction left, and where they end.
    fn read(&mut self, from: Offset) -> Result<(Bytes, Offset), Damaged>;
    fn truncate(&mut self, end: Offset) -> Ticket;
    /// Like `truncate`, but the entries may be committed, and are kept where a person can find them.
    fn set_aside(&mut self, from: Offset) -> Ticket;
    /// Empties the log, and all that was built from it, so that it starts and ends at offset 0.
    fn clear(&mut self) -> Ticket;
    /// Replaces the log with the snapshot that has just arrived, so that it starts and ends at `at`.
    fn install_snapshot(&mut self, at: Offset) -> Ticket;

    fn reaches(&self, node: NodeId) -> bool;
    /// After `false`, [`super::Replica::room`] is called once there is room.
    fn has_room(&mut self, node: NodeId) -> bool;
    /// Whether `node`'s disk can take the entries from `from` on. After `false`, `room` follows when it may.
    fn may_send(&mut self, _node: NodeId, _from: Offset) -> bool {
        true
    }
    /// Whether the limit on moves lets the next read of `backlog` go to `node`. After `false`, `room` follows too.
    fn may_copy(&mut self, _node: NodeId, _backlog: Range<Offset>) -> bool {
        true
    }
    fn send(&mut self, node: NodeId, message: Message, entries: Bytes);
    /// Offers `node` a snapshot of committed state. [`super::Replica::snapshot_ended`] follows, however that goes.
    fn send_snapshot(&mut self, node: NodeId, epoch: Epoch);
}
