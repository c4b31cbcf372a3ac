//! What users have asked of one cluster.

use std::collections::BTreeSet;

use ballast_control::catalog::Node;
use ballast_crds::{Collection, Kind, Resource, ResourceKey, ShardZone, StorageCluster, Topic};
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
    /// Topics and Collections whose data is to be erased. Each stays in its list until status reports it `erased`,
    /// so that deleting the loser of a name conflict leaves the winner's data alone.
    pub deletions: BTreeSet<ResourceKey>,
    /// Collections so new that a ShardZone applied with them may still be on its way. They are not created yet.
    pub fresh: BTreeSet<ResourceKey>,
    /// Whether `storage.size` bounds what a node can hold. It does not for a folder on the user's own disk.
    pub has_volumes: bool,
}

impl Declared {
    pub fn new(cluster: StorageCluster) -> Self {
        Self {
            cluster,
            nodes: Vec::new(),
            topics: Vec::new(),
            collections: Vec::new(),
            zones: Vec::new(),
            deletions: BTreeSet::new(),
            fresh: BTreeSet::new(),
            has_volumes: true,
        }
    }

    pub fn cluster_name(&self) -> &str {
        self.cluster.metadata.name.as_deref().unwrap_or_default()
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
        }
    }
}
