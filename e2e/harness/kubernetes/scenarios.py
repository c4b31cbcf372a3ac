"""Faults that the tests check and the benchmark times."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial

from harness.kubernetes.installation import QUICKSTART, Operator, cluster
from harness.kubernetes.provider import Provider
from harness.manifests import CLUSTER
from harness.workload import Workload


@contextmanager
def node_dead(provider: Provider, node: str) -> Iterator[None]:
    provider.kill_node(node)
    try:
        yield
    finally:
        provider.boot_node(node)


@contextmanager
def node_cut(provider: Provider, node: str) -> Iterator[None]:
    provider.cut_node(node)
    try:
        yield
    finally:
        provider.heal_node(node)


@contextmanager
def api_server_down(provider: Provider) -> Iterator[None]:
    began = datetime.now(UTC)
    provider.stop_api_server()
    try:
        yield
    finally:
        provider.start_api_server()
        provider.api_outages.append((began, datetime.now(UTC)))


def leader_and_operator_gap(operator: Operator, namespace: str) -> dict[str, float]:
    """Kills the node of the active operator, which also leads partitions and a shard of a new quickstart cluster.

    Returns the longest pause in each client's acknowledgements, in seconds. Raises if a write is lost.
    """
    provider = operator.provider
    operator.wait_for_standby()
    with cluster(provider, namespace, QUICKSTART.read_text()) as demo:
        victim = operator.node_of(operator.active_pod())
        with demo.client(partial(Workload, demo.addresses)) as workload:
            workload.wait_for_progress()
            shard_leaders = {shard["leader"] for shard in demo.status()["shards"]}
            leading = {demo.node_of(f"{CLUSTER}-{node}") for node in shard_leaders & set(workload.leaders().values())}
            if victim not in leading:
                raise RuntimeError(f"the active operator's node, {victim}, should lead a shard and a partition")
            began = time.monotonic()
            with node_dead(provider, victim):
                workload.wait_for_progress()
                violations = workload.violations()
            if violations:
                raise AssertionError(violations)
            gaps = workload.gaps(began)
    operator.wait_for_standby()
    return gaps
