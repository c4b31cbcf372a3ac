//! Writes.

use std::time::Duration;

use ballast_control::key::KeyRange;
use ballast_control::{GroupId, OwnerId};
use ballast_query::{Error, Update, Value, Variables, document};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Phase, Selection, Txn};

/// Names one retryable write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    pub session: [u8; 16],
    pub transaction: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Concern {
    pub wait_for: Acknowledgement,
    /// The replicas that are waited for must have synced the write, under either durability.
    pub journaled: bool,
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Write {
    pub collection: OwnerId,
    /// The collection's version in the router's catalog.
    pub version: u64,
    pub retry: Option<Retry>,
    pub concern: Concern,
    /// Stop at the first statement that fails.
    pub ordered: bool,
    pub bypass_validation: bool,
    /// What is left of the client's `maxTimeMS`.
    pub time_limit: Option<Duration>,
    /// The latest cluster time that the client has seen. Its entries get later ones.
    pub after: u64,
    pub phase: Phase,
    /// A copy that has merged a quorum for this command. It alone may skip the concern, which the sender confirms later.
    pub levelled: Option<GroupId>,
    /// Each with its position in the client's batch.
    pub statements: Vec<(u32, Statement)>,
}

impl Write {
    pub fn new(collection: OwnerId, version: u64, statements: Vec<(u32, Statement)>) -> Self {
        Self { collection, version, statements, ..Self::default() }
    }

    /// Other statements under the same options.
    pub fn with(&self, phase: Phase, statements: Vec<(u32, Statement)>) -> Self {
        Self { phase, statements, ..*self }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Statement {
    /// A document that has its `_id`.
    Insert(Bytes),
    Change(Box<Change>),
    /// Looks for the first match, and changes nothing. A retry gets the outcome of the statement, if that has run.
    Probe(Box<Selection>),
    /// Logs which shard gets a single write that names no shard key. A choice for this attempt or a later one stands.
    Choose(Choice),
    /// Ends the statement that answered [`Outcome::Leaving`]: its document has a place on the other shard, or was
    /// refused there.
    Depart(Result<(), Error>),
}

/// An update or a delete.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Change {
    pub selection: Selection,
    /// `None` deletes.
    pub update: Option<Modification>,
    pub multi: bool,
    pub upsert: Upsert,
    /// The version of the document that `findAndModify` returns.
    pub image: Option<Image>,
    /// It is the only statement of its command, as one that moves a document to another shard must be.
    pub is_alone: bool,
    /// Set if other shards may have a match too.
    pub attempt: Option<Attempt>,
}

impl Change {
    pub fn delete_all(selection: Selection) -> Self {
        Self { selection, multi: true, ..Self::default() }
    }
}

/// An update as the client sent it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Modification {
    /// Operators, a replacement, or the stages of a pipeline.
    pub spec: Bytes,
    pub is_pipeline: bool,
    pub array_filters: Option<Bytes>,
}

impl Modification {
    pub fn parse(&self, variables: &Variables) -> Result<Update, Error> {
        let spec = if self.is_pipeline { Value::Array } else { Value::Document }(document(&self.spec)?);
        Update::parse_statement(spec, self.array_filters.as_deref().map(document).transpose()?, variables)
    }

    pub fn weight(&self) -> usize {
        self.spec.len() + self.array_filters.as_ref().map_or(0, Bytes::len)
    }
}

/// What an update inserts when nothing matches.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Upsert {
    #[default]
    Nothing,
    FromFilter,
    Document(Bytes),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Image {
    Old,
    New,
}

/// One go at a write that names no shard key. The next begins only once its shard has logged [`Outcome::Missed`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub number: u32,
    /// The lowest sort key that another shard has. A match above it is not the first.
    pub bound: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub attempt: u32,
    /// `None` if nothing matches.
    pub shard: Option<OwnerId>,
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
    Chose(Choice),
    /// This attempt, and every earlier one, has changed nothing and never will.
    Missed(u32),
    /// A probe's match, by its sort key.
    Found(Bytes),
    /// A probe found nothing, and no match has left the shard for this long.
    Absent(Duration),
    /// The new document belongs to another shard. Nothing has changed yet, and the old one is held for `txn`.
    Leaving {
        txn: Txn,
        document: Bytes,
    },
    /// Nothing was done, as with [`super::Failure::Moved`]. Empty if the shard cannot name the owners.
    Moved(Vec<(KeyRange, OwnerId)>),
}

impl Outcome {
    pub const ONE_CHANGE: Self = Self::Done { matched: 1, changed: 1 };
    pub const NO_MATCH: Self = Self::Done { matched: 0, changed: 0 };

    /// Whether an ordered write, or a commit across shards, ends before this statement.
    pub(crate) fn stops(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Moved(_))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Written {
    /// One for each statement that ran.
    pub outcomes: Vec<Outcome>,
    /// What [`Change::image`] asked for.
    pub image: Option<Bytes>,
    /// The write concern was not met in time.
    pub timed_out: bool,
    /// The cluster time of its last entry, or of the last that it read.
    pub time: u64,
    /// The copy that ran it, on a shard with no leader.
    pub copy: Option<GroupId>,
}
