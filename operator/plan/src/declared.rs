//! What users have asked of one cluster.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::NodeId;
use ballast_control::access::scram::Verifier;
use ballast_control::catalog::Node;
use ballast_crds::{Collection, Kind, Resource, ResourceKey, ShardZone, StorageCluster, StorageUser, Topic};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub cluster: StorageCluster,
    /// The nodes whose address and zone are known. Their labels include [`crate::Slot::labels`].
    pub nodes: Vec<Node>,
    /// Of two that claim one data name, the older wins. Without creation times, the earlier in the list does.
    pub topics: Vec<Topic>,
    pub collections: Vec<Collection>,
    pub zones: Vec<ShardZone>,
    pub users: Vec<StorageUser>,
    /// For each user whose stored password is known. `None` leaves the catalog's users alone.
    pub verifiers: Option<BTreeMap<String, Verifier>>,
    /// Topics and Collections whose data is to be erased. Each stays in its list until status reports it `erased`,
    /// so that deleting the loser of a name conflict leaves the winner's data alone.
    pub deletions: BTreeSet<ResourceKey>,
    /// Collections so new that a ShardZone applied with them may still be on its way. They are not created yet.
    pub fresh: BTreeSet<ResourceKey>,
    /// Whether `storage.size` bounds what a node can hold. It does not for a folder on the user's own disk.
    pub has_volumes: bool,
    /// [`Self::heed_pause`] has set aside other numbers of nodes or shards.
    pub is_scaling_held: bool,
    /// The nodes to keep leaders off, as far as others can lead.
    pub shunned: BTreeSet<NodeId>,
}

impl Declared {
    pub fn new(cluster: StorageCluster) -> Self {
        Self {
            cluster,
            nodes: Vec::new(),
            topics: Vec::new(),
            collections: Vec::new(),
            zones: Vec::new(),
            users: Vec::new(),
            verifiers: None,
            deletions: BTreeSet::new(),
            fresh: BTreeSet::new(),
            has_volumes: true,
            is_scaling_held: false,
            shunned: BTreeSet::new(),
        }
    }

    pub fn cluster_name(&self) -> &str {
        self.cluster.metadata.name.as_deref().unwrap_or_default()
    }

    /// An order that a command has left on the StorageCluster, under a key that starts with `ballast.dev/`.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.cluster.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// Takes a resource out, or copies the StorageCluster, so that [`Self::add`] can put another in its place.
    pub fn take(&mut self, key: &ResourceKey) -> Option<Resource> {
        let is_named = |metadata: &ObjectMeta| metadata.name.as_ref() == Some(&key.name);
        match key.kind {
            Kind::StorageCluster => Some(Resource::StorageCluster(self.cluster.clone())),
            Kind::Topic => self.topics.extract_if(.., |it| is_named(&it.metadata)).next().map(Resource::Topic),
            Kind::Collection => {
                self.collections.extract_if(.., |it| is_named(&it.metadata)).next().map(Resource::Collection)
            }
            Kind::ShardZone => self.zones.extract_if(.., |it| is_named(&it.metadata)).next().map(Resource::ShardZone),
            Kind::StorageUser => {
                self.users.extract_if(.., |it| is_named(&it.metadata)).next().map(Resource::StorageUser)
            }
        }
    }

    /// Appends a resource that belongs to this cluster, and passes over any other.
    pub fn add(&mut self, resource: Resource) {
        if self.cluster_name() != resource.cluster() {
            return;
        }
        match resource {
            Resource::StorageCluster(cluster) => self.cluster = cluster,
            Resource::Topic(topic) => self.topics.push(topic),
            Resource::Collection(collection) => self.collections.push(collection),
            Resource::ShardZone(zone) => self.zones.push(zone),
            Resource::StorageUser(user) => self.users.push(user),
        }
    }
}
