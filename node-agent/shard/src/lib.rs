//! The document store of one shard.
