"""Nodes that go for good at a bad moment, and `spec.paused`."""

import time
from contextlib import ExitStack

import pytest

from harness import manifests
from harness.clients import produce
from harness.waiting import wait_for
from harness.workload import Workload

pytestmark = pytest.mark.slow


def groups(status):
    return status["shards"] + [partition for topic in status["topics"] for partition in topic["partitions"]]


def test_an_emptied_node_and_a_stale_one_wait_for_the_node_that_has_the_writes(own):
    def leaders():
        return {group["leader"] for group in groups(own.status())}

    with Workload(own.addresses) as workload, ExitStack() as stale:
        stale.enter_context(own.frozen(2))
        workload.wait_for_progress()
        with own.frozen(0):
            own.wipe_node(1)
            stale.close()
            wait_for("both to be up", lambda: [it["up"] for it in own.status()["nodes"]] == [False, True, True])
            wait_for("the stale leaders to give up", lambda: leaders() == {None})
            for _ in range(6):
                time.sleep(0.5)
                assert leaders() == {None}
        own.wait_until_balanced()
        workload.wait_for_progress()
        assert workload.violations() == []


@pytest.mark.manifest(manifests.quickstart(nodes=4, shards=3, balancer={"bandwidth": "1Mi"}))
def test_a_node_that_dies_while_it_is_emptied_is_removed_all_the_same(own):
    produce(own.bootstrap, "orders", [{"partition": index, "value": bytes(256 << 10)} for index in [*range(12)] * 4])
    with Workload(own.addresses) as workload:
        own.apply(manifests.storage_cluster(3, shards=3, balancer={"bandwidth": "1Mi"}, replaceLostNodeAfter="3s"))
        wait_for("a move", lambda: bool(own.status()["moves"]))
        with own.frozen(3):
            assert own.node(3)["replicas"] > 0
            wait_for("its removal", lambda: len(own.status()["nodes"]) == 3, 120, interval=0.5)
        own.wait_until_balanced()
        workload.wait_for_progress()
        assert workload.violations() == []


def test_a_pause_holds_scaling_back_but_not_failover_or_new_topics(own):
    own.apply(manifests.storage_cluster(4, paused=True) + manifests.topic("events"))
    with Workload(own.addresses, topic="events") as workload:
        own.kill_node(workload.leaders()[0])
        workload.wait_for_progress()
        status = own.status()
        assert (len(status["nodes"]), len(status["shards"]), status["moves"]) == (3, 3, [])
        assert "Paused" in [condition["type"] for condition in status["resources"][0]["conditions"]]
        own.apply(manifests.storage_cluster(4))
        own.wait_until_balanced()
        assert own.node(3)["replicas"] > 0
        assert workload.violations() == []
