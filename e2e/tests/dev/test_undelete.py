"""What has been deleted is gone for clients, and `ballast undelete` brings it back."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from confluent_kafka import Consumer, TopicPartition
from pymongo.errors import DuplicateKeyError, OperationFailure

from harness import manifests
from harness.admin import Admin
from harness.clients import committed_offsets, consume, mongo_client, produce
from harness.processes import CommandError, run
from harness.waiting import wait_for
from harness.workload import Workload


def undelete(cluster, *arguments):
    return run(cluster.binary, "undelete", *arguments, "--dir", cluster.data, seconds=90)


def kept(cluster, name):
    """The latest first."""
    return [entry for entry in cluster.status()["deleted"] if entry["name"] == name]


def values(cluster, topic):
    return [message.value() for message in consume(cluster.bootstrap, topic, [0])[0]]


def mirror_of(cluster, kind, name):
    return wait_for("a mirror", lambda: next(it.get("resource") for it in cluster.status()[kind] if it["name"] == name))


def test_a_topic_returns_with_its_records_settings_and_offsets(shared):
    name = "undeleted"
    with Admin(shared.bootstrap) as admin:
        admin.create(name, 1, config={"segment.ms": "60000"})
        produce(shared.bootstrap, name, [{"value": "first"}, {"value": "second"}])
        with closing(Consumer({"bootstrap.servers": shared.bootstrap, "group.id": name})) as consumer:
            consumer.commit(offsets=[TopicPartition(name, 0, 1)], asynchronous=False)
        admin.delete(name)
        assert name not in admin.partitions()
        assert committed_offsets(shared.bootstrap, name) == {}
        (entry,) = kept(shared, name)
        deleted, until = (datetime.fromisoformat(entry[key]) for key in ("deletedAt", "keptUntil"))
        assert abs(datetime.now(UTC) - deleted) < timedelta(minutes=1)
        assert until - deleted == timedelta(days=1)
        assert any(line.split()[:2] == ["topic", name] for line in undelete(shared).splitlines())

        assert undelete(shared, "topic", name) == f"topic {name} is back\n"
        produce(shared.bootstrap, name, [{"value": "third"}])
        assert values(shared, name) == [b"first", b"second", b"third"]
        assert admin.settings(name) == {"segment.ms": "60000"}
        assert committed_offsets(shared.bootstrap, name) == {(name, 0): 1}

        admin.delete(name)
        admin.create(name, 1)
        produce(shared.bootstrap, name, [{"value": "new"}])
        with pytest.raises(CommandError, match="exists; choose another name with --as"):
            undelete(shared, "topic", name)
        undelete(shared, "topic", name, "--as", "undeleted-old")
        assert (values(shared, name), len(values(shared, "undeleted-old"))) == ([b"new"], 3)
        assert committed_offsets(shared.bootstrap, name) == {}
    with pytest.raises(CommandError, match=f"no deleted topic {name} is kept"):
        undelete(shared, "topic", name)


def test_a_collection_returns_with_its_indexes_and_a_manifest_adopts_it(shared, database):
    manifest = manifests.collection("undeleted", {"_id": "hashed"})
    shared.apply(manifest)
    collection = database.undeleted
    collection.insert_many({"_id": number, "email": number} for number in range(300))
    collection.create_index("email")
    database.command("collMod", "undeleted", validator={"email": {"$exists": True}})
    shared.delete(manifest)
    wait_for("every router to know", lambda: all(node["current"] for node in shared.status()["nodes"]))
    assert "undeleted" not in database.list_collection_names()
    assert not any(name.startswith("$") for name in database.client.list_database_names())
    assert collection.count_documents({}) == 0

    collection.insert_one({"_id": "second"})
    collection.drop()
    latest, older = kept(shared, "shop.undeleted")
    assert latest["deletedAt"] > older["deletedAt"]
    undelete(shared, "collection", "shop.undeleted", "--as", "undeleted.second")
    assert list(database.client.undeleted.second.find()) == [{"_id": "second"}]
    undelete(shared, "collection", "shop.undeleted", "--id", older["id"])
    assert mirror_of(shared, "collections", "shop.undeleted").startswith("shop-undeleted-")
    shared.apply(manifest)
    assert collection.count_documents({}) == len(list(collection.find().hint("email_1"))) == 300
    with pytest.raises(DuplicateKeyError):
        collection.insert_one({"_id": 7, "email": 7})
    with pytest.raises(OperationFailure, match="validation"):
        collection.insert_one({"_id": 300})


def test_a_dropped_database_and_a_replaced_collection_return(shared, database):
    doomed = database.client.doomed
    for name in ("a", "b"):
        doomed[name].insert_many({"_id": number, "pad": name * 20_000} for number in range(500))
    doomed.a.aggregate([{"$limit": 1}, {"$out": "b"}])
    undelete(shared, "collection", "doomed.b", "--as", "doomed.c")
    assert [doomed[name].count_documents({}) for name in "abc"] == [500, 1, 500]

    cursor = doomed.a.find(batch_size=2)
    next(cursor)
    database.client.drop_database("doomed")
    with pytest.raises(OperationFailure, match="dropped"):
        list(cursor)
    names = sorted(entry["name"] for entry in shared.status()["deleted"] if entry["name"].startswith("doomed."))
    assert names == ["doomed.a", "doomed.b", "doomed.c"]
    undelete(shared, "collection", "doomed.a")
    assert (doomed.list_collection_names(), doomed.a.count_documents({})) == (["a"], 500)
    database.client.drop_database("doomed")


@pytest.mark.slow
@pytest.mark.manifest(manifests.quickstart(nodes=4))
def test_what_is_kept_outlasts_a_lost_disk_a_scale_in_and_a_restart_until_its_time_is_over(own):
    data = manifests.topic("orders", 12) + manifests.collection("customers", {"_id": "hashed"})
    with Workload(own.addresses) as workload:
        workload.wait_for_progress()
    own.delete(data)
    own.wipe_node(0)
    own.wait_until_balanced()
    own.apply(manifests.storage_cluster(3))
    wait_for("three nodes and shards", lambda: [len(own.status()[key]) for key in ("nodes", "shards")] == [3, 3], 90)
    own.wait_until_balanced()
    own.kill_everything()
    own.manifest = manifests.storage_cluster(3)
    own.start()
    wait_for("their sizes", lambda: [bool(entry["bytes"]) for entry in own.status()["deleted"]] == [True, True])
    undelete(own, "topic", "orders")
    undelete(own, "collection", "shop.customers")
    assert workload.violations() == []

    def stored():
        return sum(entry["bytes"] for entry in own.status()["nodes"])

    with Admin(own.bootstrap) as admin, mongo_client(own.mongo_uri) as client:
        produce(own.bootstrap, "orders", [{"value": "x" * 500_000}] * 4)
        wait_for("the records to count", lambda: stored() > 5_000_000)
        admin.delete("orders")
        client.shop.customers.drop()
    own.apply(manifests.storage_cluster(3, keepDeletedFor="1s"))
    wait_for("both to be erased", lambda: own.status()["deleted"] == [] and stored() < 1_000_000)
    assert undelete(own) == "No deleted topic or collection is kept.\n"


@pytest.mark.parametrize("rounds", [3, pytest.param(16, marks=pytest.mark.slow)])
def test_a_declared_topic_gets_its_shape_though_a_producer_races_to_create_it(shared, rounds):
    def race(name, delay):
        time.sleep(delay)
        return produce(shared.bootstrap, name, [{"value": "early", "partition": 0}])

    with ThreadPoolExecutor() as pool:
        for number in range(rounds):
            name = f"raced-{rounds}-{number}"
            manifest = manifests.topic(name, 3, replication={"replicas": 3})
            producer = pool.submit(race, name, 0.02 * (number % 4))
            time.sleep(0.05 * (number % 2))
            shared.apply(manifest)
            producer.result()
            (topic,) = (topic for topic in shared.status()["topics"] if topic["name"] == name)
            assert (topic["resource"], [len(it["replicas"]) for it in topic["partitions"]]) == (name, [3, 3, 3])
            assert f"Topic {name} unchanged" in shared.apply(manifest)
            assert values(shared, name) == [b"early"]
