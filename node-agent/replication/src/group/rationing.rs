//! What a leader takes, and what it sends, while its own disk or a follower's is full.
//!
//! A log has one order, so a follower cannot take a delete without the data before it. A full follower is therefore
//! sent all of its backlog or none, and only if that fits in its reserve.

use std::cell::{Cell, RefCell};

use ballast_control::{NodeId, Offset};
use ballast_log::{Level, Log, Room};

use super::{Group, Inner, Locked};
use crate::protocol::Refusal;
use crate::storage::Storage;

/// What an append is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// New data, which must stay out of every reserve.
    Growth,
    /// New data whose commit lets its older copy be deleted. It may borrow a part of the reserve.
    Transfer,
    /// What must go on, such as offset commits and transaction markers.
    Upkeep,
    /// The same, and full followers want it even if commits do not need them.
    Removal,
}

impl Need {
    fn is_met_by(self, room: Room) -> bool {
        match self {
            Self::Growth => room.level == Level::Ample,
            Self::Transfer => room.level <= Level::Full && !room.is_tight,
            Self::Upkeep | Self::Removal => room.level <= Level::Full,
        }
    }
}

pub(super) fn fits(room: Room, log: &mut Log, from: Offset) -> bool {
    log.bytes_from(from).is_some_and(|bytes| bytes <= room.headroom)
}

impl Storage {
    /// Whether a follower with a full disk may be sent the entries from `from` on.
    pub(crate) fn may_send_to_full(&mut self, room: Room, from: Offset) -> bool {
        !self.passes_over_full && fits(room, &mut self.log, from)
    }
}

impl Locked<'_> {
    /// Refuses if this disk has no room for the next append, or if it could not commit without one that has none.
    pub fn admit(&mut self, need: Need) -> Result<(), Refusal> {
        let services = &self.group.services;
        if !need.is_met_by(services.disk.space().room()) {
            return Err(Refusal::Full(services.node));
        }
        if let Some(node) = self.missed_follower(need) {
            return Err(Refusal::Full(node));
        }
        match need {
            Need::Growth => self.inner.storage.passes_over_full = true,
            Need::Transfer if self.missed_follower(Need::Growth).is_none() => {
                self.inner.storage.passes_over_full = true
            }
            Need::Upkeep if self.missed_follower(Need::Growth).is_none() => {}
            Need::Transfer | Need::Upkeep | Need::Removal => self.include_full(),
        }
        Ok(())
    }

    /// A full voter that keeps the others from being a quorum.
    fn missed_follower(&mut self, need: Need) -> Option<NodeId> {
        let full = self.group.services.full_peers.get();
        if full.is_empty() {
            return None;
        }
        let Inner { replica, storage, .. } = &mut *self.inner;
        let (log, missed) = (RefCell::new(&mut storage.log), Cell::new(None));
        let has_quorum = replica.has_quorum_among(|node, holds| {
            let Some(&room) = full.get(&node) else { return true };
            let can_take = need.is_met_by(room) && holds.is_some_and(|end| fits(room, &mut log.borrow_mut(), end));
            missed.set(missed.get().or((!can_take).then_some(node)));
            can_take
        });
        missed.get().filter(|_| !has_quorum)
    }

    fn include_full(&mut self) {
        if std::mem::take(&mut self.inner.storage.passes_over_full) {
            let full: Vec<_> = self.group.services.full_peers.get().keys().copied().collect();
            full.into_iter().for_each(|node| self.drive(|replica, io| replica.room(node, io)));
        }
    }
}

impl Group {
    /// After any change of a peer's link or room. What is appended must still commit, if need be from a reserve.
    pub(crate) fn ration(&self, node: NodeId) {
        let mut locked = self.lock();
        if locked.missed_follower(Need::Growth).is_some() {
            locked.include_full();
        }
        locked.drive(|replica, io| replica.room(node, io));
    }
}
