"""Pods and claims as nodes come and go, and `ballast plan`."""

import json

import pytest

from harness import manifests
from harness.dev import ballast_binary
from harness.kubernetes.installation import cluster
from harness.manifests import CLUSTER
from harness.waiting import wait_for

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
