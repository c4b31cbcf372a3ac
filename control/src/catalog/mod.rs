//! The truth about what exists in a cluster and where it lives. Only the operator writes it.

mod bin;
mod chunks;
mod collection;
mod page;
mod records;
mod shadows;
pub mod shard_key;

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::sync::Arc;

pub use bin::{Binned, BinnedData, BinnedTopic, Deletion};
pub use chunks::{
    Balancing, Chunk, ChunkEdit, ChunkError, ChunkMap, Chunks, Cut, Deed, Extent, Happening, Migration, Motive, Phase,
    RECORD_PAGE_BYTES, Segment, SegmentId, Tag, What,
};
pub use collection::{
    Collection, Database, Declaration, Fault, Index, KeyField, MAX_INDEXES, Namespace, Sharding, Source,
    TEMPORARY_PREFIX,
};
pub use page::{Page, PageId, UnknownPage};
pub use records::{
    Edit, Endpoint, Group, GroupKind, Node, Origin, Placer, Recovery, Replication, Shard, ShardKind, Topic,
    is_valid_topic_name,
};

use crate::access::User;
use crate::settings::{self, Config};
use crate::{ClusterId, GroupId, NodeId, OwnerId};

static DEFAULTS: Config = Config::new();

/// All pages. Cloning shares them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    pub pages: BTreeMap<PageId, Arc<Page>>,
}

impl Catalog {
    pub fn apply(&mut self, edit: Edit) {
        Arc::make_mut(self.pages.entry(PageId::of_edit(&edit)).or_default()).apply(edit);
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.pages.get(&PageId::Root)?.cluster
    }

    pub fn broker_config(&self) -> &Config {
        self.pages.get(&PageId::Root).map_or(&DEFAULTS, |root| &root.broker_config)
    }

    /// One of [`settings::BROKER`].
    pub fn broker_setting<T: FromStr>(&self, name: &str) -> T {
        settings::BROKER.get(self.broker_config(), name)
    }

    pub fn mongo_config(&self) -> &Config {
        self.pages.get(&PageId::Root).map_or(&DEFAULTS, |root| &root.mongo_config)
    }

    /// One of [`settings::MONGO`].
    pub fn mongo_setting<T: FromStr>(&self, name: &str) -> T {
        settings::MONGO.get(self.mongo_config(), name)
    }

    pub fn balancing(&self) -> Balancing {
        self.pages.get(&PageId::Root).map_or(Balancing::DEFAULT, |root| root.balancing)
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.pages.get(&PageId::Root)?.nodes.get(&id)
    }

    /// When a node that is about to be forgotten began to wait for its clients to go.
    pub fn leaving_since(&self, id: NodeId) -> Option<i64> {
        self.pages.get(&PageId::Root)?.leaving.get(&id).copied()
    }

    /// The forgotten nodes whose disks may go.
    pub fn emptied_nodes(&self) -> BTreeSet<NodeId> {
        self.pages.get(&PageId::Root).map(|root| root.emptied.clone()).unwrap_or_default()
    }

    pub fn shard(&self, id: OwnerId) -> Option<&Shard> {
        self.pages.get(&PageId::Root)?.shards.get(&id)
    }

    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.pages.get(&PageId::of_topic(name))?.topics.get(name)
    }

    pub fn collection(&self, namespace: &Namespace) -> Option<&Collection> {
        self.record(namespace).filter(|it| it.is_shown())
    }

    /// Like [`Self::collection`], but it also knows the hidden names of those in the bin.
    pub fn record(&self, namespace: &Namespace) -> Option<&Collection> {
        self.pages.get(&PageId::of_collection(namespace))?.collections.get(namespace)
    }

    /// Looks at every collection.
    pub fn collection_with_id(&self, id: OwnerId) -> Option<&Collection> {
        self.record_with_id(id).filter(|it| it.is_shown())
    }

    /// The same, also of one in the bin.
    pub fn record_with_id(&self, id: OwnerId) -> Option<&Collection> {
        self.records().filter(|collection| collection.id == id).max_by_key(|collection| collection.version)
    }

    pub fn database(&self, name: &str) -> Option<&Database> {
        self.pages.get(&PageId::of_database(name))?.databases.get(name)
    }

    pub fn group(&self, id: GroupId) -> Option<&Group> {
        self.pages.get(&PageId::of_group(id))?.groups.get(&id)
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.pages.get(&PageId::of_user(name))?.users.get(name)
    }

    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.record_pages().flat_map(|page| page.users.values())
    }

    /// Whether a tombstone names this topic or collection. Its mere absence deletes nothing.
    pub fn is_deleted(&self, owner: OwnerId) -> bool {
        self.record_pages().any(|page| page.tombstones.contains(&owner))
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.record_pages().flat_map(|page| page.nodes.values())
    }

    pub fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.record_pages().flat_map(|page| page.shards.values())
    }

    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.record_pages().flat_map(|page| page.topics.values())
    }

    /// Midway through a rename, a collection also comes under its old name, with a lower version.
    pub fn collections(&self) -> impl Iterator<Item = &Collection> {
        self.records().filter(|it| it.is_shown())
    }

    /// The same, with shadows and those in the bin: all that shards hold.
    pub fn records(&self) -> impl Iterator<Item = &Collection> {
        self.record_pages().flat_map(|page| page.collections.values())
    }

    pub fn collections_in<'a>(&'a self, database: &'a str) -> impl Iterator<Item = &'a Collection> {
        let first = Namespace { database: database.to_owned(), collection: String::new() };
        self.record_pages().flat_map(move |page| {
            let from_first = page.collections.range(&first..).map(|(_, collection)| collection);
            from_first.take_while(move |it| it.namespace.database == database && !it.is_binned())
        })
    }

    /// A collection that is stored once, and would be rebuilt from this topic.
    pub fn replayer(&self, topic: OwnerId) -> Option<&Collection> {
        self.shards().find(|shard| shard.kind == ShardKind::Replay)?;
        let reads_it = |source: &Source| source.topic == topic;
        self.records()
            .find(|it| it.kind == ShardKind::Replay && !it.is_binned() && it.source.as_ref().is_some_and(reads_it))
    }

    pub fn databases(&self) -> impl Iterator<Item = &Database> {
        self.record_pages().flat_map(|page| page.databases.values())
    }

    /// The old and the new name of each rename that has begun and not ended.
    pub fn renames(&self) -> impl Iterator<Item = (&Namespace, &Namespace)> {
        self.record_pages().flat_map(|page| page.renames.iter().map(|(new, old)| (old, new)))
    }

    /// Whether it is the old or the new name of one of them.
    pub fn is_renaming(&self, name: &Namespace) -> bool {
        self.renames().any(|(old, new)| old == name || new == name)
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.record_pages().flat_map(|page| page.groups.values())
    }

    pub fn tombstones(&self) -> impl Iterator<Item = OwnerId> {
        self.record_pages().flat_map(|page| page.tombstones.iter().copied())
    }

    /// All but those of segments, of which there may be many.
    fn record_pages(&self) -> impl Iterator<Item = &Page> {
        self.pages.range(..PageId::Chunks(0)).map(|(_, page)| &**page)
    }
}
