//! `mergeChunks` and `mergeAllChunksOnShard`.

use ballast_control::catalog::Catalog;
use ballast_control::messages::ChunkChange;
use ballast_query::{Code, Result};
use bson::RawDocumentBuf;

use super::bounds;
use super::change::{sharded, subject};
use crate::commands::catalog::{names, operator};
use crate::fields::Fields;
use crate::request::Request;

pub(crate) async fn merge_chunks(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let (namespace, pair) = (subject(&request)?, request.fields.required("bounds", Fields::array)?);
    operator::finish(&mut request)?;
    let plan = |catalog: &Catalog| {
        let collection = sharded(catalog, &namespace)?;
        Ok(Some((collection.id, ChunkChange::Merge(bounds::range(&collection.shard_key, pair)?))))
    };
    request.router.change_chunks(Code::STALE_CONFIG, plan).await.map(|_| RawDocumentBuf::new())
}

pub(crate) async fn merge_all(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let (namespace, shard) = (subject(&request)?, request.fields.required("shard", Fields::string)?);
    operator::finish(&mut request)?;
    let plan = |catalog: &Catalog| {
        let shard = names::shard(catalog, shard)?;
        Ok(Some((sharded(catalog, &namespace)?.id, ChunkChange::MergeAll(shard.id))))
    };
    request.router.change_chunks(Code::STALE_CONFIG, plan).await.map(|_| RawDocumentBuf::new())
}
