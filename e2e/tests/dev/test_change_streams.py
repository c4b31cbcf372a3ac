"""`watch()`: its events and options, and that no fault repeats, skips or reorders a change."""

import itertools
import os
import shutil
import signal
import time
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import pymongo
import pytest
from bson import Binary, Int64, Timestamp
from pymongo import WriteConcern
from pymongo.errors import OperationFailure, PyMongoError

from harness import manifests
from harness.clients import IMPATIENT_MONGO, mongo_client
from harness.dev import DevCluster, is_running
from harness.mongo_access import Door, user
from harness.racing import repeating
from harness.waiting import wait_for
from harness.watching import story, take, until_closed
from harness.wire import MongoConnection

UNAUTHORIZED, NOT_SUPPORTED, NOT_IMPLEMENTED, HISTORY_LOST, TOO_LARGE = 13, 115, 238, 286, 10334
SETTINGS = {"ttlMonitorSleepSecs": 1}
MANIFEST = manifests.storage_cluster(shards=3, mongodb={"config": SETTINGS}, balancer={"enabled": False})
KEYS, MEGABYTE = 30, "x" * 2**20
numbers = itertools.count()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with DevCluster(tmp_path_factory.mktemp("changes"), MANIFEST) as cluster:
        cluster.wait_until_balanced()
        yield cluster
    shutil.rmtree(cluster.data)


@pytest.fixture
def database(cluster):
    with mongo_client(cluster.mongo_uri, **IMPATIENT_MONGO) as client:
        yield client[f"changes_{next(numbers)}"]


def move(collection, key, shard):
    collection.database.client.admin.command("moveChunk", collection.full_name, find={"k": key}, to=f"shard-{shard}")


def sharded(collection, shards=(0, 1, 2)):
    """Three chunks of ten keys, on these shards."""
    admin = collection.database.client.admin
    admin.command("shardCollection", collection.full_name, key={"k": 1})
    for key in (10, 20):
        admin.command("split", collection.full_name, middle={"k": key})
    for chunk, shard in enumerate(shards):
        move(collection, chunk * 10, shard)
    return collection


def leader_of(cluster):
    return cluster.status()["shards"][0]["leader"]


def with_shards(shards):
    return manifests.storage_cluster(shards=shards, balancer={"enabled": False}, keepDeletedFor="0s")


def shards_of(client):
    return [shard["_id"] for shard in client.admin.command("listShards")["shards"]]


def resize(cluster, client, shards):
    cluster.apply(with_shards(shards))
    wait_for(f"{shards} shards", lambda: len(shards_of(client)) == shards, 150)


def code_of(action):
    with pytest.raises(OperationFailure) as failure:
        action()
    return failure.value.code


def test_each_kind_of_write_gives_its_event(database):
    items = sharded(database.items)
    items.insert_one({"_id": 0, "k": 0})
    with items.watch(full_document="updateLookup") as full, items.watch() as stream:
        database.other.insert_one({})
        items.insert_many([{"_id": 1, "k": 1, "a": 1}, {"_id": 2, "k": 11}])
        items.update_one({"k": 1}, {"$set": {"b": 2}, "$unset": {"a": 1}})
        items.replace_one({"k": 1}, {"k": 1, "c": 3})
        items.update_one({"k": 1}, {"$set": {"k": 21}})
        items.drop()
        events, update = until_closed(stream), take(full, 3)[2]
    assert sorted(story(events[:2])) == ["insert items 1", "insert items 2"]
    assert story(events[2:6]) == ["update items 1", "replace items 1", "delete items 1", "insert items 1"]
    assert story(events[6:]) == ["drop items", "invalidate"]
    assert [event["documentKey"] for event in events[4:6]] == [{"k": 1, "_id": 1}, {"k": 21, "_id": 1}]
    assert update.pop("fullDocument") == {"_id": 1, "k": 1, "b": 2}
    assert update == events[2]
    assert update["updateDescription"] == {"updatedFields": {"b": 2}, "removedFields": ["a"], "truncatedArrays": []}
    tokens = [event["_id"]["_data"] for event in events]
    assert tokens == sorted(set(tokens))


