//! The two ports that clients come in by. Each has its own addresses for the nodes.

use std::collections::BTreeSet;

use ballast_control::NodeId;
use ballast_control::catalog::{Catalog, Node};
use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;

use crate::leaders::{Hint, rack};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Listener {
    Internal,
    /// For clients outside Kubernetes.
    External,
}

/// A node as replies name it.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub(crate) id: BrokerId,
    pub(crate) host: StrBytes,
    pub(crate) port: i32,
    pub(crate) rack: Option<StrBytes>,
}

impl Listener {
    /// `None` for a node that this listener's clients cannot reach. To them it is down.
    pub(crate) fn address(self, node: &Node) -> Option<Address> {
        let endpoint = if self == Self::Internal { node.endpoint() } else { node.external.clone()? };
        Some(Address {
            id: BrokerId(node.id.0 as i32),
            host: endpoint.host.into(),
            port: endpoint.kafka_port.into(),
            rack: rack(node).map(|rack| rack.to_owned().into()),
        })
    }

    pub(crate) fn exposes(self, catalog: &Catalog, node: NodeId) -> bool {
        self == Self::Internal || catalog.node(node).is_some_and(|node| node.external.is_some())
    }

    /// The nodes that `hints` name, each once.
    pub(crate) fn hinted(self, catalog: &Catalog, hints: impl Iterator<Item = Hint>) -> Vec<Address> {
        let nodes: BTreeSet<_> = hints.map(|hint| hint.node).collect();
        nodes.into_iter().filter_map(|id| self.address(catalog.node(id)?)).collect()
    }
}

#[cfg(test)]
mod tests {
    use ballast_control::catalog::Endpoint;

    use super::*;

    #[test]
    fn outsiders_are_never_told_an_inside_address() {
        let node = |external| Node {
            id: NodeId(5),
            pool: String::new(),
            zone: String::new(),
            labels: Default::default(),
            peer_address: String::new(),
            client_host: "inside".into(),
            kafka_port: 9092,
            mongo_port: 0,
            external,
        };
        let outside = Endpoint { host: "outside".into(), kafka_port: 30_001, mongo_port: 0 };
        for (listener, external, expected) in [
            (Listener::Internal, Some(outside.clone()), Some("inside:9092")),
            (Listener::External, Some(outside), Some("outside:30001")),
            (Listener::External, None, None),
        ] {
            let told = listener.address(&node(external)).map(|it| format!("{}:{}", it.host, it.port));
            assert_eq!(told.as_deref(), expected);
        }
    }
}
