//! What collections take up on each shard, for the commands that report it.

use std::collections::BTreeMap;

use ballast_control::OwnerId;
use ballast_control::catalog::Collection;
use ballast_query::{Code, Result};
use ballast_shard::Statistics;
use futures::{StreamExt, TryStreamExt, stream};

use crate::Router;
use crate::reads::Extent;

const ASKED_AT_ONCE: usize = 32;

#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub collections: u64,
    pub documents: u64,
    pub bytes: u64,
    pub indexes: u64,
    pub index_bytes: u64,
}

impl Totals {
    pub(super) fn of(statistics: &Statistics) -> Self {
        let Statistics { documents, bytes, ref indexes } = *statistics;
        let index_bytes = indexes.iter().map(|(_, bytes)| bytes).sum();
        Self { collections: 1, documents, bytes, indexes: indexes.len() as u64, index_bytes }
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self {
            collections: self.collections + other.collections,
            documents: self.documents + other.documents,
            bytes: self.bytes + other.bytes,
            indexes: self.indexes + other.indexes,
            index_bytes: self.index_bytes + other.index_bytes,
        }
    }

    pub(super) fn all_bytes(self) -> u64 {
        self.bytes + self.index_bytes
    }

    pub(super) fn average_bytes(self) -> u64 {
        self.bytes.checked_div(self.documents).unwrap_or(0)
    }
}

impl Router {
    /// Nothing for a collection that is dropped meanwhile.
    pub(crate) async fn sizes(&self, collection: &Collection) -> Result<Vec<(OwnerId, Statistics)>> {
        self.sizes_of(collection, Extent::Stored).await
    }

    pub(super) async fn sizes_of(&self, collection: &Collection, extent: Extent) -> Result<Vec<(OwnerId, Statistics)>> {
        let mut newer = None;
        loop {
            match self.statistics(newer.as_ref().unwrap_or(collection), extent).await {
                Err(error) if matches!(error.code, Code::STALE_CONFIG | Code::NAMESPACE_NOT_FOUND) => {
                    let is_stale = error.code == Code::STALE_CONFIG;
                    newer = self.host.catalog().collection_with_id(collection.id).filter(|_| is_stale).cloned();
                    if newer.is_none() {
                        return Ok(Vec::new());
                    }
                }
                answer => return answer,
            }
        }
    }

    /// By shard.
    pub(super) async fn totals(&self, collections: &[&Collection]) -> Result<BTreeMap<OwnerId, Totals>> {
        let asks = stream::iter(0..collections.len()).map(|at| self.sizes(collections[at]));
        let (mut answers, mut totals) = (asks.buffer_unordered(ASKED_AT_ONCE), BTreeMap::<_, Totals>::new());
        while let Some(answer) = answers.try_next().await? {
            for (shard, statistics) in answer {
                let total = totals.entry(shard).or_default();
                *total = total.and(Totals::of(&statistics));
            }
        }
        Ok(totals)
    }
}
