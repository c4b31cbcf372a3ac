//! What the change of one document does to a collection's indexes. The leader works it out, and logs it.

use std::cmp::Ordering;
use std::ops::ControlFlow;
use std::{io, iter};

use ballast_control::OwnerId;
use ballast_query::index::{IndexSpec, Keys, Marks};
use ballast_query::{Code, Error};
use bson::RawDocument;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::entry::{decode, encode};
use crate::holding::{Index, Ownership, Stage};
use crate::layout::{self, COLLECTION_PREFIX_BYTES, DOCUMENTS, ID_INDEX, Note};
use crate::migrate::Weight;
use crate::protocol::Failure;
use crate::store::{Batch, Packed, Source, Totals, unpack};
use ballast_control::key::KeyRange;

/// The most that one document's entries take in all indexes together. An update logs both the old and the new.
pub(super) const MAX_ENTRY_BYTES: usize = 32 << 20;
const ENTRY_OVERHEAD_BYTES: usize = 12;
/// What an entry costs a write, in the measure of a document's bytes.
const ENTRY_EFFORT: usize = 512;

/// An entry of a secondary index. Its key in the store is `key` and `locator`; its value is the length of `locator`,
/// and `previous`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct IndexEntry<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) locator: &'a [u8],
    /// The document's next lower key, if it has one. So a scan knows a repeat without reading the document.
    pub(crate) previous: &'a [u8],
}

impl<'a> IndexEntry<'a> {
    pub(super) fn all(keys: &'a Keys, locator: &'a [u8]) -> impl Iterator<Item = Self> {
        keys.iter().zip(iter::once(&[][..]).chain(keys.iter())).map(move |(key, previous)| Self {
            key,
            locator,
            previous,
        })
    }

    /// Reads a pair of the store, without the index's prefix.
    #[inline]
    pub(crate) fn read(key: &'a [u8], value: &'a [u8]) -> io::Result<Self> {
        let parts = value.split_first_chunk().and_then(|(length, previous)| {
            let (key, locator) = key.split_at(key.len().checked_sub(u16::from_le_bytes(*length).into())?);
            Some(Self { key, locator, previous })
        });
        parts.ok_or_else(|| io::Error::other("an index entry is malformed"))
    }

    pub(super) fn pack(self, prefix: &[u8], out: &mut Packed) {
        out.push(&[prefix, self.key, self.locator], &[&(self.locator.len() as u16).to_le_bytes(), self.previous]);
    }

