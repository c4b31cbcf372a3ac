//! Stores records: a document in its usual place, its version beside it, and a pointer at the end of the sequence.

use std::io;

use ballast_control::OwnerId;
use ballast_query::{document, index as query_index};
use bson::RawDocument;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::conflicts::{self, conflicts_of, ownership_of_conflicts};
use super::ledger::{keep, observe, tick};
use super::tally::Increments;
use super::tries::{self, fingerprint};
use super::version::{Birth, Origin, Record, Stamp, Version};
use crate::draft::Draft;
use crate::entry::{Operation, Raw, Receipt, decode};
use crate::execute::{Keys, key_document};
use crate::holding::Ownership;
use crate::index::{self, IndexChanges};
use crate::layout;
use crate::protocol::{Failure, Outcome, Retry};
use crate::store::Source;

/// Where a record lies.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Address {
    /// The id that its keys begin with.
    pub(crate) space: OwnerId,
    pub(crate) is_conflict: bool,
    pub(crate) locator: Bytes,
}

/// An entry of the sequence.
#[derive(Serialize, Deserialize)]
pub(super) struct Pointer {
    /// The copy that it came from unchanged, which need not be sent it.
    pub(super) via: Option<Origin>,
    pub(super) target: Target,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Target {
    Document(Address),
    Tombstone(Address),
    /// By its key.
    Try(Bytes),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    /// Its place in the sequence.
    pub(super) at: u64,
    version: Version,
    /// The winner as it was written, if the document has had increments added.
    written: Option<Bytes>,
}

/// A record as this copy has it.
pub(super) struct Held {
    pub(super) at: u64,
    pub(super) record: Record,
    pub(super) shown: Option<Bytes>,
}

impl Address {
    pub(crate) fn collection(&self) -> OwnerId {
        if self.is_conflict { conflicts_of(self.space) } else { self.space }
    }

    pub(super) fn version_key(&self) -> Vec<u8> {
        [&layout::prefix(self.space, layout::VERSIONS)[..], &self.locator].concat()
    }

    pub(super) fn stored(&self, source: &impl Source) -> io::Result<Option<Stored>> {
        source.get(&self.version_key())?.map(|stored| decode(&stored)).transpose()
    }

    pub(super) fn load(&self, source: &impl Source) -> io::Result<Option<Held>> {
        let Some(Stored { at, version, written }) = self.stored(source)? else { return Ok(None) };
        let shown = source.get(&layout::document(self.space, &self.locator, &[]))?;
        Ok(Some(Held { at, record: Record { version, document: written.or_else(|| shown.clone()) }, shown }))
    }

    /// Whether a retryable insert has put the document here, through whichever copy.
    pub(crate) fn was_inserted_by(&self, source: &impl Source, (retry, number): (Retry, u32)) -> io::Result<bool> {
        Ok(self.stored(source)?.is_some_and(|it| it.version.birth.statement == Some(fingerprint(retry, number))))
    }

    /// Clears a tombstone's totals, and tells whether it had any. The other copies then drop theirs too.
    pub(super) fn clear_tallies(&self, draft: &mut Draft<'_>, mut stored: Stored) -> bool {
        if std::mem::take(&mut stored.version.past.tallies).is_empty() {
            return false;
        }
        let earlier = std::mem::replace(&mut stored.at, tick(draft));
        self.clone().file(draft, Some(earlier), &stored, false, None);
        true
    }

    /// Moves the record to the end of the sequence.
    fn file(self, draft: &mut Draft<'_>, earlier: Option<u64>, stored: &Stored, exists: bool, via: Option<Origin>) {
        keep(draft, &self.version_key(), stored);
        earlier.into_iter().for_each(|at| draft.forget(&layout::sequence(at)));
        let target = if exists { Target::Document(self) } else { Target::Tombstone(self) };
        keep(draft, &layout::sequence(stored.at), &Pointer { via, target });
    }
}

/// A client's change of one document, which is about to be logged.
pub(crate) struct Authoring<'a> {
    pub(crate) address: Address,
    pub(crate) is_insert: bool,
    /// `None` deletes.
    pub(crate) new: Option<&'a RawDocument>,
    pub(crate) increments: &'a Increments,
    /// Set if it is retryable.
    pub(crate) receipt: Option<Receipt>,
    pub(crate) image: Option<Bytes>,
}

