"""What a migration leaves on its two shards, also when it fails or its leaders die."""

import itertools
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from pymongo.errors import DuplicateKeyError, OperationFailure, PyMongoError

from harness import manifests
from harness.clients import mongo_client
from harness.dev import DevCluster
from harness.waiting import wait_for

numbers = itertools.count()


def manifest(bandwidth="200Mi", **spec):
    return manifests.storage_cluster(shards=3, balancer={"enabled": False, "bandwidth": bandwidth}, **spec)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with DevCluster(tmp_path_factory.mktemp("migrations"), manifest()) as cluster:
        yield cluster
    shutil.rmtree(cluster.data)


@pytest.fixture
def client(cluster):
    with mongo_client(cluster.mongo_uri) as client:
        yield client


@pytest.fixture
def slow_copies(cluster):
    cluster.apply(manifest("1Mi"))
    yield
    cluster.apply(manifest())


def fresh(client, key=None):
    collection = client[manifests.DATABASE][f"migrating-{next(numbers)}"]
    if key:
        client.admin.command("shardCollection", collection.full_name, key=key)
    return collection


def fill(collection, count):
    collection.insert_many({"_id": n, "k": n, "tags": [n % 3, 7], "pad": "x" * 1000} for n in range(count))


def chunks(collection):
    config = collection.database.client.config
    return list(config.chunks.find({"uuid": config.collections.find_one({"_id": collection.full_name})["uuid"]}))


def other_shard(collection, *taken):
    shards = sorted(shard["_id"] for shard in collection.database.client.config.shards.find())
    return next(shard for shard in shards if shard not in taken)


def move(collection, find, to):
    collection.database.client.admin.command("moveChunk", collection.full_name, find=find, to=to)


def counts(collection):
    """From the shards' totals."""
    stats = collection.aggregate([{"$collStats": {"count": {}}}])
    return {row["shard"]: row["count"] for row in stats if row["count"]}


def await_clone(cluster):
    wait_for("a running migration", lambda: any(move["kind"] == "chunk" for move in cluster.status()["moves"]))


@pytest.mark.parametrize("field", ["k", "_id"])
def test_a_chunk_goes_there_and_back_with_its_indexes_and_totals(client, field):
    collection = fresh(client, {field: 1})
    fill(collection, 5000)
    if field == "k":
        collection.create_index("tags")
        collection.create_index([("k", 1), ("pad", 1)], unique=True)
    client.admin.command("split", collection.full_name, middle={field: 1000})
    home = chunks(collection)[0]["shard"]
    away = other_shard(collection, home)

    move(collection, {field: 1000}, away)
    assert counts(collection) == {home: 1000, away: 4000}
    collection.delete_many({field: {"$gte": 4000}})
    with pytest.raises(DuplicateKeyError):
        collection.insert_one({"_id": 2000 if field == "_id" else -1, "k": 2000, "pad": "x" * 1000})

    move(collection, {field: 1000}, home)
    assert counts(collection) == {home: 4000}
    assert sorted(found["_id"] for found in collection.find({"tags": 7}, {"_id": 1})) == list(range(4000))
    assert collection.count_documents({"tags": {"$in": [0, 7]}}) == 4000
    assert collection.find_one({"_id": 4500}) is None


def test_an_id_that_both_shards_have_fails_the_move_and_harms_neither(client):
    collection = fresh(client, {"k": 1})
    client.admin.command("split", collection.full_name, middle={"k": 100})
    home = chunks(collection)[0]["shard"]
    away = other_shard(collection, home)
    move(collection, {"k": 100}, away)
    fill(collection, 200)
    collection.insert_one({"_id": 5, "k": 150})

    with pytest.raises(OperationFailure, match="both shards have a document with one _id"):
        move(collection, {"k": 0}, away)
    assert counts(collection) == {home: 100, away: 101}
    assert sorted(found["k"] for found in collection.find({"_id": 5})) == [5, 150]

    collection.delete_one({"_id": 5, "k": 150})
    move(collection, {"k": 0}, away)
    assert counts(collection) == {away: 200}


