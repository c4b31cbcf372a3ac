"""The user changes `nodes` and nothing else, while clients write, update and scan."""

from functools import partial

import pytest

from harness.scaling import MANIFEST, ScalingWorkload, cluster_of, resize

pytestmark = [pytest.mark.manifest(MANIFEST), pytest.mark.timeout(900)]


def resizer(cluster, workload):
    return partial(resize, workload, lambda nodes: cluster.apply(cluster_of(nodes)), cluster.status)


def test_from_three_nodes_to_six_and_four_with_no_error(own):
    with ScalingWorkload(own.addresses) as workload:
        for nodes in (6, 4):
            resizer(own, workload)(nodes)
        assert workload.violations() == []
        assert workload.errors() == []
    assert len(own.children()) == 4


@pytest.mark.slow
def test_a_node_and_the_operator_die_midway(own):
    def kill(status):
        move = next(move for move in status["moves"] if move["kind"] == "chunk")
        own.kill_node(next(shard["leader"] for shard in status["shards"] if shard["name"] == move["from"]))
        # The operator runs in the supervisor, and the nodes end with that.
        own.kill_everything()
        own.manifest = None
        own.start()

    with ScalingWorkload(own.addresses) as workload:
        for nodes in (6, 4):
            resizer(own, workload)(nodes, kill)
        assert workload.violations() == []
