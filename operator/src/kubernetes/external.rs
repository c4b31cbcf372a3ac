//! The Service through which clients outside Kubernetes reach one node, and the address that it gives.

use ballast_control::catalog::Endpoint;
use ballast_crds::{External, ExternalType, StorageCluster};
use ballast_plan::Slot;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::json;

use super::objects::{
    self, CLUSTER_LABEL, EXTERNAL_KAFKA_PORT, KAFKA_PORT, Labels, MONGO_PORT, NODE_LABEL, TEMPLATE_LABEL,
};

const POD: &str = "{pod}";

/// What matters of any Service of a cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct SeenService {
    pub cluster: String,
    /// Tells which spec it was made from. Only that of one node has it.
    pub template: Option<String>,
    /// For Kafka and MongoDB.
    node_ports: Option<(u16, u16)>,
    balancer: Option<String>,
}

impl SeenService {
    pub(super) fn of(service: Service) -> Option<Self> {
        let (mut labels, ports) = (service.metadata.labels?, service.spec?.ports?);
        let node_port = |port| ports.iter().find(|it| it.port == i32::from(port))?.node_port?.try_into().ok();
        let ingress = service.status.and_then(|status| status.load_balancer?.ingress?.into_iter().next());
        Some(Self {
            cluster: labels.remove(CLUSTER_LABEL)?,
            template: labels.remove(TEMPLATE_LABEL),
            node_ports: node_port(KAFKA_PORT).zip(node_port(MONGO_PORT)),
            balancer: ingress.and_then(|ingress| ingress.hostname.or(ingress.ip)),
        })
    }

    /// `None` until Kubernetes has given it an address. `machine` is that of the Pod's machine.
    pub(super) fn endpoint(&self, external: &External, pod: &str, machine: Option<&str>) -> Option<Endpoint> {
        let (found, (kafka_port, mongo_port)) = match external.type_ {
            ExternalType::NodePort => (machine?, self.node_ports?),
            ExternalType::LoadBalancer => (self.balancer.as_deref()?, (KAFKA_PORT, MONGO_PORT)),
        };
        let host = external.host.as_ref().map_or_else(|| found.to_owned(), |host| host.replace(POD, pod));
        Some(Endpoint { host, kafka_port, mongo_port })
    }
}

/// It has the name of its Pod.
pub(super) fn service(cluster: &StorageCluster, external: &External, slot: &Slot) -> Service {
    let name = slot.name(&cluster.name_any());
    let mut metadata = objects::owned(cluster, objects::metadata(cluster, name.clone(), Some(slot)));
    metadata.annotations =
        Some(external.annotations.iter().map(|(key, value)| (key.clone(), value.replace(POD, &name))).collect());
    let template = objects::checksum(&json!([external, slot.id]));
    metadata.labels.get_or_insert_default().insert(TEMPLATE_LABEL.to_owned(), template);
    let mut selector: Labels = objects::agents(cluster);
    selector.insert(NODE_LABEL.to_owned(), slot.id.to_string());
    objects::typed(json!({
        "metadata": metadata,
        "spec": {
            "type": external.type_,
            "selector": selector,
            // A client that is told of a node must reach it, also while it starts or stops.
            "publishNotReadyAddresses": true,
            "loadBalancerSourceRanges": Some(&external.source_ranges).filter(|ranges| !ranges.is_empty()),
            "ports": [
                {"name": "kafka", "protocol": "TCP", "port": KAFKA_PORT, "targetPort": EXTERNAL_KAFKA_PORT},
                {"name": "mongodb", "protocol": "TCP", "port": MONGO_PORT},
            ],
        },
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::fixtures::{cluster, slot};

    #[test]
    fn a_node_has_an_address_once_kubernetes_has_given_one() {
        let balanced = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}});
        let cases = [
            (json!({"type": "NodePort"}), json!({}), Some("10.0.0.1 30000 30001")),
            (
                json!({"type": "NodePort", "host": "{pod}.example.com"}),
                json!({}),
                Some("demo-2.example.com 30000 30001"),
            ),
            (json!({"type": "LoadBalancer", "host": "{pod}.example.com"}), json!({}), None),
            (json!({"type": "LoadBalancer"}), balanced, Some("192.0.2.7 9092 27017")),
        ];
        for (external, status, expected) in cases {
            let cluster = cluster(json!({"nodes": 3, "external": external}));
            let external = cluster.spec.external.as_ref().unwrap();
            let mut stored = json!(service(&cluster, external, &slot(2)));
            (0..2).for_each(|port| stored["spec"]["ports"][port]["nodePort"] = json!(30000 + port));
            stored["status"] = status;
            let found = SeenService::of(objects::typed(stored)).unwrap().endpoint(external, "demo-2", Some("10.0.0.1"));
            assert_eq!(found.map(|it| format!("{} {} {}", it.host, it.kafka_port, it.mongo_port)).as_deref(), expected);
        }
    }
}
