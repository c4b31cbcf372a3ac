"""Indexes on real processes: builds amid writes and faults, expiry, and cursors."""

import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from pymongo import IndexModel
from pymongo.errors import DuplicateKeyError, OperationFailure

from harness import manifests
from harness.clients import mongo_client
from harness.waiting import wait_for

QUERY_PLAN_KILLED = 175
ONE_SHARD = manifests.storage_cluster(shards=1)


def fill(collection, count):
    """Long values, so that a build takes many log entries."""
    collection.insert_many([{"_id": n, "a": f"{n * 7919 % count:0200}", "tags": [n % 5, n % 7]} for n in range(count)])


@contextmanager
def churning(collection, count):
    """Changes, removes and inserts documents until the block ends. It keeps `a` unique."""
    stop = threading.Event()

    def churn():
        choices, serial = random.Random(1), count
        while not stop.is_set():
            serial += 1
            collection.update_one({"_id": choices.randrange(count)}, {"$set": {"a": serial, "tags": [serial % 9]}})
            collection.delete_one({"_id": choices.randrange(count)})
            collection.insert_one({"_id": serial, "a": -serial})

    with ThreadPoolExecutor(1) as pool:
        churned = pool.submit(churn)
        try:
            yield
        finally:
            stop.set()
        churned.result()


def assert_agrees_with_a_scan(collection, index, query):
    def ids(hint):
        return sorted(found["_id"] for found in collection.find(query, {"_id": 1}).hint(hint))

    scanned = ids([("$natural", 1)])
    assert scanned and ids(index) == scanned
    assert collection.count_documents(query, hint=index) == len(scanned)


@pytest.mark.parametrize("key", [None, {"_id": "hashed"}], ids=["unsharded", "hashed"])
def test_a_build_amid_writes_misses_nothing(new_collection, key):
    collection = new_collection(key)
    fill(collection, 5000)
    with churning(collection, 5000):
        collection.create_index("a", name="a", unique=key is None)
        collection.create_index([("tags", -1), ("a", 1)], name="tags")
    assert_agrees_with_a_scan(collection, "a", {})
    assert_agrees_with_a_scan(collection, "a", {"a": {"$gt": ""}})
    assert_agrees_with_a_scan(collection, "tags", {"tags": {"$in": [1, 3, 8]}})


def test_a_duplicate_names_its_index_and_key(new_collection):
    collection = new_collection(None)
    collection.insert_many([{"_id": 1, "a": "x", "b": {"c": 1.0}}, {"_id": 2, "a": "x", "b": {"c": [2, 1]}}])
    message = f'E11000 duplicate key error collection: {collection.full_name} index: i dup key: {{ a: "x", b.c: 1'
    with pytest.raises(DuplicateKeyError) as built:
        collection.create_index(["a", "b.c"], name="i", unique=True)
    assert list(collection.index_information()) == ["_id_"]
    collection.delete_one({"_id": 2})
    collection.create_index(["a", "b.c"], name="i", unique=True)
    with pytest.raises(DuplicateKeyError) as inserted:
        collection.insert_one({"a": "x", "b": {"c": [0, 1]}})
    for details in (built.value.details, inserted.value.details):
        assert message in details["errmsg"]
        assert (details["keyPattern"], details["keyValue"]) == ({"a": 1, "b.c": 1}, {"a": "x", "b.c": 1})


def test_a_cursor_ends_with_its_index(new_collection):
    collection = new_collection(None)
    fill(collection, 3000)
    collection.create_index("a", name="a")
    cursor = collection.find(batch_size=2).hint("a")
    next(cursor)
    collection.drop_index("a")
    with pytest.raises(OperationFailure) as killed:
        list(cursor)
    assert killed.value.code == QUERY_PLAN_KILLED


