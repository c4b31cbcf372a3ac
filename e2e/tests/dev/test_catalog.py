"""Databases, collections and indexes as drivers make them, through any agent."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress

import bson
import pytest
from pymongo import IndexModel
from pymongo.errors import DuplicateKeyError, OperationFailure, PyMongoError

from harness.clients import mongo_client
from harness.waiting import wait_for

numbers = itertools.count()


@pytest.fixture
def routes(shared):
    """One new database, through each of the agents."""
    name = f"catalog{next(numbers)}"
    with ExitStack() as stack:
        clients = [mongo_client(f"mongodb://127.0.0.1:{shared.mongo_port + node}") for node in range(3)]
        yield [stack.enter_context(client)[name] for client in clients]
        clients[0].drop_database(name)


@pytest.fixture
def db(routes):
    return routes[0]


def shards_of(collection):
    return set(collection.database.command("collStats", collection.name)["shards"])


def test_first_inserts_through_all_agents_make_one_collection(routes):
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda number: routes[number % 3].c.insert_one({"_id": number}), range(12)))
    assert [db.c.count_documents({}) for db in routes] == [12] * 3


def test_every_agent_knows_of_a_change_once_it_is_answered(routes):
    for maker, reader in itertools.permutations(routes, 2):
        maker.c.insert_one({"_id": 1})
        maker.c.rename("d")
        assert (reader.list_collection_names(), list(reader.d.find())) == (["d"], [{"_id": 1}])
        reader.d.drop()
        assert (maker.list_collection_names(), list(maker.d.find())) == ([], [])


def test_collections_are_spread_unless_the_database_has_a_primary_shard(db):
    assert len(set.union(*(shards_of(db.create_collection(f"spread{number}")) for number in range(30)))) > 1
    db.client.admin.command("enableSharding", db.name, primaryShard="shard-1")
    assert [shards_of(db.create_collection(f"pinned{number}")) for number in range(3)] == [{"shard-1"}] * 3


def test_many_clients_create_the_same_and_different_indexes_at_once(routes):
    def start(number):
        routes[number % 3].command("create", "c")
        own = IndexModel(f"field{number}", background=True)
        return routes[number % 3].c.create_indexes([IndexModel("email", unique=True), own])

    with ThreadPoolExecutor(20) as pool:
        list(pool.map(start, range(20)))
    assert set(routes[0].c.index_information()) == {"_id_", "email_1", *(f"field{number}_1" for number in range(20))}


def test_a_build_that_fails_on_one_shard_leaves_no_index_on_any(routes):
    collection = routes[0].c
    collection.database.client.admin.command("shardCollection", collection.full_name, key={"k": "hashed"})
    collection.insert_many([{"_id": number, "k": min(number, 98)} for number in range(100)])
    with pytest.raises(DuplicateKeyError) as failure:
        collection.create_indexes([IndexModel("a"), IndexModel("k", unique=True)])
    assert failure.value.details["keyValue"] == {"k": 98}
    assert set(routes[1].c.index_information()) == {"_id_", "k_hashed"}
    routes[2].c.insert_many([{"k": number} for number in range(20)])


def test_a_collection_is_sharded_while_it_takes_writes(routes):
    for name, first in (("empty", 0), ("filled", 1)):
        collection, written = routes[0][name], []
        collection.create_index([("k", "hashed")])
        if first:
            collection.insert_one({"_id": -1, "k": -1})
        with ThreadPoolExecutor(1) as pool:
            sharding = pool.submit(
                routes[1].client.admin.command, "shardCollection", collection.full_name, key={"k": "hashed"}
            )
            while not sharding.done() or len(written) < 30:
                written.append(collection.insert_one({"_id": len(written), "k": len(written)}).inserted_id)
            sharding.result()
        assert [routes[2][name].find_one({"k": number})["_id"] for number in written] == written
        assert routes[2][name].count_documents({}) == len(written) + first


def test_an_empty_collection_with_a_hashed_key_is_spread_at_once(db):
    db.create_collection("c")
    db.client.admin.command("shardCollection", db.c.full_name, key={"k": "hashed"})
    db.c.insert_many([{"k": number} for number in range(100)])
    counts = [shard["count"] for shard in db.command("collStats", "c")["shards"].values()]
    assert (len(counts), sum(counts), min(counts) > 0) == (3, 100, True)


def test_a_rename_across_databases_keeps_documents_indexes_and_options(db):
    other = db.client[f"{db.name}other"]
    db.create_collection("c", validator={"a": {"$gt": 0}}).insert_one({"_id": 1, "a": 1})
    db.c.create_index("a", unique=True)
    other.d.insert_one({"_id": "replaced"})
    db.client.admin.command("renameCollection", db.c.full_name, to=other.d.full_name, dropTarget=True)
    assert (list(other.d.find()), other.d.options()) == ([{"_id": 1, "a": 1}], {"validator": {"a": {"$gt": 0}}})
    with pytest.raises(DuplicateKeyError, match=other.d.full_name):
        other.d.insert_one({"a": 1})
    assert db.name not in db.client.list_database_names()
    db.client.drop_database(other)


def test_options_are_listed_as_mongodb_lists_them(db):
    rule = {"a": {"$gt": 0}}
    db.command("create", "c", validationAction="warn", validator=rule)
    assert list(db.c.options().items()) == [("validator", rule), ("validationAction", "warn")]
    db.command("collMod", "c", validator={})
    assert list(db.c.options().items()) == [("validationLevel", "strict"), ("validationAction", "warn")]


def test_a_view_takes_no_writes(db):
    db.c.insert_one({"_id": 1})
    view = db.create_collection("view", viewOn="c")
    change = {"$set": {"a": 1}}
    for write in (view.update_one, view.update_many, view.find_one_and_update, lambda query, _: view.delete_one(query)):
        with pytest.raises(OperationFailure) as failure:
            write({"_id": 1}, change)
        assert failure.value.code == 166


def test_a_uuid_follows_a_rename_and_not_a_name(db):
    def uuid(name):
        return next(db.list_collections(filter={"name": name}))["info"]["uuid"]

    first = uuid(db.create_collection("c").name)
    db.c.rename("d")
    assert uuid("d") == first != uuid(db.create_collection("c").name)


def test_sizes_add_up(db):
    documents = [{"_id": number, "text": "x" * number} for number in range(50)]
    db.client.admin.command("shardCollection", db.c.full_name, key={"_id": "hashed"})
    db.c.insert_many(documents)
    db.d.insert_many(documents)
    db.create_collection("view", viewOn="c")
    size, stats = sum(len(bson.encode(document)) for document in documents), db.command("dbStats")
    assert (stats["objects"], stats["dataSize"], stats["views"]) == (100, 2 * size, 1)
    (listed,) = db.client.list_databases(filter={"name": db.name})
    assert listed["sizeOnDisk"] == sum(listed["shards"].values()) == stats["totalSize"] > 2 * size


def test_an_unused_collection_has_the_sizes_of_an_empty_one(db):
    db.c.create_index("a")
    unused = db.command("collStats", "c")
    assert (db.c.find_one(), unused["indexSizes"]) == (None, {"_id_": 0, "a_1": 0})
    assert db.command("collStats", "c")["shards"] == unused["shards"]


def test_only_what_out_has_left_is_swept(db):
    kept, left = "tmp.agg_out.node0.mine", f"tmp.agg_out.node0.{bson.ObjectId()}"
    db[kept].insert_one({"_id": 1})
    for _ in range(2):
        db.create_collection(left)
        db[kept].aggregate([{"$out": "copy"}])
        wait_for("the sweep", lambda: left not in db.list_collection_names())
    assert list(db[kept].find()) == [{"_id": 1}]


def test_databases_cannot_differ_only_in_case(db):
    db.create_collection("c")
    with pytest.raises(OperationFailure) as failure:
        db.client[db.name.upper()].create_collection("c")
    assert failure.value.code == 13297


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ({"create": "c", "capped": True, "size": 4096}, "capped"),
        ({"create": "c", "timeseries": {"timeField": "t"}}, "time-series"),
        ({"create": "c", "clusteredIndex": {"key": {"_id": 1}, "unique": True}}, "clustered"),
        ({"create": "c", "collation": {"locale": "fr"}}, "collation"),
        ({"collMod": "c", "index": {"name": "a", "unique": True}}, "unique"),
        ({"validate": "c"}, "validate"),
        ({"shardCollection": "d.c", "key": {"a": 1, "a.b": 1}}, "'a' and 'a.b'"),
        ({"reshardCollection": "d.c", "key": {"a": 1}}, "reshardCollection"),
        ({"refineCollectionShardKey": "d.c", "key": {"a": 1}}, "refineCollectionShardKey"),
        ({"movePrimary": "d", "to": "shard-0"}, "movePrimary"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(db, command, words):
    with pytest.raises(OperationFailure, match=f"{words}.*not supported"):
        db.client.admin.command(command)


def test_renames_lose_nothing_when_everything_is_killed(own):
    renamed = threading.Semaphore(0)

    def keep_renaming(db):
        with suppress(PyMongoError):
            for number in itertools.count():
                db[f"c{number}"].rename(f"c{number + 1}")
                renamed.release()

    with mongo_client(own.mongo_uri, serverSelectionTimeoutMS=500) as client, ThreadPoolExecutor(4) as pool:
        databases = [client[f"d{number}"] for number in range(4)]
        for db in databases:
            db.c0.insert_one({"_id": db.name})
            pool.submit(keep_renaming, db)
        assert all(renamed.acquire(timeout=30) for _ in range(20))
        own.kill_everything()
    own.start()
    with mongo_client(own.mongo_uri) as client:
        for db in (client[f"d{number}"] for number in range(4)):
            # A rename that was cut short shows both names until the operator has finished it.
            (name,) = wait_for("one name", lambda db=db: len(names := db.list_collection_names()) <= 1 and names)
            assert list(db[name].find()) == [{"_id": db.name}]


def test_an_agent_with_an_old_catalog_cannot_use_a_name_that_has_gone(own):
    fresh, stale = (mongo_client(f"mongodb://127.0.0.1:{own.mongo_port + node}") for node in (0, 2))
    names = ["used", "unused", "dropped", "replaced"]
    with fresh, stale, ThreadPoolExecutor(10) as pool:
        # At least one of the two shards keeps the leader that the stale agent knows.
        databases = [fresh["shard-0"], fresh["shard-1"]]
        for db in databases:
            fresh.admin.command("enableSharding", db.name, primaryShard=db.name)
            db.create_collection("unused")
            for name in ("used", "dropped", "replaced", "steady"):
                db[name].insert_one({"_id": name})
        stale.admin.command("ping")
        try:
            with own.frozen(2):
                wait_for("the node to be missed", lambda: not own.status()["balanced"])
                for db in databases:
                    db.used.rename("replaced", dropTarget=True)
                    db.unused.rename("empty")
                    db.dropped.drop()
                os.kill(own.pid, signal.SIGSTOP)
            # A write over one of its dead links would be in doubt, and so fail once it met the rename.
            for db in databases:
                stale[db.name].steady.insert_one({})
            writes = [pool.submit(stale[db.name][it].insert_one, {"_id": "late"}) for db in databases for it in names]
            reads = [pool.submit(stale[db.name].used.find_one, {"_id": "used"}) for db in databases]
            wait(writes + reads, timeout=3)
        finally:
            os.kill(own.pid, signal.SIGCONT)
        assert all(write.result().acknowledged for write in writes)
        for db in databases:
            found = {name: sorted(db[name].distinct("_id")) for name in [*names, "empty"]}
            assert found == {name: ["late"] for name in names} | {"replaced": ["late", "used"], "empty": []}
        assert [read.result() for read in reads] == [None, None]


@pytest.mark.slow
def test_without_its_shard_a_rename_is_refused_and_a_drop_is_unconfirmed(own):
    with mongo_client(f"mongodb://127.0.0.1:{own.mongo_port}") as client, ThreadPoolExecutor(2) as pool:
        db = client.db
        db.kept.insert_one({})
        db.dropped.insert_one({})
        with own.frozen(1, 2):
            wait_for("the nodes to be missed", lambda: not own.status()["balanced"])
            changes = [pool.submit(db.kept.rename, "other"), pool.submit(db.dropped.drop)]
            refused, unconfirmed = (change.exception() for change in changes)
        assert (refused.details["code"], unconfirmed.code) == (6, 64)
        assert db.list_collection_names() == ["kept"]


@pytest.mark.slow
def test_a_map_that_outgrows_its_page_survives_a_crash_a_rename_and_a_merge(own):
    # Bounds this long fill several segments with a few dozen chunks.
    keys = [f"{number:02}".ljust(6000, "x") for number in range(45)]

    def chunks(client, name):
        uuid = client.config.collections.find_one({"_id": name})["uuid"]
        return [
            (chunk["min"]["_id"], chunk["shard"]) for chunk in client.config.chunks.find({"uuid": uuid}).sort("min")
        ]

    with mongo_client(own.mongo_uri) as client:
        client.admin.command("balancerStop")
        client.admin.command("enableSharding", "d", primaryShard="shard-0")
        client.admin.command("shardCollection", "d.c", key={"_id": 1})
        client.d.c.insert_many({"_id": key} for key in keys)
        for key in keys:
            client.admin.command("split", "d.c", middle={"_id": key})
        client.admin.command("moveChunk", "d.c", find={"_id": keys[-1]}, to="shard-1")
    own.kill_everything()
    assert len(list((own.data / "catalog").glob("chunks-*"))) > 1
    own.start()
    with mongo_client(own.mongo_uri) as client:
        client.d.c.rename("e")
        first, last = (bson.MinKey(), "shard-0"), (keys[-1], "shard-1")
        assert chunks(client, "d.e") == [first, *((key, "shard-0") for key in keys[:-1]), last]
        assert all(client.d.e.find_one({"_id": key}) for key in keys)
        client.admin.command("mergeChunks", "d.e", bounds=[{"_id": bson.MinKey()}, {"_id": keys[-1]}])
        assert (chunks(client, "d.e"), client.d.e.count_documents({})) == ([first, last], len(keys))
