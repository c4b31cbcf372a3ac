//! How far a shard has come with a derived collection.

use serde::{Deserialize, Serialize};

use crate::{Offset, OwnerId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Derivation {
    pub collection: OwnerId,
    /// It has once reached the topic's end for all keys that it owns, and so serves reads.
    pub is_built: bool,
    /// The committed offsets that it has yet to pass.
    pub lag: u64,
    /// Some of them are more than [`Self::LATE_SECONDS`] old.
    pub is_late: bool,
    pub skips: Skips,
    /// Why it does not go on.
    pub halt: Option<Halt>,
}

impl Derivation {
    pub const LATE_SECONDS: u64 = 10;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Halt {
    InvalidPipeline(String),
    /// The topic no longer has what is needed.
    RecordsLost(String),
    TopicDeleted,
    /// The shard cannot store the documents, or the topic cannot be read.
    Stalled(String),
}

/// The records that gave no document and deleted none, because something is wrong with them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skips {
    pub count: u64,
    pub latest: Option<Skip>,
}

/// Ordered by age.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Skip {
    pub timestamp: i64,
    pub partition: u32,
    pub offset: Offset,
    pub cause: String,
}

impl Skips {
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.latest = self.latest.take().max(other.latest);
    }
}