@pytest.mark.manifest(manifests.storage_cluster(shards=2, mongodb={"config": {"ttlMonitorSleepSecs": 1}}))
def test_documents_expire_under_each_leader(own):
    now = datetime.now(UTC)
    old, recent = now - timedelta(hours=2), now - timedelta(minutes=30)
    kept = [{"at": recent}, {"at": [recent, "x"]}, {"at": "2000-01-01"}, {"at": 5}, {}, {"at": old, "kind": "kept"}]
    with mongo_client(own.mongo_uri) as client:
        events = client.shop.events
        events.create_index("at", expireAfterSeconds=3600, partialFilterExpression={"kind": "brief"})
        # So one shard builds nothing, and first hears of the index with an insert.
        client.admin.command("shardCollection", "shop.events", key={"_id": "hashed"})
        events.insert_many([{"_id": n, "kind": "brief"} | event for n, event in enumerate(kept)])
        for is_failover in (False, True):
            if is_failover:
                own.kill_node(own.status()["shards"][0]["leader"])
            events.insert_many([{"kind": "brief", "at": [recent, old] if n % 2 else old} for n in range(1500)])
            wait_for("the old events to expire", lambda: events.count_documents({}) <= len(kept))
            assert sorted(events.distinct("_id")) == list(range(len(kept)))


@pytest.mark.manifest(manifests.storage_cluster(shards=1, mongodb={"config": {"ttlMonitorSleepSecs": 1}}))
def test_a_longer_life_stops_an_expiry_that_has_begun(own):
    old, count = datetime.now(UTC) - timedelta(hours=2), 40_000
    with mongo_client(own.mongo_uri) as client:
        events, witness = client.shop.events, client.shop.witness
        witness.create_index("at", expireAfterSeconds=1)
        events.insert_many([{"at": old} for _ in range(count)])
        events.create_index("at", name="at", expireAfterSeconds=1)
        wait_for("the expiry to begin", lambda: events.estimated_document_count() < count, interval=0.005)
        client.shop.command("collMod", "events", index={"name": "at", "expireAfterSeconds": 86_400})
        # Its commit is also that of every delete so far.
        witness.insert_one({"at": old})
        left = events.estimated_document_count()
        wait_for("another round", lambda: witness.find_one() is None)
        assert events.estimated_document_count() == left


@pytest.mark.slow
@pytest.mark.manifest(ONE_SHARD)
def test_a_build_outlasts_its_leader_a_restart_and_a_snapshot(own):
    def leader():
        return own.status()["shards"][0]["leader"]

    def check(client):
        assert_agrees_with_a_scan(client.shop.things, "a", {"a": {"$gt": ""}})
        assert_agrees_with_a_scan(client.shop.things, "tags", {"tags": {"$in": [1, 3, 8]}})
        assert client.shop.things.estimated_document_count() == len(client.shop.things.distinct("_id"))

    first = leader()
    with (
        mongo_client(f"mongodb://127.0.0.1:{own.mongo_port + (first + 1) % 3}") as client,
        ThreadPoolExecutor() as pool,
    ):
        things = client.shop.things
        # So much that the start of the shard's log is dropped.
        client.shop.filler.insert_many([{"filler": bytes(256 << 10)} for _ in range(600)])
        fill(things, 60_000)
        indexes = [IndexModel("a", name="a", unique=True), IndexModel([("tags", -1), ("a", 1)], name="tags")]
        pid = own.node_pids()[first]
        with churning(things, 60_000):
            built = pool.submit(things.create_indexes, indexes)
            wait_for(
                "the build to log entries",
                lambda: built.done() or client.shop.command("collStats", "things")["indexSizes"].get("a", 0) > 0,
                interval=0.005,
            )
            os.kill(pid, signal.SIGKILL)
            before = own.log.stat().st_size
            built.result()
        later = own.log.read_bytes()[before:].splitlines()
        assert any(b"building an index" in line and b"Filling" in line for line in later), "the kill came too late"
        check(client)

    own.wait_until_balanced()
    own.kill_everything()
    own.start()
    own.wait_until_balanced()
    with mongo_client(own.mongo_uri) as client:
        check(client)
    own.wipe_node(first)
    own.wait_until_balanced(180)
    assert "sent a snapshot" in own.log.read_text()
    wait_for("the leader to move back", lambda: leader() == first, 120, interval=0.5)
    with mongo_client(own.mongo_uri) as client:
        check(client)
