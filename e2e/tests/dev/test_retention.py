"""Retention by time and by size, and DeleteRecords."""

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from harness import manifests
from harness.clients import consume, produce
from harness.partition import Partition, holds, led_by, now
from harness.waiting import wait_for

OFFSET_OUT_OF_RANGE, UNKNOWN_PARTITION, NOT_LEADER, INVALID_TOPIC, POLICY_VIOLATION = 1, 3, 6, 17, 44
HOUR = 3_600_000


def wait_until_erased(cluster, content):
    wait_for("every replica to drop it", lambda: not any(holds(cluster, node, content) for node in range(3)))


def test_a_shortened_retention_drops_old_segments_on_every_replica_and_keeps_newer_ones(shared, new_topic):
    topic = new_topic(config={"retention.ms": -1, "segment.ms": HOUR})
    with Partition(shared, topic) as partition:
        for hours, value in [(9, b"stale-bytes"), (6, b"stale-bytes"), (2, b"recent"), (0, b"new")]:
            partition.write([(b"k", value)], now() - hours * HOUR)
        assert partition.bounds() == (0, 4)
        shared.apply(manifests.topic(topic, config={"retention.ms": 3 * HOUR, "segment.ms": HOUR}))
        wait_until_erased(shared, b"stale-bytes")
        assert partition.bounds() == (2, 4)
        assert partition.fetch(topic, 1).error_code == OFFSET_OUT_OF_RANGE
    assert [message.value() for message in consume(shared.bootstrap, topic, [0])[0]] == [b"recent", b"new"]


@pytest.mark.parametrize("policy", ["delete", "compact,delete"])
def test_an_idle_partition_expires_whole_and_goes_on_at_its_end(shared, new_topic, policy):
    topic = new_topic(config={"retention.ms": 200, "cleanup.policy": policy})
    with Partition(shared, topic) as partition:
        partition.write([(b"k", b"idle-bytes")] * 3)
        wait_for("the active segment to expire", lambda: partition.bounds() == (3, 3))
        wait_until_erased(shared, b"idle-bytes")
        assert partition.write([(b"k", b"next")]) == 3


def test_a_timestamp_years_ahead_does_not_stop_retention(shared, new_topic):
    config = {"retention.ms": 500, "segment.ms": 1, "message.timestamp.after.max.ms": 2**62}
    with Partition(shared, new_topic(config=config)) as partition:
        partition.write([(b"k", b"future")], now() + 50_000 * HOUR)
        for _ in range(10):
            partition.write([(b"k", b"normal")])
        wait_for("every segment to expire", lambda: partition.bounds() == (11, 11))


def test_an_unset_timestamp_does_not_hasten_retention(shared, new_topic):
    topic = new_topic(config={"retention.ms": HOUR, "segment.ms": HOUR})
    with Partition(shared, topic) as partition:
        partition.write([(b"k", b"old")], now() - 2 * HOUR)
        partition.write([(b"k", b"unset")], -1)
        with Partition(shared, new_topic(config={"retention.ms": 300})) as witness:
            witness.write([(b"k", b"v")])
            wait_for("some checks to pass", lambda: witness.bounds() == (1, 1))
        assert partition.pairs() == [(b"k", b"unset")]


def test_a_partition_keeps_its_retention_bytes_and_at_most_a_segment_more(shared, new_topic):
    topic = new_topic(config={"retention.bytes": 2_500_000, "segment.bytes": 1 << 20})
    with Partition(shared, topic) as partition:
        for number in range(20):
            partition.write([(b"%d" % number, bytes(300_000))])
        # A segment takes three records, so the last has two.
        wait_for("the oldest segments to go", lambda: partition.bounds() == (9, 20))
        assert [key for key, _ in partition.pairs()] == [b"%d" % number for number in range(9, 20)]


@pytest.mark.parametrize("version", [0, 1, 2])
def test_delete_records_answers_as_kafka_does(shared, new_topic, version):
    topic = new_topic()
    with Partition(shared, topic) as partition, Partition(shared, topic, (partition.node + 1) % 3) as follower:
        partition.write([(b"k", b"v")] * 10)
        answers = [partition.delete_records(offset, version=version) for offset in (-2, 11, 4, 2, -1)]
        assert answers == [(OFFSET_OUT_OF_RANGE, -1), (OFFSET_OUT_OF_RANGE, -1), (0, 4), (0, 4), (0, 10)]
        assert partition.delete_records(0, partition=1, version=version) == (UNKNOWN_PARTITION, -1)
        assert follower.delete_records(0, version=version) == (NOT_LEADER, -1)


def test_delete_records_goes_by_the_topics_policy(shared, new_topic):
    for policy, expected in {"compact": (POLICY_VIOLATION, -1), "compact,delete": (0, 1), "": (0, 1)}.items():
        with Partition(shared, new_topic(config={"cleanup.policy": policy})) as partition:
            partition.write([(b"k", b"v")])
            assert partition.delete_records(1) == expected
    with Partition(shared, "__consumer_offsets") as internal:
        assert internal.delete_records(0) == (INVALID_TOPIC, -1)


def test_a_consumer_starts_inside_a_batch_that_was_partly_deleted(shared, new_topic):
    topic, admin = new_topic(), AdminClient({"bootstrap.servers": shared.bootstrap})
    produce(shared.bootstrap, topic, [{"value": b"%d" % n} for n in range(10)], linger_ms=200, compression_type="lz4")
    [deleted] = admin.delete_records([TopicPartition(topic, 0, 7)]).values()
    assert deleted.result(30).low_watermark == 7
    assert [message.value() for message in consume(shared.bootstrap, topic, [0])[0]] == [b"7", b"8", b"9"]


@pytest.mark.manifest(manifests.storage_cluster() + manifests.topic("events"))
def test_deleted_records_stay_deleted_across_a_failover_and_a_restart(own):
    with Partition(own, "events") as first:
        for _ in range(3):
            first.write([(b"k", b"v")] * 10)
        assert first.delete_records(15) == (0, 15)
    with led_by(own, "events", (first.node + 1) % 3, (b"k", b"v")) as second:
        assert second.bounds() == (15, 31)
        assert second.delete_records(25) == (0, 25)
    own.kill_everything()
    own.start()
    with Partition(own, "events") as third:
        assert third.bounds() == (25, 31)
        assert third.fetch("events", 24).error_code == OFFSET_OUT_OF_RANGE
