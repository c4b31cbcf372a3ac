"""`writes: AnyReplica` on a network that is cut: what each mode promises, and what it gives up."""

import itertools
import os
import shutil
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import pytest
from bson import Binary, Int64
from pymongo import ReturnDocument, WriteConcern
from pymongo.errors import BulkWriteError, DuplicateKeyError, OperationFailure, PyMongoError, WTimeoutError
from pymongo.read_concern import ReadConcern

from harness import manifests
from harness.clients import mongo_client
from harness.cuts import OPERATOR, CuttableCluster, why_cuts_cannot_run
from harness.dev import DevCluster
from harness.filling import CollectionFiller, volume
from harness.processes import run
from harness.racing import repeating
from harness.waiting import wait_for
from harness.wire import MongoConnection

# Tombstones are purged as often as documents expire.
MANIFEST = manifests.storage_cluster(shards=2, mongodb={"config": {"ttlMonitorSleepSecs": 1}})
NODES = range(3)
SPLIT = ({0}, {1, 2}, {OPERATOR})
numbers = itertools.count()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if reason := why_cuts_cannot_run():
        pytest.skip(reason)
    with CuttableCluster(tmp_path_factory.mktemp("any"), MANIFEST) as running:
        running.wait_until_balanced()
        yield running
    shutil.rmtree(running.data)


class Replicas:
    """One collection through each node, in both modes."""

    def __init__(self, clients, name):
        self.name = name
        self.quorum = [client[manifests.DATABASE][name] for client in clients]
        lazily = {"write_concern": WriteConcern(w=1), "read_concern": ReadConcern("local")}
        self.lazy = [collection.with_options(**lazily) for collection in self.quorum]

    def insert_everywhere(self, documents):
        self.quorum[0].with_options(write_concern=WriteConcern(w=3)).insert_many(documents, ordered=False)

    def converge_on(self, expected, losers=()):
        def state(lazy):
            return list(lazy.find().sort("_id")), [it["document"] for it in lazy.conflicts.find().sort("documentKey")]

        try:
            wait_for("equal replicas", lambda: all(state(it) == (expected, [*losers]) for it in self.lazy), 60)
        finally:
            assert [state(it) for it in self.lazy] == [(expected, [*losers])] * len(self.lazy)


def declare(cluster, clients, key, **spec):
    name = f"carts-{next(numbers)}"
    cluster.apply(manifests.collection(name, key, writes="AnyReplica", **spec))
    cluster.wait_until_balanced()
    replicas = Replicas(clients, name)
    for collection in replicas.quorum:
        wait_for("each node to know the collection", lambda it=collection: name in it.database.list_collection_names())
        assert collection.count_documents({}) == 0
    return replicas


@pytest.fixture(scope="module")
def clients(cluster):
    with ExitStack() as stack:
        yield [stack.enter_context(mongo_client(cluster.mongo_uri_of(node))) for node in NODES]


@pytest.fixture
def carts(cluster, clients):
    return declare(cluster, clients, {"_id": "hashed"})


