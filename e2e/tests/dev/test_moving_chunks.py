"""What clients see while chunks move: nothing."""

import itertools
import random
import shutil
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from bson import Binary, Int64
from pymongo import DeleteMany, InsertOne, UpdateMany, UpdateOne
from pymongo.errors import PyMongoError

from harness import manifests
from harness.clients import mongo_client
from harness.dev import DevCluster
from harness.racing import repeating
from harness.waiting import wait_for
from harness.wire import MongoConnection

THREE_SHARDS = manifests.storage_cluster(shards=3)
COUNT, CHUNKS = 600, 6
WIDTH = COUNT // CHUNKS
# By the key; by a hashed _id, which needs no pins; and by _id, as after sharding a filled collection.
LAYOUTS = ["ranged", "hashed", "filled"]
numbers = itertools.count()


def document(n):
    """Together they outgrow a scan's first round."""
    return {"_id": n * 7 % COUNT, "k": n, "rank": n * 37 % COUNT, "tags": [n % 5, n % 7 + 5], "pad": "x" * 1000}


DOCUMENTS = [document(n) for n in range(COUNT)]


class Chunks:
    """A collection of `DOCUMENTS` whose chunks move only when a test says so."""

    def __init__(self, client, layout, before_sharding=lambda _: None):
        self.admin, self.random = client.admin, random.Random(1)
        self.collection = collection = client[manifests.DATABASE][f"moving-{next(numbers)}"]
        self.field = "_id" if layout == "hashed" else "k"
        self.shards = sorted(shard["_id"] for shard in self.admin.command("listShards")["shards"])
        self.admin.command("balancerStop")
        if layout == "filled":
            collection.insert_many(DOCUMENTS)
            collection.create_index("k")
        before_sharding(collection)
        key = {"_id": "hashed"} if layout == "hashed" else {"k": 1}
        self.admin.command("shardCollection", collection.full_name, key=key)
        if layout != "filled":
            collection.insert_many(DOCUMENTS)
        for n in range(WIDTH, COUNT, WIDTH):
            cut = {"find": {"_id": n}} if layout == "hashed" else {"middle": {"k": n}}
            self.admin.command("split", collection.full_name, **cut)
        collection.create_index("rank")
        collection.create_index("tags")

    def move(self, key, shard):
        self.admin.command("moveChunk", self.collection.full_name, find={self.field: key}, to=self.shards[shard])

    def only_shard(self):
        (part,) = self.collection.aggregate([{"$collStats": {}}])
        return self.shards.index(part["shard"])

    def spread(self):
        for chunk in range(CHUNKS):
            self.move(chunk * WIDTH, chunk % 3)
        held = [part["count"] for part in self.collection.aggregate([{"$collStats": {"count": {}}}])]
        assert held == [COUNT // 3] * 3

    def shuffle(self, _=None):
        self.move(self.random.randrange(COUNT), self.random.randrange(3))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with DevCluster(tmp_path_factory.mktemp("moving"), THREE_SHARDS) as cluster:
        pids = cluster.node_pids()
        yield cluster
        assert cluster.node_pids() == pids, "a node crashed"
    shutil.rmtree(cluster.data)


@pytest.fixture
def client(cluster):
    # A driver's second try at a read would hide an error.
    with mongo_client(cluster.mongo_uri, retryReads=False) as client:
        yield client


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def ids(documents):
    return [found["_id"] for found in documents]


def queries(collection):
    """Each with the _ids that it gives, and whether their order counts."""
    by_rank, join = sorted(DOCUMENTS, key=lambda it: it["rank"]), {"from": collection.name, "as": "same"}
    tagged = [it for it in DOCUMENTS if {1, 6} & set(it["tags"])]
    either = [it for it in DOCUMENTS if it["rank"] < 200 or 3 in it["tags"]]
    joined = [{"$lookup": join | {"localField": "k", "foreignField": "rank"}}, {"$unwind": "$same"}]
    grouped = [{"$group": {"_id": "$_id", "n": {"$sum": 1}, "pad": {"$max": "$pad"}}}, {"$match": {"n": 1}}]

    def find(query, **options):
        return lambda: collection.find(query, batch_size=20, **options)

    return {
        "plain": (find({}), ids(DOCUMENTS), False),
        "backward": (find({}, hint=[("$natural", -1)]), ids(DOCUMENTS), False),
        "by _id": (find({}, sort=[("_id", 1)]), list(range(COUNT)), True),
        "by index": (find({}, sort=[("rank", -1)], skip=5), ids(by_rank)[::-1][5:], True),
        "in memory": (find({}, sort=[("pad", 1), ("k", -1)]), ids(DOCUMENTS)[::-1], True),
        "some keys": (find({"k": {"$gte": 150, "$lt": 420}}), ids(DOCUMENTS[150:420]), False),
        "listed": (find({"_id": {"$in": list(range(0, COUNT, 2))}}), list(range(0, COUNT, 2)), False),
        "multikey": (find({"tags": {"$in": [1, 6]}}), ids(tagged), False),
        "union": (find({"$or": [{"rank": {"$lt": 200}}, {"tags": 3}]}), ids(either), False),
        "joined": (lambda: collection.aggregate(joined, batchSize=20), ids(DOCUMENTS), False),
        "grouped": (lambda: collection.aggregate(grouped, batchSize=20), ids(DOCUMENTS), False),
    }


def check(name, found, expected, is_ordered):
    assert (found if is_ordered else sorted(found)) == (expected if is_ordered else sorted(expected)), name


@pytest.mark.parametrize("layout", LAYOUTS)
def test_open_cursors_follow_their_chunks(client, layout):
    chunks = Chunks(client, layout)
    cursors = {name: (start(), [], *answer) for name, (start, *answer) in queries(chunks.collection).items()}
    for turn in range(10):
        for cursor, found, *_ in cursors.values():
            found += ids(itertools.islice(cursor, 25))
        if turn == 7:
            # One shard then owns more than any of its reads may see.
            for chunk in range(CHUNKS):
                chunks.move(chunk * WIDTH, 1)
        else:
            chunks.shuffle()
            chunks.shuffle()
    for name, (cursor, found, *answer) in cursors.items():
        check(name, found + ids(cursor), *answer)


def test_a_cursor_that_is_older_than_the_shard_key_follows_its_chunks(client):
    def open_cursor(collection):
        nonlocal cursor
        cursor = collection.find(sort=[("_id", 1)], batch_size=10)
        found.append(next(cursor))

    cursor, found = None, []
    chunks = Chunks(client, "filled", open_cursor)
    home = chunks.only_shard()
    chunks.move(0, home - 1)
    found += itertools.islice(cursor, 150)
    # A shard names the new owner only of the last chunk that it gave away.
    for key, shard in [(0, home), (WIDTH, home - 1), (WIDTH, home), (2 * WIDTH, home - 1)]:
        chunks.move(key, shard)
    assert ids([*found, *cursor]) == list(range(COUNT))


def test_a_cursor_follows_a_unique_index_that_only_one_shard_had_to_build(client):
    chunks = Chunks(client, "ranged")
    collection = chunks.collection
    home = chunks.only_shard()
    client.admin.command("split", collection.full_name, middle={"k": COUNT})
    chunks.move(COUNT, home - 1)
    collection.create_index("k", name="once", unique=True)
    cursor = collection.find(sort=[("k", 1)], hint="once", batch_size=10)
    found = [next(cursor)]
    for shard in (home - 1, home):
        chunks.move(WIDTH, shard)
        found += itertools.islice(cursor, 130)
    assert [*found, *cursor] == DOCUMENTS


def test_a_cursor_does_not_wait_for_a_chunk_that_is_on_its_way_back(cluster, client):
    chunks = Chunks(client, "ranged")
    chunks.move(0, 0)
    cursor = chunks.collection.find({"k": {"$lt": WIDTH}}, ["k"], batch_size=10)
    found = [next(cursor)]
    chunks.move(0, 1)
    # It then takes 20 s to copy.
    chunks.collection.update_many({"k": {"$lt": WIDTH}}, {"$set": {"pad": "x" * 200_000}})
    with ThreadPoolExecutor(1) as pool:
        cluster.apply(manifests.storage_cluster(shards=3, balancer={"bandwidth": "1Mi"}))
        try:
            back = pool.submit(chunks.move, 0, 0)
            wait_for("the copy to begin", lambda: any(move["bytes"] for move in cluster.status()["moves"]))
            found += cursor
            assert [move["phase"] for move in cluster.status()["moves"]] == ["CLONE"]
        finally:
            cluster.apply(THREE_SHARDS)
        back.result()
    assert ids(found) == ids(DOCUMENTS[:WIDTH])


@pytest.mark.parametrize("layout", [slow("ranged"), slow("hashed"), "filled"])
def test_queries_that_race_with_moves_find_each_document_once(client, layout):
    chunks = Chunks(client, layout)
    collection, every = chunks.collection, list(queries(chunks.collection).items())

    def scan(number):
        name, (start, *answer) = every[number % len(every)]
        check(name, ids(start()), *answer)

    def count(number):
        assert collection.count_documents({}) == collection.estimated_document_count() == COUNT
        assert collection.count_documents({"k": {"$gte": 250}}) == COUNT - 250
        assert collection.find_one({"k": number % COUNT}) == DOCUMENTS[number % COUNT]

    with repeating(chunks.shuffle, scan, count) as (_, advance):
        advance(2 * len(every))


@pytest.mark.parametrize(
    ("layout", "retries"),
    [("ranged", True), ("hashed", False), slow("filled", True), slow("ranged", False), slow("hashed", True)],
)
def test_writes_that_race_with_moves_apply_once(cluster, client, layout, retries):
    chunks = Chunks(client, layout)
    with mongo_client(cluster.mongo_uri, retryWrites=retries) as writer:
        collection = writer[manifests.DATABASE][chunks.collection.name]
        old = {"rank": {"$gte": 0}}

        def many(_):
            assert collection.update_many(old, {"$inc": {"many": 1}}).modified_count == COUNT

        def keyless(number):
            assert collection.update_one({"rank": number % 9}, {"$inc": {"keyless": 1}}).modified_count == 1
            upsert = {"$setOnInsert": {"_id": f"new-{number}", "k": number * 97 % COUNT}}
            assert collection.update_one({"upserted": number}, upsert, upsert=True).did_upsert

        def unordered(_):
            keys = [{"_id": it["_id"], "k": it["k"]} for it in DOCUMENTS[::10]]
            updates = [UpdateOne(key, {"$inc": {"bulk": 1}}) for key in keys]
            assert collection.bulk_write(updates, ordered=False).modified_count == len(keys)

        def ordered(number):
            """Each statement depends on those before it."""
            new = [{"_id": f"{number}-{n}", "k": n * 170 % COUNT, "step": 0} for n in range(12)]
            steps = [UpdateOne(new[0] | {"step": step}, {"$inc": {"step": 1}}) for step in range(5)]
            rest = [UpdateMany({"step": 0}, {"$set": {"step": 5}}), DeleteMany({"step": 5})]
            result = collection.bulk_write([*map(InsertOne, new), *steps, *rest])
            assert (result.inserted_count, result.modified_count, result.deleted_count) == (12, 5 + 11, 12)

        with repeating(many, many, keyless, unordered, ordered, chunks.shuffle) as (counts, advance):
            advance(12)
    stored = list(chunks.collection.find(old))
    assert Counter(it["many"] for it in stored) == {counts[0] + counts[1]: COUNT}
    assert sum(it.get("keyless", 0) for it in stored) == counts[2]
    assert Counter(it["bulk"] for it in stored if "bulk" in it) == {counts[3]: COUNT // 10}
    assert chunks.collection.count_documents({}) == COUNT + counts[2]


def test_a_document_changes_its_key_among_moving_chunks(client):
    chunks = Chunks(client, "ranged")
    collection = chunks.collection
    chunks.spread()

    def change_key(number):
        change = {"$set": {"k": number * 130 % COUNT}, "$inc": {"changes": 1}}
        assert collection.update_one({"_id": 0}, change).modified_count == 1

    def update_many(_):
        assert collection.update_many({"_id": 0}, {"$inc": {"many": 1}}).modified_count == 1

    with repeating(change_key, update_many, chunks.shuffle) as (counts, advance):
        advance(20)
    assert [[found["changes"], found["many"]] for found in collection.find({"_id": 0})] == [counts[:2]]


@pytest.mark.parametrize("moves", ["apart", "together", "around"])
def test_a_retry_after_moves_gets_the_first_answer(cluster, client, moves):
    """A write that went to one shard now fits several, or the reverse, or its choice of shard has moved."""
    chunks = Chunks(client, "ranged")
    name = chunks.collection.name
    if moves != "apart":
        chunks.spread()
    commands = [
        {"insert": name, "documents": [{"k": n * 50, "new": True} for n in range(12)]},
        {"update": name, "updates": [{"q": {"k": n * WIDTH + 1}, "u": {"$inc": {"n": 1}}} for n in range(CHUNKS)]},
        {"update": name, "updates": [{"q": {"k": {"$gt": 205, "$mod": [WIDTH, 9]}}, "u": {"$inc": {"n": 1}}}]},
        {"update": name, "updates": [{"q": {"a": 1}, "u": {"$set": {"k": 430}}, "upsert": True}]},
        {"delete": name, "deletes": [{"q": {"rank": 77}, "limit": 1}]},
        {"delete": name, "deletes": [{"q": {"tags": 4}, "limit": 1}]},
        {"findAndModify": name, "query": {"tags": 2}, "sort": {"k": -1}, "remove": True},
        {"findAndModify": name, "query": {"k": 333}, "update": {"$inc": {"k": 100}}, "new": True},
    ]
    retry = {"txnNumber": Int64(1), "$db": manifests.DATABASE}
    commands = [command | retry | {"lsid": {"id": Binary.from_uuid(uuid.uuid4())}} for command in commands]

    def run(node):
        with MongoConnection(cluster.mongo_port + node) as router:
            return [router.call(command) for command in commands], sorted(chunks.collection.find(), key=repr)

    first = run(0)
    assert all(reply["ok"] == 1 and "writeErrors" not in reply for reply in first[0])
    for turn in (1, 2):
        for chunk in range(CHUNKS):
            chunks.move(chunk * WIDTH, turn if moves == "together" else (chunk + turn) % 3)
        assert run(turn) == first


@pytest.mark.slow
@pytest.mark.manifest(THREE_SHARDS)
def test_a_request_may_fail_when_nodes_die_during_moves_but_is_never_wrong(own):
    with mongo_client(own.mongo_uri) as client:
        chunks, acknowledged = Chunks(client, "ranged"), []
        collection, every = chunks.collection, list(queries(chunks.collection).items())

        def unless_it_fails(step):
            def attempt(number):
                with suppress(PyMongoError):
                    step(number)

            return attempt

        def many(number):
            assert collection.update_many({}, {"$inc": {f"u.{number}": 1}}).modified_count == COUNT
            acknowledged.append(str(number))

        def scan(number):
            name, (start, *answer) = every[number % len(every)]
            check(name, ids(start()), *answer)

        with repeating(*map(unless_it_fails, [many, scan, chunks.shuffle])) as (_, advance):
            for node in (0, 1, 2, 0):
                advance(5)
                own.kill_node(node)
                advance(2)
                wait_for("the node to return", lambda: all(it["up"] for it in own.status()["nodes"]), 60)
        stored = list(collection.find())
    assert sorted(ids(stored)) == list(range(COUNT))
    assert len(acknowledged) >= 10
    for found in stored:
        assert set(found["u"].values()) == {1}
        assert found["u"].keys() >= set(acknowledged)


@pytest.mark.manifest(THREE_SHARDS)
def test_cursors_and_retries_outlive_their_shards(own):
    with mongo_client(own.mongo_uri, retryReads=False) as client, MongoConnection(own.mongo_port) as router:
        chunks = Chunks(client, "ranged")
        chunks.spread()
        client.admin.command("enableSharding", "other", primaryShard=chunks.shards[2])
        unsharded = client.other.things
        unsharded.insert_many(DOCUMENTS)
        cursors = [collection.find(sort=[("_id", 1)], batch_size=10) for collection in (chunks.collection, unsharded)]
        found = [[next(cursor)] for cursor in cursors]
        retry = {"lsid": {"id": Binary.from_uuid(uuid.uuid4())}, "txnNumber": Int64(1), "$db": manifests.DATABASE}
        # Its match is on the last shard, and the first has logged that choice.
        take = {"findAndModify": chunks.collection.name, "sort": {"k": -1}, "update": {"$inc": {"taken": 1}}} | retry
        answer = router.call(take)
        assert answer["value"] == DOCUMENTS[-1]

        def write(_):
            assert unsharded.update_many({}, {"$inc": {"many": 1}}).modified_count == COUNT
            assert unsharded.update_one({"_id": 0}, {"$inc": {"one": 1}}).modified_count == 1

        with repeating(write) as (counts, advance):
            own.apply(manifests.storage_cluster(shards=1))
            wait_for("two shards to go", lambda: len(client.admin.command("listShards")["shards"]) == 1, 60)
            advance(2)
        assert [ids([*first, *rest]) for first, rest in zip(found, cursors, strict=True)] == [list(range(COUNT))] * 2
        assert router.call(take) == answer
        assert [it["taken"] for it in chunks.collection.find({"taken": {"$exists": True}})] == [1]
        assert unsharded.count_documents({"many": counts[0]}) == COUNT
        assert unsharded.find_one({"_id": 0})["one"] == counts[0]
