//! Retryable updates and deletes, whose retry may reach another copy.
//!
//! Each travels with its outcome, so a copy that has merged it answers the retry from its receipts. One that has not
//! runs it again. The copy that ran it first then meets both tries, and takes its own increments back.

use std::io;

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

/// One copy's run of a statement that changed a document.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Try {
    pub(super) receipt: Receipt,
    pub(super) stamp: Stamp,
    pub(super) address: Address,
    /// What `findAndModify` returned.
    pub(super) image: Option<Bytes>,
    /// Only on its own copy, and until they are taken back.
    pub(super) increments: Increments,
}

/// Names a statement of a retryable write.
pub(crate) fn fingerprint(retry: Retry, statement: u32) -> u128 {
    xxh3_128(&encode(&(retry, statement)))
}

impl Try {
    pub(super) fn load(source: &impl Source, key: &[u8]) -> io::Result<Option<Self>> {
        source.get(key)?.map(|stored| decode(&stored)).transpose()
    }

    pub(super) fn file(&self, draft: &mut Draft<'_>, via: Option<Origin>) {
        let (key, at) = (self.key_on(self.stamp.origin), tick(draft));
        keep(draft, &key, self);
        keep(draft, &layout::sequence(at), &Pointer { via, target: Target::Try(key.into()) });
    }

    /// `ownership` is that of its document, if this copy has a place for it.
    pub(super) fn merge(
        &self,
        draft: &mut Draft<'_>,
        ownership: Option<&Ownership>,
        via: Option<Origin>,
    ) -> Result<(), Failure> {
        if draft.head().get(&self.key_on(self.stamp.origin))?.is_some() {
            return Ok(());
        }
        let own_key = self.key_on(draft.ledger().origin());
        let own = Self::load(&draft.head(), &own_key)?;
        self.file(draft, via);
        match (own, ownership) {
            (None, _) => self.log_receipt(draft)?,
            (Some(mut own), Some(ownership)) if own.stamp < self.stamp && !own.increments.is_empty() => {
                Shelf { draft, ownership }.reverse(&own.address, &std::mem::take(&mut own.increments))?;
                keep(draft, &own_key, &own);
            }
            _ => {}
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

    fn key_on(&self, origin: Origin) -> Vec<u8> {
        let Receipt { retry, statement, .. } = &self.receipt;
        let (transaction, statement) = (retry.transaction.to_be_bytes(), statement.to_be_bytes());
        [layout::TRIES, &retry.session, &transaction, &statement, &origin.0.to_be_bytes()].concat()
    }
}