def test_a_collection_that_is_sharded_while_filled_gets_its_key_in_events(database):
    items = database.items
    items.create_index("k", unique=True)
    items.create_index("tags")
    with items.watch() as stream:
        items.insert_one({"_id": 1, "k": 1, "tags": ["a", "b"]})
        database.client.admin.command("shardCollection", items.full_name, key={"k": 1})
        items.update_one({"k": 1}, {"$set": {"k": 2}})
        events = [(event["operationType"], event["documentKey"]) for event in take(stream, 3)]
    assert events == [("insert", {"_id": 1}), ("delete", {"k": 1, "_id": 1}), ("insert", {"k": 2, "_id": 1})]
    assert [[it["k"] for it in items.find().hint(index)] for index in ("_id_", "k_1", "tags_1")] == [[2]] * 3


def test_a_stream_starts_after_any_token_or_at_a_time(database):
    items = sharded(database.items)
    with items.watch(batch_size=2) as stream:
        start = stream.resume_token
        for key in (0, 10, 20, 1, 11):
            items.insert_one({"_id": key, "k": key})
        items.rename("goods")
        events = until_closed(stream)
    assert story(events)[-2:] == ["rename items", "invalidate"]
    for place, token in enumerate([start, *(event["_id"] for event in events[:-1])]):
        assert until_closed(items.watch(resume_after=token)) == events[place:]
    assert until_closed(items.watch(start_at_operation_time=events[2]["clusterTime"])) == events[2:]
    items.insert_one({"_id": "anew"})
    with items.watch(start_after=events[-1]["_id"]) as stream:
        assert story(take(stream, 1)) == ["insert items anew"]

    with items.watch(start_at_operation_time=Timestamp(2**31, 0), max_await_time_ms=10) as future:
        reply = database.command("insert", "items", documents=[{}])
        assert future.try_next() is None
    assert reply["operationTime"].time < time.time() + 60, "a client's time has moved a shard's clock"


def test_a_database_has_the_changes_of_all_its_collections(database):
    items, client = sharded(database.items), database.client
    database.brief.create_index("at", expireAfterSeconds=0)
    ours = [{"$match": {"ns.db": database.name}}]
    with database.watch() as stream, client.watch(ours) as everything:
        client.elsewhere.items.insert_one({})
        database.brief.insert_one({"_id": 1, "at": datetime.now(UTC)})
        events = take(stream, 2)
        database.brief.drop()
        items.insert_one({"_id": 2, "k": 25})
        items.aggregate([{"$merge": "merged"}])
        database.merged.drop()
        items.rename("goods")
        client.drop_database(database)
        events += until_closed(stream)
        assert take(everything, len(events) - 1) == events[:-1]
    assert story(events) == [
        *("insert brief 1", "delete brief 1", "drop brief", "insert items 2", "insert merged 2", "drop merged"),
        *("rename items", "drop goods", "dropDatabase", "invalidate"),
    ]


def test_out_ends_the_stream_of_its_target(database):
    database.items.insert_one({"_id": 1})
    database.create_collection("unwritten")
    database.target.insert_one({"_id": 2})
    with database.target.watch() as target, database.unwritten.watch() as unwritten:
        database.items.aggregate([{"$out": "target"}])
        database.unwritten.drop()
        assert [event["operationType"] for event in until_closed(target)] == ["rename", "invalidate"]
        assert story(until_closed(unwritten)) == ["drop unwritten", "invalidate"]


def test_deleting_the_resource_of_an_unwritten_collection_ends_its_stream(cluster, database):
    resource = manifests.collection("blank", None)
    cluster.apply(resource)
    with database.client[manifests.DATABASE].blank.watch() as stream:
        cluster.delete(resource)
        assert story(until_closed(stream)) == ["drop blank", "invalidate"]


def test_stages_shape_events_and_a_quiet_stream_moves_on(cluster, database):
    items = sharded(database.items)
    stages = [
        {"$match": {"fullDocument.k": {"$gte": 20}}},
        {"$project": {"twice": {"$multiply": ["$fullDocument.k", 2]}}},
    ]
    opened = database.command("aggregate", "items", pipeline=[{"$changeStream": {}}, *stages], cursor={})["cursor"]

    def more(node, milliseconds):
        with mongo_client(cluster.mongo_uri_of(node)) as client:
            reply = client[database.name].command("getMore", opened["id"], collection="items", maxTimeMS=milliseconds)
        return reply["cursor"]

    items.insert_one({"k": 1})
    began, quiet = time.monotonic(), more(0, 300)
    assert time.monotonic() - began >= 0.3
    assert quiet["nextBatch"] == []
    assert quiet["postBatchResumeToken"]["_data"] > opened["postBatchResumeToken"]["_data"]
    assert more(1, 10)["postBatchResumeToken"] == quiet["postBatchResumeToken"], "an idle cluster logs nothing"
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(more, 2, 3_600_000)
        items.insert_one({"k": 21})
        (event,) = waiting.result(30)["nextBatch"]
    assert event == {"_id": event["_id"], "twice": 42}

    with items.watch([{"$set": {"x": {"$divide": [1, "$fullDocument.k"]}}}]) as stream:
        items.insert_many([{"_id": "fine", "k": 1}, {"k": 0}])
        assert story(take(stream, 1)) == ["insert items fine"]
        assert code_of(lambda: take(stream, 1)) == 2


