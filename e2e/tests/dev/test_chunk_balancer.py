"""The balancer splits, merges and moves chunks by itself, and follows ShardZones on live data."""

import itertools
import random
from contextlib import contextmanager

import pytest

from harness import manifests
from harness.clients import mongo_client
from harness.scaling import is_even
from harness.waiting import wait_for

MIB = 1 << 20
HALF = 1 << 62
PINNED = [{"collection": "items", "min": {"k": 100}, "max": {"k": 300}}]

pytestmark = pytest.mark.manifest(
    manifests.storage_cluster() + manifests.collection("items", {"k": 1}, chunkSize="1Mi")
)


@contextmanager
def items_of(cluster):
    with mongo_client(cluster.mongo_uri) as client:
        yield client[manifests.DATABASE]["items"]


def fill(collection, keys, size=10_000):
    collection.insert_many({"k": key, "payload": random.Random(key).randbytes(size)} for key in keys)


def chunks(collection):
    config = collection.database.client.config
    uuid = config.collections.find_one({"_id": collection.full_name})["uuid"]
    return list(config.chunks.find({"uuid": uuid}).sort("min"))


def count_in(collection, chunk):
    bounds = [{"$gte": ["$k", chunk["min"]["k"]]}, {"$lt": ["$k", chunk["max"]["k"]]}]
    return collection.count_documents({"$expr": {"$and": bounds}})


def on_shards(collection, figure):
    shards = collection.database.command("collStats", collection.name)["shards"]
    return {name: figures[figure] for name, figures in shards.items()}


def changes(collection):
    return list(collection.database.client.config.changelog.find({"ns": collection.full_name}))


def keys_of(collection):
    return sorted(document["k"] for document in collection.find({}, {"k": True}))


def condition(cluster, name, type_):
    (report,) = (it for it in cluster.status()["resources"] if it["name"] == name)
    return next((it for it in report["conditions"] if it["type"] == type_), None)


def shard_names(cluster):
    return [shard["name"] for shard in cluster.status()["shards"]]


def test_chunks_split_spread_and_merge_again(own):
    with items_of(own) as items:
        fill(items, range(1200))
        wait_for("three shards with documents", lambda: len(on_shards(items, "size")) == 3, 60)
        own.wait_until_balanced()
        settled = changes(items)
        assert is_even(on_shards(items, "size").values())
        sizes = [count_in(items, chunk) for chunk in chunks(items)]
        assert sum(sizes) == 1200 and max(sizes) * 10_000 <= 1.05 * MIB
        assert keys_of(items) == list(range(1200))
        assert changes(items) == settled

        items.delete_many({"k": {"$gte": 10}})
        wait_for(
            "no neighbours on one shard",
            lambda: all(a["shard"] != b["shard"] for a, b in itertools.pairwise(chunks(items))),
            30,
        )
        assert keys_of(items) == list(range(10))


def test_a_single_key_value_is_reported_as_jumbo(own):
    with items_of(own) as items:
        fill(items, [7] * 150)
        advice = wait_for("a jumbo chunk", lambda: condition(own, "items", "JumboChunks"), 30)
        assert items.full_name in advice["message"]
        assert [chunk.get("jumbo") for chunk in chunks(items)] == [True]
        items.delete_many({"k": 7})
        wait_for("the mark to go", lambda: not condition(own, "items", "JumboChunks"), 30)


def test_a_zone_comes_changes_and_goes_on_live_data(own):
    def settle_with(pinned):
        own.wait_until_balanced()
        assert on_shards(items, "count").get("cold-0", 0) == pinned
        assert keys_of(items) == list(range(500))

    with items_of(own) as items:
        fill(items, range(500), size=100)
        own.apply(manifests.shard_zone("cold", "default", PINNED))
        settle_with(200)
        narrower = manifests.shard_zone("cold", "default", [{**PINNED[0], "min": {"k": 250}}])
        own.apply(narrower)
        settle_with(50)
        own.delete(narrower)
        settle_with(0)
        assert shard_names(own) == ["shard-0", "shard-1", "shard-2"]


@pytest.mark.manifest(
    manifests.storage_cluster(
        1, pools=[{"name": name, "nodes": 1} for name in ("eu", "us")], replication={"replicas": 1}
    )
    + manifests.collection("items", {"k": "hashed"})
)
def test_hashed_keys_of_a_zone_stay_on_the_nodes_that_it_selects(own):
    def pin(pool, low):
        zone = manifests.shard_zone("home", pool, [{"collection": "items", "min": {"k": low}, "max": {"k": HALF}}])
        own.apply(zone)
        own.wait_until_balanced()
        status = own.status()
        (shard,) = (it for it in status["shards"] if it["zone"] == "home")
        assert shard["replicas"] == shard["inSync"] == [it["id"] for it in status["nodes"] if it["pool"] == pool]
        assert on_shards(items, "count")["home-0"] == sum(low <= it < HALF for it in hashes)
        assert keys_of(items) == list(range(500))
        return zone

    with items_of(own) as items:
        fill(items, range(500), size=100)
        hashes = [it["hash"] for it in items.aggregate([{"$project": {"hash": {"$toHashedIndexKey": "$k"}}}])]
        pin("eu", 0)
        pin("us", 0)
        own.delete(pin("us", -HALF))
        own.wait_until_balanced()
        assert on_shards(items, "count") == {"shard-0": 500}


def test_removed_shards_hand_over_all_collections_even_with_the_balancer_off(own):
    with items_of(own) as items:
        database = items.database
        database.client.admin.command("enableSharding", database.name, primaryShard="shard-2")
        own.apply(manifests.collection("hashed", {"k": "hashed"}))
        for name in ("plain", "hashed"):
            fill(database[name], range(100), size=100)
        assert list(on_shards(database["plain"], "count")) == ["shard-2"]
        own.apply(manifests.storage_cluster(shards=1, balancer={"enabled": False}))
        own.wait_until_balanced()
        assert shard_names(own) == ["shard-0"]

        own.apply(manifests.storage_cluster())
        own.wait_until_balanced()
        assert len(shard_names(own)) == 3
        for name in ("plain", "hashed"):
            assert keys_of(database[name]) == list(range(100))


@pytest.mark.slow
def test_a_hot_range_is_shared_and_a_rising_key_is_reported(own):
    with items_of(own) as items:
        fill(items, range(200), size=100)
        rising, choices = itertools.count(), random.Random(0)

        def is_shared():
            for _ in range(200):
                items.find_one({"k": choices.randrange(200)})
            return len({chunk["shard"] for chunk in chunks(items)}) > 1

        wait_for("the hot range on two shards", is_shared, 60, interval=0)
        assert keys_of(items) == list(range(200))

        def advice():
            fill(items, (1000 + next(rising) for _ in range(20)), size=10)
            return condition(own, "items", "HotSpot")

        assert "hash the key" in wait_for("a hot spot", advice, 60)["message"]
