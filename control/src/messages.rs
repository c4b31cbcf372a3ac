//! What the operator and an agent say to each other.
//!
//! Reports describe a replica's present state and orders can be repeated, so a lost connection loses nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::catalog::{Page, PageId};
use crate::{ClusterId, Epoch, Generation, GroupId, Member, NodeId, Offset, Quorum, Rank, ReplicaId};

/// The first message on each connection to an agent's peer port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub cluster: ClusterId,
    /// The StorageCluster's name. An agent with an empty disk knows only this, and Pod addresses are reused.
    pub cluster_name: String,
    pub to: NodeId,
    pub from: Caller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Caller {
    Operator(Generation),
    Agent(NodeId, Lane),
}

/// Two agents keep one connection for each kind of traffic, so that none waits behind another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lane {
    Heartbeats,
    Replication,
    Calls,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToAgent {
    Heartbeat,
    /// The pages that differ from the agent's.
    Pages(Vec<(PageId, Arc<Page>)>),
    Orders(Vec<Order>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToOperator {
    Heartbeat,
    /// The answer to [`Hello`].
    Welcome(Welcome),
    /// The agent will not work for this operator.
    Refused(Refusal),
    /// The agents that this one is connected to.
    Peers(BTreeSet<NodeId>),
    /// The replicas that changed. `None` stands for one that was erased.
    Reports(Vec<(GroupId, Option<Report>)>),
    /// The version of each page that the agent now serves clients from.
    Applied(BTreeMap<PageId, u64>),
    /// The led groups whose positions changed.
    Positions(Vec<(GroupId, Positions)>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// The stamp and version of each page that the agent holds.
    pub pages: BTreeMap<PageId, (Generation, u64)>,
    pub peers: BTreeSet<NodeId>,
    pub reports: Vec<(GroupId, Report)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("it has obeyed a later operator, of generation {0}")]
    Superseded(Generation),
    #[error("its data was made under another catalog, with id {0}")]
    OtherCatalog(ClusterId),
    #[error("another node answers at its address")]
    OtherNode,
}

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
    Appoint { epoch: Epoch, rank: Rank, kafka_epoch: i32, quorum: Quorum },
    /// Begin, replace or end a membership change.
    Reconfigure { epoch: Epoch, sequence: u64, quorum: Quorum },
    /// Pause appends briefly, until `heir` holds the whole log.
    HandOver { epoch: Epoch, heir: Member },
    /// Erase this replica, which the leader of `epoch` does without.
    Erase { epoch: Epoch },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub replica: ReplicaId,
    pub promised: Epoch,
    /// It may have lost entries that it acknowledged.
    pub suspect: bool,
    pub standing: Standing,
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
    /// W of the new voters also hold all that is committed, so the change may be stored.
    Proposed,
}

/// Where a leader's log and its copies end. It changes with every write, so it is sent at intervals.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Positions {
    pub end: Offset,
    /// How many entries each follower lacks, as far as the leader knows.
    pub lag: Vec<(NodeId, u64)>,
}
