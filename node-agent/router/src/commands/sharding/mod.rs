//! Commands about chunks, zones and the balancer. They apply MongoDB's rules, and ask the operator.

pub(super) mod balancer;
mod bounds;
mod change;
pub(super) mod collection_balancing;
pub(super) mod config_writes;
pub(super) mod merges;
pub(super) mod moves;
pub(super) mod splits;
pub(super) mod zones;
