//! The status document as tables for people.

use ballast_control::catalog::ShardKind;
use ballast_plan::Status;
use ballast_plan::status::{
    CollectionStatus, ConsumerGroupStatus, DiskStatus, GroupStatus, MovePhase, MoveStatus, NodeStatus, ShardStatus,
    TopicStatus,
};

use crate::table::{bar, percent, printable, sections, size, table, time};

const MOVES_SHOWN: usize = 30;
const GROUPS_SHOWN: usize = 30;
const BOUND_CHARS: usize = 40;

pub(crate) fn render(status: &Status) -> String {
    let bytes = || status.nodes.iter().map(|node| node.bytes);
    let (most, total) = (bytes().max().unwrap_or(0), bytes().sum());
    let nodes = status.nodes.iter().map(|node| {
        let share = format!("{} {}", bar(node.bytes, most), percent(node.bytes, total));
        node_row(node, share)
    });
    let groups = status.consumer_groups.iter().take(GROUPS_SHOWN).map(consumer_row);
    let moves = status.moves.iter().take(MOVES_SHOWN).map(move_row);
    sections([
        summary(status),
        table(
            ["NODE", "NAME", "POOL", "ZONE", "STATE", "LEADS", "REPLICAS", "SIZE", "SHARE", "DISK", "KAFKA", "MONGODB"],
            nodes,
        ),
        table(["MOVING", "FROM", "TO", "PHASE", "PROGRESS", "SIZE", "LEFT"], moves)
            + &rest(status.moves.len(), MOVES_SHOWN),
        table(
            ["SHARD", "ZONE", "LEADER", "REPLICAS", "IN SYNC", "LAG", "CHUNKS", "SIZE"],
            status.shards.iter().map(shard_row),
        ),
        table(
            ["TOPIC", "PARTITIONS", "WITH LEADER", "FULLY IN SYNC", "MAX LAG", "SIZE", "RESOURCE"],
            status.topics.iter().map(topic_row),
        ),
        table(["CONSUMER GROUP", "MEMBERS", "LAG", "MOST BEHIND ON"], groups)
            + &rest(status.consumer_group_count, GROUPS_SHOWN),
        table(
            ["COLLECTION", "SHARD KEY", "CHUNKS", "SHARDS", "SIZE", "RESOURCE"],
            status.collections.iter().map(collection_row),
        ),
        crate::derived::render(status),
        problems(status),
    ])
}

fn rest(count: usize, shown: usize) -> String {
    if count > shown { format!("\nand {} more", count - shown) } else { String::new() }
}

fn summary(status: &Status) -> String {
    let not = |holds| if holds { "" } else { "not " };
    let operator = status.operator.as_ref().map(|pod| format!("\nActive operator: {pod}")).unwrap_or_default();
    format!("Cluster {}: {}ready, {}balanced{operator}", status.cluster, not(status.ready), not(status.balanced))
}

fn node_row(node: &NodeStatus, share: String) -> [String; 12] {
    let state = match (node.up, node.leaving) {
        (false, _) => "down",
        (true, true) => "leaving",
        (true, false) => "up",
    };
    let (id, leads, replicas, size) =
        (node.id.to_string(), node.leaders.to_string(), node.replicas.to_string(), size(node.bytes));
    let used = |disk: DiskStatus| {
        percent(disk.bytes.saturating_sub(disk.free), disk.bytes) + if disk.full { " (full)" } else { "" }
    };
    let disk = node.disk.map(used).unwrap_or_default();
    [&id, &node.name, &node.pool, &node.zone, state, &leads, &replicas, &size, &share, &disk, &node.kafka, &node.mongo]
        .map(str::to_owned)
}

fn move_row(running: &MoveStatus) -> [String; 7] {
    let partition = running.partition.map(|partition| format!("/{partition}"));
    let bound = running.min.as_ref().map(|min| format!(" at {:.BOUND_CHARS$}", min.to_string()));
    let is_copied = !matches!(running.phase, MovePhase::Clone | MovePhase::Copy);
    let (done, total) = if is_copied { (1, 1) } else { (running.bytes_done, running.bytes) };
    [
        format!("{} {}{}", running.kind.name(), running.name, partition.or(bound).unwrap_or_default()),
        running.from.clone().unwrap_or_default(),
        running.to.clone().unwrap_or_default(),
        format!("{:?}", running.phase).to_uppercase(),
        format!("{} {}", bar(done, total), percent(done, total)),
        size(running.bytes),
        running.seconds_left.map(time).unwrap_or_default(),
    ]
}

fn shard_row(shard: &ShardStatus) -> [String; 8] {
    let GroupStatus { leader, replicas, in_sync, lag, bytes, .. } = &shard.group;
    let chunks = format!("{}{}", shard.chunks, if shard.draining { " (draining)" } else { "" });
    let [leader, replicas, in_sync] = [leader.as_slice(), replicas, in_sync]
        .map(|nodes| nodes.iter().map(|node| node.0.to_string()).collect::<Vec<_>>().join(","));
    let leader = if shard.kind == ShardKind::AnyReplica && !leader.is_empty() { "any".to_owned() } else { leader };
    [
        shard.name.clone(),
        shard.zone.clone().unwrap_or_default(),
        leader,
        replicas,
        in_sync,
        lag.to_string(),
        chunks,
        size(*bytes),
    ]
}

