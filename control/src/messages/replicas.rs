//! Orders to one replica, and its reports.

use serde::{Deserialize, Serialize};

use crate::{Epoch, GroupId, Member, NodeId, Offset, Quorum, Rank, ReplicaId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub group: GroupId,
    /// Any other replica of the group ignores the order.
    pub replica: ReplicaId,
    pub command: Command,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Promise `epoch`, and answer with [`Standing::Fenced`].
    Fence { epoch: Epoch },
    /// Lead `epoch`, if `rank` is still true.
    Appoint { epoch: Epoch, rank: Rank, floor: Offset, kafka_epoch: i32, quorum: Quorum, charter: Charter },
    /// Begin, replace or end a membership change.
    Reconfigure { epoch: Epoch, sequence: u64, quorum: Quorum },
    /// Pause appends briefly, until `heir` holds the whole log.
    HandOver { epoch: Epoch, heir: Member },
    /// Erase this replica, which the leader of `epoch` does without.
    Erase { epoch: Epoch },
}

/// On what terms a leader begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    /// No operator takes this many epochs after the leader's. As the only voter, it takes one after each restart.
    pub spare_epochs: u32,
    /// Its log may lack entries that were committed.
    pub follows_loss: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub replica: ReplicaId,
    pub promised: Epoch,
    /// It may have lost entries that it acknowledged.
    pub suspect: bool,
    pub standing: Standing,
    /// While its log stands still, for lack of a leader that can commit.
    pub rank: Option<Rank>,
}

/// What a replica is doing in the epoch that it has promised.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// It is in touch with no leader.
    Adrift,
    /// It has been fenced, and waits for its disk or for a lease to run out before it answers.
    Fencing,
    /// The answer to a fence, with the highest Kafka epoch in its history.
    Fenced {
        rank: Rank,
        kafka_epoch: i32,
        /// The floor that it has stored, after the epoch of the leader that it is from. The highest pair wins.
        floor: (Epoch, Offset),
    },
    Following {
        leader: NodeId,
    },
    Leading(Leadership),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leadership {
    pub kafka_epoch: i32,
    /// The epoch's first offset is committed, so clients are served.
    pub serving: bool,
    /// It reaches too few voters to commit, or they have long stopped acknowledging.
    pub stalled: bool,
    /// The last [`Command::Reconfigure`] that it obeyed.
    pub sequence: u64,
    pub change: Option<ChangeProgress>,
    /// The replicas that keep up, voters or not, itself included. Sorted.
    pub caught_up: Vec<Member>,
    /// Appends are paused and this replica holds the whole log.
    pub heir: Option<Member>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeProgress {
    /// It counts under both memberships.
    Joint,
    /// W of the new voters also hold all that is committed and the floor, so the change may be stored.
    Proposed,
}

/// Where a leader's log and its copies end. It changes with every write, so it is sent at intervals.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Positions {
    pub end: Offset,
    /// How many entries each follower lacks, as far as the leader knows.
    pub lag: Vec<(NodeId, u64)>,
}