    pub(super) fn size(self) -> i64 {
        (self.key.len() + self.locator.len()) as i64
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct IndexChanges {
    pub(crate) documents: Totals,
    pub(super) locator_bytes: i64,
    /// How much each index grows.
    pub(super) sizes: Vec<(u32, i64)>,
    /// [`Packed`] keys without the collection's prefix, and their values. An empty value deletes.
    pub(super) pairs: Bytes,
    /// An index that is being built, and its next entries, [`Packed`] and ascending.
    pub(super) load: Option<(u32, Bytes)>,
}

impl IndexChanges {
    /// For an update that changes no indexed value.
    pub(crate) fn of_resize(old: &RawDocument, new: &RawDocument) -> Self {
        let bytes = new.as_bytes().len() as i64 - old.as_bytes().len() as i64;
        Self { documents: Totals { count: 0, bytes }, ..Self::default() }
    }

    /// For documents that change hands.
    pub(crate) fn of_weight(Weight { documents, locator_bytes }: Weight) -> Self {
        Self { documents, locator_bytes, ..Self::default() }
    }

    /// For a document that is not owned.
    pub(crate) fn weightless(self) -> Self {
        Self { documents: Totals::default(), locator_bytes: 0, ..self }
    }

    /// For the erasure of all entries.
    pub(crate) fn of_emptying(source: &impl Source, collection: OwnerId, ownership: &Ownership) -> io::Result<Self> {
        let shrink = |index: &Index| Ok((index.id, -source.totals(collection, index.id)?.unwrap_or_default().bytes));
        Ok(Self { sizes: ownership.indexes.iter().map(shrink).collect::<io::Result<_>>()?, ..Self::default() })
    }

    /// Names the keys to set or delete.
    pub(crate) fn sets(&self, collection: OwnerId, mut set: impl FnMut(Vec<u8>, Option<&[u8]>)) {
        let prefix = &layout::prefix(collection, DOCUMENTS)[..COLLECTION_PREFIX_BYTES];
        unpack(&self.pairs)
            .for_each(|(key, value)| set([prefix, key].concat(), Some(value).filter(|it| !it.is_empty())));
    }

    /// Makes the changes that no later write has to see before they are committed.
    pub(crate) fn apply(&self, collection: OwnerId, batch: &mut Batch<'_>) {
        batch.add(collection, DOCUMENTS, self.documents);
        for &(index, bytes) in [(ID_INDEX, self.locator_bytes)].iter().chain(&self.sizes) {
            batch.add(collection, index, Totals { count: 0, bytes });
        }
        if let Some((index, packed)) = &self.load {
            batch.load(&layout::prefix(collection, *index), packed);
        }
    }

    /// The work that they cause, in bytes handled.
    pub(crate) fn weight(&self) -> usize {
        self.pairs.len() + unpack(&self.pairs).count() * ENTRY_EFFORT
    }
}

/// For an insert, an update or a delete. Fails if an index cannot take the new document.
pub(crate) fn changes(
    head: &impl Source,
    collection: OwnerId,
    ownership: &Ownership,
    key: (&[u8], &[u8]),
    old: Option<&RawDocument>,
    new: Option<&RawDocument>,
) -> Result<IndexChanges, Failure> {
    Change { head, collection, ownership, old, new, checks_uniqueness: true }.work_out(key)
}

/// For a change that was checked earlier, and whose [`unique_keys`] nothing has taken since.
pub(crate) fn changes_unchecked(
    head: &impl Source,
    collection: OwnerId,
    ownership: &Ownership,
    key: (&[u8], &[u8]),
    old: Option<&RawDocument>,
    new: Option<&RawDocument>,
) -> Result<IndexChanges, Failure> {
    Change { head, collection, ownership, old, new, checks_uniqueness: false }.work_out(key)
}

/// What a document takes in the unique indexes other than `_id_`.
pub(crate) fn unique_keys(ownership: &Ownership, document: &RawDocument) -> Vec<Vec<u8>> {
    let (mut all, mut keys) = (Vec::new(), Keys::default());
    for index in ownership.indexes.iter().filter(|index| index.spec.refuses_duplicates()) {
        if index.spec.keys(document, &mut keys).is_ok() {
            all.extend(keys.iter().map(|key| [&index.id.to_be_bytes(), key].concat()));
        }
    }
    all
}

pub(crate) fn duplicate_id(ownership: &Ownership, document: &RawDocument) -> Error {
    IndexSpec::id().duplicate(&ownership.namespace, document, None)
}

pub(super) fn marks(source: &impl Source, collection: OwnerId, index: u32) -> io::Result<Marks> {
    let stored = source.get(&layout::note(collection, index, Note::Marks))?;
    Ok(Marks(stored.map(|stored| decode(&stored)).transpose()?.unwrap_or(0)))
}

/// Adds to an index's marks, unless it has them all.
pub(super) fn mark(
    head: &impl Source,
    collection: OwnerId,
    index: u32,
    new: Marks,
    out: &mut Packed,
) -> io::Result<()> {
    let old = marks(head, collection, index)?;
    if old.with(new) != old {
        let key = layout::note(collection, index, Note::Marks);
        out.push(&[&key[COLLECTION_PREFIX_BYTES..]], &[&encode(&old.with(new).0)]);
    }
    Ok(())
}

/// Counts a document's entries against [`MAX_ENTRY_BYTES`].
pub(super) fn charge(spent: &mut usize, keys: &Keys, locator: &[u8]) -> Result<(), Error> {
    *spent += keys.iter().map(|key| 2 * key.len() + locator.len() + ENTRY_OVERHEAD_BYTES).sum::<usize>();
    if *spent > MAX_ENTRY_BYTES {
        let message = format!("the index entries of a document take more than {} MiB", MAX_ENTRY_BYTES >> 20);
        return Err(Error::new(Code::KEY_TOO_LONG, message));
    }
    Ok(())
}

struct Change<'a, S> {
    head: &'a S,
    collection: OwnerId,
    ownership: &'a Ownership,
    old: Option<&'a RawDocument>,
    new: Option<&'a RawDocument>,
    checks_uniqueness: bool,
}

impl<S: Source> Change<'_, S> {
    fn work_out(&self, (place, id): (&[u8], &[u8])) -> Result<IndexChanges, Failure> {
        let size = |document: Option<&RawDocument>| document.map_or(0, |document| document.as_bytes().len() as i64);
        let count = i64::from(self.new.is_some()) - i64::from(self.old.is_some());
        let mut changes = IndexChanges {
            documents: Totals { count, bytes: size(self.new) - size(self.old) },
            locator_bytes: count * (place.len() + id.len()) as i64,
            ..IndexChanges::default()
        };
        if self.ownership.indexes.is_empty() {
            return Ok(changes);
        }
        let (locator, mut pairs, mut spent) = ([place, id].concat(), Packed::default(), 0);
        let (mut old_keys, mut new_keys) = (Keys::default(), Keys::default());
        for index in &self.ownership.indexes {
            if index.is_layout {
                if self.old.is_none() {
                    self.check_free(index, place)?;
                }
                continue;
            }
            // A document that has no valid keys has no entries either. It is about to fail the index's build.
            if self.old.is_none_or(|old| index.spec.keys(old, &mut old_keys).is_err()) {
                old_keys.clear();
            }
            self.new.map_or(Ok(()), |new| index.spec.keys(new, &mut new_keys))?;
            charge(&mut spent, &new_keys, &locator)?;
            if old_keys.marks.with(new_keys.marks) != old_keys.marks {
                mark(self.head, self.collection, index.id, new_keys.marks, &mut pairs)?;
            }
            let growth = self.replace(index, [&old_keys, &new_keys], &locator, &mut pairs)?;
            if growth != 0 && index.stage != Stage::Filling {
                changes.sizes.push((index.id, growth));
            }
        }
        changes.pairs = pairs.0.into();
        Ok(changes)
    }