def test_a_large_event_fails_or_comes_in_fragments(database):
    items, split = database.items, [{"$changeStreamSplitLargeEvent": {}}]
    items.insert_one({"_id": 1})
    with items.watch(full_document="updateLookup") as whole, items.watch(split, "updateLookup") as stream:
        items.update_one({"_id": 1}, {"$set": {"pad": MEGABYTE * 9}})
        first, second = take(stream, 2)
        assert code_of(lambda: take(whole, 1)) == TOO_LARGE
    assert [first["splitEvent"], second["splitEvent"]] == [{"fragment": 1, "of": 2}, {"fragment": 2, "of": 2}]
    assert first["fullDocument"]["pad"] == second["updateDescription"]["updatedFields"]["pad"] == MEGABYTE * 9
    with items.watch(split, "updateLookup", resume_after=first["_id"]) as stream:
        assert take(stream, 1) == [second]


def test_what_cannot_be_watched_is_refused_with_the_reason(cluster, database):
    with pytest.raises(OperationFailure, match="fullDocumentBeforeChange"):
        database.items.watch(full_document_before_change="required")
    assert code_of(lambda: database.items.watch(show_expanded_events=True)) == NOT_IMPLEMENTED
    replayed = manifests.collection("paid", None, source={"topic": "events", "recovery": "Replay"})
    events = manifests.topic("events", config={"cleanup.policy": "compact"})
    cluster.apply(events + replayed + manifests.collection("carts", None, writes="AnyReplica"))
    shop = database.client[manifests.DATABASE]
    for name, reason in [("carts", "AnyReplica"), ("paid", "Replay")]:
        with pytest.raises(OperationFailure, match=reason) as refusal:
            shop[name].watch()
        assert refusal.value.code == NOT_SUPPORTED
    with shop.watch() as stream:
        shop.carts.insert_one({"_id": 1})
        shop.plain.insert_one({"_id": 2})
        assert story(take(stream, 1)) == ["insert plain 2"]


def test_a_document_keeps_its_order_from_a_shard_whose_clock_is_ahead(cluster, database):
    items = sharded(database.items)
    with items.watch() as stream:
        start = stream.resume_token
    # A driver would pass the time on to every shard.
    with MongoConnection(cluster.mongo_port) as connection:
        ahead = {"$clusterTime": {"clusterTime": Timestamp(int(time.time()) + 60, 0)}, "$db": database.name}
        session = {"lsid": {"id": Binary.from_uuid(uuid.uuid4())}, "$db": database.name}
        assert connection.call({"insert": "items", "documents": [{"_id": 1, "k": 1}], **ahead})["n"] == 1
        for number, (old, new) in enumerate([(1, 11), (11, 21)]):
            update = {"update": "items", "updates": [{"q": {"k": old}, "u": {"$set": {"k": new}}}]}
            assert connection.call({**update, **session, "txnNumber": Int64(number)})["n"] == 1
    with items.watch(resume_after=start) as stream:
        events = [(event["operationType"], event["documentKey"]["k"]) for event in take(stream, 5)]
    assert events == [("insert", 1), ("delete", 1), ("insert", 11), ("delete", 11), ("insert", 21)]


def test_a_write_that_a_cut_off_leader_loses_gives_no_event(cuttable):
    old = leader_of(cuttable)
    with mongo_client(cuttable.mongo_uri_of(old)) as near, mongo_client(cuttable.mongo_uri_of((old + 1) % 3)) as far:
        items = sharded(far.shop.items, shards=(0, 1, 2))
        with items.watch() as stream, near.shop.items.watch() as stranded:
            with cuttable.isolated(old):
                with suppress(PyMongoError), pymongo.timeout(2):
                    near.shop.items.with_options(write_concern=WriteConcern(1)).insert_one({"_id": "lost", "k": 0})
                wait_for("a new leader", lambda: leader_of(cuttable) not in (old, None))
                items.insert_one({"_id": "kept", "k": 0})
                assert story(take(stream, 1)) == ["insert items kept"]
            assert story(take(stranded, 1)) == ["insert items kept"]


