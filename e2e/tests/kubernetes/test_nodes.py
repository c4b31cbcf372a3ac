"""Pods and claims as nodes come and go, and `ballast plan`."""

import json
from functools import partial

import pytest

from harness import manifests
from harness.dev import ballast_binary
from harness.filling import Fillers
from harness.kubernetes.installation import cluster
from harness.manifests import CLUSTER
from harness.processes import CommandError
from harness.waiting import wait_for
from harness.workload import Workload

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_a_node_leaves_with_its_claim_and_comes_back_and_an_impossible_size_harms_nothing(provider, operator):
    def names(kind):
        return demo.kubectl("get", kind, "-o", "jsonpath={.items[*].metadata.name}").split()

    def scale(nodes, condition):
        demo.kubectl("scale", "storagecluster", CLUSTER, f"--replicas={nodes}")
        demo.kubectl("wait", "storagecluster", CLUSTER, "--for", f"condition={condition}", "--timeout", "3m")
        return demo.get("storagecluster", CLUSTER)["status"]

    with cluster(provider, "nodes", manifests.storage_cluster(4, shards=3) + manifests.topic("events", 8)) as demo:
        command = (ballast_binary(), "plan", "--namespace", demo.name, "-f", "-", "-o", "json")
        foretold = json.loads(provider.run(*command, stdin=manifests.storage_cluster(3)))
        assert [node["name"] for node in foretold["nodes"] if node["after"] is None] == ["demo-3"]
        assert {flow["from"] for flow in foretold["moves"] if flow["name"] == "events"} >= {"demo-3"}

        assert scale(3, "Balanced")["nodes"] == 3
        claims = [f"data-demo-{node}" for node in range(4)]
        wait_for("the claim to go", lambda: names("persistentvolumeclaims") == claims[:3], 120, interval=0.5)
        assert names("pods") == ["demo-0", "demo-1", "demo-2"]
        assert "NodeRemoved" in demo.kubectl("get", "events")

        refused = scale(1, "Applied=False")
        assert "NotEnoughNodes" in json.dumps(refused)
        assert (refused["nodes"], len(names("pods"))) == (3, 3)

        assert scale(4, "Balanced")["nodes"] == 4
        assert names("persistentvolumeclaims") == claims
        assert demo.status()["nodes"][3]["replicas"] > 0


def test_slow_copies_outlast_restarts_on_the_way_to_six_nodes_and_back(provider, operator):
    def apply(nodes, bandwidth):
        demo.apply(manifests.storage_cluster(nodes, shards=3, balancer={"bandwidth": bandwidth}))

    def interrupt_a_copy(*pods):
        def copying():
            status = demo.status()
            return any(move["kind"] == "replica" for move in status["moves"]) and status

        status = wait_for("a replica to move", copying, 120, interval=0.2, ignore=(CommandError,))
        operator.kubectl("delete", "pod", status["operator"], "--force", "--grace-period=0")
        for pod in pods:
            demo.kubectl("delete", "pod", pod, "--force", "--grace-period=0")

    def settled(nodes):
        def status():
            found = demo.status()
            return found["balanced"] and len(found["nodes"]) == nodes and found

        return wait_for(f"{nodes} balanced nodes", status, 240, interval=0.5, ignore=(CommandError,))

    operator.wait_for_standby()
    manifest = manifests.quickstart(shards=3) + manifests.collection("bulk", {"_id": "hashed"})
    with (
        cluster(provider, "slow-copies", manifest) as demo,
        demo.client(partial(Workload, demo.addresses)) as workload,
    ):
        workload.wait_for_progress()
        with demo.client(partial(Fillers, demo.addresses)) as filler:
            filler.insert(48)  # At the lowest bandwidth, each shard's copy then takes a quarter of a minute.
        apply(6, "1Mi")
        interrupt_a_copy("demo-4")
        apply(6, "200Mi")
        assert all(node["replicas"] > 0 for node in settled(6)["nodes"])

        operator.wait_for_standby()
        apply(3, "1Mi")
        demo.apply(manifests.topic("late", 6))
        demo.kubectl("wait", "topic/late", "--for", "condition=Ready", "--timeout", "2m")
        late = next(topic for topic in demo.status()["topics"] if topic["name"] == "late")
        assert {node for partition in late["partitions"] for node in partition["replicas"]} == {0, 1, 2}
        interrupt_a_copy()
        apply(3, "200Mi")
        settled(3)

        apply(2, "200Mi")
        demo.kubectl("wait", "storagecluster", CLUSTER, "--for", "condition=Applied=False", "--timeout", "1m")
        demo.kubectl("delete", "pod", "demo-0", "--force", "--grace-period=0")
        workload.wait_for_progress()
        refused = demo.get("storagecluster", CLUSTER)
        assert (refused["spec"]["nodes"], refused["status"]["nodes"]) == (2, 3)
        assert "NotEnoughNodes" in json.dumps(refused["status"])
        assert workload.violations() == []
    operator.wait_for_standby()
