"""Cursors: through any agent, across faults, and within their limits of time and memory."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from bson import Int64
from pymongo.errors import CursorNotFound, ExecutionTimeout, OperationFailure

from harness import manifests
from harness.clients import mongo_client
from harness.waiting import wait_for
from harness.wire import MongoConnection

CURSOR_NOT_FOUND, TIME_EXPIRED, CURSOR_IN_USE, PLAN_KILLED, CURSOR_KILLED, NO_DISK_USE = 43, 50, 143, 175, 237, 292
NO_MEMORY, NOT_RETRYABLE = 146, 50768
HASHED_ID = {"_id": "hashed"}
WHERE = {"$db": manifests.DATABASE}
# Each document gives a thousand, three times over: more than any test waits for.
ENDLESS = [{"$set": {"n": {"$range": [0, 1000]}}}, {"$unwind": "$n"}] * 3


def cluster_with(**spec):
    return pytest.mark.manifest(manifests.storage_cluster(shards=2, **spec) + manifests.collection("items", HASHED_ID))


def more(cursor, **options):
    return {"getMore": Int64(cursor["id"]), "collection": cursor["ns"].split(".", 1)[1], **options, **WHERE}


def rest_of(cursor, router, **options):
    documents = []
    while cursor["id"]:
        cursor = router.call(more(cursor, **options))["cursor"]
        documents += cursor["nextBatch"]
    return documents


def client_of(cluster, node):
    return mongo_client(f"mongodb://127.0.0.1:{cluster.mongo_port + node}", socketTimeoutMS=120_000)


def peak_memory(pid):
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) << 10


def test_every_kind_of_cursor_continues_through_another_agent(shared, new_collection):
    collection = new_collection(HASHED_ID)
    documents = [{"_id": k} for k in range(30)]
    collection.insert_many(documents)
    small = {"batchSize": 2}
    commands = [
        {"find": collection.name, "sort": {"_id": 1}, **small},
        {
            "aggregate": collection.name,
            "pipeline": [{"$group": {"_id": "$_id"}}, {"$sort": {"_id": 1}}],
            "cursor": small,
        },
        {"aggregate": 1, "pipeline": [{"$documents": documents}], "cursor": small},
    ]
    with MongoConnection(shared.mongo_port) as first, MongoConnection(shared.mongo_port + 1) as other:
        for command in commands:
            cursor = first.call(command | WHERE)["cursor"]
            assert cursor["firstBatch"] + rest_of(cursor, other, batchSize=7) == documents
            assert first.call(more(cursor))["code"] == CURSOR_NOT_FOUND
        listing = first.call({"listCollections": 1, "cursor": {"batchSize": 0}, **WHERE})["cursor"]
        assert collection.name in [entry["name"] for entry in rest_of(listing, other)]


def test_batches_are_as_full_as_mongodbs(shared, new_collection):
    collection = new_collection(HASHED_ID)
    collection.insert_many([{"_id": k, "filler": bytes(100_000)} for k in range(300)])
    with MongoConnection(shared.mongo_port) as router:
        cursor = router.call({"find": collection.name, **WHERE})["cursor"]
        sizes = [len(cursor["firstBatch"])]
        while cursor["id"]:
            cursor = router.call(more(cursor))["cursor"]
            sizes.append(len(cursor["nextBatch"]))
    assert sizes == [101, 167, 32]


def test_large_and_small_documents_arrive_whole_through_any_agent(shared, new_collection):
    collection = new_collection(HASHED_ID)
    sizes = [0, 16_000, 17_000, 300_000, 300_000, 40, 2_000_000] * 8
    documents = [{"_id": number, "data": bytes([number]) * size} for number, size in enumerate(sizes)]
    collection.insert_many(documents)
    for node in range(3):
        with client_of(shared, node) as client:
            through = client[collection.database.name][collection.name]
            assert list(through.find(sort=[("_id", 1)])) == documents
            assert sorted(through.find(), key=lambda document: document["_id"]) == documents
    find = {"find": collection.name, "sort": {"_id": 1}, "batchSize": 0, **WHERE}
    with MongoConnection(shared.mongo_port) as first, MongoConnection(shared.mongo_port + 1) as other:
        assert rest_of(first.call(find)["cursor"], other) == documents


def test_a_cursor_ends_with_its_collection(database):
    collection = database["dropped-under-a-cursor"]
    collection.insert_many([{"_id": k} for k in range(10)])
    cursor = collection.find(batch_size=1)
    next(cursor)
    collection.drop()
    with pytest.raises(OperationFailure) as failure:
        list(cursor)
    assert failure.value.code == PLAN_KILLED


def test_a_cursor_goes_on_while_its_collection_is_sharded(database):
    collection = database["sharded-under-a-cursor"]
    collection.insert_many([{"_id": k} for k in range(50)])
    cursor = collection.find(batch_size=5)
    first = next(cursor)
    database.client.admin.command("shardCollection", collection.full_name, key={"_id": 1})
    assert [first, *cursor] == [{"_id": k} for k in range(50)]


def test_max_time_ends_a_query_and_counts_over_its_batches(new_collection):
    collection = new_collection(HASHED_ID)
    collection.insert_many([{"_id": k} for k in range(10)])
    with pytest.raises(ExecutionTimeout):
        collection.aggregate([*ENDLESS, {"$count": "n"}], maxTimeMS=100)
    # No batch takes the time alone, and the result has no end within reach.
    cursor = collection.aggregate([*ENDLESS, {"$match": {"n": 0}}], maxTimeMS=2000, batchSize=1)
    next(cursor)
    with pytest.raises(ExecutionTimeout):
        list(cursor)


def test_killing_a_cursor_stops_its_running_get_more(shared, new_collection):
    collection = new_collection(HASHED_ID)
    collection.insert_many([{"_id": k} for k in range(10)])
    command = {"aggregate": collection.name, "pipeline": [*ENDLESS, {"$count": "n"}], "cursor": {"batchSize": 0}}
    with MongoConnection(shared.mongo_port) as first, MongoConnection(shared.mongo_port + 1) as second:
        cursor = first.call(command | WHERE)["cursor"]
        with ThreadPoolExecutor(2) as threads, MongoConnection(shared.mongo_port + 2) as killer:
            calls = [threads.submit(router.call, more(cursor)) for router in (first, second)]
            wait_for("one of the two to be refused", lambda: any(call.done() for call in calls))
            killed = killer.call({"killCursors": collection.name, "cursors": [Int64(cursor["id"])], **WHERE})
            assert killed["cursorsKilled"] == [cursor["id"]]
            assert sorted(call.result()["code"] for call in calls) == [CURSOR_IN_USE, CURSOR_KILLED]


@cluster_with(mongodb={"config": {"cursorTimeoutMillis": 200}})
def test_an_idle_cursor_times_out_unless_it_asks_not_to(own):
    with client_of(own, 0) as client:
        items = client.shop.items
        items.insert_many([{"_id": k} for k in range(100)])
        patient, plain = items.find(batch_size=1, no_cursor_timeout=True), items.find(batch_size=1)
        next(patient)
        with pytest.raises(CursorNotFound):
            wait_for("the cursor to time out", lambda: next(plain) is None, interval=0.5)
        assert len(list(patient)) == 99


@cluster_with()
def test_a_cursor_outlives_a_leader_but_not_its_own_agent(own):
    leader = own.status()["shards"][0]["leader"]
    holder = (leader + 1) % 3
    with client_of(own, holder) as client:
        client.shop.items.insert_many([{"_id": k, "n": -k} for k in range(500)])
        client.shop.items.create_index("n")
    queries = [{}, {"sort": {"n": -1}}, {"sort": {"_id": 1, "n": 1}}]
    with MongoConnection(own.mongo_port + holder) as router, MongoConnection(own.mongo_port + leader) as doomed:
        cursors = [router.call({"find": "items", "batchSize": 5, **query, **WHERE})["cursor"] for query in queries]
        lost = doomed.call({"find": "items", "batchSize": 5, **WHERE})["cursor"]
        own.kill_node(leader)
        assert router.call(more(lost))["code"] == CURSOR_NOT_FOUND
        unsorted, *ordered = [
            [found["_id"] for found in cursor["firstBatch"] + rest_of(cursor, router, batchSize=50)]
            for cursor in cursors
        ]
    assert [sorted(unsorted), *ordered] == [list(range(500))] * 3


@pytest.mark.slow
@cluster_with(nodes=2, replication={"replicas": 1})
def test_partial_results_leave_out_a_shard_that_does_not_answer(own):
    with client_of(own, 0) as client:
        client.shop.items.insert_many([{"_id": k} for k in range(50)])
        with own.frozen(1):
            cursor = client.shop.command("find", "items", allowPartialResults=True)["cursor"]
    assert cursor["partialResultsReturned"]
    assert 0 < len(cursor["firstBatch"]) < 50


@pytest.mark.slow
@cluster_with(nodes=1, replication={"replicas": 1}, resources={"limits": {"memory": "128Mi"}})
def test_a_sort_and_a_group_of_four_times_the_agents_memory(own):
    count, width = 8000, 64 << 10
    with client_of(own, 0) as client:
        items = client.shop.items
        items.insert_many([{"_id": k, "n": k * 7919 % count} for k in range(count)])
        widen = {"$set": {"filler": "x" * width}}
        # The last stage needs each filler, so no stage before it can leave it out.
        measure = {"$project": {"n": 1, "width": {"$strLenBytes": "$filler"}}}
        sort = [widen, {"$sort": {"n": 1}}, measure]
        assert [(found["n"], found["width"]) for found in items.aggregate(sort)] == [(n, width) for n in range(count)]
        group = {"$group": {"_id": {"$mod": ["$n", count // 2]}, "n": {"$sum": 1}, "all": {"$push": "$filler"}}}
        groups = items.aggregate([widen, group, {"$set": {"filler": {"$last": "$all"}}}, measure])
        assert sorted(tuple(found.values()) for found in groups) == [(k, 2, width) for k in range(count // 2)]
        with pytest.raises(OperationFailure) as refusal:
            items.aggregate(sort, allowDiskUse=False)
        assert refusal.value.code == NO_DISK_USE
    assert peak_memory(own.node_pids()[0]) < 128 << 20


@cluster_with(nodes=1, replication={"replicas": 1}, resources={"limits": {"memory": "128Mi"}})
def test_open_cursors_may_hold_more_than_their_pool(own):
    with client_of(own, 0) as client:
        items = client.shop.items
        items.insert_many([{"_id": k, "n": -k, "filler": bytes(20_000)} for k in range(30)])
        # Each holds 600 kB, and the pool has 11 MB.
        cursors = [items.find(sort=[("n", 1)], batch_size=4) for _ in range(100)]
        for expected in reversed(range(30)):
            assert {next(cursor)["_id"] for cursor in cursors} == {expected}
        assert not any(map(list, cursors))


@cluster_with(nodes=1, replication={"replicas": 1}, resources={"limits": {"memory": "128Mi"}})
def test_many_large_reads_at_once_share_the_pool(own):
    with client_of(own, 0) as client:
        items = client.shop.items
        items.create_index("n")
        items.insert_many([{"_id": k, "n": k, "m": k, "filler": bytes(50_000)} for k in range(100)])

        def read(sort):
            return [found["_id"] for found in items.find(sort=[(sort, 1)])]

        # Each result has 5 MB, from an index or from a sort.
        with ThreadPoolExecutor(32) as threads:
            assert list(threads.map(read, "nm" * 16)) == [list(range(100))] * 32


@cluster_with(nodes=1, replication={"replicas": 1}, resources={"limits": {"memory": "128Mi"}})
def test_a_single_batch_is_whole_or_fails(own):
    with client_of(own, 0) as client:
        items = client.shop.items
        items.insert_many([{"_id": k, "filler": bytes(100_000)} for k in range(140)])
        # The pool has 11 MB.
        assert len(list(items.find(limit=-30))) == 30
        with pytest.raises(OperationFailure) as refusal:
            list(items.find(limit=-140))
        assert refusal.value.code == NO_MEMORY
        assert len(list(items.find())) == 140


@cluster_with(nodes=1, replication={"replicas": 1}, resources={"limits": {"memory": "128Mi"}})
def test_a_lookup_remembers_its_results_and_not_the_sorts_behind_them(own):
    with client_of(own, 0) as client:
        client.shop.items.insert_many([{"_id": k, "n": -k, "filler": bytes(20_000)} for k in range(30)])
        lowest = [{"$match": {"$expr": {"$lte": ["$n", "$$k"]}}}, {"$sort": {"n": -1}}, {"$skip": 29}]
        lookup = {"$lookup": {"from": "items", "let": {"k": "$k"}, "pipeline": lowest, "as": "found"}}
        keys = {"$documents": [{"k": k} for k in range(250)]}
        joined = client.shop.aggregate([keys, lookup, {"$project": {"ids": "$found._id"}}])
        assert list(joined) == [{"ids": [29]}] * 250
    assert peak_memory(own.node_pids()[0]) < 128 << 20


def test_a_read_takes_no_transaction_number(database):
    with pytest.raises(OperationFailure) as refusal:
        database.command("find", "none", txnNumber=Int64(1))
    assert refusal.value.code == NOT_RETRYABLE
