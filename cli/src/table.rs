//! The status document as tables for people.

use std::collections::{BTreeMap, BTreeSet};

use ballast_plan::Status;
use ballast_plan::status::{CollectionStatus, GroupStatus, NodeStatus, POSSIBLE_LOSS, ShardStatus, TopicStatus};

const NONE: &str = "-";

pub(crate) fn render(status: &Status) -> String {
    let partitions = status.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| &partition.group);
    let mut led = BTreeMap::new();
    for leader in status.shards.iter().map(|shard| &shard.group).chain(partitions).filter_map(|group| group.leader) {
        *led.entry(leader).or_insert(0) += 1;
    }
    let nodes = status.nodes.iter().map(|node| node_row(node, led.get(&node.id).copied().unwrap_or(0)));
    let sections = [
        summary(status),
        table(["NODE", "NAME", "POOL", "ZONE", "STATE", "LEADS", "KAFKA", "MONGODB"], nodes),
        table(["SHARD", "ZONE", "LEADER", "REPLICAS", "IN SYNC", "LAG"], status.shards.iter().map(shard_row)),
        table(
            ["TOPIC", "PARTITIONS", "WITH LEADER", "FULLY IN SYNC", "MAX LAG", "RESOURCE"],
            status.topics.iter().map(topic_row),
        ),
        table(
            ["COLLECTION", "SHARD KEY", "CHUNKS", "SHARDS", "RESOURCE"],
            status.collections.iter().map(collection_row),
        ),
        problems(status),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn summary(status: &Status) -> String {
    let not = |holds| if holds { "" } else { "not " };
    let operator = status.operator.as_ref().map(|pod| format!("\nActive operator: {pod}")).unwrap_or_default();
    format!("Cluster {}: {}ready, {}balanced{operator}", status.cluster, not(status.ready), not(status.balanced))
}

fn node_row(node: &NodeStatus, leads: usize) -> [String; 8] {
    let (id, leads, state) = (node.id.0.to_string(), leads.to_string(), if node.up { "up" } else { "down" });
    [&id, &node.name, &node.pool, &node.zone, state, &leads, &node.kafka, &node.mongo].map(str::to_owned)
}

fn shard_row(shard: &ShardStatus) -> [String; 6] {
    let GroupStatus { leader, replicas, in_sync, lag, .. } = &shard.group;
    let [leader, replicas, in_sync] = [leader.as_slice(), replicas, in_sync]
        .map(|nodes| nodes.iter().map(|node| node.0.to_string()).collect::<Vec<_>>().join(","));
    [shard.name.clone(), shard.zone.clone().unwrap_or_default(), leader, replicas, in_sync, lag.to_string()]
}

fn topic_row(topic: &TopicStatus) -> [String; 6] {
    let groups = || topic.partitions.iter().map(|partition| &partition.group);
    let in_sync = |group: &&GroupStatus| group.leader.is_some() && group.in_sync.len() >= group.replicas.len();
    [
        topic.name.clone(),
        groups().count().to_string(),
        groups().filter(|group| group.leader.is_some()).count().to_string(),
        groups().filter(in_sync).count().to_string(),
        groups().map(|group| group.lag).max().unwrap_or(0).to_string(),
        topic.resource.clone().unwrap_or_default(),
    ]
}

fn collection_row(collection: &CollectionStatus) -> [String; 5] {
    let fields =
        collection.shard_key.iter().map(|key| format!("{}{}", key.field, if key.hashed { " (hashed)" } else { "" }));
    let shards: BTreeSet<_> = collection.chunks.iter().map(|chunk| &chunk.shard).collect();
    let key = fields.collect::<Vec<_>>().join(", ");
    [
        collection.name.clone(),
        key,
        collection.chunks.len().to_string(),
        shards.len().to_string(),
        collection.resource.clone().unwrap_or_default(),
    ]
}

fn problems(status: &Status) -> String {
    let of_nodes =
        status.nodes.iter().filter_map(|node| Some(format!("Node {}: {}", node.id.0, node.problem.as_ref()?)));
    let of_resources = status.resources.iter().flat_map(|report| {
        let troubling = report.conditions.iter().filter(|finding| !finding.status || finding.type_ == POSSIBLE_LOSS);
        troubling.map(|finding| format!("{}: {}", report.key, finding.message))
    });
    let mut lines: Vec<_> = of_nodes.chain(of_resources).collect();
    lines.dedup();
    lines.join("\n")
}

/// Empty if there are no rows.
fn table<const COLUMNS: usize>(header: [&str; COLUMNS], rows: impl Iterator<Item = [String; COLUMNS]>) -> String {
    let rows = rows.map(|row| row.map(|cell| if cell.is_empty() { NONE.to_owned() } else { printable(&cell) }));
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    if rows.len() == 1 {
        return String::new();
    }
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; COLUMNS]| {
        let padded: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        padded.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Clients choose the names of collections, and must not steer the terminal with them.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn tables_line_up_and_problems_come_last() {
        let down = json!({"type": "Balanced", "status": false, "reason": "NodesDown", "message": "nodes down: 1"});
        let status = json!({
            "cluster": "demo", "ready": true, "balanced": false, "nodes": [], "topics": [],
            "shards": [{"name": "shard-0", "zone": null, "leader": 0, "replicas": [0, 1, 2], "inSync": [0, 2], "lag": 7}],
            "collections": [{"name": "shop.a\nb", "shardKey": [{"field": "_id", "hashed": true}], "chunks": []}],
            "resources": [{"kind": "StorageCluster", "name": "demo", "conditions": [down]}],
        });
        let expected = "\
Cluster demo: ready, not balanced

SHARD    ZONE  LEADER  REPLICAS  IN SYNC  LAG
shard-0  -     0       0,1,2     0,2      7

COLLECTION  SHARD KEY     CHUNKS  SHARDS  RESOURCE
shop.a\u{fffd}b    _id (hashed)  0       0       -

StorageCluster demo: nodes down: 1";
        assert_eq!(render(&serde_json::from_value(status).unwrap()), expected);
    }
}
