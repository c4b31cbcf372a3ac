"""Evictions and `kubectl drain`, while clients write."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import manifests
from harness.kubernetes.installation import cluster
from harness.kubernetes.operations import (
    edit,
    evict,
    new_pods_obstructed,
    pods,
    spare_machines,
    uids,
    undisturbed_writes,
    wait_for_successor,
)
from harness.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def demo(provider, operator):
    with cluster(provider, "drains", manifests.quickstart()) as made:
        yield made


def evict_in_time(demo, pod):
    wait_for(f"the eviction of {pod}", lambda: evict(demo, pod), 90, interval=0.5)


def groups(demo):
    status = demo.status()
    return status["shards"] + [partition for topic in status["topics"] for partition in topic["partitions"]]


def leaders(demo):
    return [group["leader"] for group in groups(demo)]


def test_a_second_eviction_is_refused_until_the_first_node_has_caught_up(operator, demo):
    with undisturbed_writes(demo):
        before = uids(demo)
        with new_pods_obstructed(operator, demo, demo.node_of("demo-0")):
            evict_in_time(demo, "demo-0")
            assert not evict(demo, "demo-1")
            lagging = wait_for_successor(demo, "demo-0", before["demo-0"])
            for _ in range(6):
                assert not evict(demo, "demo-1")
                time.sleep(1)
            assert evict(demo, "demo-0")
            wait_for_successor(demo, "demo-0", lagging["metadata"]["uid"])
        evict_in_time(demo, "demo-1")
        wait_for_successor(demo, "demo-1", before["demo-1"])
        demo.wait_until_balanced()


def test_a_node_that_clients_cannot_reach_leads_nothing(operator, demo):
    def has_rejoined():
        address = pods(demo).get("demo-2", earlier)["status"].get("podIP")
        return address not in (None, earlier["status"]["podIP"]) and all(2 in it["inSync"] for it in groups(demo))

    earlier = pods(demo)["demo-2"]
    with undisturbed_writes(demo):
        with new_pods_obstructed(operator, demo, demo.node_of("demo-2"), ports="9092,27017"):
            evict_in_time(demo, "demo-2")
            wait_for("demo-2 to catch up", has_rejoined, 90, interval=0.5)
            # Leaders would return after 30 s.
            end = time.monotonic() + 33
            while time.monotonic() < end:
                assert 2 not in leaders(demo)
                time.sleep(1)
        wait_for_successor(demo, "demo-2", earlier["metadata"]["uid"])


def test_overlapping_drains_of_machines_with_local_volumes_finish(local, operator, demo):
    def drain(machine):
        local.kubectl("drain", machine, "--timeout=220s")

    edit(demo, replaceLostNodeAfter="5s")
    with spare_machines(operator, 2) as spares, undisturbed_writes(demo):
        local.kubectl("cordon", "node1", "node2", "node3")
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(drain, ["node1", "node2"]))
        demo.wait_until_balanced()
        machines = [pod["spec"]["nodeName"] for pod in pods(demo).values()]
        assert sorted(machines) == ["node3", *spares]

        cordoned = machines.index("node3")
        wait_for("leaders to leave the cordoned machine", lambda: cordoned not in leaders(demo), 60, interval=0.5)
        for _ in range(5):
            time.sleep(1)
            assert cordoned not in leaders(demo)
