"""Real clients write through each fault, and every acknowledged write is read back once and in order."""

import time
from contextlib import contextmanager
from functools import partial

import pytest

from harness.kubernetes.installation import wait_for_machines
from harness.kubernetes.scenarios import api_server_down, leader_and_operator_gap, node_cut, node_dead
from harness.waiting import wait_for
from harness.witness import KEYS, Acknowledged, Witness
from harness.workload import Workload

pytestmark = pytest.mark.timeout(900)


def leader_of_both(cluster, workload, *, not_on=None):
    """A Ballast node that leads a partition and a shard."""

    def find():
        leaders = {shard["leader"] for shard in cluster.status()["shards"]} & set(workload.leaders().values())
        return next((node for node in sorted(leaders) if cluster.node_of(f"demo-{node}") != not_on), None)

    return wait_for("a node that leads a partition and a shard", find, 180, interval=1)


def delete_a_leaders_pod(operator, cluster, workload):
    pod = f"demo-{leader_of_both(cluster, workload)}"
    old = cluster.get("pod", pod)["metadata"]["uid"]
    cluster.kubectl("delete", "pod", pod)
    workload.wait_for_progress()
    cluster.kubectl("wait", "pod", pod, "--for", "create", "--timeout", "2m")
    assert cluster.get("pod", pod)["metadata"]["uid"] != old


def cut_off_a_leader(operator, cluster, workload):
    leader = leader_of_both(cluster, workload)
    node, host = cluster.node_of(f"demo-{leader}"), cluster.get("pod", f"demo-{leader}")["status"]["podIP"]
    partitions = [partition for partition, led_by in workload.leaders().items() if led_by == leader]
    beside_it = partial(Witness, cluster.addresses.at(host, checks_name=False), partitions)
    with cluster.client(beside_it, on_node=node) as witness:
        wait_for("the witness to write", lambda: witness.write() == Acknowledged(len(partitions), KEYS))
        assert witness.read() == KEYS
        with node_cut(cluster.provider, node):
            # At once, while the leader cannot know; then once the others have replaced it.
            assert witness.write() == Acknowledged(records=0, documents=0)
            workload.wait_for_progress()
            assert witness.write() == Acknowledged(records=0, documents=0)
            assert witness.read() == 0
            assert witness.is_connected()


def kill_the_active_operators_node(operator, cluster, workload):
    active = operator.active_pod()
    with node_dead(cluster.provider, operator.node_of(active)):
        workload.wait_for_progress()
        wait_for("the standby to take over", lambda: operator.active_pod() != active)


def kill_a_leader_without_the_api_server(operator, cluster, workload):
    leader = leader_of_both(cluster, workload, not_on=operator.node_of(operator.active_pod()))
    node = cluster.node_of(f"demo-{leader}")
    with api_server_down(cluster.provider):
        time.sleep(10)  # Longer than the operator's Lease lasts.
        with node_dead(cluster.provider, node):
            workload.wait_for_progress()


def test_four_faults_in_turn(provider, operator, quickstart):
    faults = (
        delete_a_leaders_pod,
        cut_off_a_leader,
        kill_the_active_operators_node,
        kill_a_leader_without_the_api_server,
    )
    with quickstart.client(partial(Workload, quickstart.addresses)) as workload:
        workload.wait_for_progress()
        for fault in faults:
            print(time.strftime("%X"), fault.__name__)
            operator.wait_for_standby()
            fault(operator, quickstart, workload)
            quickstart.wait_until_balanced()
            workload.wait_for_progress()
        assert workload.violations() == []
    operator.wait_for_standby()


@contextmanager
def api_server_hung(local):
    local.freeze_api_server()
    try:
        yield
    finally:
        local.thaw_api_server()


@pytest.mark.slow
@pytest.mark.parametrize("trouble", [api_server_hung, api_server_down])
def test_api_server_trouble_restarts_nothing_and_its_end_elects_nobody(local, operator, quickstart, trouble):
    def containers():
        return {it["metadata"]["name"]: it["status"]["containerStatuses"][0] for it in quickstart.get("pods")["items"]}

    def restarts():
        return {pod: container["restartCount"] - before[pod]["restartCount"] for pod, container in containers().items()}

    operator.wait_for_standby()
    quickstart.wait_until_balanced()
    before, machine = containers(), quickstart.node_of("demo-1")
    with quickstart.client(partial(Workload, quickstart.addresses)) as workload:
        with trouble(local):
            local.kill_container(machine, before["demo-1"]["containerID"])
            workload.wait_for_progress()
            # Only a node that has come back from its disk and caught up is given leaders again.
            wait_for("the node to lead again", lambda: list(workload.leaders().values()).count(1) == 4, 150, interval=1)
            leaders = workload.leaders()
        for _ in range(10):
            assert workload.leaders() == leaders
            time.sleep(1)
        quickstart.wait_until_balanced()
        assert workload.violations() == []
    wait_for("one restart", lambda: restarts() == {"demo-0": 0, "demo-1": 1, "demo-2": 0}, 90, interval=1)
    wait_for_machines(local)


def test_a_leader_and_the_active_operator_die_together(provider, operator, capsys):
    gaps = leader_and_operator_gap(operator, "together")
    assert set(gaps) == {"kafka", "mongodb"}
    with capsys.disabled():
        print("\nwrite gap after a leader and the active operator died together:", end="")
        print("".join(f" {client} {seconds:.1f} s" for client, seconds in gaps.items()))
