"""`writes: AnyReplica` while nodes restart, come, go and are lost, and while chunks move."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import bson
import pytest
from pymongo import WriteConcern
from pymongo.errors import PyMongoError
from pymongo.read_concern import ReadConcern

from harness import manifests
from harness.clients import mongo_client
from harness.cuts import OPERATOR, CuttableCluster, why_cuts_cannot_run
from harness.processes import CommandError
from harness.waiting import wait_for

pytestmark = pytest.mark.timeout(900)

PATIENCE = 180


def any_replica(name, key, **spec):
    return manifests.collection(name, key, writes="AnyReplica", **spec)


def by_hand(bandwidth="200Mi"):
    return manifests.storage_cluster(shards=2, balancer={"enabled": False, "bandwidth": bandwidth})


MANIFEST = (
    by_hand()
    + "".join(any_replica(name, {"_id": 1}) for name in ("restarted", "moved", "interrupted"))
    + any_replica("disputed", None)
)


@contextmanager
def opened(uri, name):
    with mongo_client(uri) as client:
        yield client[manifests.DATABASE][name]


def alone(collection):
    return collection.with_options(write_concern=WriteConcern(w=1), read_concern=ReadConcern("local"))


def eventually(what, probe):
    return wait_for(what, probe, PATIENCE, interval=0.2, ignore=(PyMongoError, CommandError))


def ids(collection):
    return sorted(document["_id"] for document in collection.find({}, {"_id": 1}))


def fill(collection, count):
    collection.insert_many(({"_id": n, "tag": n % 7, "pad": "x" * 1000} for n in range(count)), ordered=False)


def stored(collection):
    """By shard, with the documents that it stores and does not own."""
    stats = collection.aggregate([{"$collStats": {"count": {}}}])
    return {row["shard"]: row["count"] for row in stats if row["count"]}


def home_and_away(cluster, collection):
    (home,) = stored(collection)
    return home, next(it["name"] for it in cluster.status()["shards"] if "-any" in it["name"] and it["name"] != home)


def move(collection, key, to):
    collection.database.client.admin.command("moveChunk", collection.full_name, find={"_id": key}, to=to)


class Writer:
    """Inserts by majority and by one copy in turn, deletes some of that, and reads each majority write back."""

    def __init__(self, collection, first):
        self.kept, self.deleted, self.faults = set(), set(), []
        self._collection, self._stop = collection, threading.Event()
        self._thread = threading.Thread(target=self._run, args=(first,))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _run(self, first):
        for number in itertools.takewhile(lambda _: not self._stop.wait(0.01), itertools.count(first)):
            try:
                self._write(number)
            except PyMongoError as error:
                self.faults.append(f"{number}: {error}")

    def _write(self, number):
        collection = self._collection
        (collection if number % 2 else alone(collection)).insert_one({"_id": number})
        if number % 2 and not collection.find_one({"_id": number}):
            self.faults.append(f"a majority read missed {number}")
        if number % 6 == 1:
            collection.delete_one({"_id": number})
        (self.deleted if number % 6 == 1 else self.kept).add(number)

    def wait_for_progress(self):
        count = len(self.kept)
        eventually("more writes", lambda: len(self.kept) > count + 10)


def test_a_restarted_node_takes_writes_while_it_reaches_nobody(cuttable):
    with opened(cuttable.mongo_uri, "restarted") as everywhere:
        everywhere.insert_one({"_id": 0})
        with cuttable.isolated(OPERATOR, 0):
            cuttable.kill_node(0)
            with opened(cuttable.mongo_uri_of(0), "restarted") as there:
                eventually("a write on node 0", lambda: alone(there).replace_one({"_id": 1}, {}, upsert=True))
                assert alone(there).find_one({"_id": 1})

        # The others find the restarted copies by themselves, and need them for a majority.
        with cuttable.isolated(OPERATOR, 2), opened(cuttable.mongo_uri_of(1), "restarted") as other:
            eventually("a majority write", lambda: other.replace_one({"_id": 2}, {}, upsert=True))
            assert ids(other) == [0, 1, 2]
    cuttable.wait_until_balanced(PATIENCE)
    assert "has been recovered" not in cuttable.log.read_text()


def test_a_chunk_goes_there_and_back_under_writes_and_leaves_nothing(cuttable):
    with opened(cuttable.mongo_uri, "moved") as collection:
        fill(collection, 2000)
        collection.create_index("tag")
        for node in range(3):
            with opened(cuttable.mongo_uri_of(node), "moved") as there:
                assert there.count_documents({"tag": 0}, hint="tag_1") == len(range(0, 2000, 7))
        collection.database.client.admin.command("split", collection.full_name, middle={"_id": 500})
        home, away = home_and_away(cuttable, collection)
        with Writer(collection, 2000) as writer:
            writer.wait_for_progress()
            move(collection, 500, away)
            assert collection.delete_many({"_id": {"$gte": 1900, "$lt": 2000}}).deleted_count == 100
            eventually("the donor to delete its copy", lambda: stored(collection)[home] == 500)
            move(collection, 500, home)
            writer.wait_for_progress()
        assert writer.faults == []
        expected = sorted({*range(1900), *writer.kept})
        eventually("every write on one shard", lambda: stored(collection) == {home: len(expected)})
        assert ids(collection) == expected
        assert collection.count_documents({"tag": 3}, hint="tag_1") == len(range(3, 1900, 7))


@pytest.mark.slow
def test_a_move_gives_way_to_a_copy_that_is_cut_off_and_later_brings_its_writes_along(cuttable):
    cuttable.apply(by_hand("1Mi"))
    with opened(cuttable.mongo_uri_of(1), "interrupted") as collection, ThreadPoolExecutor() as pool:
        fill(collection, 6000)
        _, away = home_and_away(cuttable, collection)
        moving = pool.submit(move, collection, 0, away)
        eventually("the copying to begin", lambda: away in stored(collection))
        with cuttable.isolated(0), opened(cuttable.mongo_uri_of(0), "interrupted") as there:
            eventually("a write on node 0", lambda: alone(there).replace_one({"_id": -1}, {}, upsert=True))
            with pytest.raises(PyMongoError, match="out of reach"):
                moving.result()
            collection.delete_one({"_id": 0})
        cuttable.apply(by_hand())
        cuttable.wait_until_balanced(PATIENCE)
        move(collection, 0, away)
        assert ids(collection) == [-1, *range(1, 6000)]
        eventually("the donor to delete its copy", lambda: stored(collection) == {away: 6000})


def test_an_unsharded_collection_moves_with_its_conflicts(cuttable):
    def write(node):
        with opened(cuttable.mongo_uri_of(node), "disputed") as there:
            eventually(f"a write on node {node}", lambda: alone(there).replace_one({"_id": 0}, {"node": node}))

    with opened(cuttable.mongo_uri, "disputed") as collection:
        conflicts = collection.database["disputed.conflicts"]
        collection.with_options(write_concern=WriteConcern(w=3)).insert_one({"_id": 0})
        with cuttable.isolated(0):
            write(0)
            write(1)
        cuttable.wait_until_balanced(PATIENCE)
        loser = eventually("the conflict", conflicts.find_one)
        _, away = home_and_away(cuttable, collection)
        collection.database.client.admin.command("moveCollection", collection.full_name, toShard=away)
        eventually("the donor to delete its copy", lambda: stored(collection) == {away: 1})
        assert (list(collection.find()), list(conflicts.find())) == ([{"_id": 0, "node": 1}], [loser])


def test_deleting_a_collection_in_the_middle_of_its_move_frees_both_shards(cuttable):
    doomed, next_one = any_replica("doomed", {"_id": 1}), any_replica("next", {"_id": 1})
    cuttable.apply(by_hand("1Mi") + doomed + next_one)
    with opened(cuttable.mongo_uri, "doomed") as collection, ThreadPoolExecutor() as pool:
        fill(collection, 4000)
        _, away = home_and_away(cuttable, collection)
        pool.submit(move, collection, 0, away)
        eventually("the copying to begin", lambda: away in stored(collection))
        cuttable.delete(doomed)
        cuttable.apply(by_hand())
        other = collection.database["next"]
        fill(other, 10)
        _, away = home_and_away(cuttable, other)
        eventually("the next move", lambda: move(other, 0, away) or stored(other) == {away: 10})


@pytest.mark.slow
@pytest.mark.manifest(by_hand() + any_replica("counters", {"key": 1}))
def test_increments_count_once_while_a_chunk_bounces_and_nodes_die(own):
    def increment(key):
        acknowledged = failed = 0
        with opened(own.mongo_uri, "counters") as counters:
            while not stop.wait(0.01):
                try:
                    assert counters.update_one({"key": key}, {"$inc": {"count": 1}}).matched_count == 1
                    acknowledged += 1
                    assert counters.find_one({"key": key})["count"] >= acknowledged
                except PyMongoError as error:
                    print(error)
                    failed += 1
        return acknowledged, failed

    def bounce(to):
        collection.database.client.admin.command("moveChunk", collection.full_name, find={"key": 0}, to=to)
        return True

    stop = threading.Event()
    with opened(own.mongo_uri, "counters") as collection, ThreadPoolExecutor() as pool:
        collection.insert_many({"_id": -key, "key": key, "count": 0, "pad": "x" * 1000} for key in range(300))
        home, away = home_and_away(own, collection)
        clients = [pool.submit(increment, key) for key in range(3)]
        try:
            for number, to in enumerate([away, home] * 9):
                moving = pool.submit(eventually, f"move {number}", lambda to=to: bounce(to))
                if number % 2:
                    # Each time at a later step of the move.
                    stop.wait(0.05 * number)
                    own.kill_node(number % 3)
                moving.result()
                own.wait_until_balanced(PATIENCE)
        finally:
            stop.set()
        for key, (acknowledged, failed) in enumerate(client.result() for client in clients):
            assert 0 < acknowledged <= collection.find_one({"key": key})["count"] <= acknowledged + failed
        eventually("the donor to delete its copy", lambda: stored(collection) == {home: 300})


CARTS = any_replica("carts", {"_id": "hashed"}, chunkSize="1Mi")


@pytest.mark.manifest(manifests.storage_cluster() + CARTS)
def test_from_three_nodes_to_five_and_back_under_writes(own):
    def resize(nodes):
        own.apply(manifests.storage_cluster(nodes))
        eventually(f"{nodes} balanced nodes", lambda: (it := own.status())["balanced"] and len(it["nodes"]) == nodes)
        writer.wait_for_progress()
        counts = stored(carts)
        assert len(counts) == nodes, counts
        return {node for it in own.status()["shards"] if it["name"] in counts for node in it["replicas"]}

    with opened(own.mongo_uri, "carts") as carts:
        fill(carts, 12_000)
        with Writer(carts, 12_000) as writer:
            assert resize(5) == set(range(5))
            assert resize(3) == set(range(3))
        assert writer.faults == []
        expected = sorted({*range(12_000), *writer.kept})
        eventually("every acknowledged write", lambda: ids(carts) == expected)
        eventually("no orphan", lambda: sum(stored(carts).values()) == len(expected))


def test_a_lost_copy_is_replaced_and_refilled_and_if_it_returns_it_hands_its_writes_over(tmp_path):
    def shard():
        return next(shard for shard in cluster.status()["shards"] if "-any" in shard["name"])

    if reason := why_cuts_cannot_run():
        pytest.skip(reason)
    spec = {"shards": 1, "replaceLostNodeAfter": "5s", "mongodb": {"config": {"ttlMonitorSleepSecs": 1}}}
    with CuttableCluster(tmp_path, manifests.storage_cluster(4, **spec) + CARTS) as cluster:
        cluster.wait_until_balanced(PATIENCE)
        lost, *others = shard()["replicas"]
        (spare,) = set(range(4)) - {lost, *others}
        with (
            opened(cluster.mongo_uri_of(spare), "carts") as carts,
            opened(cluster.mongo_uri_of(lost), "carts") as there,
        ):
            fill(there.with_options(write_concern=WriteConcern(w=3)), 1000)
            with cluster.isolated(lost):
                assert alone(there).update_one({"_id": 0}, {"$inc": {"tag": 1}}).modified_count == 1
                eventually("a delete", lambda: carts.delete_many({"_id": {"$lt": 100}}))
                eventually("a replacement", lambda: spare in shard()["inSync"])
                alone(there).insert_one({"_id": 1000})
                alone(there).delete_one({"_id": 100})
                cluster.split({lost}, {spare}, {*others, OPERATOR})
                eventually("the new copy to hold everything", lambda: ids(alone(carts)) == list(range(100, 1000)))
            eventually("the old copy's writes", lambda: ids(carts) == list(range(101, 1001)))
            kept = [it["document"] for it in carts.database["carts.conflicts"].find()]
            assert [(it["_id"], it["tag"]) for it in kept] == [(0, 1)]
        cluster.wait_until_balanced(PATIENCE)


def with_replicas(nodes, replicas, **spec):
    return manifests.storage_cluster(nodes, shards=1, replication={"replicas": replicas}, **spec) + CARTS


def copies(cluster):
    return {it["name"]: it["replicas"] for it in cluster.status()["shards"] if it["kind"] == "AnyReplica"}


@pytest.mark.slow
@pytest.mark.parametrize("is_forgotten", [False, True])
def test_a_copy_whose_shard_is_deleted_or_whose_node_is_forgotten_sets_its_writes_aside(tmp_path, is_forgotten):
    def salvaged():
        return [it for file in salvage.glob("*.bson") for it in bson.decode_all(file.read_bytes())]

    if reason := why_cuts_cannot_run():
        pytest.skip(reason)
    nodes = 3 if is_forgotten else 4
    with CuttableCluster(tmp_path, with_replicas(nodes, 3, replaceLostNodeAfter="5s")) as cluster:
        cluster.wait_until_balanced(PATIENCE)
        lost = max(copies(cluster)["shard-0-any3"])
        salvage = Path(cluster.node(lost)["dataDir"], "salvage")
        with opened(cluster.mongo_uri_of(lost), "carts") as there:
            fill(there.with_options(write_concern=WriteConcern(w=3)), 100)
            cluster.split({lost}, {*range(nodes), OPERATOR} - {lost})
            alone(there).insert_one({"_id": "unshared"})
            eventually("the node to be missed", lambda: not cluster.node(lost)["up"])
            cluster.apply(with_replicas(nodes - is_forgotten, 2, replaceLostNodeAfter="5s"))
            eventually("the old shard to go", lambda: list(copies(cluster)) == ["shard-0-any2"])
            if is_forgotten:
                eventually("the node to set its write aside as it stops", salvaged)
        cluster.heal()
        eventually("the write in a file", lambda: {"_id": "unshared"} in salvaged())
        assert list(tmp_path.rglob("salvage")) == [salvage]


@pytest.mark.slow
@pytest.mark.manifest(with_replicas(3, 3))
def test_the_number_of_copies_changes_under_writes(own):
    def count():
        acknowledged = 0
        while not stop.wait(0.01):
            assert carts.update_one({"_id": 0}, {"$inc": {"tag": 1}}).modified_count == 1
            acknowledged += 1
            assert carts.find_one({"_id": 0})["tag"] == acknowledged
        return acknowledged

    stop = threading.Event()
    with opened(own.mongo_uri, "carts") as carts, ThreadPoolExecutor() as pool:
        fill(carts, 1500)
        counting = pool.submit(count)
        try:
            with Writer(carts, 1500) as writer:
                for replicas in (2, 1, 3):
                    own.apply(with_replicas(3, replicas))
                    name = f"shard-0-any{replicas}"
                    eventually(f"only {name}", lambda name=name: list(copies(own)) == [name])
                    assert len(set(copies(own)[name])) == replicas
                    writer.wait_for_progress()
        finally:
            stop.set()
        assert writer.faults == []
        assert counting.result() == carts.find_one({"_id": 0})["tag"] > 0
        expected = sorted({*range(1500), *writer.kept})
        for node in range(3):
            with opened(own.mongo_uri_of(node), "carts") as there:
                eventually(f"every write on node {node}", lambda there=there: ids(alone(there)) == expected)
        assert carts.database["carts.conflicts"].count_documents({}) == 0
    assert list(own.data.rglob("salvage")) == []
