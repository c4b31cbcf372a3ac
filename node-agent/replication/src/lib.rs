//! Replication of an agent's groups.
//!
//! [`protocol`] decides, and has no I/O. The rest drives it: a [`Host`] holds the node's [`Group`]s and connects them
//! to the disk, to other agents and to the operator. A group's log feeds a [`Machine`].

mod chores;
mod departure;
mod group;
mod host;
mod leaders;
mod link;
mod machine;
mod node_files;
mod operator;
mod peers;
pub mod protocol;
mod room;
mod snapshot;
mod storage;
mod throttle;
mod waiters;

pub use ballast_log::Usage;
pub use departure::{LongWrite, Unfinished};
pub use group::{Group, Locked, Need};
pub use host::{Callee, Host, HostOptions};
pub use leaders::Leader;
pub use machine::{Machine, Machines, Salvage, SnapshotSink, SnapshotSource};
pub use peers::{Answer, CallError};
pub use protocol::{EpochStart, History, Refusal, Term};
pub use throttle::Throttle;
pub use waiters::{Commit, Deposed, Watcher};
