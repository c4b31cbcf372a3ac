//! What a shard owns of a collection. This is state in the shard's log; the catalog's chunk map only routes.

use ballast_control::OwnerId;
use ballast_control::catalog::{Collection, KeyField};
use ballast_query::{Code, Error};
use serde::{Deserialize, Serialize};

use crate::protocol::Failure;
use crate::range::{KeyRange, RangeSet};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Holding {
    Owns(Ownership),
    /// For good, so that a leader with an old catalog cannot take the collection up again.
    Dropped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ownership {
    pub(crate) shard_key: Vec<KeyField>,
    pub(crate) ranges: RangeSet,
}

impl Holding {
    /// The chunks that a new collection starts with on `shard`, if any.
    pub(crate) fn first(collection: &Collection, shard: OwnerId) -> Option<Self> {
        let chunks = (0..collection.chunks.len()).filter(|&index| collection.chunks[index].shard == shard);
        let ranges: RangeSet = chunks.map(|index| KeyRange::of_chunk(collection, index)).collect();
        (!ranges.is_empty()).then(|| Self::Owns(Ownership { shard_key: collection.shard_key.clone(), ranges }))
    }

    pub(crate) fn ownership(&self) -> Result<&Ownership, Failure> {
        match self {
            Self::Owns(ownership) => Ok(ownership),
            Self::Dropped => Err(Error::new(Code::NAMESPACE_NOT_FOUND, "the collection was deleted").into()),
        }
    }
}

impl Ownership {
    /// Whether finding a document by `_id` takes an index, because its shard key has other fields.
    pub(crate) fn indexes_ids(&self) -> bool {
        self.shard_key.iter().any(|field| field.path != "_id")
    }

    pub(crate) fn check(&self, wanted: &RangeSet) -> Result<(), Failure> {
        if self.ranges.covers(wanted) { Ok(()) } else { Err(Failure::NotOwned) }
    }
}