def test_w_1_writes_on_both_sides_of_a_cut_and_converges_but_reads_are_stale_and_writes_conflict(cluster, carts):
    carts.insert_everywhere([{"_id": number, "n": 0} for number in range(5)])
    left, right = carts.lazy[0], carts.lazy[1]
    with cluster.cut(*SPLIT):
        left.insert_one({"_id": 10})
        right.insert_one({"_id": 11})
        left.update_one({"_id": 0}, {"$set": {"by": "left"}})
        right.update_one({"_id": 0}, {"$set": {"by": "right"}})
        left.update_one({"_id": 1}, {"$set": {"by": "left"}})
        right.delete_one({"_id": 1})
        left.delete_one({"_id": 2})
        for _ in range(20):
            left.update_one({"_id": 3}, {"$inc": {"n": 1}})
            right.update_one({"_id": 3}, {"$inc": {"n": 100}})
        for side in (left, right):
            side.update_one({"_id": 12}, {"$inc": {"n": 1}}, upsert=True)
        # Each side reads only its own writes.
        assert [side.find_one({"_id": 0})["by"] for side in (left, right)] == ["left", "right"]
        assert [side.find_one({"_id": 3})["n"] for side in (left, right)] == [20, 2000]
        assert (left.find_one({"_id": 11}), right.find_one({"_id": 2})) == (None, {"_id": 2, "n": 0})
    documents = [{"_id": 0, "n": 0, "by": "right"}, {"_id": 3, "n": 2020}, {"_id": 4, "n": 0}]
    documents += [{"_id": 10}, {"_id": 11}, {"_id": 12, "n": 2}]
    carts.converge_on(documents, [{"_id": number, "n": 0, "by": "left"} for number in (0, 1)])

    def counted():
        return next(it["conflicts"] for it in cluster.status()["collections"] if it["name"] == f"shop.{carts.name}")

    wait_for("the conflicts to be counted", lambda: counted() == 2)
    assert carts.quorum[2].conflicts.find_one_and_delete({"documentKey._id": 0})["document"]["by"] == "left"
    assert carts.quorum[1].conflicts.delete_many({}).deleted_count == 1
    carts.converge_on(documents)
    wait_for("the count to fall", lambda: counted() == 0)


def test_majorities_see_every_acknowledged_write_but_a_minority_is_refused(cluster, carts):
    expected = 0
    for alone in NODES:
        writer, reader = (carts.quorum[node] for node in NODES if node != alone)
        # The last round's lone node has missed its writes, and now must make the majority.
        with cluster.cut({alone}, set(NODES) - {alone}, {OPERATOR}):
            for _ in range(5):
                expected += 1
                writer.update_one(
                    {"_id": 1, "n": expected - 1} if expected > 1 else {"_id": 1},
                    {"$set": {"n": expected}},
                    upsert=True,
                )
                assert reader.find_one({"_id": 1}) == {"_id": 1, "n": expected}
                writer, reader = reader, writer
            lone = carts.quorum[alone]
            with pytest.raises(OperationFailure, match="was not written"):
                lone.with_options(write_concern=WriteConcern("majority", wtimeout=200)).insert_one({"_id": 2})
            with pytest.raises(OperationFailure, match="exceeded time limit"):
                lone.find_one({"_id": 1}, max_time_ms=300)
            assert carts.lazy[alone].find_one({"_id": 1}) != {"_id": 1, "n": expected}
            with pytest.raises(WTimeoutError):
                writer.with_options(write_concern=WriteConcern(3, wtimeout=1000)).update_one(
                    {"_id": 1}, {"$max": {"n": 0}}
                )
    carts.converge_on([{"_id": 1, "n": expected}])


def test_a_majority_read_repairs_what_it_returns(cluster, carts):
    with cluster.cut({0}, {1}, {2}):
        carts.lazy[0].insert_one({"_id": 1})
        cluster.split({0, 1}, {2})
        assert carts.quorum[0].find_one({"_id": 1}) == {"_id": 1}
        cluster.split({0}, {1, 2})
        assert carts.quorum[2].find_one({"_id": 1}) == {"_id": 1}


def test_a_retry_on_the_other_side_counts_once(cluster, carts):
    carts.insert_everywhere([{"_id": 1, "n": 0}])

    def add(node, transaction, w):
        command = {"update": carts.name, "updates": [{"q": {"_id": 1}, "u": {"$inc": {"n": 1}}}], "$db": "shop"}
        session = {"lsid": {"id": Binary(b"any replica test", 4)}, "txnNumber": Int64(transaction)}
        with MongoConnection(cluster.mongo_port + node) as router:
            assert router.call(command | session | {"writeConcern": {"w": w}})["nModified"] == 1

    for node in NODES:
        add(node, 1, "majority")
    carts.converge_on([{"_id": 1, "n": 1}])
    with cluster.cut(*SPLIT):
        add(0, 2, 1)
        add(1, 2, 1)
        carts.lazy[0].insert_one({"_id": 2})
        carts.lazy[1].insert_one({"_id": 3})
    carts.converge_on([{"_id": 1, "n": 2}, {"_id": 2}, {"_id": 3}])


