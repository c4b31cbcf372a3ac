"""pymongo, unchanged."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from bson import Binary, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp, encode
from pymongo import DeleteOne, InsertOne, UpdateOne, WriteConcern
from pymongo.errors import BulkWriteError, DuplicateKeyError, OperationFailure, PyMongoError, WriteConcernError

from harness import manifests
from harness.clients import mongo_client
from harness.waiting import wait_for
from harness.wire import MongoConnection

CURSOR_NOT_FOUND, UNSATISFIABLE_WRITE_CONCERN, TRANSACTION_TOO_OLD = 43, 100, 225
KEYS = {"hashed": {"k": "hashed"}, "range": {"k": 1}, "compound": {"group": 1, "k": 1}, "unsharded": None}
HASHED_ID = {"_id": "hashed"}


@pytest.fixture(params=KEYS)
def filled(request, new_collection):
    collection = new_collection(KEYS[request.param])
    collection.insert_many([{"_id": k, "k": k, "group": k % 3, "n": 0} for k in range(300)])
    return collection


def ids(cursor):
    return sorted(document["_id"] for document in cursor)


def test_the_handshake_is_that_of_a_mongos(database):
    hello = database.command("hello")
    assert (hello["msg"], hello["isWritablePrimary"], hello["maxWireVersion"]) == ("isdbgrid", True, 25)
    assert (hello["maxBsonObjectSize"], hello["maxMessageSizeBytes"]) == (16 << 20, 48_000_000)
    assert database.client.is_mongos


def test_every_type_comes_back_byte_for_byte(new_collection):
    numbers = [1, Int64(1), 1.0, -0.0, Decimal128("1.00")]
    others = [None, True, "é\0", b"\0", ObjectId(), datetime(2024, 1, 1), Timestamp(5, 1), Regex("^a", "i")]
    document = {"_id": 1, "z": numbers, "a": {"others": others, "bounds": [MinKey(), MaxKey()]}}
    collection = new_collection(HASHED_ID)
    collection.insert_one(document)
    assert encode(collection.find_one({"_id": 1.0})) == encode(document)


def test_comparison_filters_with_and_without_the_key(filled):
    assert ids(filled.find({"group": 1, "k": 7})) == [7]
    assert ids(filled.find({"k": {"$gte": 10, "$lt": 13}})) == [10, 11, 12]
    assert ids(filled.find({"k": {"$in": [5, 250, 999]}})) == [5, 250]
    assert ids(filled.find({"group": {"$ne": 0}, "_id": {"$gt": 295, "$lte": 298}})) == [296, 298]
    assert ids(filled.find({"k": "7"})) == []


def test_updates_and_deletes_with_and_without_the_key(filled):
    assert filled.update_one({"group": 1, "k": 7}, {"$inc": {"n": 2}, "$set": {"a.b": "x"}}).modified_count == 1
    assert filled.find_one({"_id": 7}) == {"_id": 7, "k": 7, "group": 1, "n": 2, "a": {"b": "x"}}
    many = filled.update_many({"group": 1}, {"$set": {"n": 2}})
    assert (many.matched_count, many.modified_count) == (100, 99)
    assert filled.update_one({"n": 0}, {"$set": {"n": -1}}).modified_count == 1
    assert len(ids(filled.find({"n": -1}))) == 1
    assert filled.delete_one({"n": 2}).deleted_count == 1
    assert filled.delete_many({"n": 2}).deleted_count == 99
    assert ids(filled.find()) == [k for k in range(300) if k % 3 != 1]


def test_a_cursor_merges_the_shards_in_small_batches(filled):
    assert ids(filled.find(batch_size=7)) == list(range(300))
    page = filled.find(batch_size=7).sort("k", -1).skip(10).limit(50)
    assert [document["k"] for document in page] == list(range(289, 239, -1))


def test_a_killed_cursor_is_gone(shared, new_collection):
    collection = new_collection(HASHED_ID)
    collection.insert_many([{"_id": k} for k in range(10)])
    where = {"$db": manifests.DATABASE}
    with MongoConnection(shared.mongo_port) as router:
        cursor = router.call({"find": collection.name, "batchSize": 2, **where})["cursor"]["id"]
        more = {"getMore": cursor, "collection": collection.name, "batchSize": 2, **where}
        assert len(router.call(more)["cursor"]["nextBatch"]) == 2
        assert router.call({"killCursors": collection.name, "cursors": [cursor], **where})["cursorsKilled"] == [cursor]
        assert router.call(more)["code"] == CURSOR_NOT_FOUND


def test_results_larger_than_one_message_are_paged(new_collection):
    collection = new_collection(HASHED_ID)
    collection.insert_many([{"_id": k, "filler": bytes(5 << 20)} for k in range(12)])
    assert ids(collection.find()) == list(range(12))


@pytest.mark.manifest(
    manifests.storage_cluster(shards=1) + "".join(manifests.collection(f"c{n}", {"_id": 1}) for n in range(2))
)
def test_stored_large_documents_do_not_stall_a_node_that_takes_small_ones(own):
    with mongo_client(own.mongo_uri) as client:
        for collection in (client.shop.c0, client.shop.c1):
            collection.insert_many([{"_id": key, "filler": bytes(15 << 20)} for key in (-1, 10**6)])
    own.stop()  # So that they are read from the disk.
    own.start()
    own.wait_until_balanced()
    with mongo_client(own.mongo_uri, retryWrites=False) as client:
        for collection in (client.shop.c0, client.shop.c1):
            collection.insert_many([{"_id": key} for key in range(5000)])
            assert ids(collection.find({"_id": {"$gte": 0, "$lt": 5000}})) == list(range(5000))


@pytest.mark.parametrize(("ordered", "stored"), [(True, range(21)), (False, range(40))])
def test_a_duplicate_stops_an_ordered_insert_but_not_an_unordered_one(new_collection, ordered, stored):
    collection = new_collection(HASHED_ID)
    collection.insert_one({"_id": 20})
    with pytest.raises(DuplicateKeyError):
        collection.insert_one({"_id": 20.0})
    with pytest.raises(BulkWriteError) as refusal:
        collection.insert_many([{"_id": k} for k in range(40)], ordered=ordered)
    assert [(error["index"], error["code"]) for error in refusal.value.details["writeErrors"]] == [(20, 11000)]
    assert ids(collection.find()) == list(stored)


def test_a_mixed_bulk_runs_in_order(new_collection):
    collection = new_collection(HASHED_ID)
    bump = UpdateOne({"_id": 1}, {"$inc": {"n": 1}})
    collection.bulk_write([InsertOne({"_id": 1}), InsertOne({"_id": 2}), bump, bump, DeleteOne({"_id": 2})])
    assert list(collection.find()) == [{"_id": 1, "n": 2}]


def test_concurrent_increments_through_every_router_all_count(new_collection):
    collection = new_collection(HASHED_ID)
    collection.insert_one({"_id": 1, "n": 0})
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(lambda _: collection.update_one({"_id": 1}, {"$inc": {"n": 1}}), range(800)))
    assert collection.find_one({"_id": 1})["n"] == 800


@pytest.mark.parametrize("concern", [{"w": 0}, {"w": 1}, {"w": 2}, {"w": 3}, {"w": "majority"}, {"j": True}], ids=str)
def test_write_concerns(new_collection, concern):
    collection = new_collection(HASHED_ID)
    written = collection.with_options(write_concern=WriteConcern(**concern)).insert_one({"_id": 1})
    assert written.acknowledged == (concern != {"w": 0})
    assert wait_for("the document", lambda: collection.find_one({"_id": 1})) == {"_id": 1}


def test_more_copies_than_exist_cannot_be_promised(new_collection):
    with pytest.raises(OperationFailure) as refusal:
        new_collection(HASHED_ID).with_options(write_concern=WriteConcern(w=4)).insert_one({"_id": 1})
    assert refusal.value.code == UNSATISFIABLE_WRITE_CONCERN


@pytest.mark.manifest(manifests.storage_cluster(shards=1) + manifests.collection("customers", HASHED_ID))
def test_a_write_concern_counts_real_copies(own):
    leader = own.status()["shards"][0]["leader"]
    with mongo_client(f"mongodb://127.0.0.1:{own.mongo_port + leader}", retryWrites=False) as client:

        def insert(w):
            client.shop.get_collection("customers", write_concern=WriteConcern(w=w, wtimeout=500)).insert_one({})

        with own.frozen((leader + 1) % 3):
            client.shop.customers.insert_one({})
            with pytest.raises(WriteConcernError, match="64"):
                insert(3)
            with own.frozen((leader + 2) % 3), pytest.raises(PyMongoError):
                insert("majority")


@pytest.mark.parametrize("fault", ["the leader is killed", "everything is killed"])
@pytest.mark.manifest(manifests.storage_cluster(shards=1) + manifests.collection("customers", HASHED_ID))
def test_a_repeated_write_gets_its_first_answer_after_failover(own, fault):
    def retryable(command):
        return command | {"lsid": {"id": Binary.from_uuid(uuid.uuid4())}, "txnNumber": Int64(5), "$db": "shop"}

    def answer(router, write):
        reply = router.call(write)
        return {name: reply[name] for name in ("ok", "n", "nModified", "writeErrors") if name in reply}

    writes = [
        retryable({"insert": "customers", "documents": [{"_id": 1, "n": 0}, {"_id": 2}, {"_id": 3}]}),
        retryable({"update": "customers", "updates": [{"q": {"_id": 1}, "u": {"$inc": {"n": 1}}}]}),
        retryable({"delete": "customers", "deletes": [{"q": {"_id": {"$gt": 1}}, "limit": 1}]}),
    ]
    expected = [{"ok": 1, "n": 3}, {"ok": 1, "n": 1, "nModified": 1}, {"ok": 1, "n": 1}]
    leader = own.status()["shards"][0]["leader"]
    with MongoConnection(own.mongo_port + leader) as router:
        assert [answer(router, write) for write in writes] == expected
    if fault == "the leader is killed":
        own.kill_node(leader)
    else:
        own.kill_everything()
        own.start()
    with MongoConnection(own.mongo_port + (leader + 1) % 3) as router:
        assert [answer(router, write) for write in writes] == expected
        stale = router.call(writes[1] | {"txnNumber": Int64(4)})
        assert stale.get("writeErrors", [stale])[0]["code"] == TRANSACTION_TOO_OLD
        left = router.call({"find": "customers", "sort": {"_id": 1}, "$db": "shop"})["cursor"]["firstBatch"]
    assert (left[0], len(left)) == ({"_id": 1, "n": 1}, 2)


@pytest.mark.manifest(
    manifests.storage_cluster(nodes=1, pools=[{"name": "eu", "nodes": 1}], replication={"replicas": 1})
    + manifests.shard_zone("home", "default", [{"collection": "accounts", "min": {}, "max": {"region": "DE"}}])
    + manifests.shard_zone("eu", "eu", [{"collection": "accounts", "min": {"region": "DE"}, "max": {"region": "DF"}}])
    + manifests.collection("accounts", {"region": 1, "number": 1})
)
def test_a_zones_range_lives_on_its_pool_and_keyed_requests_go_to_one_shard(own):
    status = own.status()
    pools = {node["pool"]: node["id"] for node in status["nodes"]}
    zones = {shard["zone"]: shard["replicas"] for shard in status["shards"]}
    assert (zones["home"], zones["eu"]) == ([pools["default"]], [pools["eu"]])
    with mongo_client(f"mongodb://127.0.0.1:{own.mongo_port + pools['default']}", socketTimeoutMS=3000) as client:
        accounts = client.shop.accounts
        accounts.insert_many([{"_id": region, "region": region, "number": 1} for region in ("CA", "DE")])
        with own.frozen(pools["eu"]):
            assert accounts.update_one({"region": "CA", "number": 1}, {"$set": {"seen": True}}).modified_count == 1
            assert ids(accounts.find({"region": {"$lt": "DE"}})) == ["CA"]
            for needs_the_zone in ({"region": "DE", "number": 1}, {"number": 1}):
                with pytest.raises(PyMongoError):
                    list(accounts.find(needs_the_zone))
        own.wait_until_balanced()
        assert ids(accounts.find({"number": 1})) == ["CA", "DE"]
