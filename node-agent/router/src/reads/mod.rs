//! Pulls results from shards, and keeps them for cursors.

pub(crate) mod cursors;
pub(crate) mod scan;
