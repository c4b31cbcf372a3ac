//! What the coordinator knows of a cluster, for status.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::Catalog;
use ballast_control::messages::{Commits, Vitals};
use ballast_control::{GroupId, NodeId, Offset};

use super::{Gauges, Stranding, Tally};
use crate::Slot;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observation {
    /// As stored.
    pub catalog: Catalog,
    pub nodes: BTreeMap<NodeId, NodeHealth>,
    pub groups: BTreeMap<GroupId, GroupHealth>,
    /// The groups that only a recovery, or the return of a node, can give a leader.
    pub stranded: BTreeMap<GroupId, Stranding>,
    pub gauges: Gauges,
    pub tally: Tally,
    /// Why the operator refuses to act at all.
    pub halted: Option<String>,
    /// The nodes that must run, so that the catalog can be recovered from them.
    pub sought: Vec<Slot>,
    /// Too few agents have been heard to tell whether the catalog is a restored one.
    pub is_provisional: bool,
    /// The operator has gone on without ever hearing most nodes. What its catalog has in the bin may be in use again.
    pub is_unconfirmed: bool,
    /// The notice of this operator's latest recovery of the catalog.
    pub recovered: Option<String>,
}

impl Observation {
    /// The catalog is open, and no agent has shown it to be out of date.
    pub fn is_trusted(&self) -> bool {
        self.catalog.cluster().is_some() && self.halted.is_none() && !self.is_provisional
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeHealth {
    pub up: bool,
    /// It serves clients from the stored catalog.
    pub current: bool,
    /// These two are the defaults while it is down.
    pub vitals: Vitals,
    pub commits: Arc<Vec<Commits>>,
    pub problem: Option<String>,
    /// In whole seconds, as far as this operator has seen.
    pub down_for: Duration,
    /// How many it reports. That is none while it is down.
    pub replicas: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupHealth {
    /// The node that serves it and can commit.
    pub leader: Option<NodeId>,
    /// It has led for long enough that its load is known.
    pub has_settled_leader: bool,
    /// The voters that are caught up.
    pub in_sync: Vec<NodeId>,
    /// How many entries the furthest follower lacks.
    pub lag: u64,
    /// Where the log ends, once a leader has said so.
    pub end: Option<Offset>,
    pub waiting: Option<Blocker>,
    /// This operator elected a leader among replicas that may all have lost acknowledged writes.
    pub possible_loss: bool,
}

/// Why a group has no working leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Blocker {
    #[error("its first replicas are being created")]
    Founding,
    #[error("its replicas hold data that the catalog does not know of")]
    UnknownData,
    #[error("an election needs {needed} of its voters, and the operator reaches {reached}")]
    NoElectionQuorum { reached: usize, needed: usize },
    #[error("an election is under way")]
    Electing,
    #[error("too many of its voters may have lost acknowledged writes")]
    Suspects,
    #[error("its leader reaches too few voters to commit")]
    NoWriteQuorum,
    #[error("it does not hold all of its data yet")]
    Refilling,
    #[error("a majority needs {needed} of its copies, and {whole} are up and whole")]
    TooFewCopies { whole: usize, needed: usize },
}
