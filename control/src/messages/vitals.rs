//! What an agent says of itself and of its consumer groups. Each message replaces the one before.

use serde::{Deserialize, Serialize};

use crate::{GroupId, Offset};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vitals {
    /// It is leaving, and no MongoDB client uses it any more.
    pub is_deserted: bool,
    /// It has been told to stop, and waits for its leaders to leave.
    pub is_stopping: bool,
    /// Of the file system that holds its data.
    pub disk_bytes: u64,
    pub free_bytes: u64,
    /// It refuses writes for lack of room.
    pub is_full: bool,
}

/// The operator's word to a stopping node that no more of its leaders will leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dismissal {
    /// Some node is up and not stopping, so clients have somewhere to go.
    pub others_stay: bool,
}

/// The offsets that a consumer group has committed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commits {
    pub group: String,
    pub members: u32,
    pub offsets: Vec<(GroupId, Offset)>,
}
