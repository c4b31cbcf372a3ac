"""Replicas and leaders move by themselves, and on Kafka's requests, while clients write."""

import json
import os
from collections import Counter
from contextlib import closing
from functools import partial

import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from kafka.protocol.admin import (
    AlterPartitionReassignmentsRequest,
    ElectLeadersRequest,
    ListPartitionReassignmentsRequest,
)

from harness import apps, manifests
from harness.admin import Admin
from harness.clients import consume, partition_leaders, produce
from harness.processes import CommandError, run
from harness.waiting import wait_for
from harness.wire import KafkaConnection
from harness.workload import Workload

UNKNOWN_PARTITION, BAD_REPLICAS, BAD_ASSIGNMENT, INVALID_REQUEST, POLICY_VIOLATION = 3, 38, 39, 42, 44
PREFERRED_LEADER_NOT_AVAILABLE, ELECTION_NOT_NEEDED, NO_REASSIGNMENT = 80, 84, 85
DATA = manifests.topic("orders", 12) + manifests.collection("customers", {"_id": "hashed"})


def cluster_of(nodes, **spec):
    """The shards stay as they are, so that only replicas move."""
    return manifests.storage_cluster(nodes, shards=3, **spec)


def fill(cluster, topic, partitions, kibibytes):
    value = os.urandom(16 << 10)
    records = [{"partition": index, "value": value} for index in range(partitions) for _ in range(kibibytes // 16)]
    produce(cluster.bootstrap, topic, records)


def groups(status):
    return status["shards"] + [partition for topic in status["topics"] for partition in topic["partitions"]]


def partitions(status, topic):
    return next(found["partitions"] for found in status["topics"] if found["name"] == topic)


def condition(status, name, kind):
    conditions = next(found["conditions"] for found in status["resources"] if found["name"] == name)
    return next(found for found in conditions if found["type"] == kind)


def reassign(broker, topic, replicas, index=0, may_resize=True):
    wanted = AlterPartitionReassignmentsRequest.ReassignableTopic
    topics = [wanted(name=topic, partitions=[wanted.ReassignablePartition(partition_index=index, replicas=replicas)])]
    request = AlterPartitionReassignmentsRequest(
        version=1, timeout_ms=20_000, allow_replication_factor_change=may_resize, topics=topics
    )
    return broker.call(request).responses[0].partitions[0].error_code


def reassignments(broker):
    topics = broker.call(ListPartitionReassignmentsRequest(version=0, topics=None)).topics
    return {
        (topic.name, it.partition_index): (it.replicas, it.adding_replicas, it.removing_replicas)
        for topic in topics
        for it in topic.partitions
    }


def elect(broker, asked, kind=0):
    topics = asked and [ElectLeadersRequest.TopicPartitions(topic=name, partitions=[index]) for name, index in asked]
    request = ElectLeadersRequest(version=2, election_type=kind, topic_partitions=topics, timeout_ms=20_000)
    results = broker.call(request).replica_election_results
    return {(topic.topic, it.partition_id): it.error_code for topic in results for it in topic.partition_result}


@pytest.mark.manifest(cluster_of(3) + DATA + manifests.topic("bulk", 12))
def test_new_nodes_get_their_share_and_removed_ones_give_it_back(own):
    fill(own, "bulk", 12, 1024)
    with Workload(own.addresses) as workload:
        for nodes in (6, 4):
            own.apply(cluster_of(nodes))
            own.wait_until_balanced()
            status = own.status()
            zones = {node["id"]: node["zone"] for node in status["nodes"]}
            assert list(zones) == list(range(nodes))
            assert all(len({zones[node] for node in group["inSync"]}) == 3 for group in groups(status))
            held = Counter(node for partition in partitions(status, "bulk") for node in partition["replicas"])
            assert held == {node: 12 // list(zones.values()).count(zone) for node, zone in zones.items()}
            for topic in ("orders", "bulk"):
                led = Counter(partition["leader"] for partition in partitions(status, topic))
                assert led == dict.fromkeys(zones, 12 // nodes)
            workload.wait_for_progress()
            placement = [(group["replicas"], group["leader"]) for group in groups(status)]
            assert [(group["replicas"], group["leader"]) for group in groups(own.status())] == placement
        assert (workload.violations(), workload.errors()) == ([], [])
    assert [len(records) for records in consume(own.bootstrap, "bulk", range(12)).values()] == [64] * 12


@pytest.mark.manifest(cluster_of(3) + DATA)
def test_replica_counts_change_under_writes_and_too_few_nodes_harm_nothing(own):
    with Workload(own.addresses) as workload:
        for replicas, min_in_sync in ((1, 1), (3, 3), (3, 2)):
            own.apply(cluster_of(3, replication={"replicas": replicas, "minInSync": min_in_sync}))
            own.wait_until_balanced()
            assert {len(group["inSync"]) for group in groups(own.status())} == {replicas}
            workload.wait_for_progress()
        assert (workload.violations(), workload.errors()) == ([], [])

    with pytest.raises(CommandError, match="3 replicas need as many nodes, and the spec leaves 2"):
        own.apply(cluster_of(2))
    status = own.status()
    assert condition(status, "demo", "Balanced")["reason"] == "NotEnoughNodes"
    assert {len(group["inSync"]) for group in groups(status)} == {3}
    own.apply(cluster_of(3))
    own.wait_until_balanced()


@pytest.mark.slow
@pytest.mark.manifest(cluster_of(4, replaceLostNodeAfter="2s") + DATA)
def test_a_lost_node_is_replaced_and_gets_its_share_again(own):
    def is_rebuilt():
        return all(len(group["inSync"]) == 3 and 1 not in group["replicas"] for group in groups(own.status()))

    with Workload(own.addresses) as workload:
        workload.wait_for_progress()
        with own.frozen(1):
            wait_for("three copies of everything without node 1", is_rebuilt)
        own.wait_until_balanced()
        assert all(1 in group["inSync"] for group in groups(own.status()))
        workload.wait_for_progress()
        assert workload.violations() == []


@pytest.mark.manifest(cluster_of(4, balancer={"bandwidth": "1Mi"}) + manifests.topic("declared"))
def test_reassignments_and_elections(own):
    Admin(own.bootstrap).create("moved", 1, 2)
    with KafkaConnection(own.kafka_port) as broker:
        assert reassign(broker, "moved", [0, 1]) == 0
        own.wait_until_balanced()
        wait_for("node 0 to lead", lambda: broker.partition("moved").leader_id == 0)
        assert reassign(broker, "moved", None) == NO_REASSIGNMENT
        assert reassign(broker, "moved", [0, 1], index=1) == UNKNOWN_PARTITION
        assert [reassign(broker, "moved", nodes) for nodes in ([], [0, 0], [0, 9], [0, -1])] == [BAD_ASSIGNMENT] * 4
        assert reassign(broker, "moved", [0], may_resize=False) == BAD_REPLICAS
        assert reassign(broker, "declared", [0]) == POLICY_VIOLATION

        # At this bandwidth the copy would take half a minute.
        fill(own, "moved", 1, 32 << 10)
        assert reassign(broker, "moved", [2, 1]) == 0
        assert not own.status()["balanced"]
        assert reassignments(broker) == {("moved", 0): ([2, 1, 0], [2], [0])}
        partition = broker.partition("moved")
        assert (partition.leader_id, partition.replica_nodes, partition.isr_nodes) == (0, [2, 1, 0], [0, 1])
        assert elect(broker, [("moved", 0)]) == {("moved", 0): PREFERRED_LEADER_NOT_AVAILABLE}
        assert reassign(broker, "moved", None) == 0
        assert (reassignments(broker), broker.partition("moved").replica_nodes) == ({}, [0, 1])

        own.apply(cluster_of(4))
        assert reassign(broker, "moved", [3, 2, 1]) == 0
        own.wait_until_balanced()
        partition = broker.partition("moved")
        assert (partition.leader_id, partition.replica_nodes, partition.isr_nodes) == (3, [3, 2, 1], [1, 2, 3])
        assert len(consume(own.bootstrap, "moved", [0])[0]) == 2048

        assert elect(broker, [("moved", 0), ("none", 0)]) == {
            ("moved", 0): ELECTION_NOT_NEEDED,
            ("none", 0): UNKNOWN_PARTITION,
        }
        assert [*elect(broker, [("moved", 0)], 1).values()] == [ELECTION_NOT_NEEDED]
        assert [*elect(broker, [("moved", 0), ("none", 0)], 2).values()] == [INVALID_REQUEST] * 2
        refusal = broker.call(ElectLeadersRequest(version=2, election_type=2, topic_partitions=None))
        assert (refusal.error_code, refusal.replica_election_results) == (INVALID_REQUEST, [])
        with own.frozen(3):
            wait_for("another leader", lambda: broker.partition("moved").leader_id in (1, 2))
        own.wait_until_balanced()
        wait_for("node 3 to be in sync", lambda: 3 in broker.partition("moved").isr_nodes)
        assert elect(broker, None)["moved", 0] == 0
        assert broker.partition("moved").leader_id == 3


@pytest.mark.slow
@pytest.mark.parametrize("wiped", [0, 1, 3], ids=["the leaving leader", "a staying voter", "the new replica"])
@pytest.mark.manifest(cluster_of(4, balancer={"bandwidth": "1Mi"}))
def test_a_move_outlasts_a_wiped_node(own, wiped):
    Admin(own.bootstrap).create("moved", 1, 3)
    with KafkaConnection(own.kafka_port) as broker:
        assert reassign(broker, "moved", [0, 1, 2]) == 0
        own.wait_until_balanced()
        fill(own, "moved", 1, 16 << 10)
        assert reassign(broker, "moved", [3, 1, 2]) == 0
    own.wipe_node(wiped)
    fill(own, "moved", 1, 16)
    own.apply(cluster_of(4))
    own.wait_until_balanced()
    [partition] = partitions(own.status(), "moved")
    assert (partition["leader"], partition["inSync"]) == (3, [1, 2, 3])
    assert len(consume(own.bootstrap, "moved", [0])[0]) == 1025


@pytest.mark.slow
@pytest.mark.manifest(cluster_of(3, replication={"replicas": 1}) + manifests.topic("moved"))
def test_open_transactions_and_offsets_follow_their_coordinators_away_and_back(own):
    producer = Producer({"bootstrap.servers": own.bootstrap, "transactional.id": "mover", "log_level": 2})
    producer.init_transactions(60)
    counts = {topic["name"]: len(topic["partitions"]) for topic in own.status()["topics"]}
    assert set(counts) == {"moved", "__consumer_offsets", "__transaction_state"}
    group = Consumer({"bootstrap.servers": own.bootstrap, "group.id": "mover", "log_level": 2})
    with closing(group), KafkaConnection(own.kafka_port) as broker:
        for offset, (node, commits, kept) in enumerate([(1, True, 0), (2, False, 0), (1, True, 2)]):
            producer.begin_transaction()
            producer.produce("moved", b"%d" % offset)
            producer.send_offsets_to_transaction([TopicPartition("moved", 0, offset)], group.consumer_group_metadata())
            assert producer.flush(60) == 0
            for topic, count in counts.items():
                assert {reassign(broker, topic, [node], index) for index in range(count)} == {0}
            own.wait_until_balanced()
            assert {it["leader"] for topic in own.status()["topics"] for it in topic["partitions"]} == {node}
            (producer.commit_transaction if commits else producer.abort_transaction)(60)
            # librdkafka passes the old coordinator's refusal on, and looks for the new one meanwhile.
            asked = partial(group.committed, [TopicPartition("moved", 0)], 60)
            assert wait_for("the group's offsets", asked, ignore=(KafkaException,))[0].offset == kept
    records = wait_for("the last marker", lambda: consume(own.bootstrap, "moved", [0])[0][1:])
    assert [record.value() for record in records] == [b"2"]


@pytest.mark.slow
def test_kafkas_tools_reassign_and_elect(shared, tmp_path):
    def tool(name, *arguments):
        return run(*apps.java(f"org.apache.kafka.tools.{name}"), "--bootstrap-server", shared.bootstrap, *arguments)

    def reassign_with(option):
        return tool("reassign.ReassignPartitionsCommand", "--reassignment-json-file", plan, option)

    topic, plan = "moved-by-the-tool", tmp_path / "plan.json"
    Admin(shared.bootstrap).create(topic, 1, 1)
    fill(shared, topic, 1, 64)
    plan.write_text(json.dumps({"version": 1, "partitions": [{"topic": topic, "partition": 0, "replicas": [2, 1]}]}))
    assert "Successfully started partition reassignment" in reassign_with("--execute")
    shared.wait_until_balanced()
    verified = reassign_with("--verify")
    assert f"Reassignment of partition {topic}-0 is completed" in verified
    assert "Clearing topic-level throttles" in verified
    assert partition_leaders(shared.bootstrap, topic) == {0: 2}
    elected = tool("LeaderElectionCommand", "--election-type", "preferred", "--topic", topic, "--partition", "0")
    assert "Valid replica already elected" in elected
