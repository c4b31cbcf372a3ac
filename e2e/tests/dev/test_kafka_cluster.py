"""The requests that describe the cluster, its disks and its partitions."""

import shutil
from pathlib import Path

import pytest
from kafka.protocol.admin import (
    DescribeClusterRequest,
    DescribeLogDirsRequest,
    DescribeTopicPartitionsRequest,
    ListPartitionReassignmentsRequest,
)

from harness import manifests
from harness.waiting import wait_for
from harness.wire import KafkaConnection, record_batch

UNKNOWN_TOPIC, INVALID_TOPIC, INVALID_REQUEST = 3, 17, 42
MISMATCHED_ENDPOINT_TYPE, UNSUPPORTED_ENDPOINT_TYPE = 114, 115


@pytest.fixture
def broker(shared):
    with KafkaConnection(shared.kafka_port) as connection:
        yield connection


def test_describe_cluster_agrees_with_metadata(broker):
    metadata = broker.metadata("orders")
    for version in range(3):
        found = broker.call(DescribeClusterRequest(version=version))
        assert (found.error_code, found.cluster_id, found.controller_id) == (0, metadata.cluster_id, 0)
        assert [(node.broker_id, node.host, node.port, node.rack) for node in found.brokers] == [
            (node.node_id, node.host, node.port, node.rack) for node in metadata.brokers
        ]
    refusals = [broker.call(DescribeClusterRequest(version=1, endpoint_type=kind)).error_code for kind in (2, 9)]
    assert refusals == [MISMATCHED_ENDPOINT_TYPE, UNSUPPORTED_ENDPOINT_TYPE]


@pytest.mark.manifest(manifests.storage_cluster())
def test_a_lost_node_is_listed_only_as_fenced(own):
    with KafkaConnection(own.kafka_port) as broker, own.frozen(2):

        def fenced(include):
            found = broker.call(DescribeClusterRequest(version=2, include_fenced_brokers=include))
            return {node.broker_id: node.is_fenced for node in found.brokers}

        wait_for("the node to be missed", lambda: fenced(False) == {0: False, 1: False})
        assert fenced(True) == {0: False, 1: False, 2: True}


def test_log_dirs_give_the_sizes_of_partitions_and_of_the_volume(shared, new_topic):
    topic, batch = new_topic(2), record_batch([bytes(1000)])
    named = DescribeLogDirsRequest.DescribableLogDirTopic
    with shared.connect_to_leader(topic) as leader:
        leader.produce(topic, batch)

        def describe(topics, version=5):
            (found,) = leader.call(DescribeLogDirsRequest(version=version, topics=topics)).results
            return found, {(t.name, p.partition_index): p.partition_size for t in found.topics for p in t.partitions}

        wanted = [named(topic=topic, partitions=[0, 9]), named(topic="missing", partitions=[0])]
        for version in range(1, 6):
            assert describe(wanted, version)[1] == {(topic, 0): len(batch)}
        assert describe([])[1] == {}
        folder, sizes = describe(None)
        assert sizes.items() >= {((topic, 0), len(batch)), ((topic, 1), 0)}
        assert Path(folder.log_dir) == Path(shared.node(leader.partition(topic).leader_id)["dataDir"])
        assert 0 < folder.usable_bytes < folder.total_bytes == shutil.disk_usage(folder.log_dir).total


def test_topic_partitions_come_in_pages(broker, new_topic):
    first, second = sorted([new_topic(3), new_topic(3)])
    kind = DescribeTopicPartitionsRequest

    def describe(names, limit, cursor=None):
        cursor = cursor and kind.Cursor(topic_name=cursor[0], partition_index=cursor[1])
        topics = [kind.TopicRequest(name=name) for name in names]
        return broker.call(kind(version=0, topics=topics, response_partition_limit=limit, cursor=cursor))

    def page(*arguments):
        found = describe(*arguments)
        topics = [(t.name, t.error_code or [p.partition_index for p in t.partitions]) for t in found.topics]
        return topics, found.next_cursor and (found.next_cursor.topic_name, found.next_cursor.partition_index)

    both = [second, first, second]
    assert page(both, 2) == ([(first, [0, 1])], (first, 2))
    assert page(both, 3) == ([(first, [0, 1, 2])], (second, 0))
    assert page(both, 4, (first, 2)) == ([(first, [2]), (second, [0, 1, 2])], None)
    assert page([], 0, (first, 1)) == ([(first, [1])], (first, 2))
    assert page(["missing", "bad name"], 9) == ([("bad name", INVALID_TOPIC), ("missing", UNKNOWN_TOPIC)], None)
    assert page([first], 9, (second, 0)) == page([first], 9, (first, -1)) == ([(first, INVALID_REQUEST)], None)

    (ours,), (metadata,) = describe([first], 9).topics, broker.metadata(first).topics
    assert ours.topic_id == metadata.topic_id
    assert [(p.leader_id, p.leader_epoch, p.replica_nodes) for p in ours.partitions] == [
        (p.leader_id, p.leader_epoch, p.replica_nodes) for p in metadata.partitions
    ]


def test_no_partition_is_being_reassigned(broker):
    found = broker.call(ListPartitionReassignmentsRequest(version=0, topics=None))
    assert (found.error_code, found.topics) == (0, [])
