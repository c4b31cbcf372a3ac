"""`kubectl scale` and nothing else, while clients write, update and scan."""

from functools import partial

import pytest

from harness.kubernetes.installation import cluster
from harness.manifests import CLUSTER
from harness.scaling import MANIFEST, ScalingWorkload, resize
from harness.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def scale_out_and_in(demo, workload, midway=None):
    def scale(nodes):
        demo.kubectl("scale", "storagecluster", CLUSTER, f"--replicas={nodes}")

    def names(kind):
        return demo.kubectl("get", kind, "-o", "jsonpath={.items[*].metadata.name}").split()

    for nodes in (6, 4):
        resize(workload, scale, demo.status, nodes, midway)
        demo.kubectl("wait", "storagecluster", CLUSTER, "--for", "condition=Balanced", "--timeout", "2m")
    wait_for("the emptied Pods to go", lambda: names("pods") == [f"{CLUSTER}-{node}" for node in range(4)], 120)


def test_from_three_nodes_to_six_and_four_with_no_error(provider, operator):
    with cluster(provider, "scaling", MANIFEST) as demo, demo.client(partial(ScalingWorkload, demo.addresses)) as load:
        scale_out_and_in(demo, load)
        assert load.violations() == []
        assert load.errors() == []


def test_a_node_and_the_operator_die_midway(provider, operator):
    def kill(status):
        move = next(move for move in status["moves"] if move["kind"] == "chunk")
        donor = next(shard["leader"] for shard in status["shards"] if shard["name"] == move["from"])
        operator.kubectl("delete", "pod", status["operator"], "--force", "--grace-period=0")
        demo.kubectl("delete", "pod", f"{CLUSTER}-{donor}", "--force", "--grace-period=0")

    operator.wait_for_standby()
    with cluster(provider, "midway", MANIFEST) as demo, demo.client(partial(ScalingWorkload, demo.addresses)) as load:
        scale_out_and_in(demo, load, kill)
        assert load.violations() == []
    operator.wait_for_standby()
