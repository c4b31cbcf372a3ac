"""Collections that follow a topic."""

import itertools
import json
from contextlib import suppress
from datetime import datetime

import pytest
from bson import Int64, ObjectId, json_util
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from pymongo import InsertOne, ReadPreference
from pymongo.errors import ExecutionTimeout, OperationFailure, PyMongoError

from harness import manifests
from harness.clients import consume, mongo_client, produce
from harness.derived import KEPT, RECOVERIES, conditions, derived, move_a_chunk, source_status, wait_until_equal
from harness.dev import DevCluster
from harness.processes import CommandError, run
from harness.racing import repeating
from harness.waiting import wait_for

numbers = itertools.count()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    manifest = manifests.storage_cluster(kafka={"config": {"log.cleaner.backoff.ms": 100}})
    with DevCluster(tmp_path_factory.mktemp("derived"), manifest) as running:
        with mongo_client(running.mongo_uri) as client:
            client.admin.command("balancerStop")
        pids = running.node_pids()
        yield running
        assert running.node_pids() == pids, "a node crashed"


class Stream:
    """A topic, and a collection of the same name that can be derived from it."""

    def __init__(self, cluster, client):
        self.cluster, self.name = cluster, f"stream-{next(numbers)}"
        self.collection = client[manifests.DATABASE][self.name]
        self.topic = manifests.topic(self.name, 3, config=KEPT)
        cluster.apply(self.topic)

    def derive(self, *pipeline, **options):
        self.cluster.apply(derived(self.name, self.name, pipeline, **options))

    def send(self, pairs, settings=None, **fields):
        def encoded(value):
            return json.dumps(value) if isinstance(value, dict) else value

        records = ({"key": encoded(key), "value": encoded(value), **fields} for key, value in pairs)
        return produce(self.cluster.bootstrap, self.name, records, **(settings or {}))

    def becomes(self, documents):
        wait_until_equal(self.collection, documents)

    def reports(self, **expected):
        def status():
            found = source_status(self.cluster, self.name)
            return found if all(found.get(name) == value for name, value in expected.items()) else None

        return wait_for(f"a status with {expected}", status, 60)

    def halts(self):
        return wait_for("a halt", lambda: source_status(self.cluster, self.name).get("halted"), 60)

    def objects(self, type_, reason):
        def message():
            found = conditions(self.cluster, self.name)[type_]
            return found["message"] if found["reason"] == reason else None

        return wait_for(f"{type_}={reason}", message, 60)

    def delete_records(self, partition, offset):
        admin = AdminClient({"bootstrap.servers": self.cluster.bootstrap})
        for future in admin.delete_records([TopicPartition(self.name, partition, offset)]).values():
            future.result(60)


@pytest.fixture
def stream(cluster):
    with mongo_client(cluster.mongo_uri) as client:
        yield Stream(cluster, client)


@pytest.mark.parametrize("recovery", RECOVERIES)
def test_records_put_replace_and_delete_documents(stream, recovery):
    stream.send((f"k{n}", {"n": n, "paid": True, "secret": 1}) for n in range(300))
    stream.derive({"$match": {"paid": True}}, {"$project": {"n": 1}}, recovery=recovery)
    # The first read waits for the build.
    assert stream.collection.count_documents({}) == 300
    stream.collection.create_index("n")
    for codec, pairs in {
        "gzip": [("k0", None), ("never-there", None)],
        "snappy": [("k1", {"n": 1, "paid": False})],
        "lz4": [("k2", {"n": -2, "paid": True, "pad": "x" * 1000})],
        "zstd": [("k3", None), ("k3", {"n": -3, "paid": True, "pad": "x" * 1000})],
    }.items():
        stream.send(pairs, {"compression_type": codec})
    stream.becomes({"_id": f"k{n}", "n": -n if n < 4 else n} for n in range(2, 300))
    assert [it["_id"] for it in stream.collection.find({"n": {"$lt": 0}}).hint("n_1").sort("n")] == ["k3", "k2"]
    stream.reports(topic=stream.name, recovery=recovery, built=True, lag=0, skipped=0)


