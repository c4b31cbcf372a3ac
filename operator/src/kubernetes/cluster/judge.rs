//! Turns what Kubernetes holds into the planners' input, and adds to their verdict what only Kubernetes knows.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use ballast_control::catalog::{Endpoint, Node};
use ballast_control::clock::wall_clock;
use ballast_control::{Moment, NodeId};
use ballast_crds::{Kind, Resource, ResourceKey, StorageCluster};
use ballast_plan::coordinator::Observation;
use ballast_plan::status::{APPLIED, Finding, READY};
use ballast_plan::{Declared, Numbering, ResourceReport, Slot, Status, node_slots};
use kube::ResourceExt;

use super::finalizers::is_released;
use super::uid;
use crate::kubernetes::lease::Reach;
use crate::kubernetes::objects::{self, Installation, PEER_PORT};
use crate::kubernetes::snapshot::{AgentPod, Life, Snapshot};

/// How long a new Collection waits for the ShardZones of the same `kubectl apply`.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub(super) struct Facts<'a> {
    pub cluster: &'a StorageCluster,
    pub snapshot: &'a Snapshot,
    pub observation: &'a Observation,
    pub installation: &'a Installation,
}

impl Facts<'_> {
    /// Until the catalog is open, only those that it is recovered from, since it may already have given the others their ids.
    pub(super) fn slots(&self) -> Vec<Slot> {
        if self.observation.catalog.cluster().is_none() {
            return self.observation.sought.clone();
        }
        let started: Vec<_> = self.snapshot.pods.values().map(|pod| pod.slot.clone()).collect();
        node_slots(&self.in_effect().cluster.spec, &self.observation.catalog, &started, Numbering::Apart)
    }

    pub(super) fn declared(&self, slots: &[Slot], doomed: &BTreeSet<String>, fresh: BTreeSet<ResourceKey>) -> Declared {
        let mut declared = Declared { fresh, ..self.in_effect() };
        declared.shunned = self.shunned(slots);
        declared.nodes = slots.iter().filter_map(|slot| self.node(slot)).collect();
        for resource in self.snapshot.resources.iter().filter(|resource| !is_released(resource)) {
            declared.deletions.extend(doomed.contains(uid(resource)).then(|| resource.key()));
            if resource.kind() != Kind::StorageCluster {
                declared.add(Resource::clone(resource));
            }
        }
        declared
    }

    fn in_effect(&self) -> Declared {
        let mut declared = Declared::new(self.cluster.clone());
        declared.heed_pause(&self.observation.catalog);
        declared
    }

    /// The nodes that are about to go, or that clients may not reach.
    fn shunned(&self, slots: &[Slot]) -> BTreeSet<NodeId> {
        // A new cluster's leaders would all go to the Pod that happens to be ready first.
        let has_started = self.snapshot.claims.values().any(|claim| claim.proven.is_some());
        let is_shunned = |slot: &&Slot| {
            let name = slot.name(&self.cluster.name_any());
            let pod = self.snapshot.pods.get(&name);
            let machine = pod.and_then(|pod| self.snapshot.machines.get(pod.machine.as_ref()?));
            let is_reachable = pod.is_some_and(|pod| pod.life == Life::Ready)
                && (self.cluster.spec.external.is_none() || self.snapshot.external_endpoint(&name).is_some());
            machine.is_some_and(|machine| machine.is_cordoned) || (has_started && !is_reachable)
        };
        slots.iter().filter(is_shunned).map(|slot| slot.id).collect()
    }

    /// The nodes that do not answer. An operator that reaches none of the ready Pods cannot tell.
    pub(super) fn missed(&self, slots: &[Slot]) -> BTreeSet<NodeId> {
        let Reach { ready, reached } = self.reach();
        let is_missed = |id: &NodeId| self.observation.nodes.get(id).is_none_or(|health| !health.up);
        slots.iter().map(|slot| slot.id).filter(|id| is_missed(id) && (ready == 0 || reached > 0)).collect()
    }

    /// `None` while its Pod has no address, which leaves its record in the catalog as it is.
    fn node(&self, slot: &Slot) -> Option<Node> {
        let name = slot.name(&self.cluster.name_any());
        let Endpoint { host, kafka_port, mongo_port } = objects::endpoint(self.cluster, slot, self.installation);
        let pod = self.snapshot.pods.get(&name).filter(|pod| pod.slot == *slot)?;
        let mut labels = self.snapshot.machines.get(pod.machine.as_ref()?)?.labels.clone();
        labels.extend(slot.labels());
        Some(Node {
            id: slot.id,
            pool: slot.pool.clone(),
            zone: labels.get(self.cluster.spec.zone_label()).cloned().unwrap_or_default(),
            labels,
            peer_address: SocketAddr::new(pod.ip.as_ref()?.parse().ok()?, PEER_PORT).to_string(),
            client_host: host,
            kafka_port,
            mongo_port,
            external: self.snapshot.external_endpoint(&name),
        })
    }

    pub(super) fn status(&self, declared: &Declared, obstacle: Option<&str>) -> Status {
        let mut status = ballast_plan::assess(declared, self.observation, wall_clock());
        if self.ready_pods().next().is_none() {
            status.ready = false;
            for report in status.resources.iter_mut().filter(|report| report.is(READY)) {
                deny(report, READY, "WaitingForNodes", "no Pod is ready, so the Service leads nowhere");
            }
        }
        let Some(cluster) = status.resources.first_mut() else { return status };
        if let Some(obstacle) = obstacle {
            deny(cluster, APPLIED, "CannotCreate", obstacle);
            if !cluster.is(READY) {
                deny(cluster, READY, "CannotCreate", obstacle);
            }
        }
        status
    }

    /// An agent that answers with a refusal was reached, and a halted conductor dials none.
    pub(super) fn reach(&self) -> Reach {
        let nodes = Some(&self.observation.nodes).filter(|_| self.observation.halted.is_none());
        let ready: Vec<_> = self.ready_pods().filter_map(|pod| nodes?.get(&pod.slot.id)).collect();
        Reach { ready: ready.len(), reached: ready.iter().filter(|node| node.up || node.problem.is_some()).count() }
    }

    fn ready_pods(&self) -> impl Iterator<Item = &AgentPod> {
        self.snapshot.pods.values().map(|pod| &**pod).filter(|pod| pod.life == Life::Ready)
    }
}

