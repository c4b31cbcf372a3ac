//! What a leader logs about an outbox.

use ballast_control::OwnerId;
use ballast_replication::Need;
use serde::{Deserialize, Serialize};

use super::{Debt, Route};
use crate::draft::Draft;
use crate::entry::Operation;
use crate::index::IndexChanges;
use crate::protocol::{Concern, Failure};
use crate::write::{Job, Proof, Turn};

/// The most items that one entry deletes, under the group's lock.
const CLEARED_AT_ONCE: u64 = if cfg!(test) { 4 } else { 2048 };

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Publication {
    Route(Route),
    Debt(Debt),
    /// The items below this number are done with.
    Clear(u64),
}

/// As a chunk's recipient takes it over. `ends` are those of the donor's outboxes.
pub(crate) fn log_debts(draft: &mut Draft<'_>, collection: OwnerId, donor: OwnerId, ends: &[(String, u64)]) {
    for (topic, end) in ends {
        let debt = Publication::Debt(Debt { donor, end: *end });
        draft.log_migration(collection, Operation::Publication(topic.clone(), debt), IndexChanges::default());
    }
}

pub(super) struct Routing<'a>(pub(super) &'a str, pub(super) Route);

impl Job for Routing<'_> {
    fn turn(&mut self, draft: &mut Draft<'_>) -> Result<Turn, Failure> {
        // Synced under either durability, since partitions keep what is sent by it.
        let route = Operation::Publication(self.0.into(), Publication::Route(self.1));
        draft.log_migration(OwnerId::default(), route, IndexChanges::default());
        Ok(Turn::Done)
    }

    fn concern(&self) -> Concern {
        Concern::default()
    }

    fn proof(&self) -> Proof {
        Proof::Quorum
    }
}

/// Waits until the items below `end` are delivered, and deletes them. No later leader sends them again.
pub(super) struct Clearing<'a> {
    topic: &'a str,
    end: u64,
    logged: u64,
}

impl<'a> Clearing<'a> {
    pub(super) fn new(topic: &'a str, end: u64) -> Self {
        Self { topic, end, logged: 0 }
    }
}

impl Job for Clearing<'_> {
    fn turn(&mut self, draft: &mut Draft<'_>) -> Result<Turn, Failure> {
        let Some(queue) = draft.outboxes().0.get(self.topic) else { return Ok(Turn::Done) };
        // A shard that was recovered from an older replica has fewer items than another remembers.
        self.end = self.end.min(queue.numbers.end);
        let start = self.logged.max(queue.numbers.start);
        if start >= self.end {
            return Ok(Turn::Done);
        }
        if queue.delivered < self.end {
            return Ok(Turn::Blocked);
        }
        self.logged = self.end.min(start + CLEARED_AT_ONCE);
        let clear = Operation::Publication(self.topic.into(), Publication::Clear(self.logged));
        draft.log(OwnerId::default(), clear, IndexChanges::default(), None);
        Ok(if self.logged < self.end { Turn::More } else { Turn::Done })
    }

    fn need(&self) -> Option<Need> {
        Some(Need::Removal)
    }

    fn concern(&self) -> Concern {
        Concern::default()
    }

    fn proof(&self) -> Proof {
        Proof::Quorum
    }
}
