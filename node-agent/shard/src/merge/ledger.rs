//! What a copy knows of itself, and of how far it has read the others.

use std::io;

use ballast_control::{Epoch, OwnerId};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::version::Origin;
use crate::draft::Draft;
use crate::entry::{Entry, Operation, Raw, decode, encode};
use crate::index::IndexChanges;
use crate::layout;
use crate::store::{Source, Store};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Standing {
    pub(super) origin: Origin,
    /// It has merged the other copies since it got its origin, so it has whatever its forerunner acknowledged.
    pub(super) is_whole: bool,
    /// The latest loss of log entries that it has made up for by taking a new origin.
    pub(super) last_loss: Epoch,
}

/// A place in the sequence of another copy. The one under a copy's own number tells how far all others have read it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub(super) origin: Origin,
    /// The sequence has been read up to here.
    pub(super) read: u64,
    /// All that the copy held at this time is merged. `read` does not say that, since a record that changes again
    /// moves ahead of the reader.
    pub(super) merged: u64,
    /// The origin before, and how far that was read.
    pub(super) former: (Origin, u64),
}

/// Follows the committed entries. It stays empty on a shard with a leader.
#[derive(Default)]
pub(crate) struct Ledger {
    pub(super) standing: Option<Standing>,
    /// The sequence has no later entry, and all that it will get are later.
    pub(super) latest: watch::Sender<u64>,
    /// A holding has changed, which can leave old entries of the sequence without their records.
    pub(super) needs_review: bool,
    /// Its group's latest loss. A copy's survey sets it before the first reading, which may come before the standing.
    pub(crate) last_loss: Option<Epoch>,
    /// It has been replaced, and the others have its writes.
    pub(super) has_bequeathed: bool,
}

impl Ledger {
    pub(crate) fn load(&mut self, store: &Store) -> io::Result<()> {
        self.standing = store.get(layout::STANDING)?.map(|stored| decode(&stored)).transpose()?;
        self.latest.send_replace(store.position().cluster_time);
        Ok(())
    }

    /// Hears of each batch once the store has it.
    #[inline]
    pub(crate) fn applied(&mut self, entries: &[Entry<'_>]) -> io::Result<()> {
        let mut latest = None;
        for entry in entries {
            match entry.operation {
                Operation::Keep { key, value } if key.0 == layout::STANDING => self.standing = Some(decode(value.0)?),
                Operation::Keep { key, .. } if key.0.starts_with(layout::SEQUENCE) => latest = Some(entry.cluster_time),
                Operation::Hold(_) if self.is_copy() => (latest, self.needs_review) = (Some(entry.cluster_time), true),
                _ => {}
            }
        }
        if let Some(latest) = latest {
            self.latest.send_replace(latest);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn is_copy(&self) -> bool {
        self.standing.is_some()
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.standing.is_some_and(|standing| standing.is_whole)
    }

    pub(crate) fn may_have_unshared_writes(&self) -> bool {
        self.is_copy() && !self.has_bequeathed
    }

    pub(crate) fn is_refilling(&self) -> bool {
        self.last_loss.is_some_and(|loss| self.standing.is_none_or(|it| !it.is_whole || it.last_loss < loss))
    }

    pub(super) fn origin(&self) -> Origin {
        self.standing.map(|standing| standing.origin).unwrap_or_default()
    }
}

impl Cursor {
    pub(super) fn load(source: &impl Source, copy: u32) -> io::Result<Self> {
        Ok(source.get(&layout::cursor(copy))?.map(|stored| decode(&stored)).transpose()?.unwrap_or_default())
    }

    /// One into another origin says nothing of this one.
    pub(super) fn within(self, origin: Origin) -> Self {
        if self.origin == origin { self } else { Self { origin, read: 0, merged: 0, former: (self.origin, self.read) } }
    }

    pub(super) fn read_of(self, origin: Origin) -> Option<u64> {
        [(self.origin, self.read), self.former].into_iter().find(|known| known.0 == origin).map(|known| known.1)
    }
}

/// Other copies act on whatever is committed, so these entries are synced under either durability.
pub(super) fn keep(draft: &mut Draft<'_>, key: &[u8], value: &impl Serialize) {
    let keep = Operation::Keep { key: Raw(key), value: Raw(&encode(value)) };
    draft.log_migration(OwnerId::default(), keep, IndexChanges::default());
}

/// A cluster time that nothing else on this copy has.
pub(super) fn tick(draft: &mut Draft<'_>) -> u64 {
    let floor = draft.clock();
    let time = draft.cluster_time();
    *time = floor.max(*time + 1);
    *time
}

/// Makes all later writes of this copy later than one that it has heard of.
pub(super) fn observe(draft: &mut Draft<'_>, time: u64) {
    let own = draft.cluster_time();
    *own = time.max(*own);
}