def test_keys_and_values_keep_their_types(stream):
    stream.derive(key=None)
    oid, value = ObjectId(), {"at": datetime(2020, 1, 2), "long": Int64(1), "double": 0.1 + 0.2}
    text = json_util.dumps(value, json_options=json_util.CANONICAL_JSON_OPTIONS)
    stream.send((key, text) for key in ["7", {"_id": 7}, json_util.dumps({"zone": "eu", "_id": oid}), b"\xff"])
    stream.becomes({"_id": id_, **value} for id_ in ["7", 7, oid, b"\xff"])
    assert stream.collection.count_documents({"long": {"$type": "long"}}) == 4


def test_only_committed_records_apply(stream):
    stream.derive()
    producer = Producer({"bootstrap.servers": stream.cluster.bootstrap, "transactional.id": stream.name})
    producer.init_transactions(60)
    for key, end in [("aborted", producer.abort_transaction), ("committed", producer.commit_transaction)]:
        producer.begin_transaction()
        producer.produce(stream.name, "{}", key, partition=0)
        producer.flush(60)
        stream.send([(f"beside-{key}", {})], partition=1)
        wait_for("the other partition", lambda key=key: stream.collection.find_one({"_id": f"beside-{key}"}))
        assert stream.collection.find_one({"_id": key}) is None
        end(60)
    stream.becomes({"_id": key} for key in ["beside-aborted", "beside-committed", "committed"])


@pytest.mark.parametrize("recovery", RECOVERIES)
def test_bad_records_are_counted_once_also_after_their_chunks_move(stream, recovery):
    indexes = [{"keys": [{"field": "a"}, {"field": "b"}]}]
    stream.derive({"$set": {"n": {"$abs": "$n"}}}, recovery=recovery, indexes=indexes)
    bad = [(None, {}), ("k0", "[1]"), ("k1", {"n": "text"}), ("k2", {"a": [1], "b": [2]}), ("k3", b"\xff")]
    stream.send([(f"k{n}", {"n": -n}) for n in range(20)] + bad, partition=1)
    (last,) = stream.send([("k4", "no JSON")], partition=1)
    expected = [{"_id": f"k{n}", "n": n} for n in range(20)]
    skip = stream.reports(skipped=6, lag=0)["lastSkipped"]
    assert (skip["partition"], skip["offset"]) == (1, last.offset())
    assert f"offset {last.offset()} of partition 1" in stream.objects("RecordsSkipped", "RecordsSkipped")
    assert f"1@{last.offset()}" in run(stream.cluster.binary, "status", "--dir", stream.cluster.data)
    for turn in range(3):
        move_a_chunk(stream.collection, turn)
    # Older than what the moved documents follow, so the stamps must have come along.
    stream.send([(f"k{n}", {"n": 0}) for n in range(20)] + [("k5", "")], partition=2, timestamp=1000)
    stream.reports(skipped=7, lag=0)
    assert sorted(stream.collection.find(), key=lambda it: it["n"]) == expected


def test_a_key_in_two_partitions_follows_its_latest_record_on_a_replay_too(stream):
    stream.derive()
    for key, value, partition, timestamp in [
        ("a", {"v": "new"}, 0, 2000),
        ("a", {"v": "old"}, 1, 1000),
        ("b", {"v": "old"}, 0, 1000),
        ("b", None, 2, 2000),
        ("c", {"v": "old"}, 1, 2000),
        ("c", {"v": "new"}, 1, 1000),
    ]:
        stream.send([(key, value)], partition=partition, timestamp=timestamp)
    stream.becomes({"_id": key, "v": "new"} for key in "ac")
    stream.derive({"$set": {"replayed": True}})
    stream.becomes({"_id": key, "v": "new", "replayed": True} for key in "ac")


