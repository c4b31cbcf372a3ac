//! All that a group sees of the outside during one event, and all that it can do to it.

use std::time::Duration;

use ballast_control::Moment;
use uuid::Uuid;

use super::records::Key;
use super::{Name, World};
use crate::records::Builder;

/// Also bounds the batch that rewrites or deletes a whole group.
const MAX_GROUP_BYTES: usize = 64 << 20;

pub(crate) struct Step<'a> {
    pub(super) world: &'a World,
    pub(super) now: Moment,
    /// Milliseconds since 1970, for the times that are stored.
    pub(crate) wall: i64,
    pub(super) group: Name,
    /// When the group wants its next tick, if sooner than it has asked before.
    pub(super) wake: Option<Moment>,
    pub(super) written_bytes: usize,
    /// Whose transaction the records belong to.
    pub(super) producer: Option<i64>,
    /// How much more the node, and the group, may hold.
    room: usize,
    has_refused: bool,
    random: fn() -> u64,
    batch: &'a mut Builder,
    key: Vec<u8>,
}

impl<'a> Step<'a> {
    pub(super) fn new(
        world: &'a World,
        now: Moment,
        wall: i64,
        room: usize,
        random: fn() -> u64,
        batch: &'a mut Builder,
    ) -> Self {
        Self {
            world,
            now,
            wall,
            group: Name::default(),
            wake: None,
            written_bytes: 0,
            producer: None,
            room,
            has_refused: false,
            random,
            batch,
            key: Vec::new(),
        }
    }

    pub(super) fn turn_to(&mut self, group: Name, held_bytes: usize) {
        self.group = group;
        self.room = self.room.min(MAX_GROUP_BYTES.saturating_sub(held_bytes));
    }

    /// Whether the group may grow by this much. Most replies have no room for a cause, so it is logged.
    pub(super) fn admits(&mut self, bytes: usize) -> bool {
        let left = self.room.checked_sub(bytes);
        if left.is_none() && !std::mem::replace(&mut self.has_refused, true) {
            tracing::warn!(
                group = &*self.group,
                "a group cannot grow: it holds 64 MiB, or groups fill their share of memory"
            );
        }
        self.room = left.unwrap_or(self.room);
        left.is_some()
    }

    /// A deadline, by which the group gets a tick.
    pub(super) fn after(&mut self, wait: Duration) -> Moment {
        let deadline = self.now + wait;
        self.wake_at(deadline);
        deadline
    }

    pub(super) fn wake_at(&mut self, deadline: Moment) {
        self.wake = Some(self.wake.map_or(deadline, |wake| wake.min(deadline)));
    }

    pub(super) fn uuid(&self) -> Uuid {
        Uuid::from_u64_pair((self.random)(), (self.random)())
    }

    /// A `value` of `None` is a tombstone.
    pub(super) fn write(&mut self, key: Key<'_>, value: Option<&[u8]>) {
        self.key.clear();
        key.encode(&self.group, &mut self.key);
        self.written_bytes += self.key.len() + value.map_or(0, <[u8]>::len);
        self.batch.push(&self.key, value);
    }

    pub(super) fn join_transaction(&mut self, producer_id: i64, epoch: i16) {
        self.producer = Some(producer_id);
        self.batch.join_transaction(producer_id, epoch);
    }
}
