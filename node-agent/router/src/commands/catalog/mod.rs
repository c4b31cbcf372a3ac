//! Commands about databases, collections, indexes and shards. They apply MongoDB's rules, and ask the operator.

mod coll_mod;
mod coll_stats;
mod create;
mod create_indexes;
mod data_size;
mod db_stats;
mod drop;
mod drop_database;
mod drop_indexes;
mod enable_sharding;
mod indexes;
mod list_collections;
mod list_databases;
mod list_indexes;
mod list_shards;
mod names;
mod operator;
mod options;
mod rename_collection;
mod shard_collection;
mod sizes;
mod stand_in;
mod views;

use ballast_query::Error;
use bson::RawDocumentBuf;

pub(crate) use self::coll_stats::storage_stats;
pub(crate) use self::names::{check_new, lookup};
pub(crate) use self::stand_in::{StandIn, StandIns};
pub(crate) use self::views::view_of;
use crate::reply::Refusal;
use crate::request::Request;

pub(super) async fn dispatch(name: &str, request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    let refuse = |feature: &str| Err(Error::unsupported(format_args!("{feature} ({name})")));
    Ok(match name {
        "collMod" => coll_mod::run(request).await,
        "collStats" | "collstats" => coll_stats::run(request).await,
        "create" => create::run(request).await,
        "createIndexes" => create_indexes::run(request).await,
        "dataSize" | "datasize" => data_size::run(request).await,
        "dbStats" | "dbstats" => db_stats::run(request).await,
        "drop" => drop::run(request).await,
        "dropDatabase" => drop_database::run(request).await,
        "dropIndexes" | "deleteIndexes" => drop_indexes::run(request).await,
        "enableSharding" | "enablesharding" => enable_sharding::run(request).await,
        "listCollections" => list_collections::run(request).await,
        "listDatabases" | "listdatabases" => list_databases::run(request).await,
        "listIndexes" => list_indexes::run(request).await,
        "listShards" | "listshards" => list_shards::run(&request),
        "renameCollection" => rename_collection::run(request).await,
        "shardCollection" | "shardcollection" => shard_collection::run(request).await,
        "split"
        | "moveChunk"
        | "moveRange"
        | "mergeChunks"
        | "mergeAllChunksOnShard"
        | "moveCollection"
        | "movePrimary" => request.require_admin().and(refuse("splitting, merging or moving data by hand")),
        "balancerStart"
        | "balancerStop"
        | "balancerStatus"
        | "balancerCollectionStatus"
        | "configureCollectionBalancing" => request.require_admin().and(refuse("the balancer")),
        "addShardToZone" | "removeShardFromZone" | "updateZoneKeyRange" => {
            request.require_admin().and(refuse("changing zones without a ShardZone resource"))
        }
        "addShard" | "removeShard" => {
            request.require_admin().and(refuse("changing shards without the StorageCluster resource"))
        }
        "convertToCapped" | "cloneCollectionAsCapped" => refuse("a capped collection"),
        "validate" => refuse("checking a collection's indexes against its documents"),
        _ => return Box::pin(super::server::dispatch(name, request)).await,
    }?)
}
