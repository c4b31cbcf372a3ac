//! The unit in which the catalog is stored, swapped and sent.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Balancing, BinnedTopic, Collection, Database, Edit, Group, Happening, Migration, Namespace, Node, Segment,
    SegmentId, Shard, Topic,
};
use crate::access::User;
use crate::envelope::{self, OpenError};
use crate::settings::Config;
use crate::{ClusterId, Generation, GroupId, NodeId, OwnerId};

const FORMAT: u16 = 1;
const TOPIC_PAGES: u32 = 16;
const COLLECTION_PAGES: u32 = 64;
/// Each run of `$out` leaves a tombstone, so a page keeps only its latest. A shard that misses one wastes space.
const COLLECTION_TOMBSTONES: usize = 4096;
const USER_PAGES: u32 = 8;
const GROUP_PAGES: u64 = 64;
/// A topic's partitions share pages in runs of this length, so that a small topic is one write.
const GROUP_RUN: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum PageId {
    /// The cluster's id, settings, nodes and shards. Its stamp is the operator's generation.
    Root,
    Topics(u8),
    Collections(u8),
    Groups(u8),
    /// What checks passwords is kept apart, so that a store can guard it better.
    Users(u8),
    /// Segments of large chunk maps. These pages are added as they are needed.
    Chunks(u16),
}

impl PageId {
    pub fn of_topic(name: &str) -> Self {
        Self::Topics(bucket(name, TOPIC_PAGES))
    }

    pub fn of_collection(namespace: &Namespace) -> Self {
        Self::Collections(
            bucket(&namespace.collection, COLLECTION_PAGES) ^ bucket(namespace.shown_database(), COLLECTION_PAGES),
        )
    }

    pub fn of_database(name: &str) -> Self {
        Self::Collections(bucket(name, COLLECTION_PAGES))
    }

    pub fn of_user(name: &str) -> Self {
        Self::Users(bucket(name, USER_PAGES))
    }

    pub fn of_group(group: GroupId) -> Self {
        Self::Groups((group.owner.0.wrapping_add(u64::from(group.index / GROUP_RUN)) % GROUP_PAGES) as u8)
    }

    pub fn of_edit(edit: &Edit) -> Self {
        match edit {
            Edit::Identify(_)
            | Edit::ConfigureBrokers(_)
            | Edit::ConfigureMongo(_)
            | Edit::ConfigureBalancer(_)
            | Edit::PutNode(_)
            | Edit::SetLeaving(..)
            | Edit::ForgetNode(_)
            | Edit::ForgetEmptyNode(_)
            | Edit::NoteRelief(_)
            | Edit::DeleteShard(_)
            | Edit::PutShard(_) => Self::Root,
            Edit::PutTopic(Topic { name, .. })
            | Edit::BinTopic(name, ..)
            | Edit::ForgetBinnedTopic(name, _)
            | Edit::DeleteTopic(name, _) => Self::of_topic(name),
            Edit::PutCollection(Collection { namespace, .. })
            | Edit::BinCollection(namespace, ..)
            | Edit::DeleteCollection(namespace, _)
            | Edit::BeginRename(_, Collection { namespace, .. })
            | Edit::ForgetName(namespace)
            | Edit::EndRename(namespace) => Self::of_collection(namespace),
            Edit::Chunks(edit) => edit.page(),
            Edit::PutUser(User { name, .. }) | Edit::ForgetUser(name) => Self::of_user(name),
            Edit::PutDatabase(Database { name, .. }) | Edit::ForgetDatabase(name) => Self::of_database(name),
            Edit::PutGroup(Group { id, .. })
            | Edit::SetMembership(id, _)
            | Edit::Recover(id, ..)
            | Edit::ForgetGroup(id) => Self::of_group(*id),
        }
    }
}

fn bucket(name: &str, count: u32) -> u8 {
    (crc_fast::crc32_iscsi(name.as_bytes()) % count) as u8
}

