//! `balancerCollectionStatus` and `configureCollectionBalancing`.

use std::collections::BTreeMap;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Collection, Motive, Shard};
use ballast_control::messages::ChunkChange;
use ballast_query::{Code, Error, Result};
use bson::raw::cstr;
use bson::{RawDocumentBuf, rawdoc};

use super::change::{sharded, subject};
use crate::commands::catalog::operator;
use crate::config::MEBIBYTE;
use crate::request::Request;

const MAX_CHUNK_MEBIBYTES: i64 = 1024;
/// MongoDB calls a collection balanced while its shards differ by fewer chunk sizes than this.
const TOLERATED_CHUNKS: u64 = 3;

pub(crate) async fn configure(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let (namespace, fields) = (subject(&request)?, &mut request.fields);
    let chunk_size = fields.integer("chunkSize")?.map(|size| if size == 0 { Ok(0) } else { chunk_bytes(size) });
    let (chunk_size, is_balanced) = (chunk_size.transpose()?, fields.flag("enableBalancing")?);
    fields.unset(&["defragmentCollection"])?;
    if fields.flag("enableAutoMerger")? == Some(false) {
        return Err(Error::unsupported("turning merges off apart from balancing (enableAutoMerger)"));
    }
    operator::finish(&mut request)?;
    let plan = |catalog: &Catalog| {
        Ok(Some((sharded(catalog, &namespace)?.id, ChunkChange::Configure { chunk_size, is_balanced })))
    };
    request.router.change_chunks(Code::INVALID_OPTIONS, plan).await.map(|_| RawDocumentBuf::new())
}

pub(super) fn chunk_bytes(mebibytes: i64) -> Result<u64> {
    match mebibytes {
        1..=MAX_CHUNK_MEBIBYTES => Ok(mebibytes as u64 * MEBIBYTE),
        _ => Err(Error::new(Code::INVALID_OPTIONS, format!("a chunk size is from 1 to {MAX_CHUNK_MEBIBYTES} (MiB)"))),
    }
}

pub(crate) async fn status(request: Request<'_>) -> Result<RawDocumentBuf> {
    let namespace = subject(&request)?;
    request.finish()?;
    let catalog = request.router.host.catalog();
    let collection = sharded(&catalog, &namespace)?;
    let sizes = request.router.sizes(collection).await?.into_iter().map(|(shard, sizes)| (shard, sizes.bytes));
    let violation = first_violation(&catalog, collection, &sizes.collect());
    let chunk_size = catalog.chunks(collection).chunk_size() as f64 / MEBIBYTE as f64;
    let mut reply = rawdoc! { "chunkSize": chunk_size, "balancerCompliant": violation.is_none() };
    violation.into_iter().for_each(|violation| reply.append(cstr!("firstComplianceViolation"), violation));
    Ok(reply)
}

fn first_violation(catalog: &Catalog, collection: &Collection, bytes: &BTreeMap<OwnerId, u64>) -> Option<&'static str> {
    let chunks = catalog.chunks(collection);
    if chunks.shards().into_iter().filter_map(|id| catalog.shard(id)).any(|shard| shard.is_draining) {
        return Some("draining");
    }
    if !follows_zones(catalog, collection) {
        return Some("zoneViolation");
    }
    // With tags, what a shard may hold depends on the data, and only the moves of the balancer tell.
    let general =
        catalog.shards().filter(|shard| collection.tags.is_empty() && shard.zone.is_none() && !shard.is_draining);
    let general = general.filter(|shard| shard.kind == collection.kind);
    let shares: Vec<_> = general.map(|shard| bytes.get(&shard.id).copied().unwrap_or(0)).collect();
    let gap = shares.iter().max().zip(shares.iter().min()).map_or(0, |(most, least)| most - least);
    let is_moving = chunks.migrations().any(|it| it.began.motive != Motive::Hand);
    (is_moving || gap >= TOLERATED_CHUNKS * chunks.chunk_size()).then_some("chunksImbalance")
}

/// Tagged keys are on shards of their zone, and the shards of a ShardZone hold no others.
fn follows_zones(catalog: &Catalog, collection: &Collection) -> bool {
    let tags = &collection.tags;
    catalog.chunks(collection).iter().all(|extent| {
        let first = tags.partition_point(|tag| tag.max.as_ref().is_some_and(|max| max.key <= extent.chunk.min));
        let mut over =
            tags[first..].iter().take_while(|tag| extent.max().is_none_or(|max| *tag.min.key < *max)).peekable();
        let fits = |shard: &Shard| match over.peek() {
            None => shard.zone.is_none(),
            Some(_) => over.all(|tag| shard.may_hold(tag)),
        };
        catalog.shard(extent.chunk.shard).is_some_and(fits)
    })
}
