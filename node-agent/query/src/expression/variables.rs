//! What a command fixes before its expressions run.

use ballast_control::clock::wall_clock;
use serde::{Deserialize, Serialize};

use crate::OwnedValue;

/// `$$NOW` and the variables of `let`. Parsers put their values in as constants, so a planner sees them too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Variables {
    /// Milliseconds since 1970.
    pub now: i64,
    /// A later one hides an earlier one of its name. `None` is a missing value.
    pub bound: Vec<(String, Option<OwnedValue>)>,
}

impl Variables {
    pub fn at_present() -> Self {
        Self { now: wall_clock() as i64, bound: Vec::new() }
    }
}
