//! What moves with a chunk of a derived collection besides its documents: stamps, counts of skips, and offsets.

use std::collections::BTreeSet;
use std::io;

use ballast_control::OwnerId;
use ballast_control::key::{KeyRange, RangeSet};
use bytes::Bytes;

use super::progress::Progress;
use crate::draft::Draft;
use crate::entry::{Entry, Operation, Raw};
use crate::holding::Ownership;
use crate::index::IndexChanges;
use crate::layout;
use crate::store::{Packed, Source, unpack};

const PACKED_AT_ONCE: usize = if cfg!(test) { 4 } else { 2048 };

/// The pairs that a donor has yet to send. The default, for any other collection, has none.
#[derive(Default)]
pub(crate) struct Luggage {
    ranges: Vec<KeyRange>,
    /// The keys that it has not come to yet.
    unsent: Vec<KeyRange>,
    changed: BTreeSet<Vec<u8>>,
    pub(crate) changed_bytes: usize,
}

impl Luggage {
    pub(crate) fn of(collection: OwnerId, ownership: &Ownership, range: &KeyRange) -> Self {
        let ranges = if ownership.is_derived { layout::lineage(collection, range).to_vec() } else { Vec::new() };
        Self { unsent: ranges.clone(), ranges, ..Self::default() }
    }

    pub(crate) fn note(&mut self, entry: &Entry<'_>) {
        let holds = |ranges: &[KeyRange], key: &[u8]| ranges.iter().any(|range| range.contains(key));
        if let Operation::Keep { key: Raw(key), .. } = entry.operation
            && holds(&self.ranges, key)
            && !holds(&self.unsent, key)
            && self.changed.insert(key.to_vec())
        {
            self.changed_bytes += key.len();
        }
    }

    pub(crate) fn backlog(&self) -> usize {
        self.changed.len() + self.unsent.len() * PACKED_AT_ONCE
    }

    /// The next [`Packed`] pairs.
    pub(crate) fn pack(&mut self, head: &impl Source, max_bytes: usize) -> io::Result<Bytes> {
        let (mut packed, mut count) = (Packed::default(), 0);
        let mut has_room_after = |key: &[u8], value: &[u8]| {
            packed.push(&[key], &[value]);
            count += 1;
            count < PACKED_AT_ONCE && packed.0.len() < max_bytes
        };
        'full: {
            while let Some(mut rest) = self.unsent.pop() {
                for pair in head.scan(&rest) {
                    let (key, value) = pair?;
                    if !has_room_after(&key, &value) {
                        rest.min = [&key[..], &[0]].concat();
                        self.unsent.push(rest);
                        break 'full;
                    }
                }
            }
            while let Some(key) = self.changed.pop_first() {
                self.changed_bytes -= key.len();
                if head.get(&key)?.is_some_and(|value| !has_room_after(&key, &value)) {
                    break 'full;
                }
            }
        }
        Ok(packed.0.into())
    }
}

pub(crate) fn unpack_luggage(draft: &mut Draft<'_>, collection: OwnerId, packed: &[u8]) {
    unpack(packed).for_each(|(key, value)| keep(draft, collection, key, value));
}

/// The offsets that a range stands at as it is handed over. The donor keeps them, since it may get the range back.
pub(crate) fn offsets_of(draft: &Draft<'_>, collection: OwnerId, range: &KeyRange) -> io::Result<Progress> {
    Ok(Progress::load(&draft.head(), collection)?.cut(&RangeSet::from_iter([range.clone()])))
}

/// Gives a range the donor's offsets.
pub(crate) fn adopt(draft: &mut Draft<'_>, collection: OwnerId, range: &KeyRange, offsets: Progress) -> io::Result<()> {
    if !is_derived(draft, collection) {
        return Ok(());
    }
    let mut progress = Progress::load(&draft.head(), collection)?;
    progress.cut(&RangeSet::from_iter([range.clone()]));
    progress.join(offsets);
    progress.changes(draft, collection)?.iter().for_each(|(key, value)| keep(draft, collection, key, value));
    Ok(())
}

/// For a range whose documents are being deleted.
pub(crate) fn discard(draft: &mut Draft<'_>, collection: OwnerId, range: &KeyRange) -> io::Result<()> {
    let holding = draft.holding(collection);
    let ownership = holding.as_ref().and_then(|holding| holding.ownership().ok());
    // A recipient may have declined the range because it owns a part of it.
    if !ownership.is_some_and(|it| it.is_derived && it.foreign.is_some()) {
        return Ok(());
    }
    for keys in layout::lineage(collection, range) {
        draft.log_migration(collection, Operation::Erase(keys), IndexChanges::default());
    }
    adopt(draft, collection, range, Progress::default())
}

fn is_derived(draft: &Draft<'_>, collection: OwnerId) -> bool {
    draft.holding(collection).is_some_and(|holding| holding.ownership().is_ok_and(|it| it.is_derived))
}

fn keep(draft: &mut Draft<'_>, collection: OwnerId, key: &[u8], value: &[u8]) {
    draft.log_migration(collection, Operation::Keep { key: Raw(key), value: Raw(value) }, IndexChanges::default());
}