fn deny(report: &mut ResourceReport, type_: &str, reason: &str, message: &str) {
    for finding in report.conditions.iter_mut().filter(|finding| finding.type_ == type_) {
        *finding = Finding::new(type_, false, reason, message);
    }
}

pub(super) fn cluster_missing(resource: &Resource) -> ResourceReport {
    let message = format!("this namespace has no StorageCluster named {:?}", resource.cluster());
    let conditions = [READY, APPLIED].map(|type_| Finding::new(type_, false, "ClusterNotFound", &message)).into();
    ResourceReport {
        key: resource.key(),
        generation: resource.metadata().generation,
        conditions,
        erased: false,
        nodes: None,
    }
}

/// When each Collection was first seen, by uid. Its creation time is in whole seconds, and from another clock.
#[derive(Default)]
pub(super) struct Freshness(BTreeMap<String, Moment>);

impl Freshness {
    pub(super) fn fresh(&mut self, snapshot: &Snapshot, now: Moment) -> BTreeSet<ResourceKey> {
        let collections = || snapshot.resources.iter().filter(|resource| resource.kind() == Kind::Collection);
        self.0 = collections().map(|it| (uid(it).to_owned(), self.0.get(uid(it)).copied().unwrap_or(now))).collect();
        collections().filter(|it| now.since(self.0[uid(it)]) < FRESH_FOR).map(|it| it.key()).collect()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use ballast_control::ClusterId;
    use ballast_control::catalog::Edit;
    use ballast_plan::catalog_edits;
    use ballast_plan::coordinator::{GroupHealth, NodeHealth};
    use serde_json::json;

    use super::*;
    use crate::kubernetes::cluster::finalizers::FINALIZER;
    use crate::kubernetes::fixtures::{installation, pod_mut, running, topic};

    pub(crate) fn with_facts<T>(
        snapshot: &Snapshot,
        observation: &Observation,
        read: impl FnOnce(&Facts<'_>, Declared) -> T,
    ) -> T {
        let facts =
            Facts { cluster: snapshot.cluster().unwrap(), snapshot, observation, installation: &installation() };
        read(&facts, facts.declared(&facts.slots(), &["doomed".to_owned()].into(), BTreeSet::new()))
    }

    /// What the conductor observes once all of `snapshot` is in effect.
    pub(crate) fn settled(snapshot: &Snapshot) -> Observation {
        let mut observation = Observation::default();
        observation.catalog.apply(Edit::Identify(ClusterId(1)));
        let declared = with_facts(snapshot, &observation, |_, declared| declared);
        while let edits = catalog_edits(&declared, &observation.catalog)
            && !edits.is_empty()
        {
            edits.into_iter().for_each(|edit| observation.catalog.apply(edit));
        }
        let (up, led) = (NodeHealth { up: true, current: true, ..NodeHealth::default() }, Some(NodeId(0)));
        observation.nodes = observation.catalog.nodes().map(|node| (node.id, up.clone())).collect();
        observation.groups =
            observation.catalog.groups().map(|it| (it.id, GroupHealth { leader: led, ..Default::default() })).collect();
        observation
    }

    #[test]
    fn a_node_follows_its_pod_and_keeps_its_record_without_one() {
        let mut snapshot = running(3);
        let observation = settled(&snapshot);
        snapshot.pods.remove("demo-0");
        pod_mut(&mut snapshot, "demo-1").ip = None;
        pod_mut(&mut snapshot, "demo-2").ip = Some("fd00::2".into());
        let edits = with_facts(&snapshot, &observation, |_, declared| catalog_edits(&declared, &observation.catalog));
        let [Edit::PutNode(node)] = &edits[..] else { panic!("{edits:?}") };
        assert_eq!((node.id, &*node.peer_address, &*node.zone), (NodeId(2), "[fd00::2]:7400", "zone-2"));
        assert_eq!(node.labels["ballast.dev/pool"], "default");
    }

    #[test]
    fn a_smaller_spec_keeps_every_node_of_the_catalog() {
        assert_eq!(with_facts(&running(1), &settled(&running(3)), |facts, _| facts.slots().len()), 3);
        assert_eq!(with_facts(&running(1), &Observation::default(), |facts, _| facts.slots().len()), 0);
    }

    #[test]
    fn only_a_confirmed_deletion_erases_and_a_released_topic_is_not_made_again() {
        let mut snapshot = running(1);
        for (name, finalizer) in [("doomed", FINALIZER), ("unconfirmed", FINALIZER), ("released", "example.com/other")]
        {
            let deleted = "2027-01-01T00:00:00Z";
            snapshot.resources.push(topic(
                json!({"name": name, "uid": name, "finalizers": [finalizer], "deletionTimestamp": deleted}),
            ));
        }
        let declared = with_facts(&snapshot, &Observation::default(), |_, declared| declared);
        assert_eq!(
            declared.topics.iter().map(|topic| topic.topic_name()).collect::<Vec<_>>(),
            ["doomed", "unconfirmed"]
        );
        assert_eq!(declared.deletions.iter().map(|key| key.name.as_str()).collect::<Vec<_>>(), ["doomed"]);
    }

    #[test]
    fn conditions_name_what_only_kubernetes_knows() {
        let cases = [
            (Life::Ready, None, ["Serving", "Applied"]),
            (Life::NotReady, None, ["WaitingForNodes", "Applied"]),
            (Life::Ready, Some("over quota"), ["Serving", "CannotCreate"]),
            (Life::Ended, Some("over quota"), ["CannotCreate", "CannotCreate"]),
        ];
        for (life, obstacle, expected) in cases {
            let mut snapshot = running(1);
            pod_mut(&mut snapshot, "demo-0").life = life;
            let status =
                with_facts(&snapshot, &settled(&snapshot), |facts, declared| facts.status(&declared, obstacle));
            assert_eq!([READY, APPLIED].map(|type_| &*status.resources[0].condition(type_).unwrap().reason), expected);
        }
    }

    #[test]
    fn only_agents_with_a_ready_pod_count_toward_reach() {
        let mut snapshot = running(3);
        let mut observation = settled(&snapshot);
        observation.nodes.extend([0, 1].map(|id| (NodeId(id), NodeHealth::default())));
        pod_mut(&mut snapshot, "demo-0").life = Life::Terminating;
        assert_eq!(with_facts(&snapshot, &observation, |facts, _| facts.reach()), Reach { ready: 2, reached: 1 });
    }
}
