"""Replay and AnyReplica shards are made, guarded, healed, moved and removed with no order from a person."""

import json
import os
import shutil
import signal

import pytest
from confluent_kafka import KafkaException, TopicPartition
from pymongo.errors import OperationFailure, PyMongoError

from harness import manifests
from harness.admin import Admin
from harness.clients import mongo_client, produce
from harness.dev import DevCluster
from harness.processes import CommandError, run
from harness.waiting import wait_for

COUNT = 200
EVENTS = manifests.topic("events", 2, config={"retention.ms": -1})
CARTS = manifests.collection("carts", {"_id": "hashed"}, writes="AnyReplica")
PAID = manifests.collection("paid", {"_id": "hashed"}, source={"topic": "events", "recovery": "Replay"})


def cluster_of(nodes, **spec):
    return manifests.storage_cluster(nodes, **{"shards": 2, "keepDeletedFor": "0s"} | spec) + EVENTS + CARTS + PAID


def shards(cluster, kind):
    return {shard["name"]: shard["replicas"] for shard in cluster.status()["shards"] if shard["kind"] == kind}


def fill(cluster):
    produce(cluster.bootstrap, "events", ({"key": str(n), "value": json.dumps({"n": n})} for n in range(COUNT)))
    with mongo_client(cluster.mongo_uri) as client:
        client.shop.carts.insert_many({"n": n} for n in range(COUNT))
    assert_whole(cluster)


def assert_whole(cluster):
    """With every document, and with no alarm."""

    def has_all():
        return all(sorted(it["n"] for it in client.shop[name].find()) == [*range(COUNT)] for name in ("carts", "paid"))

    with mongo_client(cluster.mongo_uri) as client:
        wait_for("every document", has_all, 90, ignore=(PyMongoError,))
    status = cluster.status()
    assert status["stranded"] == []
    assert "PossibleLoss" not in {it["type"] for resource in status["resources"] for it in resource["conditions"]}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with DevCluster(tmp_path_factory.mktemp("kinds"), cluster_of(3)) as running:
        running.wait_until_balanced()
        fill(running)
        yield running
    shutil.rmtree(running.data)


def test_each_kind_has_its_own_shards_and_keeps_its_chunks_there(cluster):
    assert {name: sorted(nodes) for name, nodes in shards(cluster, "AnyReplica").items()} == {
        "shard-0-any3": [0, 1, 2],
        "shard-1-any3": [0, 1, 2],
    }
    assert [len(nodes) for nodes in shards(cluster, "Replay").values()] == [1, 1]
    homes = {it["name"]: {chunk["shard"] for chunk in it["chunks"]} for it in cluster.status()["collections"]}
    assert homes == {"shop.carts": set(shards(cluster, "AnyReplica")), "shop.paid": set(shards(cluster, "Replay"))}
    with mongo_client(cluster.mongo_uri) as client:
        hosts = {it["_id"]: it["host"].count(",") + 1 for it in client.admin.command("listShards")["shards"]}
        assert (hosts["shard-0-any3"], hosts["shard-0-replay"]) == (3, 1)
        with pytest.raises(OperationFailure, match="is of kind Leader"):
            client.admin.command("moveChunk", "shop.carts", find={"_id": 1}, to="shard-0")
        with pytest.raises(OperationFailure, match="AnyReplica"):
            client.shop.carts.create_index([("_id", 1), ("n", 1)], unique=True)
        with pytest.raises(OperationFailure, match="AnyReplica"):
            client.shop.carts.rename("baskets")


def test_the_topic_of_a_replay_collection_keeps_its_records(cluster):
    with Admin(cluster.bootstrap) as admin:
        with pytest.raises(KafkaException, match=r"shop\.paid is rebuilt from events"):
            admin.alter("events", "retention.bytes", "1000")
        with pytest.raises(KafkaException, match="POLICY_VIOLATION"):
            admin.delete("events")
        (deletion,) = admin.client.delete_records([TopicPartition("events", 0, -1)]).values()
        with pytest.raises(KafkaException, match="POLICY_VIOLATION"):
            deletion.result(60)
    with pytest.raises(CommandError, match="Collection paid is rebuilt from Topic events"):
        cluster.delete(EVENTS)
    brief = manifests.topic("brief") + manifests.collection("c", None, source={"topic": "brief", "recovery": "Replay"})
    with pytest.raises(CommandError, match=r"retention\.ms could drop records of brief"):
        cluster.apply(brief)
    cluster.delete(brief)


def test_a_wiped_node_gets_its_shards_back(cluster):
    cluster.wipe_node(shards(cluster, "Replay")["shard-0-replay"][0])
    cluster.wait_until_balanced(120)
    assert_whole(cluster)


@pytest.mark.slow
def test_a_lost_catalog_returns_with_its_kinds_and_still_heals(cluster):
    before = shards(cluster, "AnyReplica"), shards(cluster, "Replay")
    cluster.stop()
    shutil.rmtree(cluster.data / "catalog")
    shutil.rmtree(cluster.data / f"nodes/{before[1]['shard-1-replay'][0]}")
    cluster.start(120)
    cluster.wait_until_balanced(120)
    assert (shards(cluster, "AnyReplica"), shards(cluster, "Replay")) == before
    assert_whole(cluster)


def test_the_siblings_go_with_their_last_collection_and_return_with_the_next(cluster):
    cluster.delete(CARTS + PAID + EVENTS)
    wait_for(
        "the siblings to go", lambda: [it["name"] for it in cluster.status()["shards"]] == ["shard-0", "shard-1"], 90
    )
    cluster.apply(CARTS + PAID + EVENTS)
    fill(cluster)


