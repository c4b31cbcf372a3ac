//! Spreads the blocks of GridFS files over the shards.
//!
//! Every driver makes the same index before its first upload, and so does a restore. That index tells a bucket from
//! another collection whose name happens to end in `.chunks`.

use ballast_control::catalog::{KeyField, Namespace, shard_key};
use ballast_query::index::IndexSpec;
use ballast_query::{Value, compare};

/// The shard key for a collection that gets these indexes, if it holds blocks and they all allow that key.
pub(super) fn shard_key(namespace: &Namespace, specs: &[IndexSpec]) -> Option<Vec<KeyField>> {
    let key = Vec::from(["files_id", "n"].map(|path| KeyField { path: path.into(), hashed: false }));
    let pattern = shard_key::pattern(&key);
    let is_on_key = |spec: &IndexSpec| {
        compare(Value::Document(spec.pattern()), Value::Document(&pattern)).is_eq()
            && ["sparse", "hidden", "partialFilterExpression"]
                .iter()
                .all(|it| ballast_query::find(spec.document(), it).is_none())
    };
    let allows_key = |spec: &IndexSpec| !spec.is_unique() || shard_key::allows_unique(&key, spec.pattern());
    let is_bucket = namespace.collection.ends_with(".chunks") && namespace.database != "admin";
    (is_bucket && specs.iter().any(is_on_key) && specs.iter().all(allows_key)).then_some(key)
}