class Counters:
    """Documents that are each counted up, so that their events must show 1, 2, 3, ..."""

    def __init__(self, collection):
        self.collection, self.seen = collection, defaultdict(list)
        collection.insert_many({"_id": key, "k": key, "n": 0} for key in range(KEYS))

    def count(self, call):
        try:
            self.collection.update_one({"k": call * 7 % KEYS}, {"$inc": {"n": 1}})
        except PyMongoError as error:
            # It may have happened. The documents say in the end.
            assert not isinstance(error, OperationFailure) or error.code == 6, error

    def hear(self, stream):
        if event := stream.try_next():
            self.seen[event["documentKey"]["_id"]].append(event["updateDescription"]["updatedFields"]["n"])

    def check(self, stream):
        expected = {it["_id"]: list(range(1, it["n"] + 1)) for it in self.collection.find({"n": {"$gt": 0}})}
        total = sum(map(len, expected.values()))
        wait_for("all changes", lambda: self.hear(stream) or sum(map(len, self.seen.values())) >= total, 90, interval=0)
        assert stream.try_next() is None
        assert self.seen == expected


@pytest.mark.parametrize("how", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)])
def test_each_change_comes_once_and_in_order_through_kills_and_moves(cluster, database, how):
    counters = Counters(sharded(database.items, shards=(0, 0, 0)))
    items = counters.collection
    with items.watch(max_await_time_ms=200) as stream:
        start = stream.resume_token
        with repeating(counters.count, counters.count, lambda _: counters.hear(stream)) as (_, advance):
            # So the stream's own agent dies too, wherever it is.
            for node in range(3):
                move(items, node * 10, (node + 1) % 3)
                advance(20)
                pid = cluster.node_pids()[node]
                os.kill(pid, how)
                wait_for(f"node {node} to exit", lambda it=pid: not is_running(it), 60)
                advance(20)
                wait_for("a move", lambda it=node: move(items, 0, it) or True, 60, ignore=(PyMongoError,))
                cluster.wait_until_balanced(120)
        counters.check(stream)
    counters.seen.clear()
    with items.watch(resume_after=start, max_await_time_ms=200) as stream:
        counters.check(stream)


@pytest.mark.manifest(manifests.storage_cluster(shards=2, balancer={"enabled": False}))
def test_shards_come_and_go_under_an_open_stream(own):
    with mongo_client(own.mongo_uri) as client:
        counters = Counters(sharded(client.shop.items, shards=(0, 1, 1)))
        items = counters.collection
        with items.watch(max_await_time_ms=100) as stream:
            start = stream.resume_token
            with repeating(counters.count, lambda _: counters.hear(stream)) as (_, advance):
                resize(own, client, 3)
                wait_for("a move", lambda: move(items, 20, 2) or True, 60, ignore=(PyMongoError,))
                advance(20)
                resize(own, client, 1)
                advance(20)
            counters.check(stream)
            items.insert_one({"_id": "last", "k": 0})
            with items.watch(resume_after=stream.resume_token) as resumed:
                assert story(take(resumed, 1)) == ["insert items last"]
        assert code_of(lambda: items.watch(resume_after=start)) == HISTORY_LOST


@pytest.mark.manifest(with_shards(1))
def test_a_shard_that_came_and_went_with_an_erased_collection_leaves_no_silent_gap(own):
    with mongo_client(own.mongo_uri) as client:
        items = client.brief.items
        with items.watch() as stream:
            start = stream.resume_token
        resize(own, client, 2)
        client.admin.command("enableSharding", "brief", primaryShard="shard-1")
        items.insert_one({})
        client.drop_database("brief")
        resize(own, client, 1)
        assert code_of(lambda: items.watch(resume_after=start)) == HISTORY_LOST
        with items.watch() as stream:
            items.insert_one({"_id": "anew"})
            assert story(take(stream, 1)) == ["insert items anew"]


