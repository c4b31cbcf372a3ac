//! What Kubernetes holds, sorted by the cluster that it belongs to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ballast_control::NodeId;
use ballast_crds::{Resource, StorageCluster};
use ballast_plan::{GENERATION_LABEL, ORDINAL_LABEL, POOL_LABEL, Slot};
use futures::future::select_all;
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use kube::core::{DeserializeGuard, PartialObjectMeta};
use kube::{Client, ResourceExt};

use super::mirror::{Key, Mirror, mirror};
use super::objects::{CLUSTER_LABEL, Labels, NODE_LABEL, REQUIRED, TEMPLATE_LABEL};
use super::spread::Spread;

/// One cluster's objects. The StorageCluster may be missing while others name it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Snapshot {
    /// The StorageCluster first.
    pub resources: Vec<Arc<Resource>>,
    /// By name.
    pub pods: BTreeMap<String, Arc<AgentPod>>,
    pub services: BTreeSet<String>,
    /// The labels of the Kubernetes nodes that the Pods are on.
    pub machines: BTreeMap<String, Arc<Labels>>,
    pub spread: Spread,
}

impl Snapshot {
    pub(super) fn cluster(&self) -> Option<&StorageCluster> {
        match &**self.resources.first()? {
            Resource::StorageCluster(cluster) => Some(cluster),
            _ => None,
        }
    }

