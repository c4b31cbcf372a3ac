"""A follower that may have lost data serves no read until it is whole again."""

import os
import signal
from pathlib import Path

import pytest
from pymongo.errors import ExecutionTimeout, PyMongoError

from harness import manifests
from harness.clients import mongo_client
from harness.dev import is_running
from harness.replicas import on_followers, server_of, writing
from harness.waiting import wait_for

MANIFEST = manifests.storage_cluster(shards=1, replication={"durability": "Replicated"})
NODES = {0, 1, 2}
DOCUMENTS = 200


@pytest.fixture
def follower(cuttable, request):
    """A node that follows, and a collection that it has applied, read from it alone and through its own agent."""
    cuttable.wait_until_balanced()
    with mongo_client(cuttable.mongo_uri) as client:
        collection = client[manifests.DATABASE][request.node.name]
        for number in range(DOCUMENTS):
            collection.insert_one({"_id": number, "pad": "x" * 20_000})
        node = (server_of(cuttable, collection) + 1) % 3
    with mongo_client(cuttable.mongo_uri_of(node)) as client:
        copy = on_followers(client[manifests.DATABASE][collection.name], node)
        wait_for("the follower to apply", lambda: copy.count_documents({}) == DOCUMENTS, 60)
        yield node, copy


def count(copy):
    """`None` if the agent is up and has no replica to serve."""
    try:
        return copy.count_documents({}, maxTimeMS=1000)
    except ExecutionTimeout:
        return None


def first_count(copy):
    return wait_for("the follower to serve", lambda: count(copy), 60, ignore=(PyMongoError,))


def refuses(copy):
    counts = wait_for("the agent to return", lambda: {count(copy) for _ in range(3)}, 60, ignore=(PyMongoError,))
    return counts == {None}


def flush(cluster, node, collection):
    """Dropping a large index makes each replica flush its store."""
    folder = Path(cluster.node(node)["dataDir"])
    before = set(folder.rglob("*.table"))
    collection.update_one({"_id": 0}, {"$set": {"keys": list(range(5000))}})
    collection.drop_index(collection.create_index("keys"))
    wait_for("a flush", lambda: not set(folder.rglob("*.table")) <= before, 60)


def test_a_follower_serves_alone_after_a_clean_stop_but_not_as_a_suspect(cuttable, follower):
    node, copy = follower
    flush(cuttable, node, copy)
    with cuttable.cut({node}, NODES - {node}):
        pid = cuttable.node_pids()[node]
        os.kill(pid, signal.SIGTERM)
        wait_for("the node to exit", lambda: not is_running(pid), 60)
        assert first_count(copy) == DOCUMENTS
    # Only a crash after an append that was not synced makes a suspect.
    writing(copy, 3).update_one({"_id": 0}, {"$set": {"synced": False}})
    with cuttable.cut({node}, NODES - {node}):
        cuttable.kill_node(node)
        assert refuses(copy)
    assert first_count(copy) == DOCUMENTS


def test_a_follower_that_is_being_refilled_never_shows_a_part(cuttable, follower):
    node, copy = follower
    with cuttable.cut({node}, NODES - {node}):
        cuttable.wipe_node(node)
        assert refuses(copy)
    assert first_count(copy) == DOCUMENTS
