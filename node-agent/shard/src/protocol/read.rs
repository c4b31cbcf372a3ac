//! Reads.

use ballast_control::OwnerId;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Selection;

/// One step of a query. A shard keeps nothing between steps, so the next one can go to a new leader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Read {
    pub collection: OwnerId,
    /// The collection's version in the router's catalog.
    pub version: u64,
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
    pub fn first(collection: OwnerId, version: u64, selection: Selection, output: Output, limit: u64) -> Self {
        Self {
            collection,
            version,
            selection,
            output,
            resume: Bytes::new(),
            limit,
            max_bytes: usize::MAX,
            linearizable: false,
        }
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
