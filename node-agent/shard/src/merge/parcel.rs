//! A stretch of one copy's sequence, on its way to another.

use std::collections::BTreeSet;
use std::io;

use ballast_control::key::KeyRange;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::ledger::Cursor;
use super::shelf::{Address, Pointer, Target};
use super::tally::Increments;
use super::tries::Try;
use super::version::{Origin, Record};
use crate::entry::decode;
use crate::layout;
use crate::store::Source;

/// A parcel ends with the item that takes it past this.
pub(crate) const PARCEL_BYTES: usize = 1 << 20;
/// About what an origin or a total takes in a version.
const VERSION_PART_BYTES: usize = 32;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Item {
    Record(Address, Record),
    Try(Try),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Parcel {
    pub(super) from: Origin,
    /// What came from there is left out.
    pub(super) to: Origin,
    /// It has the sequence past `after`, up to and with `until`.
    pub(super) after: u64,
    pub(super) until: u64,
    /// The sequence went no further.
    pub(super) is_last: bool,
    pub(super) items: Vec<Item>,
}

impl Item {
    pub(super) fn address(&self) -> &Address {
        match self {
            Self::Record(address, _) | Self::Try(Try { address, .. }) => address,
        }
    }

    pub(super) fn weight(&self) -> usize {
        let rest = match self {
            Self::Record(_, Record { version, document }) => {
                let parts = version.past.seen.len() + version.past.tallies.len();
                document.as_ref().map_or(0, Bytes::len) + parts * VERSION_PART_BYTES
            }
            Self::Try(tried) => tried.image.as_ref().map_or(0, Bytes::len),
        };
        size_of::<Self>() + self.address().locator.len() + rest
    }
}

impl Parcel {
    /// An empty one, for all that lies between `after` and the `latest` time of the sequence.
    pub(super) fn new(from: Origin, to: Origin, after: u64, latest: u64) -> Self {
        Self { from, to, after, until: latest, is_last: true, items: Vec::new() }
    }

    /// Looks at up to `max_entries` of the sequence. `source` must be as of the time that the parcel was made for.
    pub(super) fn filled(mut self, source: &impl Source, max_entries: usize) -> io::Result<Self> {
        let (mut bytes, mut reached, mut packed) = (0, self.after, BTreeSet::new());
        for (count, entry) in entries_after(source, self.after).enumerate() {
            if count >= max_entries || bytes >= PARCEL_BYTES {
                return Ok(Self { until: reached, is_last: false, ..self });
            }
            let (at, Pointer { via, target }) = entry?;
            reached = at;
            let (address, tried) = match target {
                _ if via == Some(self.to) => continue,
                Target::Document(address) | Target::Tombstone(address) => (address, None),
                // Its record comes with it, even from further on, since a receipt vouches for the change.
                Target::Try(key) => match Try::load(source, &key)? {
                    Some(tried) => (tried.address.clone(), Some(Try { increments: Increments::default(), ..tried })),
                    None => continue,
                },
            };
            let held = if packed.insert(address.clone()) { address.load(source)? } else { None };
            for item in held.map(|held| Item::Record(address, held.record)).into_iter().chain(tried.map(Item::Try)) {
                bytes += item.weight();
                self.items.push(item);
            }
        }
        Ok(self)
    }

    /// Where its reader stands once it has merged the parcel. `None` if it must not: the parcel would leave a gap, or
    /// is so late that it could bring back a document whose tombstone has been purged.
    pub(super) fn advance(&self, reader: Origin, cursor: Cursor) -> Option<Cursor> {
        let cursor @ Cursor { read, merged, .. } = cursor.within(self.from);
        let next =
            Cursor { read: read.max(self.until), merged: if self.is_last { self.until } else { merged }, ..cursor };
        (self.to == reader && self.after <= read && self.until > merged).then_some(next)
    }
}

pub(super) fn entries_after(source: &impl Source, after: u64) -> impl Iterator<Item = io::Result<(u64, Pointer)>> {
    let range = KeyRange { min: layout::sequence(after + 1), ..KeyRange::prefixed(layout::SEQUENCE) };
    source.scan(&range).map(|pair| {
        let (key, pointer) = pair?;
        let at = key.last_chunk().ok_or_else(|| io::Error::other("a key of the sequence is malformed"))?;
        Ok((u64::from_be_bytes(*at), decode(&pointer)?))
    })
}