    /// Notes the entries that differ, and tells how much the index grows.
    fn replace(&self, index: &Index, keys: [&Keys; 2], locator: &[u8], out: &mut Packed) -> Result<i64, Failure> {
        let [mut old, mut new] = keys.map(|keys| IndexEntry::all(keys, locator).peekable());
        let (prefix, mut growth) = (index.id.to_be_bytes(), 0);
        loop {
            let order = match (old.peek(), new.peek()) {
                (Some(old), Some(new)) => old.key.cmp(new.key),
                (Some(_), None) => Ordering::Less,
                (None, _) => Ordering::Greater,
            };
            match (old.next_if(|_| order.is_le()), new.next_if(|_| order.is_ge())) {
                (None, None) => return Ok(growth),
                (Some(gone), None) => {
                    out.push(&[&prefix, gone.key, locator], &[]);
                    growth -= gone.size();
                }
                (None, Some(added)) => {
                    self.check_free(index, added.key)?;
                    added.pack(&prefix, out);
                    growth += added.size();
                }
                (Some(before), Some(after)) if before != after => after.pack(&prefix, out),
                (Some(_), Some(_)) => {}
            }
        }
    }

    fn check_free(&self, index: &Index, key: &[u8]) -> Result<(), Failure> {
        let checks = self.checks_uniqueness && index.spec.refuses_duplicates() && index.stage != Stage::Filling;
        let Some(new) = self.new.filter(|_| checks) else { return Ok(()) };
        let prefix = layout::prefix(self.collection, if index.is_layout { DOCUMENTS } else { index.id });
        let same_key = KeyRange::prefixed(&[&prefix, key].concat());
        if self.head.visit(&same_key, false, |_, _| ControlFlow::Break(()))?.is_break() {
            let key = (!index.is_layout).then_some(key);
            return Err(index.spec.duplicate(&self.ownership.namespace, new, key).into());
        }
        Ok(())
    }
}
