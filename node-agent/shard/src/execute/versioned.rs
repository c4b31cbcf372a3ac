//! What a statement does besides on a copy of a shard with no leader.

use ballast_query::{Code, Error, find};
use bson::oid::ObjectId;
use bson::raw::cstr;
use bson::{RawDocument, RawDocumentBuf};

use super::edit::Scope;
use super::keys::Keys;
use crate::entry::Receipt;
use crate::merge::{Address, Authoring, Increments, Try, fingerprint};
use crate::protocol::{Failure, Modification, Outcome};

impl Scope<'_, '_> {
    #[inline]
    pub(super) fn is_on_copy(&self) -> bool {
        self.draft.ledger().is_copy()
    }

    /// Comes just before the change itself is logged, once nothing else can fail. `None` deletes.
    #[inline]
    pub(super) fn log_version(
        &mut self,
        keys: &Keys<'_>,
        new: Option<&RawDocument>,
        is_insert: bool,
        outcome: &Outcome,
    ) -> Result<(), Failure> {
        if !self.is_on_copy() {
            return Ok(());
        }
        // For the entries of its version.
        self.effort.spend(0);
        let receipt = self.owed.map(|(retry, statement)| Receipt { retry, statement, outcome: outcome.clone() });
        let (address, increments, image) = (self.address(keys), &self.increments, self.image.clone());
        Ok(Authoring { address, is_insert, new, increments, receipt, image }.log(self.draft)?)
    }

    /// Lets the other copies hear how a statement ended that has changed nothing. A repeated insert has its version.
    #[inline]
    pub(super) fn log_unchanged(&mut self, outcome: &Outcome) -> Result<(), Failure> {
        let owed = self.owed.filter(|_| self.is_on_copy() && *outcome != Outcome::ONE_CHANGE);
        let Some((retry, statement)) = owed else { return Ok(()) };
        let receipt = Receipt { retry, statement, outcome: outcome.clone() };
        Ok(Try::log_unchanged(self.draft, (self.collection, self.is_of_conflicts), receipt, self.image.clone())?)
    }

    /// Whether this is the retry of an insert that another copy has taken.
    #[inline]
    pub(super) fn has_inserted(&self, new: &RawDocument) -> Result<bool, Failure> {
        let Some(statement) = self.owed.filter(|_| self.is_on_copy()) else { return Ok(false) };
        let keys = Keys::of(self.ownership, new)?;
        Ok(keys.is_owned() && self.address(&keys).was_inserted_by(&self.draft.head(), statement)?)
    }

    pub(super) fn admit_update(&mut self, update: Option<&Modification>) -> Result<(), Error> {
        if let Some(update) = update.filter(|_| self.is_on_copy()) {
            self.increments = Increments::of(update, &self.ownership.shard_key)?;
        }
        Ok(())
    }

    /// Gives an upserted document the `_id` that a retry on another copy would give it too.
    pub(super) fn named_repeatably(&self, mut new: RawDocumentBuf) -> RawDocumentBuf {
        if let Some((retry, statement)) = self.owed.filter(|_| self.is_on_copy() && find(&new, "_id").is_none()) {
            let hash = fingerprint(retry, statement).to_be_bytes();
            new.append(cstr!("_id"), ObjectId::from_bytes(std::array::from_fn(|at| hash[at])));
        }
        new
    }

    pub(super) fn require_leader(&self, what: &str) -> Result<(), Error> {
        if !self.is_on_copy() {
            return Ok(());
        }
        let reason = "replicas could put the document in different places";
        Err(Error::new(Code::ILLEGAL_OPERATION, format!("{what} is refused under writes: AnyReplica, since {reason}")))
    }

    fn address(&self, keys: &Keys<'_>) -> Address {
        Address { space: self.collection, is_conflict: self.is_of_conflicts, locator: keys.locator().into() }
    }
}
