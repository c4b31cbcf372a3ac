//! Removes tombstones and tries once no copy needs them, and entries of the sequence whose records have gone.
//!
//! A copy may purge its sequence up to some time once every other copy has merged it that far, and it has afterwards
//! merged all of theirs. No older version of those documents is then left anywhere, or on its way. A tombstone
//! also waits until the others have flushed it, since damage to a log could otherwise uncover its document.

use std::collections::BTreeSet;
use std::io;

use ballast_control::OwnerId;
use ballast_replication::Need;
use tokio::task::spawn_blocking;

use super::absorb::takes;
use super::parcel::entries_after;
use super::shelf::{Address, Target};
use crate::draft::Draft;
use crate::gate::Gate;
use crate::holding::Holding;
use crate::layout;
use crate::machine::Replica;
use crate::protocol::{Concern, Failure};
use crate::write::{Job, Proof, Turn};

const ENTRIES_PER_TURN: usize = if cfg!(test) { 3 } else { 256 };

pub(super) struct Purge {
    after: u64,
    until: u64,
    /// The collections with a chunk on its way, whose older versions may lie on another shard.
    moving: BTreeSet<OwnerId>,
    /// The sequence has nothing left to purge up to here.
    pub(super) clean_until: u64,
    /// The other copies' tables have the sequence up to here.
    flushed: u64,
    /// It has met a later tombstone.
    pub(super) awaits_flush: bool,
}

impl Purge {
    pub(super) fn new(after: u64, until: u64, flushed: u64, moving: BTreeSet<OwnerId>) -> Self {
        Self { after, until, moving, clean_until: until, flushed, awaits_flush: false }
    }

    /// Tells whether the entry goes.
    fn review(&mut self, draft: &mut Draft<'_>, at: u64, address: &Address, is_tombstone: bool) -> io::Result<bool> {
        let holding = draft.holding(address.collection());
        let Some(Holding::Owns(ownership)) = holding.as_deref() else { return Ok(true) };
        let is_settled = takes(ownership, &address.locator)
            && ownership.foreign.is_none()
            && draft.transit().is_ok_and(|transit| transit.is_none_or(|transit| transit.has_ended()))
            && !self.moving.contains(&address.collection());
        if is_settled && !is_tombstone {
            return Ok(false);
        }
        let Some(stored) = address.stored(&draft.head())?.filter(|stored| stored.at == at) else { return Ok(true) };
        // A copy that has yet to purge it would add its totals to a new document with this key.
        if is_settled && address.clear_tallies(draft, stored) {
            return Ok(false);
        }
        let goes = is_settled && at <= self.flushed;
        if goes {
            draft.forget(&address.version_key());
        } else {
            self.clean_until = self.clean_until.min(at - 1);
            self.awaits_flush |= is_settled;
        }
        Ok(goes)
    }
}

impl Gate<'_> {
    /// Flushes all that is committed.
    pub(super) async fn flush_store(&self) -> Result<(), Failure> {
        let store = self.pass_for_any(|locked, _| Ok(locked.machine::<Replica>().store.clone())).await?;
        if store.unflushed_bytes() == 0 {
            return Ok(());
        }
        // A flush would only take the journal's last room.
        if self.host.space().measure()?.free == 0 {
            return Err(Failure::Full(self.host.node()));
        }
        spawn_blocking(move || store.flush()).await.map_err(io::Error::from)??;
        self.signals.behind.notify_one();
        self.signals.compaction.notify_one();
        Ok(())
    }
}

impl Job for Purge {
    fn turn(&mut self, draft: &mut Draft<'_>) -> Result<Turn, Failure> {
        let entries: Vec<_> = entries_after(&draft.head(), self.after).take(ENTRIES_PER_TURN).collect();
        let turn = if entries.len() < ENTRIES_PER_TURN { Turn::Done } else { Turn::More };
        for entry in entries {
            let (at, pointer) = entry?;
            let goes = match &pointer.target {
                _ if at > self.until => return Ok(Turn::Done),
                Target::Document(address) => self.review(draft, at, address, false)?,
                Target::Tombstone(address) => self.review(draft, at, address, true)?,
                Target::Try(key) => {
                    draft.forget(key);
                    true
                }
            };
            if goes {
                draft.forget(&layout::sequence(at));
            }
            self.after = at;
        }
        Ok(turn)
    }

    fn need(&self) -> Option<Need> {
        Some(Need::Removal)
    }

    fn concern(&self) -> Concern {
        Concern::default()
    }

    fn proof(&self) -> Proof {
        Proof::Concern
    }
}