@pytest.mark.slow
@pytest.mark.manifest(cluster_of(4, shards=4, replaceLostNodeAfter="3s"))
def test_a_lost_nodes_shards_are_rebuilt_elsewhere_and_it_may_return(own):
    def has_healed():
        siblings = [shard for shard in own.status()["shards"] if shard["kind"] != "Leader"]
        return all(3 not in it["replicas"] and sorted(it["inSync"]) == sorted(it["replicas"]) for it in siblings)

    fill(own)
    assert all(any(3 in nodes for nodes in shards(own, kind).values()) for kind in ("Replay", "AnyReplica"))
    with own.frozen(3):
        wait_for("whole shards without node 3", has_healed, 120)
    own.wait_until_balanced(120)
    assert_whole(own)


@pytest.mark.slow
@pytest.mark.manifest(cluster_of(4, shards=4))
def test_scaling_in_moves_sole_replicas_and_then_drains_into_fewer_copies(own):
    fill(own)
    own.apply(cluster_of(3, shards=4))
    wait_for("node 3 to go", lambda: len(own.status()["nodes"]) == 3, 120)
    assert_whole(own)
    own.apply(cluster_of(2, shards=1, replication={"replicas": 2}))
    names = ["shard-0", "shard-0-replay", "shard-0-any2"]
    wait_for("three shards", lambda: [shard["name"] for shard in own.status()["shards"]] == names, 240)
    own.wait_until_balanced(120)
    assert_whole(own)


@pytest.mark.slow
@pytest.mark.manifest(manifests.storage_cluster(3, shards=1) + CARTS)
def test_a_shard_that_has_lost_a_majority_of_its_copies_goes_on_from_the_last_and_says_so(own):
    def conditions():
        (carts,) = (it for it in own.status()["resources"] if it["name"] == "carts")
        return {it["type"] for it in carts["conditions"] if it["status"]}

    with mongo_client(own.mongo_uri, w=3) as client:
        client.shop.carts.insert_many({"n": n} for n in range(COUNT))
    with own.frozen(1, 2):
        for node in (1, 2):
            shutil.rmtree(own.node(node)["dataDir"])
        for pid in [own.node_pids()[node] for node in (1, 2)]:
            os.kill(pid, signal.SIGKILL)
    wait_for("the copies to be refilled", lambda: conditions() == {"Ready", "Applied", "PossibleLoss"}, 120)
    with mongo_client(own.mongo_uri) as client:
        assert client.shop.carts.count_documents({}) == COUNT


@pytest.mark.slow
@pytest.mark.manifest(manifests.storage_cluster(3, shards=1) + CARTS)
def test_a_recovery_puts_every_copy_on_the_last_node_and_they_part_later(own):
    with mongo_client(own.mongo_uri, w=3) as client:
        client.shop.carts.insert_many({"n": n} for n in range(COUNT))
    groups = 1 + 2 + sum(len(topic["partitions"]) for topic in own.status()["topics"])
    with own.frozen(1, 2), mongo_client(f"mongodb://127.0.0.1:{own.mongo_port}") as client:
        wait_for(
            "the shard, two copies and each partition to be stranded", lambda: len(own.status()["stranded"]) == groups
        )
        run(own.binary, "recover", "--dir", own.data, "--lost", "1,2", "--accept-loss", seconds=120)
        assert shards(own, "AnyReplica") == {"shard-0-any3": [0, 0, 0]}
        client.shop.carts.insert_one({"n": COUNT})
    own.wait_until_balanced(120)
    assert sorted(shards(own, "AnyReplica")["shard-0-any3"]) == [0, 1, 2]
    with mongo_client(own.mongo_uri) as client:
        assert client.shop.carts.count_documents({}) == COUNT + 1


@pytest.mark.slow
@pytest.mark.manifest(manifests.storage_cluster(3, shards=1) + CARTS)
def test_a_cluster_of_three_shrinks_to_the_two_nodes_that_are_left(own):
    with mongo_client(own.mongo_uri) as client:
        client.shop.carts.insert_many({"n": n} for n in range(COUNT))
    with own.frozen(2), mongo_client(f"mongodb://127.0.0.1:{own.mongo_port}") as client:
        wait_for("node 2 to be missed", lambda: not own.node(2)["up"])
        own.apply(manifests.storage_cluster(2, shards=1, replication={"replicas": 2}, replaceLostNodeAfter="3s"))
        wait_for("the old shard to go", lambda: list(shards(own, "AnyReplica")) == ["shard-0-any2"], 120)
        assert client.shop.carts.count_documents({}) == COUNT


@pytest.mark.slow
@pytest.mark.manifest(manifests.storage_cluster(3, shards=1) + CARTS)
def test_a_replacement_is_not_whole_while_the_only_other_holder_of_a_write_is_away(own):
    def copies():
        return next(shard for shard in own.status()["shards"] if shard["kind"] == "AnyReplica")

    def leads():
        return own.node(0)["leaders"]

    with own.frozen(1):
        own.wipe_node(0)
        wait_for("node 0 to be missed", lambda: leads() == 0)
        wait_for("the replacement to be elected", lambda: leads() > 0, 60)
        with pytest.raises(TimeoutError):
            wait_for("the replacement to pass for whole", lambda: 0 in copies()["inSync"], 3)
    wait_for("three whole copies", lambda: len(copies()["inSync"]) == 3, 60)
