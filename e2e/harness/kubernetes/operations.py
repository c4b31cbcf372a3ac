"""What an administrator does to a running cluster, and how its Pods are watched meanwhile."""

import json
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from harness.kubernetes.installation import Cluster, Namespace, Operator, wait_for_machines
from harness.kubernetes.local import Local
from harness.manifests import CLUSTER
from harness.processes import CommandError, run
from harness.waiting import wait_for
from harness.workload import Workload


def edit(demo: Cluster, **spec: Any) -> None:
    demo.kubectl("patch", "storagecluster", CLUSTER, "--type=merge", "--patch", json.dumps({"spec": spec}))


def pods(demo: Cluster) -> dict[str, dict[str, Any]]:
    return {pod["metadata"]["name"]: pod for pod in demo.get("pods")["items"]}


def uids(demo: Namespace, kind: str = "pods") -> dict[str, str]:
    return {found["metadata"]["name"]: found["metadata"]["uid"] for found in demo.get(kind)["items"]}


def is_serving(pod: dict[str, Any]) -> bool:
    states = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", [])}
    return states.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def wait_for_successor(demo: Cluster, name: str, uid: str) -> dict[str, Any]:
    """The next Pod of this name, once it is ready."""

    def successor() -> dict[str, Any] | None:
        pod = pods(demo).get(name)
        return pod if pod and pod["metadata"]["uid"] != uid and is_serving(pod) else None

    return wait_for(f"a new {name}", successor, 180, interval=0.3)


def wait_for_reason(demo: Cluster, reason: str, text: str = "") -> str:
    """The message of the StorageCluster's condition that has this reason and text for the latest spec."""

    def message() -> str | None:
        found = demo.get("storagecluster", CLUSTER)
        if found["status"]["observedGeneration"] != found["metadata"]["generation"]:
            return None
        messages = (it["message"] for it in found["status"]["conditions"] if it["reason"] == reason)
        return next((message for message in messages if text in message), None)

    try:
        return wait_for(f"{reason} with {text!r}", message, 180, interval=0.5)
    except TimeoutError as error:
        raise TimeoutError(f"{error}: {demo.get('storagecluster', CLUSTER)['status']}") from None


def notes(demo: Cluster, reason: str) -> list[str]:
    return [event["message"] for event in demo.get("events", f"--field-selector=reason={reason}")["items"]]


def evict(demo: Cluster, pod: str) -> bool:
    """False if the disruption budget refuses."""
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
    path = f"/api/v1/namespaces/{demo.name}/pods/{pod}/eviction"
    try:
        demo.kubectl("create", "--raw", path, "-f", "-", stdin=eviction)
    except CommandError as error:
        if "disruption budget" not in str(error):
            raise
        return False
    return True


@contextmanager
def undisturbed_writes(demo: Cluster) -> Iterator[Workload]:
    """Clients write meanwhile. No write may fail or be lost, and no two Pods may be out at once."""
    count, done = len(pods(demo)), threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            serving = [name for name, pod in pods(demo).items() if is_serving(pod)]
            assert len(serving) >= count - 1, f"only {serving} were serving"

    with demo.client(partial(Workload, demo.addresses)) as workload, ThreadPoolExecutor(1) as thread:
        workload.wait_for_progress()
        watcher = thread.submit(watch)
        try:
            yield workload
        finally:
            done.set()
        watcher.result()
        workload.wait_for_progress()
        assert workload.violations() == []
        assert workload.errors() == []


@contextmanager
def new_pods_obstructed(operator: Operator, demo: Cluster, machine: str, ports: str | None = None) -> Iterator[None]:
    """Pods that start on the machine meanwhile reach only the operator, so they become ready and never catch up.

    With `ports`, it is only those that take no connection, not even the kubelet's.
    """
    iptables = partial(run, *demo.provider.client_prefix(machine), "iptables", "--wait")
    earlier = [pod for pod in pods(demo).values() if pod["spec"].get("nodeName") == machine]
    iptables("-N", "OBSTRUCTED")
    for pod in earlier + operator.get("pods")["items"]:
        for side in ["-d"] if ports else ["-d", "-s"]:
            iptables("-A", "OBSTRUCTED", side, pod["status"]["podIP"], "-j", "RETURN")
    refusal = ("-p", "tcp", "-m", "multiport", "--dports", ports) if ports else ()
    iptables("-A", "OBSTRUCTED", *refusal, "-j", "REJECT")
    chains = ["FORWARD", "OUTPUT"] if ports else ["FORWARD"]
    for chain in chains:
        iptables("-I", chain, "-j", "OBSTRUCTED")
    try:
        yield
    finally:
        for chain in chains:
            iptables("-D", chain, "-j", "OBSTRUCTED")
        iptables("-F", "OBSTRUCTED")
        iptables("-X", "OBSTRUCTED")


@contextmanager
def spare_machines(operator: Operator, count: int) -> Iterator[list[str]]:
    """Afterwards, Kubernetes has its first three machines again, none cordoned, and the operators run on those."""
    provider = operator.provider
    assert isinstance(provider, Local)
    spares = [provider.add_machine() for _ in range(count)]
    try:
        wait_for_machines(provider)
        yield spares
    finally:
        provider.kubectl("uncordon", "node1", "node2", "node3")
        for machine in set(spares) & set(uids(operator, "nodes")):
            provider.kubectl("cordon", machine)
            operator.kubectl("delete", "pods", f"--field-selector=spec.nodeName={machine}")
            provider.remove_machine(machine)
        operator.wait_for_standby()
