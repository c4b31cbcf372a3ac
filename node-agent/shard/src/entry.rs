//! A shard's log format. After a batch's header come a version byte and one entry for each offset, in postcard.

use std::io;

use ballast_control::OwnerId;
use ballast_control::key::KeyRange;
use ballast_log::batch;
use bytes::{BufMut, BytesMut};
use serde::{Deserialize, Serialize, Serializer};

use crate::feed::Notice;
use crate::holding::Holding;
use crate::index::IndexChanges;
use crate::layout;
use crate::migrate::Transit;
use crate::protocol::{Outcome, Retry};
use crate::publication::Publication;
use crate::store::Batch;

const FORMAT_VERSION: u8 = 1;
/// An attribute of a batch that another shard will act on, so that it is synced under either durability.
pub(crate) const MUST_SYNC: i16 = 1 << 14;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry<'a> {
    /// A hybrid logical clock, as a BSON timestamp. It rises with every entry of a shard.
    pub(crate) cluster_time: u64,
    pub(crate) collection: OwnerId,
    /// The entry moves a document between shards, which is no change to a client.
    pub(crate) migration: bool,
    #[serde(borrow)]
    pub(crate) operation: Operation<'a>,
    pub(crate) indexes: IndexChanges,
    pub(crate) receipt: Option<Receipt>,
}

/// Variants are only ever added at the end.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Operation<'a> {
    /// The entry is there for its receipt.
    Nothing,
    Insert {
        key: DocumentKey<'a>,
        document: Raw<'a>,
    },
    /// The whole new document. A replacement has no description.
    Update {
        key: DocumentKey<'a>,
        document: Raw<'a>,
        description: Option<Raw<'a>>,
    },
    /// `key_document` is the key as BSON, since there is no image to take it from.
    Delete {
        key: DocumentKey<'a>,
        key_document: Raw<'a>,
    },
    Hold(Holding),
    /// Removes an expired page of receipts, or what `Keep` has stored, by its key.
    Forget(#[serde(borrow)] Raw<'a>),
    /// Stores what is no document yet or any more: prepared inserts, a decision, or the image for a retry.
    Keep {
        key: Raw<'a>,
        value: Raw<'a>,
    },
    Transit(Box<Transit>),
    /// Ascending [`crate::store::Packed`] documents or entries of the `_id` index, which skip the memtable.
    Load {
        index: u32,
        pairs: Raw<'a>,
    },
    /// Of the store's keys.
    Erase(KeyRange),
    Notice(Notice),
    /// Concerns the outbox for this topic.
    Publication(String, Publication),
}

/// Encoded as [`ballast_control::key`] does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DocumentKey<'a> {
    #[serde(borrow)]
    pub(crate) shard_key: Raw<'a>,
    pub(crate) id: Raw<'a>,
    /// The collection has an index from `_id` to shard key.
    pub(crate) indexed: bool,
}

/// What a repeat of one statement is answered with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub(crate) retry: Retry,
    pub(crate) statement: u32,
    pub(crate) outcome: Outcome,
}

/// Borrowed bytes that are written with one copy, where serde would visit each byte.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(crate) struct Raw<'a>(pub(crate) &'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl Entry<'_> {
    /// Names the keys that the operation sets or deletes. Receipts are stored by [`crate::receipts`].
    pub(crate) fn changes(&self, mut set: impl FnMut(Vec<u8>, Option<&[u8]>)) {
        let document_at = |key: &DocumentKey<'_>| layout::document(self.collection, key.shard_key.0, key.id.0);
        match &self.operation {
            Operation::Nothing | Operation::Load { .. } | Operation::Erase(_) => {}
            Operation::Notice(_) => {}
            Operation::Publication(..) => {}
            Operation::Transit(transit) => set(layout::TRANSIT.to_vec(), Some(&encode(transit))),
            Operation::Insert { key, document } => {
                set(document_at(key), Some(document.0));
                if key.indexed {
                    set(layout::id_entry(self.collection, key.id.0), Some(key.shard_key.0));
                }
            }
            Operation::Update { key, document, .. } => set(document_at(key), Some(document.0)),
            Operation::Delete { key, .. } => {
                set(document_at(key), None);
                if key.indexed {
                    set(layout::id_entry(self.collection, key.id.0), None);
                }
            }
            Operation::Hold(holding) => {
                set(layout::holding(self.collection).to_vec(), Some(&encode(&(self.collection, holding))));
            }
            Operation::Forget(key) => set(key.0.to_vec(), None),
            Operation::Keep { key, value } => set(key.0.to_vec(), Some(value.0)),
        }
        self.indexes.sets(self.collection, set);
    }

    /// Makes all its changes to the store, also those that the overlay does not show.
    pub(crate) fn apply(&self, batch: &mut Batch<'_>) {
        self.changes(|key, value| batch.set(&key, value));
        match &self.operation {
            Operation::Load { index, pairs } => batch.load(&layout::prefix(self.collection, *index), pairs.0),
            Operation::Erase(range) => batch.erase(range.clone()),
            Operation::Hold(_) => batch.note_shift(self.collection, self.indexes.documents),
            _ => {}
        }
        self.indexes.apply(self.collection, batch);
    }

    /// Adds the entry to a batch from [`begin`].
    pub(crate) fn write_to(&self, batch: &mut BytesMut) {
        postcard::to_io(self, batch.writer()).expect("entries serialize");
    }
}

pub(crate) fn begin(capacity: usize) -> BytesMut {
    let mut batch = batch::begin(capacity);
    batch.put_u8(FORMAT_VERSION);
    batch
}

pub(crate) fn entries(batch: &[u8]) -> io::Result<Vec<Entry<'_>>> {
    let Some((&FORMAT_VERSION, mut rest)) = batch[batch::HEADER_BYTES..].split_first() else {
        return Err(io::Error::other(format!("a shard's log has a format other than version {FORMAT_VERSION}")));
    };
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let (entry, after) = postcard::take_from_bytes(rest).map_err(io::Error::other)?;
        entries.push(entry);
        rest = after;
    }
    Ok(entries)
}

/// A value for the store, whose own version and checksums cover it.
pub(crate) fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    postcard::to_stdvec(value).expect("stored values serialize")
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_fixed_and_another_version_is_refused() {
        let key = DocumentKey { shard_key: Raw(b"k"), id: Raw(b"i"), indexed: true };
        let retry = Retry { session: [9; 16], transaction: 2 };
        let entry = Entry {
            cluster_time: 5,
            collection: OwnerId(6),
            migration: false,
            operation: Operation::Update { key, document: Raw(b"doc"), description: Some(Raw(b"u")) },
            indexes: IndexChanges::default(),
            receipt: Some(Receipt { retry, statement: 7, outcome: Outcome::Done { matched: 1, changed: 1 } }),
        };
        let mut batch = begin(0);
        entry.write_to(&mut batch);
        let golden =
            [&b"\x01\x05\x06\x00\x02\x01k\x01i\x01\x03doc\x01\x01u\0\0\0\0\0\0\x01"[..], &[9; 16], &[4, 7, 0, 1, 1]]
                .concat();
        assert_eq!(batch[batch::HEADER_BYTES..], golden);
        assert_eq!(entries(&batch).unwrap(), [entry]);
        batch[batch::HEADER_BYTES] = 2;
        assert!(entries(&batch).is_err());
    }
}
