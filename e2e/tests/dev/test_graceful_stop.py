"""SIGTERM to a node, which is what a rollout, an eviction and a deleted Pod come to."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from confluent_kafka import Producer

from harness import manifests
from harness.clients import Addresses, consume, mongo_client
from harness.dev import DevCluster, is_running
from harness.scaling import MANIFEST, ScalingWorkload
from harness.waiting import wait_for
from harness.workload import Steps

GAVE_UP = "stopping anyway"


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[DevCluster]:
    with DevCluster(tmp_path, MANIFEST) as cluster:
        yield cluster


def terminate(cluster: DevCluster, *nodes: int) -> float:
    """Returns the seconds until all have exited."""
    pids = [pid for node, pid in cluster.node_pids().items() if node in nodes]
    began = time.monotonic()
    for pid in pids:
        os.kill(pid, signal.SIGTERM)
    wait_for(f"nodes {nodes} to exit", lambda: not any(map(is_running, pids)), 60, interval=0.02)
    return time.monotonic() - began


def wait_for_return(cluster: DevCluster) -> None:
    def is_whole() -> bool:
        status = cluster.status()
        groups = status["shards"] + [partition for topic in status["topics"] for partition in topic["partitions"]]
        return all(node["up"] for node in status["nodes"]) and all(len(group["inSync"]) == 3 for group in groups)

    wait_for("every replica to catch up", is_whole, 60)


class DefaultClients(ScalingWorkload):
    """Adds a producer and a driver with default settings. The driver's writes are ones that it never retries."""

    def __init__(self, addresses: Addresses) -> None:
        super().__init__(addresses)
        self.addresses = addresses
        self.produced = self.updated = 0
        self.refusals: list[str] = []

    def _clients(self) -> list[Callable[[Steps], None]]:
        return [*super()._clients(), self._produce, self._update]

    def _produce(self, steps: Steps) -> None:
        producer = Producer({"bootstrap.servers": self.addresses.bootstrap})
        for _ in steps(0.01):
            report = lambda error, _: error and self.refusals.append(str(error))  # noqa: E731
            producer.produce("plain", b"%d" % self.produced, partition=self.produced % 3, on_delivery=report)
            self.produced += 1
            producer.poll(0)
        assert producer.flush(60) == 0

    def _update(self, steps: Steps) -> None:
        with mongo_client(self.addresses.mongo_uri) as client:
            counters = client[manifests.DATABASE]["counters"]
            for _ in steps(0.02):
                counters.update_many({"_id": 0}, {"$inc": {"n": 1}}, upsert=True)
                self.updated += 1
            assert counters.find_one() == {"_id": 0, "n": self.updated}

    def violations(self) -> list[str]:
        found = super().violations() + self.refusals[:10]
        records = consume(self.addresses.bootstrap, "plain", range(3)).values()
        read = sorted(int(message.value() or b"") for messages in records for message in messages)
        return found + ([] if read == list(range(self.produced)) else [f"{len(read)} of {self.produced} records"])


@pytest.mark.slow
def test_no_request_fails_while_each_node_stops_in_turn(cluster: DevCluster) -> None:
    cluster.apply(manifests.topic("plain", 3))
    with DefaultClients(cluster.addresses) as workload:
        workload.wait_for_progress()
        began = time.monotonic()
        for node in range(3):
            print(f"node {node} exited after {terminate(cluster, node):.2f} s")
            wait_for_return(cluster)
        workload.wait_for_progress()
        assert workload.violations() == []
        assert workload.errors() == []
        print(f"longest gaps: {workload.gaps(began)}")
    assert GAVE_UP not in cluster.log.read_text()


def test_a_stopping_node_spreads_its_leaders_and_waits_only_for_what_can_happen(cluster: DevCluster) -> None:
    def leaders() -> list[int | None]:
        (archive,) = (topic for topic in cluster.status()["topics"] if topic["name"] == "archive")
        return [partition["leader"] for partition in archive["partitions"]]

    cluster.apply(manifests.topic("lonely", 3, replication={"replicas": 1}))
    with mongo_client(f"mongodb://127.0.0.1:{cluster.mongo_port}") as client:
        documents = client[manifests.DATABASE]["read-slowly"]
        documents.insert_many({"_id": number} for number in range(10))
        cursor = documents.find(batch_size=2).sort("_id")
        assert next(cursor) == {"_id": 0}
        pid = cluster.node_pids()[0]
        os.kill(pid, signal.SIGTERM)
        wait_for("the leaders to leave", lambda: set(leaders()) == {1, 2})
        assert abs(leaders().count(1) - leaders().count(2)) <= 4
        assert is_running(pid), "the open cursor keeps it"
        assert [document["_id"] for document in cursor] == list(range(1, 10))
    wait_for("the node to exit", lambda: not is_running(pid))

    wait_for("the node to return", lambda: cluster.node_pids().get(0, pid) != pid and cluster.node(0)["current"])
    print(f"an idle node exited after {terminate(cluster, 1):.2f} s")
    print(f"the other two after {terminate(cluster, 0, 2):.2f} s")
    assert GAVE_UP not in cluster.log.read_text()


def test_neither_a_missing_operator_nor_a_client_holds_a_node_that_is_told_twice(cluster: DevCluster) -> None:
    pids = cluster.node_pids()
    with mongo_client(f"mongodb://127.0.0.1:{cluster.mongo_port}") as client:
        documents = client[manifests.DATABASE]["read-slowly"]
        documents.insert_many({"_id": number} for number in range(10))
        next(cursor := documents.find(batch_size=2))
        os.kill(pids[0], signal.SIGTERM)
        wait_for("it to wait for the cursor", lambda: "waiting for clients" in cluster.log.read_text())
        os.kill(pids[0], signal.SIGTERM)
        wait_for("it to exit", lambda: not is_running(pids[0]))
        assert "told to stop a second time" in cluster.log.read_text()

        os.kill(cluster.pid, signal.SIGSTOP)
        try:
            os.kill(pids[1], signal.SIGTERM)
            wait_for("a node to exit without its operator", lambda: not is_running(pids[1]))
        finally:
            os.kill(cluster.pid, signal.SIGCONT)
        assert GAVE_UP not in cluster.log.read_text()
        wait_for_return(cluster)
        cursor.close()
