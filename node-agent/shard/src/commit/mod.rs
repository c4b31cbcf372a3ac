//! One commit across shards, for ordered inserts and for documents whose new shard key lies on another shard.
//!
//! 1. One shard, the coordinator, opens the commit in its leader's memory.
//! 2. The participants prepare at once: each checks its inserts, logs them aside and holds their unique keys.
//! 3. The coordinator runs its own statements, and logs the decision in the same batches. The decision is a *cut*: the
//!    number of the first statement that is not committed. It only rises, and only while the commit is open.
//! 4. The participants finish: each logs its inserts below the cut as ordinary ones, and drops the rest.
//! 5. The coordinator forgets the decision once it has seen for itself that all have finished.
//!
//! A commit that is not open and has no decision is aborted, so a coordinator's failover leaves nothing in doubt.
//! Nothing that holds a key ever waits for one, so there is no deadlock.

mod departures;
mod driver;
#[cfg(test)]
mod model;
mod pins;
mod records;
mod resolver;
mod steps;
mod table;
#[cfg(test)]
mod tests;

pub use departures::overlaps;
pub use driver::{Courier, Prefix, complete_move, insert_in_order};
pub use pins::PIN_RENEWAL;
pub(crate) use pins::Underway;
pub(crate) use records::{Part, log_decision};
#[cfg(test)]
pub(crate) use resolver::resolve;
pub(crate) use resolver::start;
pub(crate) use steps::Stepping;
pub(crate) use table::{Claim, Departure, Table};
