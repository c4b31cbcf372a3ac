"""Machines and volumes that go for good."""

from functools import partial

import pytest

from harness import manifests
from harness.kubernetes.installation import Cluster, cluster
from harness.kubernetes.operations import (
    edit,
    notes,
    pods,
    spare_machines,
    uids,
    undisturbed_writes,
    wait_for_reason,
    wait_for_successor,
)
from harness.waiting import wait_for
from harness.workload import Workload

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def assert_three_copies(demo):
    demo.wait_until_balanced()
    status = demo.status()
    groups = status["shards"] + [partition for topic in status["topics"] for partition in topic["partitions"]]
    assert [node["id"] for node in status["nodes"]] == [0, 1, 2]
    assert all(sorted(group["replicas"]) == [0, 1, 2] for group in groups)


def test_a_lost_machine_is_replaced_once_no_last_copy_is_on_it_and_so_is_a_deleted_claim(local, operator):
    scratch = manifests.topic("scratch", 3, replication={"replicas": 1})
    with spare_machines(operator, 1) as (spare,):
        # Both are in one zone.
        local.kubectl("cordon", "node1")
        demo = Cluster(local, "lost-nodes")
        demo.apply(manifests.quickstart(keepDeletedFor="0s") + scratch)
        demo.wait_until_ready()
        demo.wait_until_balanced()
        local.kubectl("uncordon", "node1")
        (lost,) = (name for name, pod in pods(demo).items() if pod["spec"]["nodeName"] == spare)
        before, claims = uids(demo), uids(demo, "pvc")

        with demo.client(partial(Workload, demo.addresses)) as workload:
            workload.wait_for_progress()
            local.remove_machine(spare)
            assert "ballast recover" in wait_for_reason(demo, "ReplacementBlocked", "scratch")
            assert uids(demo, "pvc") == claims
            demo.kubectl("delete", "topic", "scratch", "--wait=false")
            assert wait_for_successor(demo, lost, before[lost])["spec"]["nodeName"] == "node1"
            assert_three_copies(demo)
            workload.wait_for_progress()
            assert workload.violations() == []
        assert len(notes(demo, "VolumeReplaced")) == 1

    # As when a tool prunes them all. The data then rests on volumes that were filled from one another.
    with undisturbed_writes(demo):
        claims = set(uids(demo, "pvc").values())
        demo.kubectl("delete", "pvc", "--all", "--wait=false")
        wait_for("three new claims", lambda: len(set(uids(demo, "pvc").values()) - claims) == 3, 240, interval=1)
        assert_three_copies(demo)
    local.kubectl("delete", "namespace", demo.name, "--wait=false")


def test_a_volume_that_can_follow_its_pod_is_kept_through_a_drain_and_a_dead_machine(local, operator):
    manifest = manifests.quickstart(storage={"size": "1Gi", "storageClassName": "roaming"})
    with cluster(local, "roaming", manifest) as demo, spare_machines(operator, 1) as (spare,):
        claims, home = uids(demo, "pvc"), demo.node_of("demo-0")
        with undisturbed_writes(demo):
            before = uids(demo)["demo-0"]
            local.kubectl("drain", home, "--timeout=120s")
            moved = wait_for_successor(demo, "demo-0", before)
            assert moved["spec"]["nodeName"] == spare
            demo.wait_until_balanced()
        local.kubectl("uncordon", home)

        edit(demo, replaceLostNodeAfter="3s")
        with demo.client(partial(Workload, demo.addresses)) as workload:
            workload.wait_for_progress()
            local.kill_node(spare)
            assert wait_for_successor(demo, "demo-0", moved["metadata"]["uid"])["spec"]["nodeName"] == home
            local.remove_machine(spare)
            assert_three_copies(demo)
            workload.wait_for_progress()
            assert workload.violations() == []
        assert notes(demo, "PodReplaced") == ["demo-0 is made again: its machine is down"]
        assert uids(demo, "pvc") == claims