def test_every_way_to_write_is_refused_with_the_reason(stream):
    stream.send([("a", {"n": 1})])
    stream.derive(key=None)
    target, other = stream.collection, stream.collection.database[f"{stream.name}-other"]
    other.insert_one({"_id": "b"})
    for write, reason in [
        (lambda: target.insert_one({}), "derived from a topic"),
        (lambda: target.update_many({}, {"$set": {"n": 2}}), "derived from a topic"),
        (lambda: target.delete_one({"_id": "a"}), "derived from a topic"),
        (lambda: target.find_one_and_delete({}), "derived from a topic"),
        (lambda: target.database.client.bulk_write([InsertOne({}, namespace=target.full_name)]), "derived from"),
        (lambda: other.aggregate([{"$out": target.name}]), "derived from a topic"),
        (lambda: other.aggregate([{"$merge": target.name}]), "derived from a topic"),
        (lambda: other.rename(target.name, dropTarget=True), "derived from a topic"),
        (lambda: target.rename("elsewhere"), "cannot be renamed"),
        (target.drop, "delete that resource"),
        (lambda: target.create_index("n", unique=True), "cannot be unique"),
        (lambda: target.create_index("n", expireAfterSeconds=1), "cannot expire"),
        (lambda: target.database.command("collMod", target.name, validator={"n": 2}), "no validator"),
    ]:
        with pytest.raises(PyMongoError) as refusal:
            write()
        assert reason in f"{refusal.value} {getattr(refusal.value, 'details', '')}"
    assert list(target.find()) == [{"_id": "a", "n": 1}]


@pytest.mark.parametrize("recovery", RECOVERIES)
def test_a_changed_pipeline_switches_all_documents_at_once(stream, recovery):
    stream.send((f"k{n}", {"n": n}) for n in range(1000))
    stream.derive({"$set": {"v": 1}}, recovery=recovery)
    stream.collection.create_index("v")
    seen = []

    def read(_):
        try:
            seen.append(list(stream.collection.aggregate([{"$sortByCount": "$v"}])))
        except OperationFailure as error:
            assert "dropped or renamed" in str(error)

    with repeating(read) as (_, advance):
        advance(1)
        with pytest.raises(CommandError, match=r"\$rand is not allowed"):
            stream.derive({"$set": {"v": {"$rand": {}}}}, recovery=recovery)
        stream.derive({"$set": {"v": 1}}, recovery=recovery)
        stream.reports(next=None)
        stream.derive({"$set": {"v": 2}}, recovery=recovery)
        stream.derive({"$set": {"v": 3}}, recovery=recovery)
        stream.becomes({"_id": f"k{n}", "n": n, "v": 3} for n in range(1000))
        advance(2)
    assert all([group["count"] for group in groups] == [1000] for groups in seen)
    versions = [groups[0]["_id"] for groups in seen]
    assert versions == sorted(versions) and (versions[0], versions[-1]) == (1, 3)
    stream.send([("late", {})])
    wait_for("a later record", lambda: stream.collection.count_documents({"v": 3}, hint="v_1") == 1001)
    assert stream.collection.database.client.list_database_names().count("shop") == 1
    assert not [name for name in stream.collection.database.client.list_database_names() if "$" in name]


def test_a_pipeline_that_cannot_run_serves_nothing_until_it_is_mended(stream):
    stream.send([("a", {})])
    with pytest.raises(CommandError, match=r"the stage \$group is not allowed"):
        stream.derive({"$group": {"_id": None}})
    with pytest.raises(ExecutionTimeout):
        stream.collection.count_documents({}, maxTimeMS=300)
    assert stream.collection.database.command("dbStats")["ok"]
    stream.derive()
    stream.becomes([{"_id": "a"}])


def test_it_follows_a_topic_that_grows_is_deleted_and_is_made_again(stream):
    stream.derive()
    grown = manifests.topic(stream.name, 5, config=KEPT)
    stream.cluster.apply(grown)
    stream.send([("a", {})], partition=4)
    stream.becomes([{"_id": "a"}])
    stream.cluster.delete(grown)
    stream.reports(topic=None, halted="its topic has been deleted")
    assert list(stream.collection.find()) == [{"_id": "a"}]
    stream.cluster.apply(stream.topic)
    stream.send([("b", {})])
    stream.becomes([{"_id": "b"}])


