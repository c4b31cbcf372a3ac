//! Objects for tests: cluster `demo` in namespace `shop`.

use std::net::Ipv4Addr;
use std::sync::Arc;

use ballast_control::NodeId;
use ballast_crds::{DEFAULT_POOL, Resource, StorageCluster};
use ballast_plan::Slot;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::claims::Claim;
use super::machines::Machine;
use super::objects::{self, Installation};
use super::snapshot::{AgentPod, Life, Snapshot};

pub(super) fn installation() -> Installation {
    Installation {
        image: "localhost/ballast:dev".into(),
        pull_policy: "IfNotPresent".into(),
        namespace: "ballast".into(),
        pull_secrets: Vec::new(),
        listen: Ipv4Addr::UNSPECIFIED.into(),
        service_domain: "svc.cluster.local".into(),
    }
}

pub(super) fn cluster(spec: Value) -> StorageCluster {
    serde_json::from_value(json!({"metadata": {"namespace": "shop", "name": "demo", "uid": "demo"}, "spec": spec}))
        .unwrap()
}

pub(super) fn topic(metadata: Value) -> Arc<Resource> {
    let topic = json!({"metadata": metadata, "spec": {"cluster": "demo", "partitions": 1}});
    Arc::new(Resource::Topic(serde_json::from_value(topic).unwrap()))
}

pub(super) fn slot(id: u32) -> Slot {
    Slot { id: NodeId(id), pool: DEFAULT_POOL.into(), ordinal: id }
}

/// A cluster with its Services, and with Pod N ready on `machine-N` in `zone-N`.
pub(super) fn running(nodes: u32) -> Snapshot {
    let cluster = cluster(json!({"nodes": nodes}));
    let mut snapshot = Snapshot::default();
    for id in 0..nodes {
        let built = AgentPod::of(objects::pod(&cluster, &slot(id), &installation(), None)).unwrap();
        let (machine, ip) = (format!("machine-{id}"), Some(format!("10.0.0.{id}")));
        let labels = [(ballast_crds::ZONE_LABEL.to_owned(), format!("zone-{id}"))].into();
        let claim = Claim { volume: Some(format!("volume-{id}")), ..Claim::default() };
        snapshot.claims.insert(format!("data-demo-{id}"), Arc::new(claim));
        Arc::make_mut(&mut snapshot.machines)
            .insert(machine.clone(), Arc::new(Machine { labels, is_ready: true, ..Machine::default() }));
        snapshot.pods.insert(
            format!("demo-{id}"),
            Arc::new(AgentPod { machine: Some(machine), ip, life: Life::Ready, is_running: true, ..built }),
        );
    }
    snapshot.services.extend(objects::services(&cluster).iter().map(|service| (service.name_any(), Arc::default())));
    snapshot.resources.push(Arc::new(Resource::StorageCluster(cluster)));
    snapshot
}

pub(super) fn pod_mut<'a>(snapshot: &'a mut Snapshot, name: &str) -> &'a mut AgentPod {
    Arc::make_mut(snapshot.pods.get_mut(name).unwrap())
}

pub(super) fn claim_mut<'a>(snapshot: &'a mut Snapshot, name: &str) -> &'a mut Claim {
    Arc::make_mut(snapshot.claims.get_mut(name).unwrap())
}

pub(super) fn machine_mut<'a>(snapshot: &'a mut Snapshot, name: &str) -> &'a mut Machine {
    Arc::make_mut(Arc::make_mut(&mut snapshot.machines).get_mut(name).unwrap())
}
