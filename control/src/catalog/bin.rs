//! Topics and collections that clients no longer see, and whose data stays until a tombstone names them.
//!
//! A deletion is one write, because the record stays on its page. A collection only takes a name that no client can use,
//! so shards fence the old name as after any rename, and its chunks can still move.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{Catalog, Chunks, Collection, Declaration, Edit, Namespace, Origin, Page, PageId, Topic};
use crate::{OwnerId, envelope};

/// The id and a dot follow, and then the database. A client's database has neither `$` nor `.` in its name.
const HIDDEN: &str = "$deleted-";
/// At least what a record's envelope and its tombstone take.
const RESIDUE_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deletion {
    /// The operator's wall clock, in milliseconds.
    pub at: i64,
    /// `$out` or a rename put another collection in its place.
    pub is_replacement: bool,
}

impl Deletion {
    /// From a planner that has no clock. It never expires, until [`Edit::dated`] gives it its time.
    pub const UNDATED: Self = Self { at: i64::MAX, is_replacement: false };
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BinnedTopic {
    pub topic: Topic,
    pub deletion: Deletion,
}

/// One thing in the bin.
#[derive(Clone, Copy, Debug)]
pub struct Binned<'a> {
    pub deletion: Deletion,
    pub data: BinnedData<'a>,
}

#[derive(Clone, Copy, Debug)]
pub enum BinnedData<'a> {
    Topic(&'a Topic),
    Collection(&'a Collection),
}

impl Binned<'_> {
    pub fn id(&self) -> OwnerId {
        match self.data {
            BinnedData::Topic(topic) => topic.id,
            BinnedData::Collection(collection) => collection.id,
        }
    }

    /// As clients knew it.
    pub fn name(&self) -> String {
        match self.data {
            BinnedData::Topic(topic) => topic.name.clone(),
            BinnedData::Collection(Collection { namespace, .. }) => {
                format!("{}.{}", namespace.shown_database(), namespace.collection)
            }
        }
    }

    /// The edit that erases it for good.
    pub fn purge(&self) -> Edit {
        match self.data {
            BinnedData::Topic(topic) => Edit::DeleteTopic(topic.name.clone(), topic.id),
            BinnedData::Collection(collection) => Edit::DeleteCollection(collection.namespace.clone(), collection.id),
        }
    }

    /// At least what a purge frees of its page, not counting chunks.
    pub fn record_bytes(&self) -> usize {
        let sealed = match self.data {
            BinnedData::Topic(topic) => envelope::seal(0, topic),
            BinnedData::Collection(it) => {
                envelope::seal(0, &(&it.namespace, Collection { chunks: Chunks::default(), ..it.clone() }))
            }
        };
        sealed.len().saturating_sub(RESIDUE_BYTES)
    }
}

impl Namespace {
    /// Whether it is of the kind that collections have in the bin.
    pub fn is_hidden(&self) -> bool {
        self.database.starts_with(HIDDEN)
    }

    /// The database that clients knew.
    pub(super) fn shown_database(&self) -> &str {
        let hidden = self.database.strip_prefix(HIDDEN).and_then(|rest| rest.split_once('.'));
        hidden.map(|(_, database)| database).or(self.shadowed_database()).unwrap_or(&self.database)
    }
}

impl Edit {
    /// Gives a deletion its time.
    pub fn dated(mut self, now: i64) -> Self {
        if let Self::BinTopic(.., deletion) | Self::BinCollection(.., deletion) = &mut self {
            deletion.at = now;
        }
        self
    }
}

impl Catalog {
    /// Oldest first, and without what is on its way back.
    pub fn bin(&self) -> Vec<Binned<'_>> {
        let topics = self.binned_topics().into_iter().map(|it| (it.deletion, BinnedData::Topic(&it.topic)));
        let returning: HashSet<_> = self.renames().map(|(old, _)| old).collect();
        let collections = self.binned_collections().filter(|it| !returning.contains(&it.namespace));
        let collections = collections.filter_map(|it| Some((it.deletion?, BinnedData::Collection(it))));
        let mut bin: Vec<_> = topics.chain(collections).map(|(deletion, data)| Binned { deletion, data }).collect();
        bin.sort_by_key(|binned| binned.deletion.at);
        bin
    }

    /// A topic that returns under another name is on two pages for a while. Only its latest record counts.
    pub fn binned_topics(&self) -> Vec<&BinnedTopic> {
        let mut latest = BTreeMap::new();
        for binned in self.binned_topic_records() {
            let known = latest.entry(binned.topic.id).or_insert(binned);
            *known = std::cmp::max_by_key(*known, binned, |it| it.deletion.at);
        }
        if !latest.is_empty() {
            self.topics().for_each(|topic| _ = latest.remove(&topic.id));
            latest.retain(|id, _| !self.topic_pages().any(|page| page.tombstones.contains(id)));
        }
        latest.into_values().collect()
    }

    /// With those that no longer count.
    pub fn binned_topic_records(&self) -> impl Iterator<Item = &BinnedTopic> {
        self.topic_pages().flat_map(|page| page.binned_topics.values())
    }

    /// With those that are on their way back.
    pub fn binned_collections(&self) -> impl Iterator<Item = &Collection> {
        self.record_pages().flat_map(|page| {
            let first = Namespace { database: HIDDEN.to_owned(), collection: String::new() };
            page.collections.range(first..).map(|(_, it)| it).take_while(|it| it.namespace.is_hidden())
        })
    }

    /// When something last left the bin early, to make room on a disk.
    pub fn relieved_at(&self) -> Option<i64> {
        self.pages.get(&PageId::Root)?.relieved_at
    }

    fn topic_pages(&self) -> impl Iterator<Item = &Page> {
        self.pages.range(PageId::Topics(0)..=PageId::Topics(u8::MAX)).map(|(_, page)| &**page)
    }
}

impl Page {
    pub(super) fn bin_topic(&mut self, name: &str, id: OwnerId, deletion: Deletion) {
        if self.topics.get(name).is_some_and(|topic| topic.id == id)
            && let Some(topic) = self.topics.remove(name)
        {
            // No resource owns it any more, so none can delete it again when it returns.
            let topic = Topic { origin: Origin::default(), ..topic };
            self.binned_topics.insert(id, BinnedTopic { topic, deletion });
        }
    }

    pub(super) fn bin_collection(&mut self, name: &Namespace, id: OwnerId, deletion: Deletion) {
        if self.collections.get(name).is_some_and(|collection| collection.id == id)
            && let Some(mut collection) = self.collections.remove(name)
        {
            self.departures += 1;
            collection.namespace.database = format!("{HIDDEN}{id}.{}", name.database);
            collection.version += 1;
            collection.deletion = Some(deletion);
            collection.declaration = Declaration::default();
            collection.refusals.clear();
            // Its clients hear that these builds failed. But a shard may have taken a shard key that rests on one.
            if collection.sharding.is_none() {
                collection.indexes.retain(|index| index.unbuilt.is_empty());
            }
            self.collections.insert(collection.namespace.clone(), collection);
        }
    }
}