def test_one_id_under_two_shard_keys_is_a_conflict(cluster, clients):
    carts = declare(cluster, clients, {"home.town": 1})
    with cluster.cut(*SPLIT):
        carts.lazy[0].insert_one({"_id": 1, "home": {"town": "a"}})
        carts.lazy[1].insert_one({"_id": 1, "home": {"town": "b"}})
    carts.converge_on([{"_id": 1, "home": {"town": "b"}}], [{"_id": 1, "home": {"town": "a"}}])
    with pytest.raises(OperationFailure, match="changes a shard key is refused under writes: AnyReplica"):
        carts.quorum[0].update_one({"home.town": "b"}, {"$set": {"home.town": "c"}})


def test_commands_work_through_any_node(carts):
    one, two, three = carts.quorum
    with pytest.raises(BulkWriteError) as stopped:
        one.insert_many([{"_id": number % 20, "n": number} for number in range(30)])
    assert stopped.value.details["nInserted"] == two.count_documents({}) == 20
    with pytest.raises(BulkWriteError):
        two.insert_many([{"_id": number} for number in [*range(100, 150), 7, *range(150, 200)]])
    assert three.delete_many({"_id": {"$gte": 100}}).deleted_count == 50
    with pytest.raises(DuplicateKeyError):
        three.insert_one({"_id": 0})
    two.create_index("n")
    for lazy in carts.lazy:
        wait_for(
            "each copy's index",
            lambda it=lazy: it.count_documents({"n": {"$lt": 5}}, hint="n_1") == 5,
            ignore=(OperationFailure,),
        )
    assert three.update_many({"n": {"$gte": 10}}, {"$inc": {"n": 100}}).modified_count == 10
    last = one.find_one_and_update({}, {"$push": {"l": 1}}, sort=[("n", -1)], return_document=ReturnDocument.AFTER)
    assert last == {"_id": 19, "n": 119, "l": [1]}
    assert two.delete_one({"n": 3}).deleted_count == 1
    assert three.database.command("collStats", carts.name)["count"] == one.estimated_document_count() == 19
    two.aggregate([{"$match": {"_id": 0}}, {"$set": {"merged": True}}, {"$merge": carts.name}])
    assert three.find_one({"merged": True})["_id"] == 0
    one.database.command("collMod", carts.name, validator={"n": {"$type": "int"}})
    with pytest.raises(OperationFailure, match="validation"):
        one.insert_one({"n": "one"})
    one.create_index("at", expireAfterSeconds=0)
    two.update_many({"n": {"$lt": 100}}, {"$set": {"at": datetime(2000, 1, 1, tzinfo=UTC)}})
    carts.converge_on(list(one.find({"n": {"$gte": 100}}).sort("_id")))


def test_what_needs_a_leader_is_refused_with_the_reason(cluster, clients):
    carts = declare(cluster, clients, None)
    collection = carts.quorum[0]
    collection.insert_one({"_id": 1, "list": [1]})
    for reason, attempt in [
        ("same key", lambda: collection.create_index([("_id", 1), ("n", 1)], unique=True)),
        ("same key", lambda: collection.create_index("n", prepareUnique=True)),
        ("needs a leader", lambda: collection.with_options(read_concern=ReadConcern("linearizable")).find_one()),
        ("positional", lambda: collection.update_one({"_id": 1}, {"$inc": {"list.$[]": 1}})),
        ("AnyReplica", lambda: collection.aggregate([{"$out": carts.name}])),
        ("only be read and deleted", lambda: collection.conflicts.insert_one({})),
        ("only be read and deleted", lambda: collection.conflicts.create_index("n")),
        ("only be read and deleted", lambda: collection.conflicts.drop()),
    ]:
        with pytest.raises(OperationFailure, match=reason):
            attempt()


