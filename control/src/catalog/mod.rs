//! The truth about what exists in a cluster and where it lives. Only the operator writes it.

mod page;
mod records;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

pub use page::{Page, PageId, UnknownPage};
pub use records::{
    Chunk, Collection, Edit, Group, GroupKind, Index, KeyField, Namespace, Node, Origin, Replication, Shard, Sharding,
    Topic, is_valid_topic_name,
};

use crate::settings::{self, Config};
use crate::{ClusterId, GroupId, NodeId, OwnerId};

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
        static DEFAULTS: Config = Config::new();
        self.pages.get(&PageId::Root).map_or(&DEFAULTS, |root| &root.broker_config)
    }

    /// One of [`settings::BROKER`].
    pub fn broker_setting<T: FromStr>(&self, name: &str) -> T {
        settings::BROKER.get(self.broker_config(), name)
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.pages.get(&PageId::Root)?.nodes.get(&id)
    }

    pub fn shard(&self, id: OwnerId) -> Option<&Shard> {
        self.pages.get(&PageId::Root)?.shards.get(&id)
    }

    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.pages.get(&PageId::of_topic(name))?.topics.get(name)
    }

    pub fn collection(&self, namespace: &Namespace) -> Option<&Collection> {
        self.pages.get(&PageId::of_collection(namespace))?.collections.get(namespace)
    }

    pub fn group(&self, id: GroupId) -> Option<&Group> {
        self.pages.get(&PageId::of_group(id))?.groups.get(&id)
    }

    /// Whether a tombstone names this topic or collection. Its mere absence deletes nothing.
    pub fn is_deleted(&self, owner: OwnerId) -> bool {
        self.pages.values().any(|page| page.tombstones.contains(&owner))
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.pages.values().flat_map(|page| page.nodes.values())
    }

    pub fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.pages.values().flat_map(|page| page.shards.values())
    }

    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.pages.values().flat_map(|page| page.topics.values())
    }

    pub fn collections(&self) -> impl Iterator<Item = &Collection> {
        self.pages.values().flat_map(|page| page.collections.values())
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.pages.values().flat_map(|page| page.groups.values())
    }

    pub fn tombstones(&self) -> impl Iterator<Item = OwnerId> {
        self.pages.values().flat_map(|page| page.tombstones.iter().copied())
    }
}