    /// The StorageCluster, unless it is being deleted.
    pub(super) fn staying_cluster(&self) -> Option<&StorageCluster> {
        self.cluster().filter(|cluster| cluster.metadata.deletion_timestamp.is_none())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct AgentPod {
    pub cluster: String,
    pub slot: Slot,
    pub uid: String,
    /// Tells which spec it was made from.
    pub template: String,
    pub machine: Option<String>,
    /// Its resourceVersion, while it has a rule to spread and the scheduler finds no machine for it.
    pub held_back_at: Option<String>,
    pub ip: Option<String>,
    pub life: Life,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    NotReady,
    Ready,
    /// The kubelet will not start it again: it was evicted, or its machine shut down.
    Ended,
    Terminating,
}

impl AgentPod {
    pub(super) fn of(pod: Pod) -> Option<Self> {
        let (mut labels, status) = (pod.metadata.labels?, pod.status.unwrap_or_default());
        let is_ready = status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True");
        let spec = pod.spec?;
        let has_rule = spec.topology_spread_constraints.iter().flatten().any(|it| it.when_unsatisfiable == REQUIRED);
        let fits_nowhere = status.conditions.iter().flatten().any(|it| it.reason.as_deref() == Some("Unschedulable"));
        Some(Self {
            cluster: labels.remove(CLUSTER_LABEL)?,
            slot: Slot {
                id: NodeId(labels.get(NODE_LABEL)?.parse().ok()?),
                pool: labels.remove(POOL_LABEL)?,
                ordinal: labels.get(ORDINAL_LABEL)?.parse().ok()?,
            },
            uid: pod.metadata.uid.unwrap_or_default(),
            template: labels.remove(TEMPLATE_LABEL).unwrap_or_default(),
            machine: spec.node_name,
            held_back_at: pod.metadata.resource_version.filter(|_| has_rule && fits_nowhere),
            ip: status.pod_ip,
            life: match status.phase.as_deref() {
                _ if pod.metadata.deletion_timestamp.is_some() => Life::Terminating,
                Some("Failed" | "Succeeded") => Life::Ended,
                _ if is_ready => Life::Ready,
                _ => Life::NotReady,
            },
        })
    }
}

/// All watches. The standby keeps them too, so that it has nothing to list when it takes over.
#[derive(Clone)]
pub(super) struct Watches {
    resources: [Mirror<Resource>; 5],
    pods: Mirror<AgentPod>,
    /// The cluster that each Service is for.
    services: Mirror<String>,
    machines: Mirror<Labels>,
}

impl Watches {
    pub(super) fn start(client: &Client) -> Self {
        Self {
            resources: [
                mirror(client, "", |object| readable(object, Resource::StorageCluster)),
                mirror(client, "", |object| readable(object, Resource::Topic)),
                mirror(client, "", |object| readable(object, Resource::Collection)),
                mirror(client, "", |object| readable(object, Resource::ShardZone)),
                mirror(client, "", |object| readable(object, Resource::StorageUser)),
            ],
            pods: mirror(client, CLUSTER_LABEL, AgentPod::of),
            services: mirror(client, CLUSTER_LABEL, |it: PartialObjectMeta<Service>| {
                it.metadata.labels?.remove(CLUSTER_LABEL)
            }),
            machines: mirror(client, "", |node: PartialObjectMeta<Node>| {
                Some(node.metadata.labels.unwrap_or_default())
            }),
        }
    }

    pub(super) fn are_listed(&self) -> bool {
        let others =
            self.pods.borrow().is_some() && self.services.borrow().is_some() && self.machines.borrow().is_some();
        others && self.resources.iter().all(|mirror| mirror.borrow().is_some())
    }

    pub(super) async fn changed(&mut self) {
        let resources = select_all(self.resources.iter_mut().map(|mirror| Box::pin(mirror.changed())));
        tokio::select! {
            _ = resources => {}
            _ = self.pods.changed() => {}
            _ = self.services.changed() => {}
            _ = self.machines.changed() => {}
        }
    }

    /// By namespace and cluster name, for each cluster that a resource is or names.
    pub(super) fn snapshots(&mut self) -> BTreeMap<Key, Snapshot> {
        let mut snapshots = BTreeMap::<Key, Snapshot>::new();
        for mirror in &mut self.resources {
            for ((namespace, _), resource) in mirror.borrow_and_update().iter().flatten() {
                let key = (namespace.clone(), resource.cluster().to_owned());
                snapshots.entry(key).or_default().resources.push(resource.clone());
            }
        }
        let machines = self.machines.borrow_and_update();
        let spread = Spread::among(machines.iter().flatten().map(|(_, labels)| &**labels));
        snapshots.values_mut().for_each(|snapshot| snapshot.spread = spread);
        for ((namespace, name), pod) in self.pods.borrow_and_update().iter().flatten() {
            let Some(snapshot) = snapshots.get_mut(&(namespace.clone(), pod.cluster.clone())) else { continue };
            snapshot.pods.insert(name.clone(), pod.clone());
            let labels =
                pod.machine.clone().and_then(|machine| machines.as_ref()?.get(&(String::new(), machine)).cloned());
            snapshot.machines.extend(pod.machine.clone().zip(labels));
        }
        for ((namespace, name), cluster) in self.services.borrow_and_update().iter().flatten() {
            if let Some(snapshot) = snapshots.get_mut(&(namespace.clone(), cluster.to_string())) {
                snapshot.services.insert(name.clone());
            }
        }
        snapshots
    }
}

/// The guard keeps one unreadable resource from failing the list that holds all the others.
fn readable<K: kube::Resource<DynamicType = ()>>(
    object: DeserializeGuard<K>,
    wrap: fn(K) -> Resource,
) -> Option<Resource> {
    let name = format!("{} {}/{}", K::kind(&()), object.namespace().unwrap_or_default(), object.name_any());
    let mut resource = wrap(object.0.inspect_err(|error| tracing::warn!("cannot read {name}: {error}")).ok()?);
    let metadata = resource.metadata_mut();
    if is_applied(metadata) {
        // A mirror that a user has applied is theirs, even if that changed nothing.
        metadata.labels.iter_mut().for_each(|labels| drop(labels.remove(GENERATION_LABEL)));
    }
    // The others are most of a resource's size, and nothing else reads them.
    metadata.annotations.iter_mut().for_each(|all| all.retain(|key, _| key.starts_with("ballast.dev/")));
    metadata.annotations.take_if(|all| all.is_empty());
    metadata.managed_fields = None;
    Some(resource)
}

/// Whether `kubectl apply` or a server-side apply has stated the spec.
fn is_applied(metadata: &ObjectMeta) -> bool {
    let states_spec = |entry: &ManagedFieldsEntry| {
        entry.operation.as_deref() == Some("Apply") && entry.fields_v1.iter().any(|it| it.0.get("f:spec").is_some())
    };
    metadata.annotations.iter().any(|all| all.contains_key("kubectl.kubernetes.io/last-applied-configuration"))
        || metadata.managed_fields.iter().flatten().any(states_spec)
}
