//! The messages of a commit across shards. [`crate::commit`] has the rules.

use ballast_control::key::RangeSet;
use ballast_control::{Epoch, OwnerId};
use serde::{Deserialize, Serialize};

use super::Concern;

/// Names one commit across shards. It is never used twice, since an epoch has one leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Txn {
    /// The shard that logs the decision.
    pub coordinator: OwnerId,
    pub epoch: Epoch,
    pub serial: u64,
}

/// The part that a write has in a commit across shards. Outside `Direct`, it ends at the first statement that fails or
/// would have to wait.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Direct,
    /// Checks inserts and logs them aside. It must not be sent twice: a late copy could be committed again.
    Prepare {
        txn: Txn,
        /// The document exists already, on the coordinator.
        is_arrival: bool,
    },
    /// Runs the coordinator's own statements, and commits all of the others' before the first that it does not get done.
    Decide(Txn, Decision),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// The statements with lower numbers are committed, and the rest aborted.
    pub cut: u32,
    pub participants: Vec<OwnerId>,
}

/// Each can be repeated.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// To the coordinator.
    Begin,
    /// To the coordinator, from the router: ends a commit where it stands.
    Close(Txn, Concern),
    /// To the coordinator, from a participant in doubt: closes the commit if its router has been silent for too long.
    Inquire(Txn),
    /// To a participant, with each commit's cut, and a cluster time that its entries follow. So a change stream has
    /// a document's arrival after its departure, whatever the clocks say.
    Finish(Vec<(Txn, u32)>, Concern, u64),
    /// To a shard from itself: what has been left undone.
    Review,
    /// To the coordinator, once every participant has finished.
    Forget(Vec<Txn>),
    /// Keeps the shard keys of a collection's documents from changing, and its chunks from being handed over, until
    /// `Unpin` or for a few seconds.
    Pin {
        collection: OwnerId,
        pin: u64,
        /// What the shard must own. A renewal names none.
        ranges: Vec<RangeSet>,
    },
    Unpin(u64),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    Done,
    Begun(Txn),
    StillOpen,
    Closed { cut: u32 },
    Undone { in_doubt: Vec<Txn>, decided: Vec<(Txn, Decision)> },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stepped {
    pub report: Report,
    /// The write concern was not met in time.
    pub timed_out: bool,
    /// As [`super::Written::time`].
    pub time: u64,
}

impl From<Report> for Stepped {
    fn from(report: Report) -> Self {
        Self { report, timed_out: false, time: 0 }
    }
}
