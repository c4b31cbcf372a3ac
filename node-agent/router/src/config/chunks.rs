//! `config.collections`, `chunks` and `tags`, which tell of sharded collections.

use std::collections::BTreeSet;
use std::iter;
use std::sync::Arc;

use ballast_control::catalog::{Catalog, Collection, Extent, Namespace, Tag, shard_key};
use ballast_query::{Filter, Value, Writer, document, fields};
use bson::raw::cstr;
use bson::{DateTime, RawDocumentBuf, rawdoc};

use super::{Documents, object_id, shard_name, timestamp, uuid};

pub(super) fn collections(catalog: &Arc<Catalog>, filter: &Filter) -> Documents {
    let (names, catalog) = (candidates(catalog, filter, Some("_id")), catalog.clone());
    Box::new(names.into_iter().filter_map(move |name| Some(collection_entry(&catalog, catalog.collection(&name)?))))
}

pub(super) fn chunks(catalog: &Arc<Catalog>, filter: &Filter) -> Documents {
    let (names, catalog) = (candidates(catalog, filter, None), catalog.clone());
    Box::new(names.into_iter().flat_map(move |name| {
        let (catalog, mut next) = (catalog.clone(), Some(Vec::new()));
        iter::from_fn(move || {
            let collection = catalog.collection(&name)?;
            let extent = catalog.chunks(collection).containing(&next.take()?);
            next = extent.max().map(<[u8]>::to_vec);
            Some(chunk_entry(&catalog, collection, extent))
        })
    }))
}

pub(super) fn tags(catalog: &Arc<Catalog>, filter: &Filter) -> Documents {
    let (names, catalog) = (candidates(catalog, filter, Some("ns")), catalog.clone());
    Box::new(names.into_iter().flat_map(move |name| {
        let collection = catalog.collection(&name).into_iter();
        collection.flat_map(|it| it.tags.iter().map(move |tag| tag_entry(it, tag))).collect::<Vec<_>>()
    }))
}

/// The sharded collections that a filter on `uuid`, or on the field that holds their name, leaves.
fn candidates(catalog: &Catalog, filter: &Filter, name_field: Option<&str>) -> Vec<Namespace> {
    let uuids = filter.points("uuid").map(|values| {
        let bytes = |value| if let Value::Binary(_, bytes) = value { Some(bytes) } else { None };
        values.into_iter().filter_map(bytes).collect::<BTreeSet<_>>()
    });
    let found: Vec<_> = match name_field.and_then(|field| filter.points(field)) {
        None => catalog.collections().collect(),
        Some(names) => {
            let names = names.into_iter().filter_map(|name| name.as_str()?.split_once('.'));
            let named = |(database, collection): (&str, &str)| {
                catalog.collection(&Namespace { database: database.into(), collection: collection.into() })
            };
            names.filter_map(named).collect()
        }
    };
    let is_wanted =
        |it: &&Collection| uuids.as_ref().is_none_or(|uuids| uuids.contains(&uuid(catalog, it.id).bytes[..]));
    let sharded = found.into_iter().filter(|it| !it.shard_key.is_empty()).filter(is_wanted);
    let mut names: BTreeSet<_> = sharded.map(|it| &it.namespace).collect();
    // Midway through a rename, the chunks would otherwise come twice.
    for (old, new) in catalog.renames() {
        if catalog.collection(old).map(|it| it.id) == catalog.collection(new).map(|it| it.id) {
            names.remove(old);
        }
    }
    names.into_iter().cloned().collect()
}

fn collection_entry(catalog: &Catalog, collection: &Collection) -> RawDocumentBuf {
    let mut entry = rawdoc! {
        "_id": collection.namespace.to_string(),
        "lastmodEpoch": object_id(collection.id.0, b"epoch"),
        "lastmod": DateTime::from_millis(0),
        "timestamp": timestamp(0),
        "uuid": uuid(catalog, collection.id),
        "key": shard_key::pattern(&collection.shard_key),
        "unique": collection.is_key_unique,
        "noBalance": !collection.is_balanced,
    };
    collection.chunk_size.into_iter().for_each(|bytes| entry.append(cstr!("maxChunkSizeBytes"), bytes as i64));
    entry
}

fn chunk_entry(catalog: &Catalog, collection: &Collection, Extent { chunk, next }: Extent<'_>) -> RawDocumentBuf {
    let (min, max) = bounds(&chunk.min_document, next.map(|next| &next.min_document[..]));
    let (shard, changed) = (shard_name(catalog, chunk.shard), timestamp(chunk.changed.at));
    let mut entry = rawdoc! {
        "_id": object_id(collection.id.0, &chunk.min),
        "uuid": uuid(catalog, collection.id),
        "min": min,
        "max": max,
        "shard": shard.as_str(),
        "lastmod": changed,
        "onCurrentShardSince": changed,
        "history": [{ "validAfter": changed, "shard": shard.as_str() }],
    };
    if chunk.is_jumbo {
        entry.append(cstr!("jumbo"), true);
    }
    entry
}

fn tag_entry(collection: &Collection, tag: &Tag) -> RawDocumentBuf {
    let (min, max) = bounds(&tag.min.document, tag.max.as_ref().map(|max| &max.document[..]));
    rawdoc! {
        "_id": object_id(collection.id.0, &tag.min.key),
        "ns": collection.namespace.to_string(),
        "min": min,
        "max": max,
        "tag": tag.zone.as_str(),
    }
}

/// Stored bounds as clients see them. MongoDB takes an unsharded collection as one chunk of `_id`.
pub(super) fn bounds(min: &[u8], max: Option<&[u8]>) -> (RawDocumentBuf, RawDocumentBuf) {
    let stored = |bytes: &[u8]| document(bytes).ok().filter(|bound| !bound.is_empty()).map(ToOwned::to_owned);
    let min = stored(min).unwrap_or_else(|| rawdoc! { "_id": bson::RawBson::MinKey });
    let max = max.and_then(stored).unwrap_or_else(|| {
        let mut end = Writer::with_capacity(min.as_bytes().len());
        fields(&min).for_each(|field| end.value(field.name(), Value::MaxKey));
        end.finish()
    });
    (min, max)
}