impl Authoring<'_> {
    /// Logs its version.
    pub(crate) fn log(self, draft: &mut Draft<'_>) -> io::Result<()> {
        let earlier = self.address.stored(&draft.head())?;
        let (earlier, version) = earlier.map(|stored| (stored.at, stored.version)).unzip();
        let stamp = Stamp { time: tick(draft), origin: draft.ledger().origin() };
        let new = self.new.map(RawDocument::as_bytes);
        let mut version = version.unwrap_or_default().followed_by(stamp, self.increments, new);
        let mut receipt = self.receipt;
        if self.is_insert {
            // The version is all the receipt that a plain insert needs.
            let plain = receipt.take_if(|receipt| !matches!(receipt.outcome, Outcome::Upserted(_)));
            version.birth = Birth { time: stamp.time, statement: plain.map(|it| fingerprint(it.retry, it.statement)) };
            version.rank.edit = stamp;
        }
        let stored = Stored { at: stamp.time, version, written: None };
        self.address.clone().file(draft, earlier, &stored, new.is_some(), None);
        if let Some(receipt) = receipt {
            let increments = self.increments.clone();
            let tried = tries::Try { receipt, stamp, address: self.address, image: self.image, increments, at: 0 };
            tried.file(draft, None)?;
        }
        Ok(())
    }
}

/// The documents of a collection, or its conflicts, in a batch that merges.
pub(super) struct Shelf<'a, 'b> {
    pub(super) draft: &'a mut Draft<'b>,
    pub(super) ownership: &'a Ownership,
}

impl Shelf<'_, '_> {
    pub(super) fn merge(&mut self, address: &Address, incoming: &Record, via: Option<Origin>) -> Result<(), Failure> {
        let held = address.load(&self.draft.head())?;
        let mut joined = held.as_ref().map_or_else(|| incoming.clone(), |held| held.record.join(incoming));
        if held.as_ref().is_some_and(|held| held.record == joined) {
            return Ok(());
        }
        observe(self.draft, joined.version.latest_time());
        if address.is_conflict {
            conflicts::KEPT.inc_by((held.is_none() && joined.document.is_some()).into());
        } else {
            if let Some(loser) = held.as_ref().and_then(|held| held.record.loser(incoming, &joined)) {
                self.keep_conflict(address, loser, &joined)?;
            }
            if held.as_ref().is_none_or(|held| held.shown.is_none()) && !self.win_id(address, &joined)? {
                self.keep_conflict(address, &joined, &joined)?;
                joined = joined.ousted();
            }
        }
        let via = via.filter(|_| joined == *incoming);
        self.put(address, held.as_ref(), joined, via)
    }

    /// Takes back increments that this copy has made.
    pub(super) fn reverse(&mut self, address: &Address, increments: &Increments) -> Result<(), Failure> {
        let Some(held) = address.load(&self.draft.head())? else { return Ok(()) };
        let (origin, version) = (self.draft.ledger().origin(), &held.record.version);
        let reversed = increments.reversed(origin, &version.past.tallies);
        let Some(new) = held.shown.clone().filter(|_| !reversed.is_empty()).and_then(|old| reversed.added_to(old))
        else {
            return Ok(());
        };
        let version = version.clone().followed_by(Stamp { time: tick(self.draft), origin }, &reversed, Some(&new));
        self.put(address, Some(&held), Record { version, document: Some(new) }, None)
    }

