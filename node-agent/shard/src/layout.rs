//! The keys of a shard's store.
//!
//! | key | value |
//! | --- | --- |
//! | `0` | the store's position in the log |
//! | `1, collection` | what the shard holds of the collection |
//! | `2, session, page` | the outcomes of the session's latest retryable write |
//! | `3, collection, index 0, shard key, _id` | the document |
//! | `3, collection, index 1, _id` | its shard key, unless `_id` alone gives that |
//!
//! Documents lie in shard key order, so a chunk is one range. Higher index numbers are free for secondary indexes.

use ballast_control::OwnerId;

use crate::range::KeyRange;

pub(crate) const POSITION: &[u8] = &[0];
pub(crate) const HOLDINGS: &[u8] = &[1];
pub(crate) const RECEIPTS: &[u8] = &[2];
const DATA: &[u8] = &[3];
const DOCUMENTS: u32 = 0;
const ID_INDEX: u32 = 1;

/// The most that a document's encoded shard key and `_id` take together. The store's own limit is 65,535.
pub(crate) const MAX_KEY_BYTES: usize = 32_000;
/// Where a document's shard key begins in its key.
pub(crate) const DATA_PREFIX_BYTES: usize = 13;

pub(crate) fn holding(collection: OwnerId) -> [u8; 9] {
    let mut key = [HOLDINGS[0]; 9];
    key[1..].copy_from_slice(&collection.0.to_be_bytes());
    key
}

pub(crate) fn receipts(session: &[u8; 16], page: u32) -> Vec<u8> {
    [RECEIPTS, session, &page.to_be_bytes()].concat()
}

pub(crate) fn document(collection: OwnerId, shard_key: &[u8], id: &[u8]) -> Vec<u8> {
    [DATA, &collection.0.to_be_bytes(), &DOCUMENTS.to_be_bytes(), shard_key, id].concat()
}

pub(crate) fn id_entry(collection: OwnerId, id: &[u8]) -> Vec<u8> {
    [DATA, &collection.0.to_be_bytes(), &ID_INDEX.to_be_bytes(), id].concat()
}

/// A collection's documents and index entries.
pub(crate) fn data(collection: OwnerId) -> KeyRange {
    KeyRange::prefixed(&[DATA, &collection.0.to_be_bytes()].concat())
}