def test_a_first_build_takes_what_is_left_and_a_rebuild_refuses_to(stream):
    stream.send(((key, {}) for key in "abc"), partition=0)
    stream.delete_records(0, 1)
    stream.derive()
    stream.becomes({"_id": key} for key in "bc")
    # The command returns once the copy has begun, which may be before it finds the gap.
    with suppress(CommandError):
        stream.derive({"$set": {"v": 2}})
    assert "partition 0 starts at offset 1, and offset 0 is needed" in stream.objects("Applied", "RecordsLost")
    stream.send([("d", {})], partition=0)
    stream.becomes({"_id": key} for key in "bcd")


def test_a_replay_that_finds_the_start_gone_serves_nothing(stream):
    stream.send(((key, {}) for key in "abc"), partition=0)
    stream.delete_records(0, 1)
    with suppress(CommandError):
        stream.derive(recovery="Replay")
    assert "partition 0 starts at offset 1" in stream.objects("Ready", "RecordsLost")
    with pytest.raises(ExecutionTimeout):
        stream.collection.count_documents({}, maxTimeMS=300)


def purge_a_tombstone(stream):
    """Leaves b, c and z of the keys in partition 0, and no trace of a."""
    eager = {"segment.ms": 1, "min.cleanable.dirty.ratio": "0", "delete.retention.ms": 0}
    stream.cluster.apply(manifests.topic(stream.name, 3, config={"cleanup.policy": "compact", **eager}))
    for value in [{"v": 1}, {"v": 2}]:
        stream.send(((key, value) for key in "abc"), {"compression_type": "lz4"}, partition=0)
    stream.send([("a", None)], partition=0)

    def is_compacted():
        stream.send([("z", {"v": 2})], partition=0)
        return [record.key() for record in consume(stream.cluster.bootstrap, stream.name, [0])[0]][:3] == [
            b"b",
            b"c",
            b"z",
        ]

    wait_for("compaction", is_compacted, 60)


def test_a_compacted_topic_is_replayed_across_its_gaps(stream):
    purge_a_tombstone(stream)
    stream.cluster.apply(manifests.topic(stream.name, 3, config={"cleanup.policy": "compact"}))
    stream.derive(recovery="Replay")
    assert list(stream.collection.find().sort("_id")) == [{"_id": key, "v": 2} for key in "bcz"]


def test_a_collection_that_has_missed_a_purged_tombstone_says_so(stream):
    stream.send([("a", {})], partition=0)
    stream.derive()
    stream.becomes([{"_id": "a"}])
    stream.cluster.delete(derived(stream.name, stream.name))
    purge_a_tombstone(stream)
    run(stream.cluster.binary, "undelete", "collection", stream.collection.full_name, "--dir", stream.cluster.data)
    assert "partition 0 has purged deletions" in stream.halts()


def test_a_replay_collection_that_returns_to_a_cut_topic_says_so(stream):
    stream.send(((key, {}) for key in "ab"), partition=0)
    stream.derive(recovery="Replay")
    stream.becomes({"_id": key} for key in "ab")
    stream.cluster.delete(derived(stream.name, stream.name))
    stream.delete_records(0, 1)
    run(stream.cluster.binary, "undelete", "collection", stream.collection.full_name, "--dir", stream.cluster.data)
    assert "partition 0 starts at offset 1" in stream.halts()


def test_followers_and_change_streams_show_it(stream):
    stream.derive(key=None)
    stream.becomes([])
    with stream.collection.watch() as changes:
        stream.send([("a", {"v": 1}), ("a", {"v": 1}), ("a", {"v": 2}), ("a", None), ("b", {})], partition=0)
        assert [changes.next()["operationType"] for _ in range(4)] == ["insert", "replace", "delete", "insert"]
        wait_until_equal(stream.collection.with_options(read_preference=ReadPreference.SECONDARY), [{"_id": "b"}])
        stream.derive({"$set": {"v": 3}}, key=None)
        assert [change["operationType"] for change in changes] == ["drop", "invalidate"]


def test_a_deleted_collection_returns_from_the_bin_and_catches_up(stream):
    stream.send([("a", {})])
    stream.derive()
    stream.becomes([{"_id": "a"}])
    stream.cluster.delete(derived(stream.name, stream.name))
    stream.send([("b", {})])
    run(stream.cluster.binary, "undelete", "collection", stream.collection.full_name, "--dir", stream.cluster.data)
    stream.becomes({"_id": key} for key in "ab")
