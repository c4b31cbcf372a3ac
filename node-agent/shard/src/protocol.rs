//! What a router asks of a shard's leader, and its answers.

use std::io;
use std::time::Duration;

use ballast_control::OwnerId;
use ballast_query::{Code, Error};
use ballast_replication::Refusal;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::range::{KeyRange, RangeSet};

/// The documents that match a filter within some ranges of the shard key. A shard must own all of the ranges.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Selection {
    pub filter: Bytes,
    pub ranges: RangeSet,
}

impl Selection {
    /// About the memory that it holds.
    pub fn weight(&self) -> usize {
        let weigh = |range: &KeyRange| size_of_val(range) + range.min.len() + range.max.as_ref().map_or(0, Vec::len);
        self.filter.len() + self.ranges.starting_at(&[]).iter().map(weigh).sum::<usize>()
    }
}

/// One step of a query. A shard keeps nothing between steps, so the next one can go to a new leader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Read {
    pub collection: OwnerId,
    pub selection: Selection,
    pub output: Output,
    /// Where the last step said to go on. Empty at first.
    pub resume: Bytes,
    /// The most matches to return; under a sort, the lowest ones.
    pub limit: u64,
    pub max_bytes: usize,
    /// Confirm leadership with a quorum, and trust no clock.
    pub linearizable: bool,
}

impl Read {
    pub fn first(collection: OwnerId, selection: Selection, output: Output, limit: u64) -> Self {
        Self { collection, selection, output, resume: Bytes::new(), limit, max_bytes: usize::MAX, linearizable: false }
    }

    /// About the memory that it holds.
    pub fn weight(&self) -> usize {
        let output = match &self.output {
            Output::Count => 0,
            Output::Documents { projection, sort } => projection.iter().chain(sort).map(Bytes::len).sum(),
        };
        self.selection.weight() + self.resume.len() + output
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Output {
    Count,
    Documents { projection: Option<Bytes>, sort: Option<Bytes> },
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Page {
    pub matched: u64,
    pub rows: Vec<Row>,
    /// `None` when nothing is left.
    pub resume: Option<Bytes>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    /// Empty without a sort.
    pub sort_key: Bytes,
    pub document: Bytes,
}

/// Names one retryable write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    pub session: [u8; 16],
    pub transaction: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Concern {
    pub wait_for: Acknowledgement,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Acknowledgement {
    Appended,
    #[default]
    Committed,
    /// Committed, and held by this many replicas.
    Copies(u8),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    pub collection: OwnerId,
    pub retry: Option<Retry>,
    pub concern: Concern,
    /// Stop at the first statement that fails.
    pub ordered: bool,
    /// Each with its position in the client's batch.
    pub statements: Vec<(u32, Statement)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Statement {
    /// A document that has its `_id`.
    Insert(Bytes),
    Update {
        selection: Selection,
        update: Bytes,
        multi: bool,
        upsert: Upsert,
    },
    Delete {
        selection: Selection,
        multi: bool,
    },
    /// Logs which shard gets a single write that names no shard key. An earlier choice stands, unless that shard
    /// is `ruled_out`: it has logged that the write matched nothing, so it can never apply it.
    Choose {
        candidate: Option<OwnerId>,
        ruled_out: Vec<OwnerId>,
    },
}

/// What an update inserts when nothing matches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Upsert {
    Nothing,
    FromFilter,
    Document(Bytes),
}

/// The result of one statement. It is stored in logs, so variants are only ever added at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Done {
        matched: u64,
        changed: u64,
    },
    /// A document that holds just the new `_id`.
    Upserted(Bytes),
    Failed(Error),
    Chose(Option<OwnerId>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Written {
    /// One for each statement that ran.
    pub outcomes: Vec<Outcome>,
    /// The write concern was not met in time.
    pub timed_out: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Failure {
    /// Nothing was done: this node does not lead the shard, or cannot serve now.
    Unavailable,
    /// Nothing was done: the shard's disks are too far behind.
    Overloaded,
    /// Nothing was done: the shard does not own all that was asked for.
    NotOwned,
    /// Any part of the write may or may not have happened.
    Unknown,
    /// Trying again will not help.
    Error(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<Refusal> for Failure {
    fn from(_: Refusal) -> Self {
        Self::Unavailable
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        tracing::error!(%error, "cannot read a shard's store");
        Self::Error(Error::new(Code::INTERNAL_ERROR, format!("cannot read the shard's store: {error}")))
    }
}
