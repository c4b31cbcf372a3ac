//! Where a document is stored, and which keys it takes.

use ballast_control::catalog::KeyField;
use ballast_control::key::{KeyRange, RangeSet};
use ballast_control::{OwnerId, key};
use ballast_query::{Code, Error, Value, Writer, find, key_value, shard_key};
use bson::{RawDocument, RawDocumentBuf};

use crate::commit::Claim;
use crate::entry::{DocumentKey, Raw};
use crate::holding::Ownership;
use crate::index;
use crate::layout::{self, MAX_KEY_BYTES};
use crate::protocol::Failure;

pub(crate) struct Keys<'a> {
    ownership: &'a Ownership,
    /// The shard key, and then the `_id`.
    encoded: Vec<u8>,
    id_start: usize,
}

impl<'a> Keys<'a> {
    pub(crate) fn of(ownership: &'a Ownership, document: &RawDocument) -> Result<Self, Error> {
        let mut encoded = Vec::with_capacity(64);
        shard_key(&ownership.shard_key, document, &mut encoded)?;
        let id_start = encoded.len();
        key::encode(id_of(document)?, &mut encoded);
        if ownership.place(&encoded[..id_start]).len() + encoded[id_start..].len() > MAX_KEY_BYTES {
            let message = format!("the _id and the shard key together take more than {MAX_KEY_BYTES} bytes");
            return Err(Error::new(Code::KEY_TOO_LONG, message));
        }
        Ok(Self { ownership, encoded, id_start })
    }

    /// For a document that an update has made, where MongoDB has another code for an array in the shard key.
    pub(super) fn of_updated(ownership: &'a Ownership, document: &RawDocument) -> Result<Self, Error> {
        Self::of(ownership, document).map_err(|error| match error.code {
            Code::SHARD_KEY_NOT_FOUND => Error { code: Code::NOT_SINGLE_VALUE_FIELD, ..error },
            _ => error,
        })
    }

    pub(crate) fn is_owned(&self) -> bool {
        self.ownership.ranges.contains(&self.encoded[..self.id_start])
    }

    pub(super) fn check_owned(&self) -> Result<(), Failure> {
        if self.is_owned() {
            return Ok(());
        }
        self.ownership.check(&RangeSet::from_iter([KeyRange::prefixed(&self.encoded[..self.id_start])]))
    }

    pub(super) fn shard_key(&self) -> &[u8] {
        &self.encoded[..self.id_start]
    }

    /// The place and the `_id`.
    pub(crate) fn pair(&self) -> (&[u8], &[u8]) {
        let (shard_key, id) = self.encoded.split_at(self.id_start);
        (self.ownership.place(shard_key), id)
    }

    pub(crate) fn locator(&self) -> Vec<u8> {
        <[_; 2]>::from(self.pair()).concat()
    }

    pub(crate) fn logged(&self) -> DocumentKey<'_> {
        let (place, id) = self.pair();
        DocumentKey { shard_key: Raw(place), id: Raw(id), indexed: self.ownership.indexes_ids() }
    }

    pub(super) fn of_document(&self, collection: OwnerId) -> Vec<u8> {
        let (place, id) = self.pair();
        layout::document(collection, place, id)
    }

    /// The key that the store has if it has any document with this `_id`.
    pub(crate) fn of_id(&self, collection: OwnerId) -> Vec<u8> {
        match self.ownership.indexes_ids() {
            true => layout::id_entry(collection, self.pair().1),
            false => self.of_document(collection),
        }
    }

    pub(crate) fn id_claim(&self, collection: OwnerId) -> Claim {
        Claim::key(collection, self.pair().1)
    }

    pub(super) fn claims(&self, collection: OwnerId, document: &RawDocument) -> Vec<Claim> {
        let unique = index::unique_keys(self.ownership, document);
        unique.iter().map(|key| Claim::key(collection, key)).chain([self.id_claim(collection)]).collect()
    }
}

pub(crate) fn claims_of(collection: OwnerId, ownership: &Ownership, new: &RawDocument) -> Result<Vec<Claim>, Error> {
    Ok(Keys::of(ownership, new)?.claims(collection, new))
}

/// As in MongoDB, another type of number is a change unless the field is hashed, and null for a missing field is none.
pub(super) fn changes_shard_key(ownership: &Ownership, old: &RawDocument, new: &RawDocument) -> bool {
    ownership.shard_key.iter().filter(|field| field.path != "_id").any(|field| {
        let [old, new] =
            [old, new].map(|document| Some(key_value(document, &field.path).unwrap_or(Value::Null)).filter(is_single));
        if field.hashed {
            return old.map(key::hash) != new.map(key::hash);
        }
        // NaN is not equal to itself.
        old != new && old.map(|old| (old.kind(), old.encoded())) != new.map(|new| (new.kind(), new.encoded()))
    })
}

fn is_single(value: &Value<'_>) -> bool {
    value.as_array().is_none()
}

fn id_of(document: &RawDocument) -> Result<Value<'_>, Error> {
    let id = find(document, "_id").map(|id| id.value());
    id.ok_or_else(|| Error::new(Code::INVALID_ID_FIELD, "the document has no _id"))
}

pub(super) fn id_document(document: &RawDocument) -> Result<RawDocumentBuf, Error> {
    let mut id = Writer::with_capacity(32);
    id.value("_id", id_of(document)?);
    Ok(id.finish())
}

/// The shard key and the `_id`, as a change stream shows them.
pub(crate) fn key_document(shard_key: &[KeyField], document: &RawDocument) -> RawDocumentBuf {
    let paths = shard_key.iter().map(|field| field.path.as_str());
    let mut out = Writer::with_capacity(64);
    for path in paths.filter(|&path| path != "_id").chain(["_id"]) {
        key_value(document, path).filter(is_single).into_iter().for_each(|value| out.value(path, value));
    }
    out.finish()
}
