//! Stores derived collections. The bridge reads the topic, and hands each shard's leader the records of its keys.
//!
//! The documents are logged in one batch with the offsets that they bring the shard to, so each record applies once.
//! Those offsets are kept by key range. So a chunk brings its own, and keys that have none are computed from the start.

mod absorb;
mod board;
mod luggage;
mod progress;
mod seat;
#[cfg(test)]
mod tests;

pub use absorb::{Advance, Effect, SourceRecord, Stretch};
pub(crate) use board::Board;
pub(crate) use luggage::{Luggage, adopt, discard, offsets_of, unpack_luggage};
pub(crate) use progress::{Progress, check_built};
pub use seat::{Footing, Seat};
