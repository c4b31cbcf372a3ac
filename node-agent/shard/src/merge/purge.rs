//! Removes tombstones and tries once no copy needs them, and entries of the sequence whose records have gone.
//!
//! A copy may purge its sequence up to some time once every other copy has merged it that far, and it has afterwards
//! merged all of theirs. No older version of those documents is then left anywhere, or on its way.

use std::collections::BTreeSet;
use std::io;

use ballast_control::OwnerId;
use ballast_replication::Need;

use super::absorb::takes;
use super::parcel::entries_after;
use super::shelf::{Address, Target};
use crate::draft::Draft;
use crate::holding::Holding;
use crate::layout;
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
}

impl Purge {
    pub(super) fn new(after: u64, until: u64, moving: BTreeSet<OwnerId>) -> Self {
        Self { after, until, moving, clean_until: until }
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
        if address.stored(&draft.head())?.is_none_or(|stored| stored.at != at) {
            return Ok(true);
        }
        if is_settled {
            draft.forget(&address.version_key());
        } else {
            self.clean_until = self.clean_until.min(at - 1);
        }
        Ok(is_settled)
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
