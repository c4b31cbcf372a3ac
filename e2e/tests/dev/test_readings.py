"""Leaders keep the operator's figures current, and new replicas are filled within `balancer.bandwidth`."""

import random
import time

import pytest
from confluent_kafka import Producer

from harness import manifests
from harness.clients import consume, mongo_client, produce
from harness.waiting import wait_for

MIB = 1 << 20


def records(count):
    return ({"value": random.Random(number).randbytes(MIB // 16)} for number in range(count))


def shard_bytes(cluster):
    return sum(shard["bytes"] or 0 for shard in cluster.status()["shards"])


@pytest.mark.manifest(manifests.storage_cluster() + manifests.collection("items", {"_id": "hashed"}))
def test_sizes_follow_writes_and_outlive_a_restart(own):
    def expect(least, most):
        wait_for(f"{least} to {most} bytes", lambda: least <= shard_bytes(own) <= most)

    with mongo_client(own.mongo_uri) as client:
        items = client[manifests.DATABASE]["items"]
        items.insert_many({"_id": number, "payload": bytes(10_000)} for number in range(200))
        expect(2_000_000, 2_040_000)
        items.delete_many({"_id": {"$gte": 50}})
        expect(500_000, 510_000)
    own.stop()
    own.start()
    expect(500_000, 510_000)


@pytest.mark.parametrize("is_filled_first", [False, True])
@pytest.mark.manifest(manifests.storage_cluster(balancer={"enabled": False}))
def test_sizes_follow_a_chunk_to_its_new_shard_and_back(own, is_filled_first):
    def megabytes():
        return {shard["name"]: size for shard in own.status()["shards"] if (size := (shard["bytes"] or 0) // 10**6)}

    with mongo_client(own.mongo_uri) as client:
        items = client[manifests.DATABASE]["items"]
        items.create_index("k")
        steps = [
            lambda: client.admin.command("shardCollection", items.full_name, key={"k": 1}),
            lambda: items.insert_many({"k": number, "payload": bytes(10_000)} for number in range(300)),
        ]
        for step in reversed(steps) if is_filled_first else steps:
            step()
        wait_for("the documents to be weighed", lambda: list(megabytes().values()) == [3])
        (home,) = megabytes()
        other = next(shard["name"] for shard in own.status()["shards"] if shard["name"] != home)
        client.admin.command("split", items.full_name, middle={"k": 200})
        client.admin.command("moveChunk", items.full_name, find={"k": 200}, to=other)
        wait_for("a third on the recipient", lambda: megabytes() == {home: 2, other: 1})
        client.admin.command("moveChunk", items.full_name, find={"k": 200}, to=home)
        wait_for("all at home", lambda: megabytes() == {home: 3})


@pytest.mark.manifest(
    manifests.storage_cluster(balancer={"bandwidth": "1Mi"})
    + manifests.topic("archive", replication={"replicas": 1, "minInSync": 1})
)
def test_a_new_replica_gets_its_backlog_within_the_limit_and_outruns_faster_writes(own):
    produce(own.bootstrap, "archive", records(64))
    began, written = time.monotonic(), 64
    own.apply(manifests.topic("archive", replication={"replicas": 2, "minInSync": 1}))

    def is_copied_despite_more_writes():
        nonlocal written
        reports = produce(own.bootstrap, "archive", records(16))
        written += len(reports)
        return len(in_sync(own)) == 2

    wait_for("a second voter", is_copied_despite_more_writes)
    # 4 MiB at 1 MiB/s, of which the first second's worth goes at once.
    assert time.monotonic() - began > 2.9
    assert len(consume(own.bootstrap, "archive", [0])[0]) == written


def in_sync(cluster):
    return (
        Producer({"bootstrap.servers": cluster.bootstrap})
        .list_topics("archive", 10)
        .topics["archive"]
        .partitions[0]
        .isrs
    )
