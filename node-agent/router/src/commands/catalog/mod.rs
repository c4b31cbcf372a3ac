//! Commands about databases, collections, indexes and shards. They apply MongoDB's rules, and ask the operator.

pub(super) mod coll_mod;
pub(super) mod coll_stats;
pub(super) mod create;
pub(super) mod create_indexes;
pub(super) mod data_size;
pub(super) mod db_stats;
pub(super) mod drop;
pub(super) mod drop_database;
pub(super) mod drop_indexes;
pub(super) mod enable_sharding;
mod gridfs;
mod indexes;
pub(super) mod list_collections;
pub(super) mod list_databases;
pub(super) mod list_indexes;
pub(super) mod list_shards;
pub(super) mod names;
pub(super) mod operator;
mod options;
pub(super) mod rename_collection;
pub(super) mod shard_collection;
mod sizes;
mod stand_in;
mod views;

pub(crate) use self::coll_stats::storage_stats;
pub(crate) use self::names::{check_new, check_writable, lookup};
pub(crate) use self::stand_in::{StandIn, StandIns};
pub(crate) use self::views::view_of;