def test_a_shard_that_gave_an_unsharded_collection_away_takes_its_later_shard_key(client):
    collection = fresh(client)
    fill(collection, 10)
    (home,) = counts(collection)
    away = other_shard(collection, home)
    client.admin.command("moveCollection", collection.full_name, toShard=away)
    assert counts(collection) == {away: 10}
    collection.delete_many({})
    client.admin.command("shardCollection", collection.full_name, key={"k": "hashed"})
    fill(collection, 300)
    assert len(counts(collection)) == 3
    assert len(list(collection.find())) == 300


@pytest.mark.slow
@pytest.mark.usefixtures("slow_copies")
def test_an_index_and_a_drop_meet_a_running_migration(cluster, client):
    collection = fresh(client, {"k": 1})
    fill(collection, 3000)
    home = chunks(collection)[0]["shard"]
    away = other_shard(collection, home)
    with ThreadPoolExecutor() as pool:
        moving = pool.submit(move, collection, {"k": 0}, away)
        await_clone(cluster)
        collection.create_index("tags")
        moving.result()
        assert len(list(collection.find({"tags": 7}, {"_id": 1}).hint("tags_1"))) == 3000

        moving = pool.submit(move, collection, {"k": 0}, home)
        await_clone(cluster)
        collection.drop()
        assert isinstance(moving.exception(), OperationFailure)
    later = fresh(client, {"k": 1})
    fill(later, 10)
    for shard in (home, away, home):
        move(later, {"k": 0}, shard)
    assert counts(later) == {home: 10}


@pytest.mark.slow
def test_a_migration_outlives_the_leaders_of_both_shards(tmp_path):
    spec = manifest("1Mi", replication={"durability": "Replicated"})
    with DevCluster(tmp_path, spec) as cluster, mongo_client(cluster.mongo_uri) as client, ThreadPoolExecutor() as pool:
        collection = fresh(client, {"k": 1})
        fill(collection, 3000)
        home = chunks(collection)[0]["shard"]
        away = other_shard(collection, home)
        moving = pool.submit(move, collection, {"k": 0}, away)
        await_clone(cluster)
        for shard in (away, home):
            collection.update_one({"k": 1}, {"$inc": {"n": 1}})
            cluster.kill_node(next(it["leader"] for it in cluster.status()["shards"] if it["name"] == shard))
            wait_for("the node's return", lambda: all(node["up"] for node in cluster.status()["nodes"]))
        # The client's own router may have died.
        assert isinstance(moving.exception(), PyMongoError | None)
        wait_for("the end of the migration", lambda: chunks(collection)[0]["shard"] == away)
        assert counts(collection) == {away: 3000}
        assert collection.find_one({"k": 1})["n"] == 2
        assert sorted(found["_id"] for found in collection.find({}, {"_id": 1})) == list(range(3000))


@pytest.mark.slow
def test_a_range_changes_hands_without_the_operator_and_its_successor_hears_of_it(tmp_path):
    with (
        DevCluster(tmp_path, manifest("1Mi")) as cluster,
        mongo_client(cluster.mongo_uri) as client,
        ThreadPoolExecutor() as pool,
    ):
        collection = fresh(client, {"k": 1})
        fill(collection, 8000)
        home = chunks(collection)[0]["shard"]
        away = other_shard(collection, home)
        pool.submit(move, collection, {"k": 0}, away)
        wait_for("the first parcel", lambda: any(it["bytesDone"] for it in cluster.status()["moves"]))
        os.kill(cluster.pid, signal.SIGSTOP)

        def server():
            return collection.find({"k": 1}).explain()["queryPlanner"]["winningPlan"]["shards"][0]["shardName"]

        try:
            wait_for("the hand-over", lambda: server() == away, 60)
            assert chunks(collection)[0]["shard"] == home
            assert collection.update_many({}, {"$inc": {"n": 1}}).modified_count == 8000
        finally:
            cluster.kill_everything()
        cluster.start()
        wait_for("the new map", lambda: chunks(collection)[0]["shard"] == away)
        assert counts(collection) == {away: 8000}
        assert collection.count_documents({"n": 1}) == 8000
