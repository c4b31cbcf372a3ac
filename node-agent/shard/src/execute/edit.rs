//! Inserts, replaces and deletes one document. Each checks all that can fail before it logs anything.

use ballast_control::OwnerId;
use ballast_query::{Code, Error, document};
use bson::RawDocument;
use bytes::Bytes;

use super::keys::{Keys, key_document};
use crate::commit::{Claim, Departure, Part};
use crate::draft::Draft;
use crate::entry::{Operation, Raw, Receipt};
use crate::holding::Ownership;
use crate::index::{self, IndexChanges};
use crate::merge::Increments;
use crate::migrate::Copies;
use crate::protocol::{Failure, Outcome, Retry, Txn};
use crate::store::Source;
use crate::walk::Effort;

/// What one statement works with during one turn.
pub(super) struct Scope<'a, 'b> {
    pub(super) draft: &'a mut Draft<'b>,
    pub(super) effort: &'a mut Effort,
    pub(super) collection: OwnerId,
    pub(super) ownership: &'a Ownership,
    pub(super) validates: bool,
    /// Set while a retryable statement has yet to log its receipt.
    pub(super) owed: Option<(Retry, u32)>,
    /// The document that the statement returns.
    pub(super) image: Option<Bytes>,
    /// `collection` is the id of a collection's conflicts.
    pub(super) is_of_conflicts: bool,
    /// Set on a copy, for an update.
    pub(super) increments: Increments,
}

/// Logs an insert that was checked when it was prepared.
pub(crate) fn insert_prepared(
    draft: &mut Draft<'_>,
    collection: OwnerId,
    ownership: &Ownership,
    new: &RawDocument,
    owed: Option<(Retry, u32)>,
) -> Result<(), Failure> {
    let (keys, mut effort) = (Keys::of(ownership, new)?, Effort(0));
    let indexes = index::changes_unchecked(&draft.head(), collection, ownership, keys.pair(), None, Some(new))?;
    let mut scope = Scope { owed, ..Scope::new(draft, &mut effort, collection, ownership) };
    scope.log_insert(&keys, new, indexes, &Outcome::ONE_CHANGE);
    Ok(())
}

impl<'a, 'b> Scope<'a, 'b> {
    pub(super) fn new(
        draft: &'a mut Draft<'b>,
        effort: &'a mut Effort,
        collection: OwnerId,
        ownership: &'a Ownership,
    ) -> Self {
        Self {
            draft,
            effort,
            collection,
            ownership,
            validates: true,
            owed: None,
            image: None,
            is_of_conflicts: false,
            increments: Increments::default(),
        }
    }

    pub(super) fn insert(&mut self, new: &RawDocument, outcome: &Outcome) -> Result<(), Failure> {
        let keys = Keys::of(self.ownership, new)?;
        let indexes = self.check_insert(&keys, new)?;
        self.log_version(&keys, Some(new), true, outcome)?;
        self.log_insert(&keys, new, indexes, outcome);
        Ok(())
    }

    pub(super) fn prepare(&mut self, part: &mut Part, number: u32, bytes: &Bytes) -> Result<(), Failure> {
        let new = document(bytes)?;
        let keys = Keys::of(self.ownership, new)?;
        let indexes = self.check_insert(&keys, new)?;
        // The new key has come to the shard that the document is leaving, so the next try needs no commit.
        if self.draft.commits().can_answer_for(part.txn) {
            return Err(Failure::Blocked);
        }
        self.effort.spend(bytes.len() + indexes.weight());
        part.inserts.push((number, bytes.clone()));
        let now = self.draft.now;
        self.draft.commits().prepare(part, keys.claims(self.collection, new), now);
        Ok(())
    }

    fn check_insert(&mut self, keys: &Keys<'_>, new: &RawDocument) -> Result<IndexChanges, Failure> {
        keys.check_owned()?;
        self.validate(None, new)?;
        self.check_claims(keys, Some(new))?;
        let (collection, ownership) = (self.collection, self.ownership);
        let rival = self.draft.head().get(&keys.of_id(collection))?;
        if let Some(rival) = rival
            && (self.is_on_copy() || !(Copies { draft: self.draft, collection, ownership }).evict(keys, rival)?)
        {
            return Err(index::duplicate_id(self.ownership, new).into());
        }
        self.index_changes(keys, None, Some(new))
    }

    fn log_insert(&mut self, keys: &Keys<'_>, new: &RawDocument, indexes: IndexChanges, outcome: &Outcome) {
        self.effort.spend(new.as_bytes().len() + indexes.weight());
        self.log(Operation::Insert { key: keys.logged(), document: Raw(new.as_bytes()) }, indexes, outcome);
    }

