//! Shards on which any replica takes writes. Each *copy* is a group of its own with one replica.
//!
//! A copy runs writes as a leader does, and keeps a [`version`] beside each document. Its *sequence* lists every record
//! once, in the order in which they last changed here. Each other copy has a cursor into that, and merges what lies
//! past it. So one mechanism serves a copy that is in step, one that was away for any time, and an empty one.

mod absorb;
pub(crate) mod bequest;
mod builds;
pub(crate) mod chunks;
mod conflicts;
mod exchange;
mod ledger;
#[cfg(test)]
mod model;
mod parcel;
mod purge;
mod quorum;
mod route;
pub(crate) mod salvage;
mod shelf;
mod tally;
mod tend;
pub(crate) mod transfer;
mod tries;
mod version;

pub(crate) use conflicts::{complete_reading, conflicts_of, subject};
pub(crate) use exchange::{Exchanges, Reply, Request};
pub(crate) use ledger::Ledger;
pub(crate) use route::leaderless;
pub(crate) use shelf::{Address, Authoring};
pub(crate) use tally::Increments;
pub(crate) use tend::tend;
pub(crate) use tries::{Try, fingerprint};
