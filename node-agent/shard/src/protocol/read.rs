//! Reads.

use std::time::Duration;

use ballast_control::{NodeId, OwnerId};
use ballast_query::pipeline::{Rows, ShardPart};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Consistency, Selection};
use crate::index::Statistics;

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
    /// The most rows to return; under a sort, the lowest ones.
    pub limit: u64,
    pub max_bytes: usize,
    pub consistency: Consistency,
    /// Even one document may take long, so none is handled on the network thread.
    pub may_run_long: bool,
    /// Asks for an [`Explanation`].
    pub reports: bool,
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
            consistency: Consistency::default(),
            may_run_long: false,
            reports: false,
        }
    }

    /// About the memory that it holds.
    pub fn weight(&self) -> usize {
        let output = match &self.output {
            Output::Rows(part) => part.weight(),
            Output::Statistics => 0,
        };
        self.selection.weight() + self.resume.len() + output
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Output {
    Rows(ShardPart),
    /// Of all that the shard holds of the collection, whatever the selection. With ranges in that, it waits for a
    /// derived collection to be built.
    Statistics,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Page {
    pub rows: Rows,
    /// `None` when nothing is left.
    pub resume: Option<Bytes>,
    pub report: Option<Box<Explanation>>,
    /// `None` also from a shard that has never had a request for the collection.
    pub statistics: Option<Box<Statistics>>,
    /// How long ago a match changed its shard key, if one just has.
    pub moved: Option<Duration>,
    /// The cluster time of the last entry that the step could see.
    pub time: u64,
}

/// How a step went, for `explain`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Explanation {
    /// A BSON document, as MongoDB's `winningPlan`.
    pub plan: Bytes,
    /// An index gave the selection's sort.
    pub is_sorted: bool,
    /// How many were looked at.
    pub keys: u64,
    pub documents: u64,
    pub matched: u64,
    /// Who served it, if that need not have been the leader.
    pub node: Option<NodeId>,
}
