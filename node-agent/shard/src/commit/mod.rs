//! One commit across shards.
