//! Merges what another copy has sent, in short turns of the group's lock.

use std::collections::BTreeSet;

use ballast_replication::Need;

use super::bequest::Testator;
use super::conflicts::ownership_of_conflicts;
use super::ledger::{Cursor, keep};
use super::parcel::Item;
use super::shelf::Shelf;
use super::version::Origin;
use crate::draft::Draft;
use crate::gate::{Gate, Purpose};
use crate::holding::{Holding, Ownership};
use crate::layout;
use crate::migrate::Foreign;
use crate::protocol::{Concern, Failure};
use crate::write::{Job, Proof, Turn};

const ITEMS_PER_TURN: usize = if cfg!(test) { 3 } else { 128 };
const TURN_BYTES: usize = 512 << 10;

pub(crate) struct Absorption<'a> {
    left: &'a [Item],
    /// The copy of this shard that has sent the items.
    pub(super) via: Option<Origin>,
    /// With that copy's number. It is stored after the items if it is due, or if they change anything: a replaced copy
    /// would otherwise hand them over again.
    pub(super) cursor: Option<(u32, Cursor)>,
    pub(super) is_cursor_due: bool,
    pub(super) testator: Option<Testator>,
    pub(crate) need: Need,
}

impl<'a> Absorption<'a> {
    pub(crate) fn new(items: &'a [Item]) -> Self {
        // A full disk must take deletes, and a sequence has one order.
        let deletes = items.iter().any(|item| matches!(item, Item::Record(_, record) if record.document.is_none()));
        let need = if deletes || items.is_empty() { Need::Removal } else { Need::Growth };
        Self { left: items, via: None, cursor: None, is_cursor_due: false, testator: None, need }
    }
}

/// Whether a copy stores the record at `locator`.
pub(super) fn takes(ownership: &Ownership, locator: &[u8]) -> bool {
    ownership.ranges.contains(locator)
        || matches!(&ownership.foreign, Some((range, Foreign::Arriving | Foreign::Lent)) if range.contains(locator))
}

impl Job for Absorption<'_> {
    fn turn(&mut self, draft: &mut Draft<'_>) -> Result<Turn, Failure> {
        for _ in 0..ITEMS_PER_TURN {
            let Some((item, rest)) = self.left.split_first() else { break };
            let address = item.address();
            // An index that is in the log, but not yet in the holding, would miss the document.
            if draft.is_changing(address.collection()) {
                return Ok(Turn::Blocked);
            }
            let before = draft.bytes();
            let holding = draft.holding(address.collection());
            let own = match holding.as_deref() {
                Some(Holding::Owns(ownership)) if takes(ownership, &address.locator) => Some(&**ownership),
                _ => None,
            };
            let of_conflicts = own.filter(|_| address.is_conflict).map(ownership_of_conflicts);
            match (item, of_conflicts.as_ref().or(own)) {
                (Item::Record(_, record), Some(ownership)) => {
                    let mut shelf = Shelf { draft, ownership };
                    match self.testator {
                        Some(testator) => testator.leave(shelf, address, record)?,
                        None => shelf.merge(address, record, self.via)?,
                    }
                }
                (Item::Record(..), None) => {}
                (Item::Try(tried), ownership) => tried.merge(draft, ownership, self.via)?,
            }
            self.left = rest;
            self.is_cursor_due |= draft.bytes() > before;
            if draft.bytes() >= TURN_BYTES {
                break;
            }
        }
        if !self.left.is_empty() {
            return Ok(Turn::More);
        }
        if let Some((copy, cursor)) = self.cursor.as_ref().filter(|_| self.is_cursor_due) {
            keep(draft, &layout::cursor(*copy), cursor);
        }
        Ok(Turn::Done)
    }

    fn need(&self) -> Option<Need> {
        Some(self.need)
    }

    fn concern(&self) -> Concern {
        Concern::default()
    }

    /// Even an item that changes nothing may rest on an entry that is not committed yet.
    fn proof(&self) -> Proof {
        Proof::Lease
    }
}

impl Gate<'_> {
    /// Returns once the result is committed. After a failure, it can begin again.
    pub(crate) async fn absorb(&self, mut absorption: Absorption<'_>) -> Result<(), Failure> {
        let records = absorption.left.iter().filter(|item| matches!(item, Item::Record(..)));
        let collections: BTreeSet<_> = records.map(|item| item.address().collection()).collect();
        for collection in collections {
            match self.pass(Purpose::Resume, (collection, 0), |_, _, _| Ok(())).await {
                // The sender has yet to delete a chunk that has left.
                Ok(()) | Err(Failure::NotOwned) => {}
                Err(failure) => return Err(failure),
            }
        }
        self.run(&mut absorption, None).await.map(drop)
    }
}
