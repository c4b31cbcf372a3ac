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

use ballast_query::Result;
use bson::RawDocumentBuf;

pub(crate) use self::coll_stats::storage_stats;
pub(crate) use self::names::{check_new, lookup};
pub(crate) use self::stand_in::{StandIn, StandIns};
pub(crate) use self::views::view_of;
use crate::request::Request;

entry_points!(Result<RawDocumentBuf>: coll_mod, coll_stats, create, create_indexes, data_size, db_stats, drop, drop_database, drop_indexes, enable_sharding, list_collections, list_databases, list_indexes, rename_collection, shard_collection);

pub(super) fn list_shards(request: &Request<'_>) -> Result<RawDocumentBuf> {
    list_shards::run(request)
}