impl fmt::Display for PageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => write!(f, "root"),
            Self::Topics(number) => write!(f, "topics-{number}"),
            Self::Collections(number) => write!(f, "collections-{number}"),
            Self::Groups(number) => write!(f, "groups-{number}"),
            Self::Users(number) => write!(f, "users-{number}"),
            Self::Chunks(number) => write!(f, "chunks-{number}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not the name of a catalog page")]
pub struct UnknownPage(String);

impl FromStr for PageId {
    type Err = UnknownPage;

    fn from_str(name: &str) -> Result<Self, UnknownPage> {
        let page = match name.split_once('-') {
            None if name == "root" => Some(Self::Root),
            Some(("topics", number)) => number.parse().ok().map(Self::Topics),
            Some(("collections", number)) => number.parse().ok().map(Self::Collections),
            Some(("groups", number)) => number.parse().ok().map(Self::Groups),
            Some(("users", number)) => number.parse().ok().map(Self::Users),
            Some(("chunks", number)) => number.parse().ok().map(Self::Chunks),
            _ => None,
        };
        page.ok_or_else(|| UnknownPage(name.to_owned()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    /// The generation of the operator that wrote it last.
    pub stamp: Generation,
    /// Rises with every write.
    pub version: u64,
    /// Rises with every edit and not with a takeover, so it tells which of two copies is newer.
    pub edits: u64,
    /// It was found damaged, or it is the root page and a recovery has yet to write the others.
    pub needs_recovery: bool,
    pub cluster: Option<ClusterId>,
    pub broker_config: Config,
    pub mongo_config: Config,
    pub balancing: Balancing,
    pub nodes: BTreeMap<NodeId, Node>,
    /// The nodes that hold nothing more and wait for their clients to go, each with the time at which that began.
    pub leaving: BTreeMap<NodeId, i64>,
    /// The nodes that held nothing when they were forgotten, and have not joined again.
    pub emptied: BTreeSet<NodeId>,
    pub shards: BTreeMap<OwnerId, Shard>,
    pub relieved_at: Option<i64>,
    pub topics: BTreeMap<String, Topic>,
    pub binned_topics: BTreeMap<OwnerId, BinnedTopic>,
    /// With those in the bin.
    pub collections: BTreeMap<Namespace, Collection>,
    pub segments: BTreeMap<SegmentId, Arc<Segment>>,
    /// Of the chunks on this page.
    pub migrations: Vec<Migration>,
    /// Likewise, oldest first.
    pub changelog: VecDeque<Happening>,
    /// How many edits of chunks it has taken. It tells whether one is stored while later ones keep coming.
    pub chunk_edits: u64,
    pub databases: BTreeMap<String, Database>,
    /// The old name of each collection here that may still have a record under it.
    pub renames: BTreeMap<Namespace, Namespace>,
    /// How often a collection has left a name on this page. It goes into new ids, so that none comes twice.
    pub departures: u64,
    /// The collections that have tombstones here, oldest first.
    pub dropped: VecDeque<OwnerId>,
    pub groups: BTreeMap<GroupId, Group>,
    pub tombstones: BTreeSet<OwnerId>,
    pub users: BTreeMap<String, User>,
}

impl Page {
    pub fn encode(&self) -> Vec<u8> {
        envelope::seal(FORMAT, self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, OpenError> {
        envelope::open(FORMAT, bytes)
    }

    pub fn apply(&mut self, edit: Edit) {
        match edit {
            Edit::Identify(cluster) => self.cluster = self.cluster.or(Some(cluster)),
            Edit::ConfigureBrokers(config) => self.broker_config = config,
            Edit::ConfigureMongo(config) => self.mongo_config = config,
            Edit::PutNode(node) => drop((self.emptied.remove(&node.id), self.nodes.insert(node.id, node))),
            Edit::ForgetEmptyNode(id) => {
                self.apply(Edit::ForgetNode(id));
                self.emptied.insert(id);
            }
            Edit::SetLeaving(id, Some(since)) => drop(self.leaving.insert(id, since)),
            Edit::SetLeaving(id, None) => drop(self.leaving.remove(&id)),
            Edit::ForgetNode(id) => drop((self.nodes.remove(&id), self.leaving.remove(&id))),
            Edit::ConfigureBalancer(balancing) => self.balancing = balancing,
            Edit::DeleteShard(id) => {
                self.shards.remove(&id);
                self.tombstones.insert(id);
            }
            Edit::Chunks(edit) => edit.apply(self),
            Edit::PutShard(shard) => drop(self.shards.insert(shard.id, shard)),
            Edit::PutTopic(topic) => {
                self.binned_topics.remove(&topic.id);
                self.topics.insert(topic.name.clone(), topic);
            }
            Edit::BinTopic(name, id, deletion) => self.bin_topic(&name, id, deletion),
            Edit::BinCollection(namespace, id, deletion) => self.bin_collection(&namespace, id, deletion),
            Edit::ForgetBinnedTopic(_, id) => drop(self.binned_topics.remove(&id)),
            Edit::NoteRelief(at) => self.relieved_at = Some(at),
            Edit::PutCollection(collection) => drop(self.collections.insert(collection.namespace.clone(), collection)),
            Edit::PutGroup(group) => {
                let (membership, recovery) =
                    self.groups.remove(&group.id).map_or((None, None), |old| (old.membership, old.recovery));
                self.groups.insert(group.id, Group { membership, recovery, ..group });
            }
            Edit::Recover(id, membership, recovery) => {
                self.groups
                    .entry(id)
                    .and_modify(|it| (it.membership, it.recovery) = (Some(membership), Some(recovery)));
            }
            Edit::SetMembership(id, membership) => {
                self.groups.entry(id).and_modify(|group| group.membership = Some(membership));
            }
            Edit::DeleteTopic(name, id) => {
                self.topics.retain(|_, topic| topic.id != id || topic.name != name);
                self.binned_topics.remove(&id);
                self.tombstones.insert(id);
            }
            Edit::DeleteCollection(namespace, id) => {
                if self.collections.get(&namespace).is_some_and(|collection| collection.id == id) {
                    self.vacate(&namespace);
                }
                self.bury(id);
            }
            Edit::PutDatabase(database) => drop(self.databases.insert(database.name.clone(), database)),
            Edit::ForgetDatabase(name) => drop(self.databases.remove(&name)),
            Edit::BeginRename(old, collection) => {
                if let Some(replaced) = self.vacate(&collection.namespace) {
                    self.bury(replaced.id);
                }
                self.renames.insert(collection.namespace.clone(), old);
                self.apply(Edit::PutCollection(collection));
            }
            Edit::ForgetName(old) => drop(self.vacate(&old)),
            Edit::EndRename(new) => drop(self.renames.remove(&new)),
            Edit::ForgetGroup(id) => drop(self.groups.remove(&id)),
            Edit::PutUser(user) => drop(self.users.insert(user.name.clone(), user)),
            Edit::ForgetUser(name) => drop(self.users.remove(&name)),
        }
    }

    /// Whether a rename or a directory of segments ties it to another page.
    pub fn names_other_pages(&self) -> bool {
        !self.renames.is_empty() || self.collections.values().any(|collection| collection.chunks.is_segmented())
    }

    fn vacate(&mut self, namespace: &Namespace) -> Option<Collection> {
        let gone = self.collections.remove(namespace)?;
        self.departures += 1;
        // A renamed collection may have both its names on one page.
        self.migrations.retain(|it| it.collection != gone.id || self.collections.values().any(|it| it.id == gone.id));
        Some(gone)
    }

    fn bury(&mut self, collection: OwnerId) {
        self.tombstones.insert(collection);
        self.dropped.push_back(collection);
        if self.dropped.len() > COLLECTION_TOMBSTONES
            && let Some(oldest) = self.dropped.pop_front()
        {
            self.tombstones.remove(&oldest);
        }
    }
}
