//! The keys of a shard's store.
//!
//! | key | value |
//! | --- | --- |
//! | `1, collection` | what the shard holds of the collection |
//! | `2, session, page` | the outcomes of the session's latest retryable write |
//! | `3, collection, index 0, place, _id` | the document |
//! | `3, collection, index 1, _id` | its place, unless documents lie in the order of `_id` |
//! | `3, collection, index, key, place, _id` | see [`crate::index::IndexEntry`] |
//! | `3, collection, the third last index number, place, _id` | in a derived collection, the record that it follows |
//! | `3, collection, the second last index number, place, _id` | likewise, the records that were skipped |
//! | `3, collection, the last index number, index, note` | see [`Note`] |
//! | `4, collection` | the names that it had within the log |
//! | `5` | the shards that have given or taken chunks |
//! | `8, commit, statement` | inserts that are prepared for a commit across shards |
//! | `9, commit` | its decision, on its coordinator |
//! | `10` | the shard's latest migration |
//! | `11, place, _id` | an arriving document whose `_id` is taken |
//! | `20, topic` | the outbox for a change topic |
//! | `21, topic, 0, number` | one of its items |
//! | `30, time` | on a copy of [`crate::merge`], an entry of its sequence |
//! | `31` | the copy's origin, and whether it is whole |
//! | `32, copy` | its cursor into the sequence of another copy |
//! | `33, session, transaction, statement, origin` | a try of a retryable write |
//! | `3, collection, the ninth last index number, place, _id` | a document's version, or its tombstone |
//!
//! A document's *place* is its shard key, so that a chunk is one range. It is empty if the collection has no shard key,
//! or had documents before it got one. Place and `_id` together are the document's *locator*.

use std::ops::Range;

use ballast_control::OwnerId;

use ballast_control::key::KeyRange;

pub(crate) const HOLDINGS: &[u8] = &[1];
pub(crate) const RECEIPTS: &[u8] = &[2];
const DATA: u8 = 3;
pub(crate) const NAMES: &[u8] = &[4];
pub(crate) const PARTNERS: &[u8] = &[5];
pub(crate) const PREPARED: &[u8] = &[8];
pub(crate) const DECISIONS: &[u8] = &[9];
pub(crate) const TRANSIT: &[u8] = &[10];
pub(crate) const PARKED: &[u8] = &[11];
pub(crate) const OUTBOXES: &[u8] = &[20];
const OUTBOX_ITEMS: &[u8] = &[21];
pub(crate) const SEQUENCE: &[u8] = &[30];
pub(crate) const STANDING: &[u8] = &[31];
const CURSORS: &[u8] = &[32];
pub(crate) const TRIES: &[u8] = &[33];
pub(crate) const VERSIONS: u32 = u32::MAX - 8;
pub(crate) const DOCUMENTS: u32 = 0;
pub(crate) const ID_INDEX: u32 = 1;
pub(crate) const FIRST_INDEX: u32 = 2;
const STAMPS: u32 = u32::MAX - 2;
const SKIPS: u32 = u32::MAX - 1;
const NOTES: u32 = u32::MAX;

/// The most that a document's encoded shard key and `_id` take together.
pub(crate) const MAX_KEY_BYTES: usize = 32_000;
/// Where a collection's keys begin to differ.
pub(crate) const COLLECTION_PREFIX_BYTES: usize = 9;
/// Where an index's keys begin to differ.
pub(crate) const DATA_PREFIX_BYTES: usize = 13;

/// What the store keeps about an index.
#[derive(Clone, Copy)]
pub(crate) enum Note {
    Totals,
    /// Its [`ballast_query::index::Marks`].
    Marks,
    /// The locator at which its build goes on.
    Progress,
    /// Of the documents of a derived collection: the two parts of [`crate::derived::Progress`].
    SourceSpans,
    SourceOffsets,
}

pub(crate) fn holding(collection: OwnerId) -> [u8; 9] {
    let mut key = [HOLDINGS[0]; 9];
    key[1..].copy_from_slice(&collection.0.to_be_bytes());
    key
}

pub(crate) fn receipts(session: &[u8; 16], page: u32) -> Vec<u8> {
    [RECEIPTS, session, &page.to_be_bytes()].concat()
}

/// What the keys of an index, or of the documents, start with.
pub(crate) fn prefix(collection: OwnerId, index: u32) -> [u8; DATA_PREFIX_BYTES] {
    let mut key = [DATA; DATA_PREFIX_BYTES];
    key[1..COLLECTION_PREFIX_BYTES].copy_from_slice(&collection.0.to_be_bytes());
    key[COLLECTION_PREFIX_BYTES..].copy_from_slice(&index.to_be_bytes());
    key
}

pub(crate) fn document(collection: OwnerId, place: &[u8], id: &[u8]) -> Vec<u8> {
    [&prefix(collection, DOCUMENTS), place, id].concat()
}

pub(crate) fn id_entry(collection: OwnerId, id: &[u8]) -> Vec<u8> {
    [&prefix(collection, ID_INDEX), id].concat()
}

pub(crate) fn note(collection: OwnerId, index: u32, note: Note) -> Vec<u8> {
    [&prefix(collection, NOTES)[..], &index.to_be_bytes(), &[note as u8]].concat()
}

pub(crate) fn stamp(collection: OwnerId, locator: &[u8]) -> Vec<u8> {
    [&prefix(collection, STAMPS), locator].concat()
}

pub(crate) fn skips(collection: OwnerId, locator: &[u8]) -> Vec<u8> {
    [&prefix(collection, SKIPS), locator].concat()
}

/// The stamps and the skips of a chunk of a derived collection.
pub(crate) fn lineage(collection: OwnerId, chunk: &KeyRange) -> [KeyRange; 2] {
    [STAMPS, SKIPS].map(|index| chunk.under(&prefix(collection, index)))
}

pub(crate) fn parked(locator: &[u8]) -> Vec<u8> {
    [PARKED, locator].concat()
}

pub(crate) fn outbox(topic: &str) -> Vec<u8> {
    [OUTBOXES, topic.as_bytes()].concat()
}

pub(crate) fn outbox_item(topic: &str, number: u64) -> Vec<u8> {
    [OUTBOX_ITEMS, topic.as_bytes(), &[0], &number.to_be_bytes()].concat()
}

pub(crate) fn sequence(time: u64) -> Vec<u8> {
    [SEQUENCE, &time.to_be_bytes()].concat()
}

pub(crate) fn cursor(copy: u32) -> Vec<u8> {
    [CURSORS, &copy.to_be_bytes()].concat()
}

/// A collection's documents and index entries.
pub(crate) fn contents(collection: OwnerId) -> KeyRange {
    KeyRange { min: prefix(collection, DOCUMENTS).into(), max: Some(prefix(collection, NOTES).into()) }
}

/// A collection's documents, index entries and notes.
pub(crate) fn data(collection: OwnerId) -> KeyRange {
    KeyRange::prefixed(&prefix(collection, DOCUMENTS)[..COLLECTION_PREFIX_BYTES])
}

/// The entries and the notes of some indexes.
pub(crate) fn indexes(collection: OwnerId, ids: Range<u32>) -> [KeyRange; 2] {
    let range = KeyRange { min: ids.start.to_be_bytes().into(), max: Some(ids.end.to_be_bytes().into()) };
    let notes = prefix(collection, NOTES);
    [range.under(&notes[..COLLECTION_PREFIX_BYTES]), range.under(&notes)]
}
