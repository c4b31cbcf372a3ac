//! What a recipient asks of a donor, and its answers.

use ballast_control::catalog::KeyField;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::records::{Ending, Handover, Passage, Weight};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Ask {
    /// Begins a session, and ends any earlier one.
    Open,
    /// The next documents of the session's view.
    Copy {
        session: u64,
    },
    /// The next changes. The donor forgets them, so a lost answer spoils the session.
    Pull {
        session: u64,
        closing: Option<Closing>,
    },
    /// The recipient has committed all that it has pulled.
    HandOver {
        session: u64,
        version: u64,
        weight: Weight,
    },
    Conclude(Ending),
}

/// The recipient is ready for the hand-over.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Closing {
    /// Of the collection. It has built all indexes of that version.
    pub(super) version: u64,
    /// Writes come faster than it pulls them.
    pub(super) is_urgent: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Opened(Opening),
    Parcel(Parcel),
    HandedOver(Handover),
    /// Something has changed since the last pull.
    NotYet,
    /// The migration has ended, with this reason if it has failed.
    Over(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub(super) session: u64,
    pub(super) version: u64,
    pub(super) shard_key: Vec<KeyField>,
    pub(super) keeps_id_layout: bool,
    /// The indexes that have no entries.
    pub(super) layout_indexes: Vec<u32>,
    /// An estimate.
    pub(super) bytes: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Parcel {
    /// [`crate::store::Packed`] locators, ascending, with their documents. An empty one is gone.
    pub(super) documents: Bytes,
    /// Packed keys and pages of receipts.
    pub(super) receipts: Bytes,
    /// Packed pairs of a derived collection.
    pub(super) luggage: Bytes,
    /// More is waiting to be pulled.
    pub(super) has_more: bool,
    /// The donor lets nothing change.
    pub(super) is_frozen: bool,
}

impl Parcel {
    pub(super) fn len(&self) -> usize {
        self.documents.len() + self.receipts.len() + self.luggage.len()
    }

    pub(super) fn is_last(&self) -> bool {
        self.is_frozen && !self.has_more
    }
}

impl Reply {
    /// The part that travels apart, so that it needs no copy.
    pub(crate) fn bulk(&mut self) -> Option<&mut Bytes> {
        if let Self::Parcel(parcel) = self { Some(&mut parcel.documents) } else { None }
    }
}

pub(crate) type Request = (Passage, Ask);
