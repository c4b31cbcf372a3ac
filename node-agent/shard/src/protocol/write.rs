//! Writes.

use std::time::Duration;

use ballast_control::OwnerId;
use ballast_query::Error;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Selection;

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
    /// The collection's version in the router's catalog.
    pub version: u64,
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