@pytest.mark.manifest(with_shards(1))
def test_a_new_shard_with_a_slow_clock_logs_nothing_below_an_earlier_token(own):
    # A driver would pass the time on to the new shard.
    with mongo_client(own.mongo_uri) as client, MongoConnection(own.mongo_port) as connection:
        ahead = {"$clusterTime": {"clusterTime": Timestamp(int(time.time()) + 60, 0)}}
        assert connection.call({"insert": "other", "documents": [{}], "$db": "early", **ahead})["n"] == 1
        with client.late.items.watch() as stream:
            start = stream.resume_token
        resize(own, client, 2)
        assert connection.call({"enableSharding": "late", "primaryShard": "shard-1", "$db": "admin"})["ok"]
        assert connection.call({"insert": "items", "documents": [{"_id": 1}], "$db": "late"})["n"] == 1
        with client.late.items.watch(resume_after=start) as stream:
            assert story(take(stream, 1)) == ["insert items 1"]


@pytest.mark.slow
@pytest.mark.manifest(with_shards(2))
def test_a_draining_shard_waits_for_a_stream_that_works_off_a_backlog(own):
    with mongo_client(own.mongo_uri) as client:
        items = sharded(client.shop.items, shards=(0, 1, 1))
        with items.watch(batch_size=1) as stream:
            for number in range(200):
                items.insert_one({"_id": number, "k": 10, "pad": "x" * 10_000})
            events = take(stream, 1)
            own.apply(with_shards(1))
            # One page of the shard's log lasts this client longer than the shard waits for a silent stream.
            for _ in range(17):
                time.sleep(5)
                events += take(stream, 1)
            assert len(shards_of(client)) == 2
            events += take(stream, 200 - len(events))
            wait_for("the shard to go", lambda: stream.try_next() or len(shards_of(client)) == 1, 150)
        assert story(events) == [f"insert items {number}" for number in range(200)]


@pytest.mark.slow
@pytest.mark.manifest(manifests.storage_cluster(shards=1))
def test_a_token_outlives_a_leader_from_a_snapshot_but_not_the_window(own):
    def keep(megabytes):
        own.apply(manifests.storage_cluster(shards=1, mongodb={"config": {"changeStreamHistoryMB": megabytes}}))

    def write(megabytes):
        for _ in range(megabytes):
            client.shop.bulk.replace_one({"_id": 1}, {"pad": MEGABYTE, "n": next(numbers)}, upsert=True)

    def resumed(token):
        with items.watch(resume_after=token) as stream:
            return story(take(stream, 1))

    def mark(name):
        with items.watch() as stream:
            items.insert_one({"_id": name})
            return stream.resume_token

    def is_lost(token):
        write(10)
        try:
            resumed(token)
        except OperationFailure as error:
            assert (error.code, error.has_error_label("NonResumableChangeStreamError")) == (HISTORY_LOST, True)
            return True
        return False

    with mongo_client(own.mongo_uri, **IMPATIENT_MONGO) as client:
        items = client.shop.items
        old = mark("old")
        write(200)
        assert resumed(old) == ["insert items old"]
        keep(0)
        wait_for("the log to be trimmed", lambda: is_lost(old), 120)

        keep(1024)
        recent = mark("recent")
        leader = leader_of(own)
        own.wipe_node(leader)
        wait_for("the refilled node to lead again", lambda: own.status()["balanced"] and leader_of(own) == leader, 180)
        assert resumed(recent) == ["insert items recent"]


@pytest.mark.manifest(manifests.storage_cluster(shards=2, security={}) + user("reader", Read=["lab.a", "lab.b"]))
def test_a_stream_shows_only_what_its_user_may_read(own):
    door = Door(own)
    with door.client("admin") as root, door.client("reader") as client:
        lab = client.lab
        assert {code_of(it.watch) for it in (lab.secret, client.other, client)} == {UNAUTHORIZED}
        whole = lab.command("aggregate", 1, pipeline=[{"$changeStream": {}}], cursor={})["cursor"]["id"]

        def next_of_whole():
            reply = lab.command("getMore", whole, collection="$cmd.aggregate", batchSize=1, maxTimeMS=30_000)
            return reply["cursor"]["nextBatch"]

        with lab.b.watch() as single:
            for name in ("secret", "a", "b"):
                root.lab[name].insert_one({"_id": 1})
            assert story(next_of_whole() + take(single, 1)) == ["insert a 1", "insert b 1"]

            own.apply(user("reader", Read=["lab.a"]))
            for node in range(3):
                with door.line("reader", node) as line:
                    wait_for("the grant to go", lambda it=line: not it.ask({"count": "b"}, "lab")["ok"])
            root.lab.secret.drop()
            root.lab.a.insert_one({"_id": 2})
            assert story(next_of_whole()) == ["insert a 2"]
            assert code_of(single.try_next) == UNAUTHORIZED
