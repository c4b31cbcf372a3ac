//! Stores and deletes documents of a range that the shard does not own. They count in no totals.
//!
//! Unique indexes begin with the shard key, so only `_id` can collide across ranges. An owned document always wins.
//! The arriving one is *parked* until its rival has gone, as happens when a document changes its shard key.

use std::io;

use ballast_control::OwnerId;
use ballast_control::key::KeyRange;
use ballast_query::document;
use bson::RawDocument;
use bytes::{Buf, Bytes};

use super::records::{Foreign, Weight, refusal};
use crate::draft::Draft;
use crate::entry::{Operation, Raw};
use crate::execute::Keys;
use crate::holding::Ownership;
use crate::index::{self, IndexChanges, Intake};
use crate::layout::{self, DOCUMENTS, ID_INDEX};
use crate::protocol::Failure;
use crate::store::{Packed, Source, unpack};

/// A turn ends once its batch, or its index entries, take this much.
pub(super) const TURN_BYTES: usize = if cfg!(test) { 256 } else { 2 << 20 };
/// A parcel of tiny documents would hold the group's lock for too long. Each turn's runs cost every read a layer.
const LOADED_PER_TURN: usize = if cfg!(test) { 3 } else { 8192 };

pub(crate) struct Copies<'a, 'b> {
    pub(crate) draft: &'a mut Draft<'b>,
    pub(crate) collection: OwnerId,
    pub(crate) ownership: &'a Ownership,
}

impl Copies<'_, '_> {
    /// Makes room for a client's insert, and tells whether it could: the document with its `_id` may be owned.
    pub(crate) fn evict(&mut self, new: &Keys<'_>, id_value: Bytes) -> Result<bool, Failure> {
        let Some((_, foreign)) = self.ownership.foreign else { return Ok(false) };
        let rival = match self.ownership.indexes_ids() {
            true => self.draft.head().get(&layout::document(self.collection, &id_value, new.pair().1))?,
            false => Some(id_value),
        };
        let rival = rival.ok_or_else(|| io::Error::other("an entry of the _id index has no document"))?;
        let keys = Keys::of(self.ownership, document(&rival)?)?;
        match foreign {
            _ if keys.is_owned() => return Ok(false),
            Foreign::Lent => return Err(Failure::Blocked),
            Foreign::Arriving | Foreign::Orphaned => self.change(Some(document(&rival)?), None)?,
        }
        if foreign == Foreign::Arriving {
            self.park(&keys.locator(), &rival);
        }
        Ok(true)
    }

    /// Takes the first documents off a parcel of the clone, and logs them as sorted runs.
    pub(super) fn load(&mut self, parcel: &mut Bytes) -> Result<Weight, Failure> {
        let (collection, ownership) = (self.collection, self.ownership);
        let may_collide = !ownership.ranges.is_empty() && ownership.shard_key.iter().any(|field| field.path != "_id");
        let (mut intake, mut weight, mut taken) = (Intake::new(ownership), Weight::default(), 0);
        let (mut ids, mut free) = (Packed::default(), Vec::new());
        let mut has_parked = false;
        for (locator, new) in unpack(parcel).take(LOADED_PER_TURN) {
            if intake.bytes() >= TURN_BYTES {
                break;
            }
            taken += Packed::size_of(locator, new);
            weight = weight + Weight::of(locator, new);
            if may_collide || ownership.indexes_ids() {
                let keys = Keys::of(ownership, document(new)?)?;
                if may_collide && self.is_taken(&keys)? {
                    self.park(locator, new);
                    has_parked = true;
                    continue;
                }
                let (place, id) = keys.pair();
                ids.push(&[id], &[place]);
                free.extend(may_collide.then_some((locator, place.len(), new)));
            }
            intake.add(locator, document(new)?)?;
        }
        let mut unparked = Packed::default();
        free.iter().filter(|_| has_parked).for_each(|&(locator, _, new)| unparked.push(&[locator], &[new]));
        self.draft.reserve(taken + ids.0.len() + intake.bytes());
        self.log_run(DOCUMENTS, if has_parked { &unparked.0 } else { &parcel[..taken] });
        if ownership.indexes_ids() {
            self.log_run(ID_INDEX, &ids.sorted().0);
        }
        for changes in intake.finish(&self.draft.head(), collection)? {
            self.draft.log_migration(collection, Operation::Nothing, changes);
        }
        // Runs pass the overlay by, but an insert must meet its rival at once.
        for (locator, place_bytes, new) in free {
            self.draft.show(layout::document(collection, locator, &[]), parcel.slice_ref(new));
            if let (place @ [_, ..], id) = locator.split_at(place_bytes) {
                self.draft.show(layout::id_entry(collection, id), parcel.slice_ref(place));
            }
        }
        parcel.advance(taken);
        Ok(weight)
    }