def test_a_nodes_death_fails_no_request_and_loses_no_increment(cluster, carts):
    carts.insert_everywhere([{"_id": 1, "n": 0}])

    def add(node):
        def step(count):
            carts.quorum[node].update_one({"_id": 1}, {"$inc": {"n": 1, f"by.{node}": 1}})
            assert carts.quorum[3 - node].find_one({"_id": 1})["by"][str(node)] == count

        return step

    # With no operator, a shard that needed an election would stay down.
    with cluster.isolated(OPERATOR), repeating(add(1), add(2)) as (counts, advance):
        advance(20)
        with cluster.frozen(0):
            advance(20)
        advance(20)
        cluster.kill_node(0)
        advance(20)
    cluster.wait_until_balanced()
    total = carts.quorum[1].find_one()
    assert total == {"_id": 1, "n": sum(counts), "by": {"1": counts[0], "2": counts[1]}}
    carts.converge_on([total])


def test_a_deleted_collection_returns_with_its_conflicts(cluster, carts):
    with cluster.cut(*SPLIT):
        for node in (0, 1):
            carts.lazy[node].insert_one({"_id": 1, "by": node})
    state = [{"_id": 1, "by": 1}], [{"_id": 1, "by": 0}]
    carts.converge_on(*state)
    cluster.delete(manifests.collection(carts.name, {"_id": "hashed"}, writes="AnyReplica"))
    carts.converge_on([])
    run(cluster.binary, "undelete", "collection", f"shop.{carts.name}", "--dir", cluster.data, seconds=90)
    carts.converge_on(*state)


def test_a_wiped_node_serves_only_once_it_is_refilled(cluster, carts):
    carts.insert_everywhere([{"_id": number} for number in range(200)])
    with cluster.cut({0, 1}, {2}):
        # Only nodes 0 and 1 are sure to have these, so node 2 and an empty node 0 must not pass for a majority.
        carts.quorum[0].delete_many({"_id": {"$gte": 100}})
        cluster.split({0, 2}, {1})
        cluster.wipe_node(0)

        def is_back():
            return carts.name in carts.quorum[0].database.list_collection_names()

        wait_for("node 0 to return", is_back, 60, ignore=(PyMongoError,))
        with pytest.raises(OperationFailure, match="exceeded time limit"):
            carts.quorum[2].count_documents({}, maxTimeMS=2000)
    cluster.wait_until_balanced()
    with cluster.cut({0}, {1, 2}):
        assert carts.lazy[0].count_documents({}) == 100
    carts.converge_on([{"_id": number} for number in range(100)])


@pytest.mark.slow
def test_an_absence_longer_than_the_log_brings_no_deleted_document_back(cluster, clients):
    carts, rewrites = declare(cluster, clients, None), 400
    carts.insert_everywhere([{"_id": number} for number in range(100)])
    folders = [Path(cluster.node(node)["dataDir"]) for node in (1, 2)]

    def bytes_in(folder):
        return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())

    with cluster.isolated(0):
        carts.quorum[1].delete_many({"_id": {"$gte": 50}})
        for _ in range(rewrites):
            carts.quorum[1].replace_one({"_id": 0}, {"noise": os.urandom(1 << 20)})
        carts.quorum[1].replace_one({"_id": 0}, {})
        trimmed = lambda: all(bytes_in(folder) < rewrites << 20 for folder in folders)  # noqa: E731
        wait_for("the logs to lose their start", trimmed, 90, ignore=(FileNotFoundError,))
        assert carts.lazy[0].count_documents({}) == 100
    carts.converge_on([{"_id": number} for number in range(50)])


@pytest.mark.slow
def test_full_disks_refuse_inserts_serve_reads_and_recover_after_a_delete(tmp_path):
    manifest = manifests.storage_cluster(shards=1) + manifests.collection("bulk", None, writes="AnyReplica")
    cluster = DevCluster(tmp_path, manifest)
    with ExitStack() as stack:
        for node, mebibytes in enumerate([512, 64, 64]):
            stack.enter_context(volume(cluster.data / "nodes" / str(node), mebibytes))
        stack.enter_context(cluster).wait_until_balanced()
        pids = cluster.node_pids()
        filler = CollectionFiller(stack.enter_context(mongo_client(cluster.mongo_uri_of(0))).shop.bulk)
        filler.fill()
        assert filler.lost() == []
        filler.collection.delete_many({})
        filler.acknowledged.clear()
        wait_for("inserts to be taken", lambda: not filler.write(), 90)
        assert (filler.lost(), cluster.node_pids()) == ([], pids)
