//! The replication protocol of one group, as a state machine with no I/O of its own.
//!
//! The owner of a [`Replica`] passes it each event together with an [`Io`]. Afterwards it looks at what changed:
//! [`Replica::commit`], [`Replica::floor`], [`Replica::report`], [`Replica::awaited_ticket`], [`Replica::needs_tick`]
//! and [`Replica::ending`]. `docs/replication.md` gives the rules.

mod follower;
mod history;
mod io;
mod leader;
mod message;
mod progress;
mod replica;
mod state;
#[cfg(test)]
mod tests;

use std::time::Duration;

use ballast_control::{Epoch, NodeId};
pub use ballast_log::Ticket;
pub use history::{EpochStart, History};
pub use io::{AppendFailed, Damaged, Io};
pub use message::{FollowerMessage, LeaderMessage, Message, News, Purged, Round};
pub use replica::{Ending, Found, Replica};
pub use state::Stored;

/// How long a follower holds back its answer to a fence after it has confirmed a leader.
pub const LEASE: Duration = Duration::from_millis(300);
/// How often a replica that is not idle looks at the clock.
pub const TICK: Duration = Duration::from_millis(50);

/// One replica's time as the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    pub epoch: Epoch,
    pub kafka_epoch: i32,
}

/// Why a replica did nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("this node is not the leader")]
    NotLeader,
    #[error("the leader reaches too few replicas")]
    NoQuorum,
    #[error("the leader's disk refused the write")]
    Storage,
    #[error("the disk of node {0} is full")]
    Full(NodeId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confirmation {
    Leased,
    /// Confirmed once [`Replica::confirmed_round`] gets here in the same term.
    AfterRound(u64),
}
