//! What the commands about indexes share.

use ballast_control::catalog::{Catalog, Collection, Index, shard_key};
use ballast_query::index::IndexSpec;
use ballast_query::{Code, Error, Result, Value, Writer, compare};
use bson::{RawDocument, RawDocumentBuf, rawdoc};

use crate::config::host_of;
use crate::reply;

/// The one index that has this name or key pattern. `None` stands for `_id_`.
pub(super) fn find<'a>(collection: &'a Collection, wanted: Value<'_>) -> Result<Option<&'a Index>> {
    let fits = |name: &str, pattern: Option<&RawDocument>| match wanted {
        Value::String(wanted) => name == wanted,
        _ => pattern.is_some_and(|pattern| compare(Value::Document(pattern), wanted).is_eq()),
    };
    let id = IndexSpec::id();
    if fits(id.name(), Some(id.pattern())) {
        return Ok(None);
    }
    let mut found = collection.indexes.iter().filter(|index| fits(&index.name, index.pattern()));
    match (found.next(), found.next(), wanted) {
        (Some(index), None, _) => Ok(Some(index)),
        (Some(first), Some(second), _) => {
            let message =
                format!("the indexes {} and {} both have this key pattern, so give a name", first.name, second.name);
            Err(Error::new(Code::AMBIGUOUS_INDEX_KEY_PATTERN, message))
        }
        // Mongoose looks for these words.
        (None, _, Value::String(name)) => {
            Err(Error::new(Code::INDEX_NOT_FOUND, format!("index not found with name [{name}]")))
        }
        (None, ..) => Err(Error::new(Code::INDEX_NOT_FOUND, "index not found with this key pattern")),
    }
}

/// Whether MongoDB keeps one such index for the shard key. A hashed key needs none.
pub(super) fn guards_shard_key(collection: &Collection, index: &Index) -> bool {
    let key = collection.coming_shard_key();
    let is_needed = collection.sharding.is_some() || key.iter().all(|field| !field.hashed);
    is_needed && !key.is_empty() && !shard_key::is_id(key) && index.unbuilt.is_empty() && index.supports(key)
}

/// Whether the shard key would lose its last index with these.
pub(super) fn are_indispensable(collection: &Collection, ids: &[u32]) -> bool {
    let mut guards = collection.indexes.iter().filter(|index| guards_shard_key(collection, index)).peekable();
    guards.peek().is_some() && guards.all(|index| ids.contains(&index.id))
}

/// As a mongos answers: what each shard says under `raw`, and for an unsharded collection before it too.
pub(super) fn from_shards(catalog: &Catalog, collection: &Collection, answer: &RawDocument) -> RawDocumentBuf {
    let (of_shard, mut raw) = (reply::finish(Ok(answer.to_owned())), Writer::with_capacity(256));
    // The record may be from an earlier catalog, and its map with it.
    let shards = catalog.collection_with_id(collection.id).map(|now| catalog.chunks(now).shards());
    for shard in shards.into_iter().flatten().filter_map(|id| catalog.shard(id)) {
        raw.value(&host_of(catalog, shard), Value::Document(&of_shard));
    }
    let raw = rawdoc! { "raw": raw.finish() };
    if collection.shard_key.is_empty() { reply::joined(answer, &raw) } else { raw }
}
