//! What would be declared once some resources were applied, for `ballast plan`.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use ballast_control::catalog::{Catalog, Node};
use ballast_crds::{MAX_POOL_NODES, Resource, validate};
use ballast_plan::{Declared, Numbering, Slot, node_slots};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

/// `body` is a list of resources in JSON.
pub(super) fn declare(current: &Declared, catalog: &Catalog, body: &[u8]) -> anyhow::Result<Declared> {
    let mut declared = Declared { fresh: BTreeSet::new(), ..current.clone() };
    for mut new in serde_json::from_slice::<Vec<Resource>>(body).context("cannot read the resources")? {
        let (key, cluster) = (new.key(), current.cluster_name());
        ensure!(new.cluster() == cluster, "{key} is for cluster {}, and a plan is for one: {cluster}", new.cluster());
        let mut old = declared.take(&key);
        let created = old.as_mut().and_then(|old| old.metadata_mut().creation_timestamp.take());
        validate(&new, old.as_ref())?;
        new.metadata_mut().creation_timestamp = created.or(Some(Time(Timestamp::now())));
        declared.add(new);
    }
    // The time limit cannot cut a round short, and anybody may ask.
    let [had, wants] = [current, &declared].map(|it| it.cluster.spec.pool_sizes().map(|(_, nodes)| nodes).sum::<u32>());
    ensure!(wants <= had + MAX_POOL_NODES, "a plan adds at most {MAX_POOL_NODES} nodes");
    let started: Vec<_> = declared.nodes.iter().map(Slot::of).collect();
    let slots = node_slots(&declared.cluster.spec, catalog, &started, Numbering::Apart);
    let known = |slot: &Slot| current.nodes.iter().find(|node| node.id == slot.id).or(catalog.node(slot.id));
    declared.nodes = slots.iter().filter_map(known).cloned().collect();
    for slot in slots.iter().filter(|slot| known(slot).is_none()) {
        declared.nodes.extend(likely_node(slot, &declared.nodes));
    }
    Ok(declared)
}

/// A new Pod goes to a zone with the fewest of its pool. It is taken to land on a machine like one that is in use there.
fn likely_node(slot: &Slot, nodes: &[Node]) -> Option<Node> {
    let zones: BTreeSet<_> = nodes.iter().map(|node| &node.zone).collect();
    let crowd = |zone: &&String| nodes.iter().filter(|node| node.zone == **zone && node.pool == slot.pool).count();
    let zone = zones.into_iter().min_by_key(crowd)?;
    let mut node = nodes.iter().filter(|node| node.zone == *zone).min_by_key(|node| node.pool != slot.pool)?.clone();
    node.labels.extend(slot.labels());
    Some(Node { id: slot.id, pool: slot.pool.clone(), ..node })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::fixtures::{cluster, slot};

    fn proposing(name: &str, spec: serde_json::Value) -> Result<Vec<String>, String> {
        let node = |id| Node {
            id: slot(id).id,
            pool: slot(id).pool,
            zone: ["a", "b", "a"][id as usize].to_owned(),
            labels: slot(id).labels(),
            peer_address: String::new(),
            client_host: String::new(),
            kafka_port: 0,
            mongo_port: 0,
            external: None,
        };
        let current = Declared { nodes: (0..3).map(node).collect(), ..Declared::new(cluster(json!({"nodes": 3}))) };
        let mut new = cluster(spec);
        new.metadata.name = Some(name.to_owned());
        let declared = declare(&current, &Catalog::default(), json!([new]).to_string().as_bytes());
        let place = |node: &Node| format!("{}@{}", Slot::of(node).name("demo"), node.zone);
        Ok(declared.map_err(|error| error.to_string())?.nodes[3..].iter().map(place).collect())
    }

    #[test]
    fn new_nodes_fill_the_zones_of_their_pool_evenly() {
        let places = proposing("demo", json!({"nodes": 4, "pools": [{"name": "eu", "nodes": 2}]}));
        assert_eq!(places.unwrap(), ["demo-3@b", "demo-eu-0@a", "demo-eu-1@b"]);
    }

    #[test]
    fn what_could_not_be_applied_is_refused() {
        assert!(proposing("other", json!({"nodes": 3})).unwrap_err().contains("is for cluster other"));
        assert!(proposing("demo", json!({"nodes": 5000})).unwrap_err().contains("at most 1000"));
        let crowd = json!({"nodes": 1000, "pools": [{"name": "eu", "nodes": 4}]});
        assert!(proposing("demo", crowd).unwrap_err().contains("adds at most 1000 nodes"));
    }
}
