//! What Kubernetes holds, sorted by the cluster that it belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;

use ballast_control::NodeId;
use ballast_control::catalog::Endpoint;
use ballast_crds::{Resource, StorageCluster};
use ballast_plan::{GENERATION_LABEL, ORDINAL_LABEL, POOL_LABEL, Slot};
use futures::future::select_all;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use k8s_openapi::jiff::Timestamp;
use kube::core::DeserializeGuard;
use kube::{Api, Client, ResourceExt};

use super::claims::Claim;
use super::external::SeenService;
use super::faults::fault;
use super::machines::Machine;
use super::mirror::{Key, Mirror, mirror};
use super::objects::{CLUSTER_LABEL, GUARD_LABEL, NODE_LABEL, REQUIRED, TEMPLATE_LABEL, nodes_name};
use super::spread::Spread;

/// One cluster's objects. The StorageCluster may be missing while others name it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Snapshot {
    /// The StorageCluster first.
    pub resources: Vec<Arc<Resource>>,
    /// By name.
    pub pods: BTreeMap<String, Arc<AgentPod>>,
    pub services: BTreeMap<String, Arc<SeenService>>,
    pub claims: BTreeMap<String, Arc<Claim>>,
    /// Of the disruption budget.
    pub min_available: Option<usize>,
    /// All Kubernetes nodes.
    pub machines: Arc<BTreeMap<String, Arc<Machine>>>,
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

    /// Where clients outside Kubernetes reach the Pod of this name.
    pub(super) fn external_endpoint(&self, pod: &str) -> Option<Endpoint> {
        let machine = self.pods.get(pod).and_then(|pod| self.machines.get(pod.machine.as_ref()?));
        let external = self.cluster()?.spec.external.as_ref()?;
        self.services.get(pod)?.endpoint(external, pod, machine.and_then(|machine| machine.address.as_deref()))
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
    pub created_at: Option<Timestamp>,
    /// Its containers run, whether or not they are ready.
    pub is_running: bool,
    pub is_guarded: bool,
    pub fault: Option<String>,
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
        let mut states = status.container_statuses.iter().flatten().filter_map(|it| it.state.as_ref());
        Some(Self {
            created_at: pod.metadata.creation_timestamp.map(|time| time.0),
            is_running: status.phase.as_deref() == Some("Running") && states.all(|state| state.running.is_some()),
            is_guarded: labels.contains_key(GUARD_LABEL),
            fault: fault(&status),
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
    scopes: Vec<Scope>,
    machines: Mirror<Machine>,
}

impl Watches {
    /// With no `namespaces`, it watches all.
    pub(super) fn start(client: &Client, namespaces: &[String]) -> Self {
        let namespaces = namespaces.iter().map(|name| Some(name.as_str())).chain(namespaces.is_empty().then_some(None));
        Self {
            scopes: namespaces.map(|namespace| Scope::start(client, namespace)).collect(),
            machines: mirror(Api::all(client.clone()), "", |node| Some(Machine::of(node))),
        }
    }

    pub(super) fn are_listed(&self) -> bool {
        self.machines.borrow().is_some() && self.scopes.iter().all(Scope::is_listed)
    }

    pub(super) async fn changed(&mut self) {
        tokio::select! {
            _ = select_all(self.scopes.iter_mut().map(|scope| Box::pin(scope.changed()))) => {}
            _ = self.machines.changed() => {}
        }
    }

    /// By namespace and cluster name, for each cluster that a resource is or names.
    pub(super) fn snapshots(&mut self) -> BTreeMap<Key, Snapshot> {
        let mut snapshots: BTreeMap<_, _> = self.scopes.iter_mut().flat_map(Scope::snapshots).collect();
        let machines = self.machines.borrow_and_update();
        let by_name = machines.iter().flatten().map(|((_, name), machine)| (name.clone(), machine.clone()));
        let machines = Arc::new(by_name.collect::<BTreeMap<_, _>>());
        for snapshot in snapshots.values_mut() {
            let labels = machines.values().map(|machine| &machine.labels);
            let spread = snapshot.cluster().map(|cluster| Spread::among(labels, cluster.spec.zone_label()));
            (snapshot.machines, snapshot.spread) = (machines.clone(), spread.unwrap_or_default());
        }
        snapshots
    }
}

/// The watches of one namespace, or of all.
#[derive(Clone)]
struct Scope {
    resources: [Mirror<Resource>; 5],
    pods: Mirror<AgentPod>,
    services: Mirror<SeenService>,
    claims: Mirror<Claim>,
    /// The cluster that each is for, and its minimum.
    budgets: Mirror<(String, usize)>,
}

impl Scope {
    fn start(client: &Client, namespace: Option<&str>) -> Self {
        fn api<K>(client: &Client, namespace: Option<&str>) -> Api<K>
        where
            K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        {
            namespace.map_or_else(|| Api::all(client.clone()), |name| Api::namespaced(client.clone(), name))
        }
        Self {
            resources: [
                mirror(api(client, namespace), "", |object| readable(object, Resource::StorageCluster)),
                mirror(api(client, namespace), "", |object| readable(object, Resource::Topic)),
                mirror(api(client, namespace), "", |object| readable(object, Resource::Collection)),
                mirror(api(client, namespace), "", |object| readable(object, Resource::ShardZone)),
                mirror(api(client, namespace), "", |object| readable(object, Resource::StorageUser)),
            ],
            pods: mirror(api(client, namespace), CLUSTER_LABEL, AgentPod::of),
            services: mirror(api(client, namespace), CLUSTER_LABEL, SeenService::of),
            claims: mirror(api(client, namespace), CLUSTER_LABEL, Claim::of),
            budgets: mirror(api(client, namespace), CLUSTER_LABEL, |budget: PodDisruptionBudget| {
                let minimum = match budget.spec?.min_available {
                    Some(IntOrString::Int(minimum)) => minimum as usize,
                    _ => usize::MAX,
                };
                Some((budget.metadata.labels?.remove(CLUSTER_LABEL)?, minimum))
            }),
        }
    }

    fn is_listed(&self) -> bool {
        let others = self.pods.borrow().is_some()
            && self.services.borrow().is_some()
            && self.claims.borrow().is_some()
            && self.budgets.borrow().is_some();
        others && self.resources.iter().all(|mirror| mirror.borrow().is_some())
    }

    async fn changed(&mut self) {
        tokio::select! {
            _ = select_all(self.resources.iter_mut().map(|mirror| Box::pin(mirror.changed()))) => {}
            _ = self.pods.changed() => {}
            _ = self.services.changed() => {}
            _ = self.claims.changed() => {}
            _ = self.budgets.changed() => {}
        }
    }

    fn snapshots(&mut self) -> BTreeMap<Key, Snapshot> {
        let mut snapshots = BTreeMap::<Key, Snapshot>::new();
        for mirror in &mut self.resources {
            for ((namespace, _), resource) in mirror.borrow_and_update().iter().flatten() {
                let key = (namespace.clone(), resource.cluster().to_owned());
                snapshots.entry(key).or_default().resources.push(resource.clone());
            }
        }
        for ((namespace, name), pod) in self.pods.borrow_and_update().iter().flatten() {
            if let Some(snapshot) = snapshots.get_mut(&(namespace.clone(), pod.cluster.clone())) {
                snapshot.pods.insert(name.clone(), pod.clone());
            }
        }
        for ((namespace, name), claim) in self.claims.borrow_and_update().iter().flatten() {
            if let Some(snapshot) = snapshots.get_mut(&(namespace.clone(), claim.cluster.clone())) {
                snapshot.claims.insert(name.clone(), claim.clone());
            }
        }
        for ((namespace, name), budget) in self.budgets.borrow_and_update().iter().flatten() {
            let is_own = *name == nodes_name(&budget.0);
            if let Some(snapshot) = snapshots.get_mut(&(namespace.clone(), budget.0.clone())).filter(|_| is_own) {
                snapshot.min_available = Some(budget.1);
            }
        }
        for ((namespace, name), service) in self.services.borrow_and_update().iter().flatten() {
            if let Some(snapshot) = snapshots.get_mut(&(namespace.clone(), service.cluster.clone())) {
                snapshot.services.insert(name.clone(), service.clone());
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