    /// Puts a validated document in the place of its old version. A replacement has no description.
    pub(super) fn replace(
        &mut self,
        keys: &Keys<'_>,
        (old, new): (&RawDocument, &RawDocument),
        description: Option<&RawDocument>,
        may_change_indexes: bool,
    ) -> Result<(), Failure> {
        self.check_claims(keys, Some(new))?;
        let indexes = match may_change_indexes {
            true => self.index_changes(keys, Some(old), Some(new))?,
            false => IndexChanges::of_resize(old, new),
        };
        self.effort.spend(new.as_bytes().len() + indexes.weight());
        self.log_version(keys, Some(new), false, &Outcome::ONE_CHANGE)?;
        let (document, description) = (Raw(new.as_bytes()), description.map(|description| Raw(description.as_bytes())));
        self.log(Operation::Update { key: keys.logged(), document, description }, indexes, &Outcome::ONE_CHANGE);
        Ok(())
    }

    /// Moves a validated document within this shard.
    pub(super) fn relocate(
        &mut self,
        (old_keys, old): (&Keys<'_>, &RawDocument),
        (keys, new): (&Keys<'_>, &RawDocument),
    ) -> Result<(), Failure> {
        self.check_claims(keys, Some(new))?;
        // Every unique index begins with the shard key, so the new version cannot collide with the old.
        let arrival = self.index_changes(keys, None, Some(new))?;
        self.remove(old_keys, old, &Outcome::ONE_CHANGE)?;
        self.log_insert(keys, new, arrival, &Outcome::ONE_CHANGE);
        self.note_departure(old);
        Ok(())
    }

    pub(super) fn delete(&mut self, old: &RawDocument) -> Result<(), Failure> {
        let keys = Keys::of(self.ownership, old)?;
        self.check_claims(&keys, None)?;
        self.remove(&keys, old, &Outcome::ONE_CHANGE)
    }

    fn remove(&mut self, keys: &Keys<'_>, old: &RawDocument, outcome: &Outcome) -> Result<(), Failure> {
        let (indexes, key_document) =
            (self.index_changes(keys, Some(old), None)?, key_document(&self.ownership.shard_key, old));
        self.effort.spend(indexes.weight());
        self.log_version(keys, None, false, outcome)?;
        self.log(
            Operation::Delete { key: keys.logged(), key_document: Raw(key_document.as_bytes()) },
            indexes,
            outcome,
        );
        Ok(())
    }

    /// Opens the commit that takes a validated document to another shard. `outcome` is the statement's if it gets there.
    pub(super) fn leave(&mut self, old: Option<&Bytes>, new: Bytes, outcome: Outcome) -> Result<Outcome, Failure> {
        let keys = old.map(|old| Keys::of(self.ownership, document(old)?)).transpose()?;
        keys.as_ref().map(|keys| self.check_claims(keys, None)).transpose()?;
        let id = keys.map(|keys| keys.id_claim(self.collection));
        let claims = id.into_iter().chain(self.owed.map(|(retry, _)| Claim::session(retry)));
        let departure = Departure { collection: self.collection, old: old.cloned(), outcome, image: self.image.take() };
        let now = self.draft.now;
        Ok(Outcome::Leaving { txn: self.draft.commits().open(Some(departure), claims, now)?, document: new })
    }

    pub(super) fn depart(&mut self, txn: Txn) -> Result<Outcome, Failure> {
        let departure = self.draft.commits().take_departure(txn);
        let Departure { old, outcome, image, .. } =
            departure.ok_or_else(|| Error::new(Code::INTERNAL_ERROR, "no document was about to leave"))?;
        if let Some(old) = &old {
            let old = document(old)?;
            let keys = Keys::of(self.ownership, old)?;
            keys.check_owned()?;
            self.remove(&keys, old, &outcome)?;
            self.note_departure(old);
        }
        self.image = image;
        Ok(outcome)
    }

    fn note_departure(&mut self, old: &RawDocument) {
        let now = self.draft.now;
        self.draft.commits().departures.note(self.collection, old.as_bytes(), now);
    }

    pub(super) fn validate(&self, old: Option<&RawDocument>, new: &RawDocument) -> Result<(), Error> {
        if self.validates { self.ownership.validate(old, new) } else { Ok(()) }
    }

    /// Whether a commit across shards holds the `_id`, or a unique key of `new`.
    fn check_claims(&mut self, keys: &Keys<'_>, new: Option<&RawDocument>) -> Result<(), Failure> {
        let commits = self.draft.commits();
        if !commits.holds_any() {
            return Ok(());
        }
        let claims = new.map_or_else(|| vec![keys.id_claim(self.collection)], |new| keys.claims(self.collection, new));
        if claims.into_iter().any(|claim| commits.holder(claim).is_some()) { Err(Failure::Blocked) } else { Ok(()) }
    }

    fn index_changes(
        &self,
        keys: &Keys<'_>,
        old: Option<&RawDocument>,
        new: Option<&RawDocument>,
    ) -> Result<IndexChanges, Failure> {
        index::changes(&self.draft.head(), self.collection, self.ownership, keys.pair(), old, new)
    }

    /// `outcome` goes into the entry if the statement is retryable, which only those that change one document are.
    pub(super) fn log(&mut self, operation: Operation<'_>, indexes: IndexChanges, outcome: &Outcome) {
        let receipt = self.owed.take().map(|(retry, statement)| Receipt { retry, statement, outcome: outcome.clone() });
        self.draft.log(self.collection, operation, indexes, receipt);
    }
}
