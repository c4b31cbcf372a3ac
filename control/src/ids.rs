//! The names and positions that every part of Ballast uses.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

/// A number from the operating system's generator, for ids that must never repeat.
pub fn random() -> u64 {
    getrandom::u64().expect("the operating system supplies random numbers")
}

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty), $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }
    };
}

number! {
    /// One catalog and the data made under it. Random.
    ClusterId(u64), "{:016x}"
}
number! {
    /// An agent; also its Kafka broker id.
    NodeId(u32), "{}"
}
number! {
    /// A topic, shard or collection. One that is made again under its old name gets a new id.
    OwnerId(u64), "{:016x}"
}
number! {
    /// One copy of a group. Random, so a wiped copy cannot pass for the one that voted.
    ReplicaId(u64), "{:016x}"
}
number! {
    /// One operator's time in charge of a catalog.
    Generation(u32), "{}"
}
number! {
    /// A position in a log. An *end* is the offset after the last entry.
    Offset(u64), "{}"
}

impl Add<u64> for Offset {
    type Output = Self;

    fn add(self, count: u64) -> Self {
        Self(self.0 + count)
    }
}

impl Sub for Offset {
    type Output = u64;

    fn sub(self, earlier: Self) -> u64 {
        self.0 - earlier.0
    }
}

/// A replicated log: one partition of a topic, or a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupId {
    pub owner: OwnerId,
    pub index: u32,
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.owner, self.index)
    }
}

/// One election. The default is below every real epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Epoch {
    pub generation: Generation,
    pub counter: u64,
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.generation, self.counter)
    }
}

/// How complete a replica's log is. Elections compare ranks, `synced` first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    /// The last epoch whose first offset the log has reached.
    pub synced: Epoch,
    pub end: Offset,
}