fn topic_row(topic: &TopicStatus) -> [String; 7] {
    let groups = || topic.partitions.iter().map(|partition| &partition.group);
    let in_sync =
        |group: &&GroupStatus| group.leader.is_some() && group.replicas.iter().all(|node| group.in_sync.contains(node));
    [
        topic.name.clone(),
        groups().count().to_string(),
        groups().filter(|group| group.leader.is_some()).count().to_string(),
        groups().filter(in_sync).count().to_string(),
        groups().map(|group| group.lag).max().unwrap_or(0).to_string(),
        size(groups().map(|group| group.bytes).sum()),
        topic.resource.clone().unwrap_or_default(),
    ]
}

fn consumer_row(group: &ConsumerGroupStatus) -> [String; 4] {
    let topic = group.topics.first().filter(|topic| topic.lag > 0).map(|topic| topic.name.clone());
    [group.name.clone(), group.members.to_string(), group.lag.to_string(), topic.unwrap_or_default()]
}

fn collection_row(collection: &CollectionStatus) -> [String; 6] {
    let fields =
        collection.shard_key.iter().map(|key| format!("{}{}", key.field, if key.hashed { " (hashed)" } else { "" }));
    let jumbo = (collection.jumbo_count > 0).then(|| format!(" ({} jumbo)", collection.jumbo_count));
    let key = fields.collect::<Vec<_>>().join(", ");
    let conflicts = collection.conflicts.filter(|&count| count > 0).map(|count| format!(" ({count} conflicts)"));
    [
        collection.name.clone() + &conflicts.unwrap_or_default(),
        key,
        format!("{}{}", collection.chunk_count, jumbo.unwrap_or_default()),
        collection.shard_count.to_string(),
        size(collection.bytes),
        collection.resource.clone().unwrap_or_default(),
    ]
}

fn problems(status: &Status) -> String {
    let of_nodes =
        status.nodes.iter().filter_map(|node| Some(format!("Node {}: {}", node.id.0, node.problem.as_ref()?)));
    let of_resources = status.resources.iter().flat_map(|report| {
        let troubling = report.conditions.iter().filter(|finding| !finding.status || finding.is_notice());
        troubling.map(|finding| format!("{}: {}", report.key, finding.message))
    });
    let mut lines: Vec<_> = of_nodes.chain(of_resources).map(|line| printable(&line)).collect();
    lines.dedup();
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn tables_line_up_and_problems_come_last() {
        let down = json!({"type": "Balanced", "status": false, "reason": "NodesDown", "message": "nodes down: 1"});
        let hot = json!({"type": "HotSpot", "status": true, "reason": "HotSpot", "message": "hash a\u{1b}b"});
        let node = |id, bytes, leaving| {
            json!({
                "id": id, "name": format!("demo-{id}"), "pool": "p", "zone": "z", "up": true, "current": true,
                "leaving": leaving, "replicas": 1, "bytes": bytes, "kafka": "k", "mongo": "m",
                "leaders": 1 - id, "disk": {"bytes": 4096, "free": 4096 - bytes, "full": id == 0},
            })
        };
        let status = json!({
            "cluster": "demo", "ready": true, "balanced": false, "topics": [], "deleted": [], "stranded": [],
            "consumerGroupCount": 1, "changelog": [],
            "nodes": [node(0, 3072, false), node(1, 1024, true)],
            "shards": [{
                "name": "shard-0", "zone": null, "chunks": 2, "leader": 0, "replicas": [0, 1, 2], "inSync": [0, 2],
                "lag": 7, "bytes": 10,
            }],
            "consumerGroups": [{"name": "a\tb", "members": 2, "lag": 5, "topics": [{"name": "t", "lag": 5}]}],
            "collections": [{
                "name": "shop.a\nb", "shardKey": [{"field": "_id", "hashed": true}], "bytes": 0, "shardCount": 1,
                "chunkCount": 2, "jumboCount": 1, "chunks": [],
            }],
            "moves": [{
                "kind": "replica", "name": "t", "partition": 3, "from": "demo-1", "to": "demo-0", "phase": "COPY",
                "bytes": 2048, "bytesDone": 1024, "secondsLeft": 75,
            }],
            "resources": [{"kind": "StorageCluster", "name": "demo", "conditions": [down, hot]}],
        });
        let expected = "\
Cluster demo: ready, not balanced

NODE  NAME    POOL  ZONE  STATE    LEADS  REPLICAS  SIZE     SHARE                 DISK        KAFKA  MONGODB
0     demo-0  p     z     up       1      1         3.0 KiB  ████████████████ 75%  75% (full)  k      m
1     demo-1  p     z     leaving  0      1         1.0 KiB  █████░░░░░░░░░░░ 25%  25%         k      m

MOVING       FROM    TO      PHASE  PROGRESS              SIZE     LEFT
replica t/3  demo-1  demo-0  COPY   ████████░░░░░░░░ 50%  2.0 KiB  1m15s

SHARD    ZONE  LEADER  REPLICAS  IN SYNC  LAG  CHUNKS  SIZE
shard-0  -     0       0,1,2     0,2      7    2       10 B

CONSUMER GROUP  MEMBERS  LAG  MOST BEHIND ON
a\u{fffd}b             2        5    t

COLLECTION  SHARD KEY     CHUNKS       SHARDS  SIZE  RESOURCE
shop.a\u{fffd}b    _id (hashed)  2 (1 jumbo)  1       0 B   -

StorageCluster demo: nodes down: 1
StorageCluster demo: hash a\u{fffd}b";
        assert_eq!(render(&serde_json::from_value(status).unwrap()), expected);
    }
}
