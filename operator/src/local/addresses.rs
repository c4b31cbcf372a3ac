//! Gives each node its zone and ports.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::RangeInclusive;

use anyhow::{Context, ensure};
use ballast_control::catalog::Node;
use ballast_crds::ZONE_LABEL;
use ballast_plan::Slot;

pub(super) const HOST: Ipv4Addr = Ipv4Addr::LOCALHOST;
const ZONES: u32 = 3;
/// Above the ports that Linux gives to outgoing connections, so none takes the port of a node that is restarting.
const PEER_PORTS: RangeInclusive<u16> = 61000..=65535;

#[derive(Clone, Copy)]
pub(super) struct BasePorts {
    pub(super) kafka: u16,
    pub(super) mongo: u16,
    pub(super) metrics: Option<u16>,
}

pub(super) fn try_port(port: u16) -> io::Result<()> {
    TcpListener::bind((HOST, port)).map(drop)
}

pub(super) fn peer_port(node: &Node) -> Option<u16> {
    node.peer_address.parse::<SocketAddr>().ok().map(|address| address.port())
}

/// A node for each slot. Those in `running` stay as they are, and those in `stored` keep their peer port if it is free.
pub(super) fn assign(
    slots: &[Slot],
    base: BasePorts,
    running: &[Node],
    stored: &[Node],
    try_port: impl Fn(u16) -> io::Result<()>,
) -> anyhow::Result<Vec<Node>> {
    let find = |nodes: &[Node], slot: &Slot| nodes.iter().find(|node| node.id == slot.id).cloned();
    let mut taken: BTreeSet<_> = running.iter().filter_map(peer_port).collect();
    let mut client_ports = Vec::new();
    for slot in slots {
        let mut claim = |base: u16, option: &str| {
            let id = slot.id.0;
            let port =
                u16::try_from(u32::from(base) + id).with_context(|| format!("{option} is too high for node {id}"))?;
            ensure!(taken.insert(port), "port {port} is needed twice; move --kafka-port and --mongo-port apart");
            if find(running, slot).is_none() {
                try_port(port)
                    .with_context(|| format!("node {id} cannot listen on {HOST}:{port} (set by {option})"))?;
            }
            Ok(port)
        };
        client_ports.push((claim(base.kafka, "--kafka-port")?, claim(base.mongo, "--mongo-port")?));
    }
    let nodes = slots.iter().zip(client_ports).map(|(slot, (kafka_port, mongo_port))| {
        if let Some(mut node) = find(running, slot) {
            // It may have been started before a recovered catalog told its place.
            node.labels.extend(slot.labels());
            return Ok(Node { pool: slot.pool.clone(), ..node });
        }
        // The search starts at a place that follows from the Kafka port, so clusters that start together keep apart.
        let search = PEER_PORTS.cycle().skip(usize::from(kafka_port) % PEER_PORTS.len()).take(PEER_PORTS.len());
        let mut candidates = find(stored, slot).as_ref().and_then(peer_port).into_iter().chain(search);
        let peer_port = candidates.find(|&port| taken.insert(port) && try_port(port).is_ok());
        let peer_port = peer_port.with_context(|| format!("no port in {PEER_PORTS:?} is free"))?;
        let zone = format!("zone-{}", slot.id.0 % ZONES + 1);
        let mut labels = slot.labels();
        labels.insert(ZONE_LABEL.to_owned(), zone.clone());
        let (peer_address, client_host) = (format!("{HOST}:{peer_port}"), HOST.to_string());
        Ok(Node {
            id: slot.id,
            pool: slot.pool.clone(),
            zone,
            labels,
            peer_address,
            client_host,
            kafka_port,
            mongo_port,
            external: None,
        })
    });
    nodes.collect()
}

#[cfg(test)]
mod tests {
    use ballast_control::NodeId;

    use super::*;

    fn assigned(kafka: u16, mongo: u16, stored: &[Node], busy: &[u16]) -> Result<Vec<Node>, String> {
        let slots: Vec<_> = (0..4).map(|id| Slot { id: NodeId(id), pool: "default".into(), ordinal: id }).collect();
        let try_port = |port| if busy.contains(&port) { Err(io::ErrorKind::AddrInUse.into()) } else { Ok(()) };
        assign(&slots, BasePorts { kafka, mongo, metrics: None }, &[], stored, try_port)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn client_ports_and_zones_follow_the_id() {
        let nodes = assigned(9092, 27017, &[], &[]).unwrap();
        let [.., third, fourth] = &nodes[..] else { panic!("four nodes were asked for") };
        assert_eq!(
            (third.kafka_port, third.mongo_port, &*third.zone, &*fourth.zone),
            (9094, 27019, "zone-3", "zone-1")
        );
    }

    #[test]
    fn peer_ports_last_through_new_base_ports_unless_they_are_busy() {
        let peers = |nodes: &[Node]| nodes.iter().filter_map(peer_port).collect::<Vec<_>>();
        let stored = assigned(9092, 27017, &[], &[]).unwrap();
        let before = peers(&stored);
        let after = peers(&assigned(19092, 27017, &stored, &before[..1]).unwrap());
        assert_eq!(after[1..], before[1..]);
        assert!(!before.contains(&after[0]));
    }

    #[test]
    fn unusable_client_ports_name_their_option() {
        let busy = assigned(9092, 27017, &[], &[27018]).unwrap_err();
        assert_eq!(busy, "node 1 cannot listen on 127.0.0.1:27018 (set by --mongo-port)");
        assert_eq!(assigned(65534, 27017, &[], &[]).unwrap_err(), "--kafka-port is too high for node 2");
        assert!(assigned(9092, 9094, &[], &[]).unwrap_err().starts_with("port 9094 is needed twice"));
    }
}