    /// Copies can give one `_id` to documents with different shard keys, but a store holds it once. The later stays.
    fn win_id(&mut self, address: &Address, arriving: &Record) -> Result<bool, Failure> {
        let Some(new) = arriving.document.as_ref().filter(|_| self.ownership.indexes_ids()) else { return Ok(true) };
        let keys = Keys::of(self.ownership, document(new)?)?;
        let Some(place) = self.draft.head().get(&keys.of_id(address.space))? else { return Ok(true) };
        let rival = Address { locator: [&place, keys.pair().1].concat().into(), ..*address };
        let held = rival.load(&self.draft.head())?.ok_or_else(|| io::Error::other("a document has no version"))?;
        if held.record.version.rank > arriving.version.rank {
            return Ok(false);
        }
        self.keep_conflict(&rival, &held.record, &held.record)?;
        self.put(&rival, Some(&held), held.record.ousted(), None).map(|()| true)
    }

    pub(super) fn keep_conflict(&mut self, address: &Address, loser: &Record, winner: &Record) -> Result<(), Failure> {
        let Some(keyed) = loser.document.as_ref().or(winner.document.as_ref()) else { return Ok(()) };
        let record = conflicts::record(self.ownership, &address.locator, loser, document(keyed)?)?;
        let ownership = &ownership_of_conflicts(self.ownership);
        let locator = Keys::of(ownership, document(record.document.as_deref().unwrap_or_default())?)?.locator();
        let address = Address { space: conflicts_of(address.space), is_conflict: true, locator: locator.into() };
        Shelf { draft: self.draft, ownership }.merge(&address, &record, None)
    }

    fn put(&mut self, address: &Address, old: Option<&Held>, new: Record, via: Option<Origin>) -> Result<(), Failure> {
        let (before, shown) = (old.and_then(|old| old.shown.as_deref()), new.shown());
        if before != shown.as_deref() {
            self.show(address.space, before.map(document).transpose()?, shown.as_deref().map(document).transpose()?)?;
        }
        let written = new.document.filter(|written| Some(written) != shown.as_ref());
        let stored = Stored { at: tick(self.draft), version: new.version, written };
        address.clone().file(self.draft, old.map(|old| old.at), &stored, shown.is_some(), via);
        Ok(())
    }

    fn show(&mut self, space: OwnerId, old: Option<&RawDocument>, new: Option<&RawDocument>) -> Result<(), Failure> {
        let Some(either) = new.or(old) else { return Ok(()) };
        let keys = Keys::of(self.ownership, either)?;
        let indexes = match index::changes_unchecked(&self.draft.head(), space, self.ownership, keys.pair(), old, new) {
            Err(Failure::Error(error)) if new.is_some() && error.code != ballast_query::Code::INTERNAL_ERROR => {
                tracing::warn!(namespace = self.ownership.namespace, %error, "an index cannot take a merged document");
                self.show(space, old, None)?;
                let indexes = self.entries_that_fit(space, &keys, either)?;
                let insert = Operation::Insert { key: keys.logged(), document: Raw(either.as_bytes()) };
                self.draft.log(space, insert, indexes, None);
                return Ok(());
            }
            indexes => indexes?,
        };
        let (key, document, gone) =
            (keys.logged(), Raw(either.as_bytes()), key_document(&self.ownership.shard_key, either));
        let operation = match (old, new) {
            (None, _) => Operation::Insert { key, document },
            (_, None) => Operation::Delete { key, key_document: Raw(gone.as_bytes()) },
            _ => Operation::Update { key, document, description: None },
        };
        self.draft.log(space, operation, indexes, None);
        Ok(())
    }

    /// A copy that had yet to hear of an index has acknowledged the document, so it cannot be refused any more.
    fn entries_that_fit(&self, space: OwnerId, keys: &Keys<'_>, new: &RawDocument) -> Result<IndexChanges, Failure> {
        let (head, mut ownership) = (self.draft.head(), self.ownership.clone());
        ownership.indexes.retain(|index| index.spec.keys(new, &mut query_index::Keys::default()).is_ok());
        loop {
            match index::changes_unchecked(&head, space, &ownership, keys.pair(), None, Some(new)) {
                // The entries are too large together.
                Err(_) if ownership.indexes.pop().is_some() => {}
                changes => return changes,
            }
        }
    }
}
