"""Writes that race with each other, and with the death of nodes."""

import itertools
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from bson import Binary, Int64
from pymongo import DeleteOne, InsertOne, ReturnDocument, UpdateOne
from pymongo.errors import ClientBulkWriteException

from harness import manifests
from harness.clients import mongo_client
from harness.racing import repeating
from harness.waiting import wait_for
from harness.wire import MongoConnection

MAX_TIME_EXPIRED, DUPLICATE_KEY = 50, 11000
HASHED_KEY = {"k": "hashed"}
THREE_SHARDS = manifests.storage_cluster(shards=3) + manifests.collection("things", HASHED_KEY)


def at_once(work, count=6):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def mover(collection, identifier):
    def move(number):
        result = collection.update_one({"_id": identifier}, {"$set": {"k": number}, "$inc": {"moves": 1}})
        assert result.modified_count == 1
        assert collection.find_one({"k": number, "_id": identifier}), "an acknowledged move shows"

    return move


@pytest.mark.parametrize("key", [HASHED_KEY, None], ids=["hashed", "unsharded"])
def test_workers_take_each_job_of_a_queue_once_and_in_order(new_collection, key):
    queue = new_collection(key)
    # A shard needs several turns to scan them.
    queue.insert_many([{"_id": n, "k": n, "rank": n * 37 % 300, "taken": n >= 90} for n in range(300)])

    def work(worker):
        claim = {"$set": {"taken": True, "by": worker}}
        jobs = iter(lambda: queue.find_one_and_update({"taken": False}, claim, sort=[("rank", 1)]), None)
        return [job["rank"] for job in jobs]

    taken = at_once(work)
    assert sorted(itertools.chain(*taken)) == sorted(n * 37 % 300 for n in range(90))
    assert all(ranks == sorted(ranks) for ranks in taken)


def test_upserts_without_the_shard_key_make_one_document(new_collection):
    collection = new_collection(HASHED_KEY)

    def upsert(_):
        change = {"$inc": {"n": 1}, "$setOnInsert": {"k": "home"}}
        after = ReturnDocument.AFTER
        return [
            collection.find_one_and_update({"_id": n}, change, upsert=True, return_document=after) for n in range(20)
        ]

    seen = sorted((document["_id"], document["n"]) for document in itertools.chain(*at_once(upsert)))
    assert seen == list(itertools.product(range(20), range(1, 7)))


def test_no_write_misses_or_repeats_a_moving_document(new_collection):
    collection = new_collection(HASHED_KEY)
    collection.insert_one({"_id": 1, "k": 0})

    def update_one(_):
        assert collection.update_one({"_id": 1}, {"$inc": {"one": 1}}).modified_count == 1

    def update_many(_):
        assert collection.update_many({}, {"$inc": {"many": 1}}).modified_count == 1

    with repeating(mover(collection, 1), update_one, update_many) as (counts, advance):
        advance(40)
    assert [[found["moves"], found["one"], found["many"]] for found in collection.find()] == [counts]


def test_a_reader_finds_a_moving_document_once(new_collection):
    collection = new_collection(HASHED_KEY)
    collection.insert_one({"_id": 1, "k": 0})

    def read(_):
        assert len(list(collection.find({"_id": 1}))) == 1

    with repeating(mover(collection, 1), read, read) as (_, advance):
        advance(60)


def test_ordered_inserts_that_collide_each_leave_a_prefix(new_collection):
    collection = new_collection({"_id": "hashed"})

    def insert(writer):
        """All batches hold the same 40 documents in different orders, between some of their own."""
        common = [{"_id": n * (2 * writer + 1) % 41 + 1000, "by": writer} for n in range(1, 41)]
        own = [{"_id": f"{writer}-{n}", "by": writer} for n in range(40)]
        batch = own[:10] + list(itertools.chain(*zip(common, own[10:], strict=False)))
        reply = collection.database.command("insert", collection.name, documents=batch)
        assert [(error["index"], error["code"]) for error in reply.get("writeErrors", [])] in (
            [(reply["n"], DUPLICATE_KEY)],
            [],
        )
        return batch[: reply["n"]]

    acknowledged = list(itertools.chain(*at_once(insert)))
    assert sorted(collection.find(), key=repr) == sorted(acknowledged, key=repr)


def test_a_retry_through_another_agent_gets_the_first_answer(shared, new_collection):
    collection = new_collection(HASHED_KEY)
    name, session = collection.name, {"id": Binary.from_uuid(uuid.uuid4())}
    commands = [
        {"insert": name, "documents": [{"k": n, "n": n} for n in range(30)]},
        {"findAndModify": name, "sort": {"n": -1}, "remove": True, "fields": {"_id": 0}},
        {"findAndModify": name, "query": {"n": 99}, "update": {"$set": {"k": 3}}, "upsert": True, "new": True},
        *({"findAndModify": name, "sort": {"n": 1}, "update": {"$inc": {"k": 1, "n": 100}}} for _ in range(8)),
        {"delete": name, "deletes": [{"q": {"n": {"$lt": 20}}, "limit": 1}] * 3},
    ]
    for number, command in enumerate(commands):
        answers = []
        for node in range(3):
            with MongoConnection(shared.mongo_port + node) as router:
                retryable = {"lsid": session, "txnNumber": Int64(number), "$db": collection.database.name}
                answers.append(router.call(command | retryable))
        assert answers == [answers[0]] * 3
        assert answers[0]["ok"] == 1
    assert [collection.count_documents(query) for query in ({}, {"n": {"$gte": 100}})] == [27, 8]


