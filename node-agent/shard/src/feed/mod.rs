//! A shard's changes, read from its committed log.
//!
//! Entries are found by cluster time, which rises along a log and is the same on every replica. So a reader's place is
//! one number, and outlives any leader. Once an entry is committed, no later one can have a lower time: to show that
//! an idle shard has nothing up to some time, its leader commits an empty entry there.

mod chronicle;
mod event;
mod history;
mod listen;
mod readers;
mod scan;
mod succession;
#[cfg(test)]
mod tests;

use ballast_control::OwnerId;
use serde::{Deserialize, Serialize};

pub(crate) use self::chronicle::Chronicle;
pub(crate) use self::event::Edit;
pub use self::event::Stamp;
pub(crate) use self::history::{Window, forget_trimmed};
pub(crate) use self::listen::Ask;
pub(crate) use self::readers::Readers;
pub(crate) use self::succession::attend;
pub use self::succession::ordered_shards;

/// A log entry that is there only for change streams.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Notice {
    /// It only takes up its cluster time.
    Tick,
    /// Another shard has changes up to `time`: it hands a range over, or is about to be removed. With 0, it is new.
    Gained {
        donor: OwnerId,
        time: u64,
    },
    DatabaseDropped(String),
    /// Every stream that gets this far knows of the shard.
    Joined,
    /// A stream has read from the shard, so a later leader must expect some.
    Watched,
}
