//! Retryable updates and deletes, whose retry may reach another copy.
//!
//! Each travels with its outcome, so a copy that has merged it answers the retry from its receipts. One that has not
//! runs it again. The copy that ran it first then meets both tries, and takes its own increments back.
//!
//! A statement that changed nothing travels too, or its retry could undo a later one of the same batch.

use std::io;

use ballast_control::OwnerId;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::ledger::{keep, tick};
use super::shelf::{Address, Pointer, Shelf, Target};
use super::tally::Increments;
use super::version::{Origin, Stamp};
use crate::draft::Draft;
use crate::entry::{Operation, Receipt, decode, encode};
use crate::holding::Ownership;
use crate::index::IndexChanges;
use crate::protocol::{Failure, Retry};
use crate::store::Source;
use crate::{layout, receipts};

/// One copy's run of a statement.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Try {
    pub(super) receipt: Receipt,
    pub(super) stamp: Stamp,
    /// Its locator is empty if no document changed.
    pub(super) address: Address,
    /// What `findAndModify` returned.
    pub(super) image: Option<Bytes>,
    /// Only on its own copy, and until they are taken back.
    pub(super) increments: Increments,
    /// Its place in the sequence of the copy that stores it.
    pub(super) at: u64,
}

/// Names a statement of a retryable write.
pub(crate) fn fingerprint(retry: Retry, statement: u32) -> u128 {
    xxh3_128(&encode(&(retry, statement)))
}

impl Try {
    pub(super) fn load(source: &impl Source, key: &[u8]) -> io::Result<Option<Self>> {
        source.get(key)?.map(|stored| decode(&stored)).transpose()
    }

    /// Logs the run of a statement that has changed nothing.
    pub(crate) fn log_unchanged(
        draft: &mut Draft<'_>,
        (space, is_conflict): (OwnerId, bool),
        receipt: Receipt,
        image: Option<Bytes>,
    ) -> io::Result<()> {
        let stamp = Stamp { time: tick(draft), origin: draft.ledger().origin() };
        let address = Address { space, is_conflict, locator: Bytes::new() };
        Self { receipt, stamp, address, image, increments: Increments::default(), at: 0 }.file(draft, None).map(drop)
    }

    /// Takes the place of its session's earlier try, which nobody will retry. Tells whether it was news.
    pub(super) fn file(&self, draft: &mut Draft<'_>, via: Option<Origin>) -> io::Result<bool> {
        let key = self.key_on(self.stamp.origin, !self.increments.is_empty());
        match Self::load(&draft.head(), &key)? {
            Some(known) if known.stamp >= self.stamp => return Ok(false),
            Some(known) => draft.forget(&layout::sequence(known.at)),
            None => {}
        }
        let at = tick(draft);
        keep(draft, &key, &Self { at, ..self.clone() });
        keep(draft, &layout::sequence(at), &Pointer { via, target: Target::Try(key.into()) });
        Ok(true)
    }

    /// `ownership` is that of its document, if this copy has a place for it.
    pub(super) fn merge(
        &self,
        draft: &mut Draft<'_>,
        ownership: Option<&Ownership>,
        via: Option<Origin>,
    ) -> Result<(), Failure> {
        let origin = draft.ledger().origin();
        if self.stamp.origin == origin {
            return Ok(());
        }
        let own_key = self.key_on(origin, true);
        if let Some(ownership) = ownership.filter(|_| !self.address.locator.is_empty())
            && let Some(mut own) = Self::load(&draft.head(), &own_key)?
            && own.stamp < self.stamp
            && !own.increments.is_empty()
        {
            Shelf { draft, ownership }.reverse(&own.address, &std::mem::take(&mut own.increments))?;
            keep(draft, &own_key, &own);
        }
        if self.file(draft, via)? {
            self.log_receipt(draft)?;
        }
        Ok(())
    }

    fn log_receipt(&self, draft: &mut Draft<'_>) -> io::Result<()> {
        let receipt = Some(self.receipt.clone());
        draft.log(self.address.collection(), Operation::Nothing, IndexChanges::default(), receipt);
        match &self.image {
            Some(image) => receipts::keep_image_unless_outdated(draft, self.receipt.retry, image),
            None => Ok(()),
        }
    }

    /// One with increments has a key for each transaction, since it must wait to meet any second run.
    fn key_on(&self, origin: Origin, has_increments: bool) -> Vec<u8> {
        let Receipt { retry, statement, .. } = &self.receipt;
        let mut key = [layout::TRIES, &retry.session, &statement.to_be_bytes(), &origin.0.to_be_bytes()].concat();
        if has_increments {
            key.extend(retry.transaction.to_be_bytes());
        }
        key
    }
}
