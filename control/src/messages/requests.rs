//! Changes to the catalog that clients ask for. An agent passes them on, and the active operator decides.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{BalancerChange, ChunkChange, CollectionChange, DatabaseChange};
use crate::catalog::{Collection, Namespace, Topic};
use crate::envelope::{self, OpenError};
use crate::settings::Config;
use crate::{NodeId, OwnerId};

const FORMAT: u16 = 1;

/// A [`Request`] or an [`Answer`] with a version of its own, so that one from a newer build fails alone, and the
/// connection that elections need stays up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parcel {
    /// An answer has that of its request.
    pub number: u64,
    pub sealed: Vec<u8>,
}

impl Parcel {
    pub fn new(number: u64, content: &impl Serialize) -> Self {
        Self { number, sealed: envelope::seal(FORMAT, content) }
    }

    pub fn open<T: DeserializeOwned>(&self) -> Result<T, OpenError> {
        envelope::open(FORMAT, &self.sealed)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// Each succeeds or fails by itself.
    pub changes: Vec<Change>,
    /// Asks only what the outcomes would be.
    pub is_trial: bool,
    /// After this long the operator forgets the request, though not the changes that it has begun.
    pub patience: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// To the topic of this name.
    Topic(String, TopicChange),
    /// To one partition of the topic of this name.
    Partition(String, u32, PartitionChange),
    Collection(Namespace, CollectionChange),
    Database(String, DatabaseChange),
    /// Of the collection with this id.
    Chunks(OwnerId, ChunkChange),
    Balancer(BalancerChange),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TopicChange {
    /// A count that is `None` takes the cluster's default.
    Create {
        partitions: Option<i32>,
        replicas: Option<i16>,
        config: Config,
        assignment: Assignment,
    },
    Grow {
        partitions: i32,
        assignment: Assignment,
    },
    /// Every other setting returns to its default.
    ReplaceConfig(Config),
    AlterConfig(Vec<(String, Alteration)>),
    /// With an id, it spares a newer topic of the same name.
    Delete(Option<OwnerId>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartitionChange {
    /// To these nodes, the preferred leader first. Their number may differ from today's only with `may_resize`.
    Reassign { replicas: Vec<NodeId>, may_resize: bool },
    /// Returns to the nodes that it had before the running move.
    Cancel,
    /// Has the preferred leader take over without the usual wait.
    Elect,
}

/// The nodes of each new partition, its preferred leader first. If it is empty, the operator chooses.
pub type Assignment = Vec<Vec<NodeId>>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Alteration {
    Set(String),
    Reset,
    /// Adds to a list.
    Append(String),
    Subtract(String),
}

/// An outcome for each change. It comes once they are stored and every node that is up has them.
pub type Answer = Result<Vec<Outcome>, Undecided>;

/// The record as the change left it, or as it was before its deletion.
pub type Outcome = Result<Record, Denial>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    Topic(Topic),
    Collection(Box<Collection>),
    Database,
    /// Of a change to a partition, to chunks or to the balancer.
    Nothing,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denial {
    pub ground: Ground,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ground {
    Exists,
    Missing,
    /// The collection has changed since the version that the change names.
    Stale,
    BadName,
    BadPartitions,
    BadReplicas,
    BadAssignment,
    BadConfig,
    /// It contradicts a resource that a user applied, or touches what only the operator may.
    Forbidden,
    /// It does not fit the chunks, tags or zones that there are.
    BadRange,
    /// A running migration is in the way.
    Busy,
    /// There is no move to cancel.
    Idle,
    /// The cluster cannot hold more.
    Full,
}

impl Ground {
    pub fn because(self, message: impl ToString) -> Denial {
        Denial { ground: self, message: message.to_string() }
    }
}

/// Why a request has no outcomes. Both pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Undecided {
    #[error("nothing was changed, because {0}")]
    Unavailable(String),
    #[error("the operator did not confirm the change, which may yet take effect")]
    Unconfirmed,
}