    /// Takes the first changes off a parcel of the catch-up, and tells how much heavier the copy has become.
    pub(super) fn patch(&mut self, parcel: &mut Bytes) -> Result<Weight, Failure> {
        let (mut weight, mut taken) = (Weight::default(), 0);
        for (locator, new) in unpack(parcel) {
            if self.draft.bytes() >= TURN_BYTES {
                break;
            }
            taken += Packed::size_of(locator, new);
            let new = Some(new).filter(|new| !new.is_empty());
            let parked = self.draft.head().get(&layout::parked(locator))?;
            if parked.is_some() {
                self.forget(&layout::parked(locator));
            }
            let stored = self.draft.head().get(&layout::document(self.collection, locator, &[]))?;
            let stored = stored.as_deref().map(document).transpose()?;
            let is_owned =
                stored.map(|stored| Keys::of(self.ownership, stored)).transpose()?.is_some_and(|it| it.is_owned());
            let old = stored.filter(|_| !is_owned);
            let weigh = |bytes: Option<&[u8]>| bytes.map(|bytes| Weight::of(locator, bytes)).unwrap_or_default();
            weight = weight + weigh(new) + -weigh(parked.as_deref().or(old.map(RawDocument::as_bytes)));
            match (old, new.map(document).transpose()?) {
                (None, Some(new)) if self.is_taken(&Keys::of(self.ownership, new)?)? => {
                    self.park(locator, new.as_bytes());
                }
                (old, new) => self.change(old, new)?,
            }
        }
        parcel.advance(taken);
        Ok(weight)
    }

    /// Gives some parked documents their places, and tells whether that was all. The copy must be complete.
    pub(super) fn unpark(&mut self) -> Result<bool, Failure> {
        while let Some((key, parked)) = self.first_parked()? {
            if self.draft.bytes() >= TURN_BYTES {
                return Ok(false);
            }
            let new = document(&parked)?;
            let keys = Keys::of(self.ownership, new)?;
            if self.draft.head().get(&keys.of_id(self.collection))?.is_some() {
                let duplicate = index::duplicate_id(self.ownership, new).message;
                return Err(refusal(format!("both shards have a document with one _id: {duplicate}")));
            }
            if self.is_taken(&keys)? {
                return Err(Failure::Blocked);
            }
            self.forget(&key);
            self.change(None, Some(new))?;
        }
        Ok(true)
    }

    pub(super) fn change(&mut self, old: Option<&RawDocument>, new: Option<&RawDocument>) -> Result<(), Failure> {
        let Some(either) = new.or(old) else { return Ok(()) };
        let (keys, collection) = (Keys::of(self.ownership, either)?, self.collection);
        let indexes = index::changes_unchecked(&self.draft.head(), collection, self.ownership, keys.pair(), old, new)?;
        let (key, document) = (keys.logged(), Raw(either.as_bytes()));
        let operation = match (old, new) {
            (None, _) => Operation::Insert { key, document },
            (_, None) => Operation::Delete { key, key_document: Raw(&[]) },
            _ => Operation::Update { key, document, description: None },
        };
        self.draft.log_migration(collection, operation, indexes.weightless());
        Ok(())
    }

    fn first_parked(&self) -> io::Result<Option<(Bytes, Bytes)>> {
        self.draft.head().scan(&KeyRange::prefixed(layout::PARKED)).next().transpose()
    }

    /// By a stored document, or by a prepared one.
    fn is_taken(&mut self, keys: &Keys<'_>) -> io::Result<bool> {
        let commits = self.draft.commits();
        let is_claimed = commits.holds_any() && commits.holder(keys.id_claim(self.collection)).is_some();
        Ok(is_claimed || self.draft.head().get(&keys.of_id(self.collection))?.is_some())
    }

    fn park(&mut self, locator: &[u8], document: &[u8]) {
        let key = layout::parked(locator);
        let keep = Operation::Keep { key: Raw(&key), value: Raw(document) };
        self.draft.log_migration(self.collection, keep, IndexChanges::default());
    }

    fn forget(&mut self, key: &[u8]) {
        self.draft.log_migration(self.collection, Operation::Forget(Raw(key)), IndexChanges::default());
    }

    fn log_run(&mut self, index: u32, pairs: &[u8]) {
        self.draft.log_migration(
            self.collection,
            Operation::Load { index, pairs: Raw(pairs) },
            IndexChanges::default(),
        );
    }
}