@pytest.mark.parametrize("has_documents", [False, True])
def test_writes_go_on_while_their_collection_is_sharded_and_dropped(shared, database, has_documents):
    # Without the driver's retries, so that the agents have to hide each change.
    with mongo_client(shared.mongo_uri, retryWrites=False) as client:
        collection = client[database.name][f"changing-{has_documents}"]
        collection.create_index([("_id", "hashed")])

        def change(number):
            if has_documents:
                assert collection.update_one({"_id": -number}, {"$inc": {"n": 1}}, upsert=True).upserted_id == -number
                collection.insert_many([{"_id": 10 * number + n, "n": 1} for n in range(10)])
            else:
                assert collection.update_many({}, {"$inc": {"n": 1}}).matched_count == 0

        with repeating(change) as (counts, advance):
            advance(3)
            client.admin.command("shardCollection", collection.full_name, key={"_id": "hashed"})
            advance(3)
        assert collection.count_documents({"n": 1}) == 11 * counts[0] * has_documents
        with repeating(lambda _: collection.insert_one({})) as (_, advance):
            advance(3)
            collection.drop()
            advance(3)
        assert collection.count_documents({"n": 1}) == 0 < collection.count_documents({})


def test_a_client_bulk_write_reports_each_operation(new_collection):
    first, second = new_collection(HASHED_KEY), new_collection(None)
    operations = [
        InsertOne({"_id": 1, "k": 1}, namespace=first.full_name),
        UpdateOne({"_id": 1}, {"$set": {"a": 1}}, upsert=True, namespace=second.full_name),
        InsertOne({"_id": 1}, namespace=second.full_name),
        DeleteOne({"_id": 1}, namespace=first.full_name),
    ]
    with pytest.raises(ClientBulkWriteException) as failure:
        first.database.client.bulk_write(operations, ordered=False, verbose_results=True)
    [error], result = failure.value.write_errors, failure.value.partial_result
    assert (error["idx"], error["code"], error["keyValue"]) == (2, DUPLICATE_KEY, {"_id": 1})
    assert (result.inserted_count, result.update_results[1].upserted_id, result.deleted_count) == (1, 1, 1)


def test_max_time_stops_a_long_update_on_its_shard(new_collection):
    collection = new_collection(None)
    collection.insert_many([{"_id": n} for n in range(5000)])
    reply = collection.database.command(
        "update", collection.name, updates=[{"q": {}, "u": {"$set": {"a": 1}}, "multi": True}], maxTimeMS=1, check=False
    )
    assert reply.get("writeErrors", [reply])[0]["code"] == MAX_TIME_EXPIRED
    # This takes at least as many turns of the shard as the rest of the first would have.
    collection.update_many({}, {"$set": {"b": 1}})
    assert collection.count_documents({"a": 1}) < 5000


@pytest.mark.slow
@pytest.mark.manifest(THREE_SHARDS)
def test_moves_and_ordered_inserts_survive_the_death_of_any_nodes(own):
    session, numbers = threading.local(), itertools.count()

    def until_answered(command):
        """As a driver retries, but for as long as it takes, and through the next agent each time."""
        session.id = getattr(session, "id", None) or Binary.from_uuid(uuid.uuid4())
        retryable = command | {"lsid": {"id": session.id}, "txnNumber": Int64(next(numbers)), "$db": "shop"}

        def attempt():
            with MongoConnection(own.mongo_port + next(numbers) % 3) as router:
                reply = router.call(retryable)
            return None if "RetryableWriteError" in reply.get("errorLabels", []) else reply

        return wait_for("an answer", attempt, 90, ignore=(OSError,))

    def move(identifier):
        def step(number):
            change = {"query": {"_id": identifier}, "update": {"$inc": {"k": 1}}, "new": True}
            assert until_answered({"findAndModify": "things"} | change)["value"] == {"_id": identifier, "k": number}

        return step

    def insert(number):
        # The server makes the _ids, so a repeat would show as a second document.
        batch = [{"k": -n, "batch": number} for n in range(12)]
        assert until_answered({"insert": "things", "documents": batch}) == {"n": 12, "ok": 1}

    until_answered({"insert": "things", "documents": [{"_id": "a", "k": 0}, {"_id": "b", "k": 0}]})
    with repeating(move("a"), move("b"), insert) as (counts, advance):
        for nodes in [(0,), (1,), (2, 0), (1, 2)]:
            advance(10)
            for node in nodes:
                own.kill_node(node)
            advance(3)
            own.wait_until_balanced()
    with mongo_client(own.mongo_uri) as client:
        stored = list(client.shop.things.find())
    moved = sorted((found["_id"], found["k"]) for found in stored if "batch" not in found)
    inserted = sorted((found["batch"], -found["k"]) for found in stored if "batch" in found)
    assert moved == [("a", counts[0]), ("b", counts[1])]
    assert inserted == list(itertools.product(range(1, counts[2] + 1), range(12)))
