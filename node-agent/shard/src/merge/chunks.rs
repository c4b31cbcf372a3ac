//! What has changed in a moving chunk, and its removal from a copy.

use std::io;

use ballast_control::OwnerId;
use ballast_control::key::KeyRange;
use ballast_query::document;
use bytes::Bytes;

use super::conflicts::{conflicts_of, ownership_of_conflicts};
use super::parcel::{Item, PARCEL_BYTES, entries_after};
use super::shelf::{Address, Stored, Target};
use super::tally::Increments;
use super::tries::Try;
use crate::draft::Draft;
use crate::entry::{Operation, Raw, decode};
use crate::execute::Keys;
use crate::holding::Ownership;
use crate::index;
use crate::layout::{self, DATA_PREFIX_BYTES, VERSIONS};
use crate::protocol::Failure;
use crate::store::Source;

const ENTRIES_PER_PARCEL: usize = 16_384;
const RECORDS_PER_TURN: usize = 256;
const TURN_BYTES: usize = 1 << 20;

/// The chunk's tries past `after` in the sequence, and its records past `known` too. Gives where to go on, if there is more.
pub(crate) fn changes(
    source: &impl Source,
    (collection, range): (OwnerId, &KeyRange),
    after: u64,
    known: u64,
) -> io::Result<(Vec<Item>, Option<u64>)> {
    let is_within = |address: &Address| address.collection() == collection && range.contains(&address.locator);
    let (mut items, mut bytes) = (Vec::new(), 0);
    for (count, entry) in entries_after(source, after).enumerate() {
        let (at, pointer) = entry?;
        let item = match pointer.target {
            Target::Document(address) | Target::Tombstone(address) if at > known && is_within(&address) => {
                address.load(source)?.map(|held| Item::Record(address, held.record))
            }
            Target::Document(_) | Target::Tombstone(_) => None,
            Target::Try(key) => Try::load(source, &key)?
                .filter(|tried| is_within(&tried.address))
                .map(|tried| Item::Try(Try { increments: Increments::default(), ..tried })),
        };
        bytes += item.as_ref().map_or(0, Item::weight);
        items.extend(item);
        if count >= ENTRIES_PER_PARCEL || bytes >= PARCEL_BYTES {
            return Ok((items, Some(at)));
        }
    }
    Ok((items, None))
}

/// Removes a chunk's documents, tombstones and conflicts. That leaves no tombstone, and no other copy hears of it.
pub(crate) struct Eviction {
    collection: OwnerId,
    /// The locators that are left of the conflicts, and of the documents.
    left: Vec<(bool, KeyRange)>,
}

impl Eviction {
    pub(crate) fn new(collection: OwnerId, range: &KeyRange) -> Self {
        Self { collection, left: vec![(true, range.clone()), (false, range.clone())] }
    }

    /// Tells whether that was all.
    pub(crate) fn turn(&mut self, draft: &mut Draft<'_>, ownership: &Ownership) -> Result<bool, Failure> {
        let Some((is_conflict, rest)) = self.left.last_mut() else { return Ok(true) };
        let of_conflicts = is_conflict.then(|| ownership_of_conflicts(ownership));
        let space = if *is_conflict { conflicts_of(self.collection) } else { self.collection };
        let versions = rest.under(&layout::prefix(space, VERSIONS));
        let found: Vec<_> = draft.head().scan(&versions).take(RECORDS_PER_TURN).collect::<io::Result<_>>()?;
        for (key, stored) in &found {
            remove(draft, space, of_conflicts.as_ref().unwrap_or(ownership), key, stored)?;
            rest.min = [&key[DATA_PREFIX_BYTES..], &[0]].concat();
            if draft.bytes() >= TURN_BYTES {
                break;
            }
        }
        self.left.pop_if(|_| found.is_empty());
        Ok(false)
    }
}

/// All in one batch, since a version without its document would pass for a tombstone.
fn remove(
    draft: &mut Draft<'_>,
    space: OwnerId,
    ownership: &Ownership,
    key: &[u8],
    stored: &Bytes,
) -> Result<(), Failure> {
    if let Some(old) = draft.head().get(&layout::document(space, &key[DATA_PREFIX_BYTES..], &[]))? {
        let old = document(&old)?;
        let keys = Keys::of(ownership, old)?;
        let indexes = index::changes_unchecked(&draft.head(), space, ownership, keys.pair(), Some(old), None)?;
        draft.log_migration(space, Operation::Delete { key: keys.logged(), key_document: Raw(&[]) }, indexes);
    }
    draft.forget(key);
    draft.forget(&layout::sequence(decode::<Stored>(stored)?.at));
    Ok(())
}
