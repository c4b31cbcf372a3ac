"""Real clients write through each fault, and every acknowledged write is read back once and in order."""

import signal
import time
from contextlib import ExitStack, contextmanager

import pytest

from harness import manifests
from harness.clients import consume, mongo_client, partition_leaders, produce
from harness.waiting import wait_for
from harness.workload import Workload


@contextmanager
def steady_writes(cluster):
    with Workload(cluster.addresses) as workload:
        workload.wait_for_progress()
        yield workload
        cluster.wait_until_balanced()
        workload.wait_for_progress()
        assert workload.violations() == []


def leader_of_both(cluster, workload):
    """A node that leads a partition and a shard."""
    return min({shard["leader"] for shard in cluster.status()["shards"]} & set(workload.leaders().values()))


def test_a_killed_leader(own):
    with steady_writes(own) as workload:
        own.kill_node(leader_of_both(own, workload))
        workload.wait_for_progress()


def test_a_frozen_leader_is_replaced_and_then_thawed(own):
    with steady_writes(own) as workload, own.frozen(leader_of_both(own, workload)):
        workload.wait_for_progress()


@pytest.mark.slow
def test_a_stale_copy_never_leads_and_service_resumes_with_one_fresh_copy(own):
    def waits():
        status = own.status()
        groups = status["shards"] + [partition for topic in status["topics"] for partition in topic["partitions"]]
        assert 0 not in [group["leader"] for group in groups]
        return {group.get("waiting") for group in groups}

    with steady_writes(own) as workload, ExitStack() as last, ExitStack() as second:
        with own.frozen(0):
            workload.wait_for_progress()
            wait_for("the others to lead all", lambda: waits() == {None}, ignore=(AssertionError,))
            second.enter_context(own.frozen(1))
            last.enter_context(own.frozen(2))
        quorum = {"an election needs 2 of its voters, and the operator reaches 1"}
        wait_for("the status to name the missing quorum", lambda: waits() == quorum)
        time.sleep(2)
        assert waits() == quorum
        second.close()
        workload.wait_for_progress()


@pytest.mark.parametrize("nodes", [(1, 2), (0, 1, 2)], ids=["most nodes", "every node"])
def test_a_pause_that_outlasts_the_clients_timeouts(own, nodes):
    with steady_writes(own), own.frozen(*nodes):
        time.sleep(2.5)


def test_a_wiped_leader_is_refilled_and_then_carries_the_quorum(own):
    with steady_writes(own) as workload:
        wiped = leader_of_both(own, workload)
        own.wipe_node(wiped)
        workload.wait_for_progress()
        own.wait_until_balanced()
        with own.frozen((wiped + 1) % 3):
            workload.wait_for_progress()


@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM"])
def test_everything_stops_at_once_and_starts_again(own, how):
    with steady_writes(own):
        if how == "SIGKILL":
            own.kill_everything()
        else:
            assert own.stop(signal.SIGTERM) == 0
        own.start()


@pytest.mark.slow
@pytest.mark.parametrize("durability", ["Disk", "Replicated"])
def test_every_node_is_killed_and_frozen_in_turn(own, durability):
    own.apply(manifests.topic("events", 12, replication={"durability": durability}))
    with Workload(own.addresses, topic="events") as workload:
        for node in [0, 1, 2] * 2:
            own.kill_node(node)
            workload.wait_for_progress()
            own.wait_until_balanced()
            with own.frozen((node + 1) % 3):
                workload.wait_for_progress()
            own.wait_until_balanced()
        assert workload.violations() == []


@pytest.mark.manifest(
    manifests.storage_cluster(shards=1, mongodb={"config": {"changeStreamHistoryMB": 0}})
    + manifests.topic("orders", 3)
    + manifests.collection("customers", {"_id": 1})
)
def test_a_wiped_node_gets_a_snapshot_and_then_leads_with_all_the_data(own):
    filler = bytes(range(256)) * 1024
    records = [b"%d" % number + filler for number in range(40)]
    documents = [{"_id": number, "filler": filler} for number in range(600)]
    wiped = own.status()["shards"][0]["leader"]
    partition = next(index for index, node in partition_leaders(own.bootstrap, "orders").items() if node == wiped)
    produce(own.bootstrap, "orders", [{"value": record, "partition": partition} for record in records])
    with mongo_client(own.mongo_uri) as client:
        # So much that the start of the shard's log is dropped.
        client.shop.customers.insert_many(documents)
        client.shop.customers.delete_many({"_id": {"$gte": 40}})
    own.stop()
    own.start()
    own.wait_until_balanced()

    own.wipe_node(wiped)
    own.wait_until_balanced(180)
    assert "sent a snapshot" in own.log.read_text()

    def leaders():
        return {own.status()["shards"][0]["leader"], partition_leaders(own.bootstrap, "orders")[partition]}

    wait_for("the leaders to move back", lambda: leaders() == {wiped}, 120, interval=0.5)
    with mongo_client(own.mongo_uri) as client:
        assert list(client.shop.customers.find().sort("_id")) == documents[:40]
    assert [message.value() for message in consume(own.bootstrap, "orders", [partition])[partition]] == records


def test_the_workload_notices_damage_to_what_it_wrote(own):
    with Workload(own.addresses) as workload, mongo_client(own.mongo_uri) as client:
        workload.wait_for_progress()
        assert workload.violations() == []
        first = consume(own.bootstrap, "orders", [0])[0][0]
        produce(own.bootstrap, "orders", [{"key": first.key(), "value": first.value(), "partition": 0}])
        customers = client[manifests.DATABASE].customers
        customers.update_one({"w1": 1}, {"$inc": {"w1": 1}})
        customers.delete_one({"w3": 1})
        found = "\n".join(workload.violations())
    assert "partition 0: 1 duplicated: [0]" in found
    assert ": 1 duplicated: [1]" in found
    assert "3 lost: [3, 4, 5]" in found
