//! Secondary indexes, the planner, and all else that a shard does because the catalog says so.

mod access;
mod bounds;
mod build;
mod changes;
mod expiry;
mod explain;
mod follow;
mod intake;
mod plan;
mod run;
mod statistics;
mod tend;
#[cfg(test)]
mod tests;
mod validation;

pub(crate) use access::{Leg, Space};
pub(crate) use changes::{IndexChanges, IndexEntry, changes, changes_unchecked, duplicate_id, unique_keys};
pub(crate) use expiry::expire;
pub(crate) use intake::Intake;
pub(crate) use plan::{Choice, Plan, Planner};
pub use statistics::Statistics;
pub(crate) use statistics::statistics;
pub(crate) use tend::tend;
pub(crate) use validation::Validation;
