//! MongoDB's rules for a shard key and the indexes beside it. Both clients and resources can set either.

use bson::raw::CString;
use bson::{RawBson, RawDocument, RawDocumentBuf};

use super::{Index, KeyField};
use crate::key::compare;
use crate::value::{Value, fields, find};

/// The key as `shardCollection` takes it, which is also the pattern of its index.
pub fn pattern(shard_key: &[KeyField]) -> RawDocumentBuf {
    let entry = |field: &KeyField| {
        let kind = if field.hashed { RawBson::from("hashed") } else { RawBson::Int32(1) };
        Some((CString::try_from(field.path.as_str()).ok()?, kind))
    };
    shard_key.iter().filter_map(entry).collect()
}

/// Two fields of which one is the other, or lies inside it.
pub fn overlap(shard_key: &[KeyField]) -> Option<(&str, &str)> {
    let paths = || shard_key.iter().map(|field| field.path.as_str()).enumerate();
    let holds =
        |outer: &str, inner: &str| inner.strip_prefix(outer).is_some_and(|it| it.is_empty() || it.starts_with('.'));
    paths().find_map(|(at, outer)| Some((outer, paths().find(|&(other, it)| other != at && holds(outer, it))?.1)))
}

/// Whether `_id_` is the index that the key needs.
pub fn is_id(shard_key: &[KeyField]) -> bool {
    matches!(shard_key, [KeyField { path, hashed: false }] if path == "_id")
}

/// Whether documents that are equal under an index's pattern always share a shard, as a unique index needs.
pub fn allows_unique(shard_key: &[KeyField], pattern: &RawDocument) -> bool {
    let mut paths = fields(pattern).map(|field| field.name());
    paths.clone().next() == Some("_id") || shard_key.iter().all(|field| paths.next() == Some(&field.path))
}

impl Index {
    /// A field of its spec.
    pub fn option(&self, name: &str) -> Option<Value<'_>> {
        Some(find(RawDocument::from_bytes(&self.spec).ok()?, name)?.value())
    }

    pub fn has_flag(&self, name: &str) -> bool {
        let is_off = |value| matches!(value, Value::Boolean(false)) || compare(value, Value::Int32(0)).is_eq();
        self.option(name).is_some_and(|value| !is_off(value))
    }

    pub fn pattern(&self) -> Option<&RawDocument> {
        self.option("key")?.as_document()
    }

    /// Whether it starts with the shard key, has an entry for each document, and is not hidden.
    pub fn supports(&self, shard_key: &[KeyField]) -> bool {
        let Some(mut parts) = self.pattern().map(fields) else { return false };
        let starts_with_key = shard_key.iter().all(|field| {
            let kind = if field.hashed { Value::String("hashed") } else { Value::Int32(1) };
            parts.next().is_some_and(|part| part.name() == field.path && compare(part.value(), kind).is_eq())
        });
        starts_with_key
            && !self.has_flag("sparse")
            && !self.has_flag("hidden")
            && self.option("partialFilterExpression").is_none()
    }

    /// Whether it is unique in a way that shards could not enforce under this key.
    pub fn forbids(&self, shard_key: &[KeyField]) -> bool {
        self.has_flag("unique") && self.pattern().is_some_and(|pattern| !allows_unique(shard_key, pattern))
    }
}
