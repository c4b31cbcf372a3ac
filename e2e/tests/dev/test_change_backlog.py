"""Changes that wait for a missing topic: on full disks, and in a snapshot."""

import os
import time
from contextlib import ExitStack

import pytest
from bson import json_util
from pymongo.errors import OperationFailure

from harness import manifests
from harness.clients import consume, mongo_client
from harness.dev import DevCluster
from harness.filling import MIB, OUT_OF_DISK_SPACE, PIECE_BYTES, volume
from harness.waiting import wait_for

TOPIC = manifests.topic("changes", config={"compression.type": "zstd"})
FEED = TOPIC + manifests.collection("items", None, changeTopic="changes")
MANIFEST = manifests.storage_cluster(shards=1, mongodb={"config": {"changeStreamHistoryMB": 1}}) + FEED


def condition(cluster, name, kind):
    reports = (report for report in cluster.status()["resources"] if report["name"] == name)
    return next((it for report in reports for it in report["conditions"] if it["type"] == kind), None)


def published(cluster, count):
    """The `n` of each record, once there are that many."""

    def found():
        records = consume(cluster.bootstrap, "changes", [0])[0]
        events = (json_util.loads(record.value()) for record in records)
        return len(records) >= count and [event.get("fullDocument", {}).get("n") for event in events]

    return wait_for(f"{count} records", found, 120, interval=1)


class Writer:
    """Rewrites one document, so that only the backlog grows."""

    def __init__(self, client):
        self.items, self.count = client[manifests.DATABASE].items, 0

    def write(self):
        """Tells whether the disks took it."""
        try:
            self.items.replace_one({"_id": 0}, {"n": self.count, "pad": os.urandom(PIECE_BYTES).hex()}, upsert=True)
        except OperationFailure as error:
            if error.code != OUT_OF_DISK_SPACE:
                raise
            return False
        self.count += 1
        return True

    def stays_refused(self):
        """A node is full for a moment before it has trimmed its log."""
        if self.write():
            return False
        time.sleep(3)
        return not self.write()


@pytest.fixture
def filled(tmp_path):
    """A cluster whose disks the backlog has filled, its volumes, and the writer. No node may crash."""
    with ExitStack() as stack:
        cluster = DevCluster(tmp_path, MANIFEST)
        volumes = [stack.enter_context(volume(cluster.data / "nodes" / str(node), 64)) for node in range(3)]
        stack.enter_context(cluster).wait_until_balanced()
        writer, pids = Writer(stack.enter_context(mongo_client(cluster.mongo_uri))), cluster.node_pids()
        cluster.delete(TOPIC)
        wait_for("writes to be refused", writer.stays_refused, 120, interval=0)
        wait_for("a notice", lambda: condition(cluster, manifests.CLUSTER, "DiskFull"))
        yield cluster, volumes, writer
        assert cluster.node_pids() == pids


@pytest.mark.slow
def test_a_backlog_that_fills_the_disks_drains_once_its_topic_is_back(filled):
    cluster, _, writer = filled
    cluster.apply(TOPIC)
    assert published(cluster, writer.count) == list(range(writer.count))
    wait_for("writes to be taken", writer.write, 60)
    assert published(cluster, writer.count) == list(range(writer.count))


@pytest.mark.slow
def test_a_backlog_that_does_not_fit_leaves_room_for_deletes_and_waits(filled):
    cluster, volumes, writer = filled
    for it in volumes:
        it.clutter(leaving=8 * MIB)
    cluster.apply(TOPIC)

    def stall():
        return (condition(cluster, "items", "PublishingStalled") or {}).get("message", "")

    wait_for("the topic to refuse", lambda: "is full" in stall(), 60)
    assert writer.items.delete_one({"_id": 0}).deleted_count == 1
    for it in volumes:
        it.tidy()
    wait_for("the stall to end", lambda: not stall(), 60)
    assert published(cluster, writer.count + 1) == [*range(writer.count), None]


@pytest.mark.slow
@pytest.mark.manifest(MANIFEST)
def test_a_replica_that_got_the_backlog_in_a_snapshot_leads_and_publishes_it(own):
    own.delete(TOPIC)
    wiped = own.status()["shards"][0]["leader"]
    with mongo_client(own.mongo_uri) as client:
        writer = Writer(client)
        assert all(writer.write() for _ in range(10))
        # So much that the start of the shard's log is dropped.
        client.shop.bulk.insert_many({"filler": bytes(range(256)) * 1024} for _ in range(600))
        client.shop.bulk.delete_many({})
    own.stop()
    own.start()
    own.wait_until_balanced()

    own.wipe_node(wiped)
    own.wait_until_balanced(180)
    assert "sent a snapshot" in own.log.read_text()
    wait_for("the refilled replica to lead", lambda: own.status()["shards"][0].get("leader") == wiped, 120)
    with mongo_client(own.mongo_uri) as client:
        client.shop.items.insert_one({"n": 10})
    own.apply(TOPIC)
    assert published(own, 11) == list(range(11))
    assert own.status()["shards"][0]["leader"] == wiped
