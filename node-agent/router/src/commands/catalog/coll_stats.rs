//! `collStats`. Sizes are those of one replica before compression, so `storageSize` equals `size`.

use ballast_control::catalog::Collection;
use ballast_query::number::Number;
use ballast_query::{Code, Error, Result, Value, Writer};
use ballast_shard::Statistics;
use bson::raw::{CString, cstr};
use bson::{RawArrayBuf, RawDocumentBuf, rawdoc};

use super::names;
use super::sizes::Totals;
use crate::reads::Extent;
use crate::reply::{self, count};
use crate::request::Request;

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let namespace = names::subject(&request)?;
    let scale = match request.fields.value("scale").map(|scale| Number::of(scale).map(|scale| scale.to_f64() as u64)) {
        None => 1,
        Some(None) => return Err(Error::new(Code(4_390_201), "scale must be a number")),
        Some(Some(0)) => return Err(Error::new(Code(4_390_200), "scale must be at least 1")),
        Some(Some(scale)) => scale.min(i32::MAX as u64),
    };
    // It adds nothing here.
    request.fields.flag("verbose")?;
    request.read_options()?;
    request.finish()?;
    let catalog = request.router.host.catalog();
    let collection = names::lookup(&catalog, &namespace)?;
    let (mut whole, mut shards) = (Statistics::default(), Writer::with_capacity(512));
    let mut reply = rawdoc! { "sharded": collection.is_some_and(|collection| !collection.shard_key.is_empty()) };
    if let Some(collection) = collection {
        for (shard, part) in request.router.sizes_of(collection, Extent::Whole).await? {
            let name = catalog.shard(shard).map_or("", |shard| &shard.name);
            if collection.shard_key.is_empty() {
                reply.append(cstr!("primary"), name);
            }
            let entry =
                reply::joined(&rawdoc! { "ns": namespace.to_string() }, &storage_stats(collection, &part, scale));
            shards.value(name, Value::Document(&reply::finish(Ok(entry))));
            add(&mut whole, part);
        }
        reply.append(cstr!("capped"), false);
    }
    let totals = Totals::of(&whole);
    let figures = rawdoc! {
        "ns": namespace.to_string(),
        "count": count(totals.documents),
        "size": count(totals.bytes / scale),
        "storageSize": count(totals.bytes / scale),
        "totalIndexSize": count(totals.index_bytes / scale),
        "totalSize": count(totals.all_bytes() / scale),
        "indexSizes": index_sizes(&whole, scale),
        "avgObjSize": totals.average_bytes() as f64,
        "maxSize": 0_i64,
        "nindexes": count(totals.indexes),
        "scaleFactor": count(scale),
        "nchunks": collection.map_or(1, |collection| catalog.chunks(collection).count() as i32),
        "shards": shards.finish(),
    };
    Ok(reply::joined(&reply, &figures))
}

fn add(whole: &mut Statistics, part: Statistics) {
    whole.documents += part.documents;
    whole.bytes += part.bytes;
    for (name, bytes) in part.indexes {
        match whole.indexes.iter_mut().find(|(known, _)| *known == name) {
            Some((_, sum)) => *sum += bytes,
            None => whole.indexes.push((name, bytes)),
        }
    }
}

/// One shard's part, as `storageStats` of `$collStats` has it.
pub(crate) fn storage_stats(collection: &Collection, statistics: &Statistics, scale: u64) -> RawDocumentBuf {
    let totals = Totals::of(statistics);
    let mut stats = rawdoc! { "size": count(totals.bytes / scale), "count": count(totals.documents) };
    if totals.documents > 0 {
        stats.append(cstr!("avgObjSize"), count(totals.average_bytes()));
    }
    let building = collection.indexes.iter().filter(|index| !index.unbuilt.is_empty());
    let rest = rawdoc! {
        "numOrphanDocs": 0,
        "storageSize": count(totals.bytes / scale),
        "freeStorageSize": 0,
        "capped": false,
        "nindexes": count(totals.indexes),
        "indexBuilds": building.map(|index| index.name.as_str()).collect::<RawArrayBuf>(),
        "totalIndexSize": count(totals.index_bytes / scale),
        "indexSizes": index_sizes(statistics, scale),
        "totalSize": count(totals.all_bytes() / scale),
        "scaleFactor": count(scale),
    };
    reply::joined(&stats, &rest)
}

fn index_sizes(statistics: &Statistics, scale: u64) -> RawDocumentBuf {
    let size = |(name, bytes): &(String, u64)| Some((CString::try_from(name.as_str()).ok()?, count(bytes / scale)));
    statistics.indexes.iter().filter_map(size).collect()
}
