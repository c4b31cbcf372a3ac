//! What a shard owns of a collection. This is state in the shard's log; the catalog's chunk map only routes.

use std::sync::Arc;

use ballast_control::OwnerId;
use ballast_control::catalog::{KeyField, shard_key};
use ballast_control::messages::Verdict;
use ballast_query::index::IndexSpec;
use ballast_query::{Code, Error};
use bson::RawDocument;
use serde::{Deserialize, Serialize};

use crate::index::Validation;
use crate::layout::{self, FIRST_INDEX};
use crate::merge::conflicts_of;
use crate::migrate::Foreign;
use crate::protocol::Failure;
use ballast_control::key::{KeyRange, RangeSet};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Holding {
    Owns(Box<Ownership>),
    /// For good, so that a leader with an old catalog cannot take the collection up again.
    Dropped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ownership {
    /// The catalog's version of the collection that all this follows.
    pub(crate) version: u64,
    /// Requests of earlier versions were routed without the shard key, or by an earlier name.
    pub(crate) oldest_version: u64,
    pub(crate) namespace: String,
    /// It is in the bin because a rename has put another collection in its place.
    pub(crate) is_replaced: bool,
    pub(crate) shard_key: Vec<KeyField>,
    pub(crate) ranges: RangeSet,
    /// The range of the migration that is going on, while it has documents here and is not owned.
    pub(crate) foreign: Option<(KeyRange, Foreign)>,
    /// The totals include those documents, as they do on a shard without a leader.
    pub(crate) counts_foreign: bool,
    /// The latest hand-over. The catalog knows of all earlier ones.
    pub(crate) handed: Option<(KeyRange, OwnerId)>,
    /// The collection had documents when it got its shard key, and they stayed in the order of `_id`.
    pub(crate) keeps_id_layout: bool,
    /// The latest proposal of a shard key, and what became of it.
    pub(crate) verdict: Option<(u64, Verdict)>,
    /// By rising id.
    pub(crate) indexes: Vec<Index>,
    /// Indexes that could not be built, until the catalog drops them.
    pub(crate) failures: Vec<(u32, Error)>,
    /// Each lower id that no index has is dead.
    pub(crate) next_index: u32,
    pub(crate) validation: Arc<Validation>,
    pub(crate) change_topic: Option<String>,
    pub(crate) is_derived: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Index {
    pub(crate) id: u32,
    pub(crate) spec: Arc<IndexSpec>,
    pub(crate) stage: Stage,
    /// The documents themselves lie in its order, so it has no entries.
    pub(crate) is_layout: bool,
}

/// Writes keep an index's entries at every stage.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// Older documents are getting their entries.
    Filling,
    /// Writes can add no duplicate, and the leader looks for older ones.
    Checking,
    Ready,
}

impl Holding {
    pub(crate) fn ownership(&self) -> Result<&Ownership, Failure> {
        match self {
            Self::Owns(ownership) => Ok(ownership),
            Self::Dropped => Err(Error::new(Code::NAMESPACE_NOT_FOUND, "the collection was deleted").into()),
        }
    }

    /// Whether it follows this version of the catalog, or a later one.
    pub(crate) fn has_reached(&self, version: u64) -> bool {
        !matches!(self, Self::Owns(ownership) if ownership.version < version)
    }

    /// Refuses a request that was routed before the collection had its shard key or its name.
    pub(crate) fn admit(&self, version: u64) -> Result<(), Failure> {
        match self {
            Self::Owns(ownership) if version < ownership.oldest_version => Err(Failure::NotOwned),
            _ => Ok(()),
        }
    }

    pub(crate) fn leaves_garbage(&self) -> bool {
        !self.garbage(OwnerId::default()).is_empty()
    }

    /// The keys that nothing will read or write again.
    pub(crate) fn garbage(&self, collection: OwnerId) -> Vec<KeyRange> {
        let Self::Owns(ownership) = self else {
            return [collection, conflicts_of(collection)].map(layout::data).into();
        };
        let live = || ownership.indexes.iter().map(|index| index.id);
        let starts = [FIRST_INDEX].into_iter().chain(live().map(|id| id + 1));
        let gaps = starts.zip(live().chain([ownership.next_index])).filter(|(start, end)| start < end);
        gaps.flat_map(|(start, end)| layout::indexes(collection, start..end)).collect()
    }
}

impl From<Ownership> for Holding {
    fn from(ownership: Ownership) -> Self {
        Self::Owns(Box::new(ownership))
    }
}

impl Ownership {
    pub(crate) fn new(shard_key: Vec<KeyField>, ranges: RangeSet) -> Self {
        Self { shard_key, ranges, ..Self::default() }
    }

    /// The fields that order the documents, before `_id` does.
    pub(crate) fn layout(&self) -> &[KeyField] {
        if self.keeps_id_layout { &[] } else { &self.shard_key }
    }

    /// What stands before `_id` in the key of a document with this encoded shard key.
    pub(crate) fn place<'a>(&self, shard_key: &'a [u8]) -> &'a [u8] {
        if self.keeps_id_layout { &[] } else { shard_key }
    }

    /// Whether `_id` has entries of its own, because documents lie in another order.
    pub(crate) fn indexes_ids(&self) -> bool {
        !self.layout().is_empty() && !shard_key::is_id(self.layout())
    }

    /// Whether a unique index cannot vouch for every document yet.
    pub(crate) fn builds_unique(&self) -> bool {
        self.indexes.iter().any(|index| index.spec.refuses_duplicates() && index.stage != Stage::Ready)
    }

    pub(crate) fn has_ttl(&self) -> bool {
        self.indexes.iter().any(|index| index.spec.expire_after_seconds().is_some())
    }

    pub(crate) fn index(&self, id: u32) -> Option<&Index> {
        self.indexes.iter().find(|index| index.id == id)
    }

    /// Whether the documents of a range of the shard key lie together.
    pub(crate) fn is_in_key_order(&self) -> bool {
        !self.layout().is_empty() || shard_key::is_id(&self.shard_key)
    }

    /// Its version, if every document has been checked against all of that version's indexes.
    pub(crate) fn settled_version(&self) -> Option<u64> {
        let is_built = self.indexes.iter().all(|index| index.stage == Stage::Ready);
        (is_built && self.failures.is_empty()).then_some(self.version)
    }

    /// Whether it is another shard's business if a stored document does not fit an index.
    pub(crate) fn disowns(&self, document: &RawDocument) -> bool {
        let (mut key, Some((range, Foreign::Arriving | Foreign::Orphaned))) = (Vec::new(), &self.foreign) else {
            return false;
        };
        ballast_query::shard_key(&self.shard_key, document, &mut key).is_ok() && range.contains(&key)
    }

    pub(crate) fn gain(&mut self, range: &KeyRange) {
        (self.ranges, self.foreign) = (self.ranges.with(range), None);
        self.handed.take_if(|(handed, _)| handed == range);
    }

    /// While it has no documents, every index is built.
    pub(crate) fn renew_indexes(&mut self, is_layout: impl Fn(&Index) -> bool) {
        self.indexes.iter_mut().for_each(|index| (index.stage, index.is_layout) = (Stage::Ready, is_layout(index)));
    }

    /// Gives `Arriving` for ranges that it is about to own.
    #[inline]
    pub(crate) fn check(&self, wanted: &RangeSet) -> Result<(), Failure> {
        if self.ranges.covers(wanted) { Ok(()) } else { Err(self.refusal(wanted)) }
    }

    fn refusal(&self, wanted: &RangeSet) -> Failure {
        match (&self.handed, &self.foreign) {
            (Some((range, to)), _) if wanted.without(range) != *wanted => Failure::Moved(vec![(range.clone(), *to)]),
            (_, Some((range, Foreign::Arriving))) if self.ranges.covers(&wanted.without(range)) => Failure::Arriving,
            _ => Failure::NotOwned,
        }
    }

    /// Applies the collection's validator to an insert, or to an update of `old`.
    pub(crate) fn validate(&self, old: Option<&RawDocument>, new: &RawDocument) -> Result<(), Error> {
        self.validation.check(old, new)
    }
}
