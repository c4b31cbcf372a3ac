//! Commands about chunks, zones and the balancer. They apply MongoDB's rules, and ask the operator.

mod balancer;
mod bounds;
mod change;
mod collection_balancing;
pub(super) mod config_writes;
mod merges;
mod moves;
mod splits;
mod zones;

use ballast_query::Result;
use bson::RawDocumentBuf;

use super::server::refused;
use crate::request::Request;

/// Refuses any command that is not one of these.
pub(super) async fn run(name: &str, request: Request<'_>) -> Result<RawDocumentBuf> {
    match name {
        "split" => splits::split(request).await,
        "clearJumboFlag" => splits::clear_jumbo_flag(request).await,
        "mergeChunks" => merges::merge_chunks(request).await,
        "mergeAllChunksOnShard" => merges::merge_all(request).await,
        "moveChunk" | "movechunk" => moves::move_chunk(request).await,
        "moveRange" => moves::move_range(request).await,
        "moveCollection" => moves::move_collection(request).await,
        "balancerStart" => balancer::start(request).await,
        "balancerStop" => balancer::stop(request).await,
        "balancerStatus" => balancer::status(&request),
        "balancerCollectionStatus" => collection_balancing::status(request).await,
        "configureCollectionBalancing" => collection_balancing::configure(request).await,
        "addShardToZone" => zones::add_shard(request).await,
        "removeShardFromZone" => zones::remove_shard(request).await,
        "updateZoneKeyRange" => zones::update_range(request).await,
        _ => Err(refused::error(name, &request)),
    }
}
