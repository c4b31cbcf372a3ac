"""From a write to its record at a consumer of the change topic, under a steady load."""

import itertools
import json
import time
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from bench import measure, report, usage
from bench.clients import Clients
from bench.documents import IDS_PER_CLIENT, PATIENCE_SECONDS, collection_of
from bench.results import Bar, Findings, Sample, percentile, server_cpu
from bench.systems import SHARD_KEY
from bench.workload import NODES, Round, Share, Target, WrongResultError, expect, noise
from harness import manifests
from harness.dev import DevCluster

CHANGES_PER_SECOND = 5000
LIMIT_SECONDS = 0.02
# A run that falls further behind its pace has not carried the load.
LEAST_PACE = 0.98
WRITERS = 4
PER_REQUEST = 10
PAYLOAD_BYTES = 100
PARTITIONS = 6
ROUND_SECONDS = 10
NAME = "changes"


@dataclass(frozen=True)
class Pipe:
    """The last client consumes what the others insert. All read the same machine's clock."""

    bootstrap: str

    def connect(self, target: Target, share: Share) -> Round:
        return self._consumer(share) if share.client == WRITERS else self._writer(target, share)

    def verify(self, target: Target, operations: int) -> None:
        """The consumer has compared each record."""

    def _writer(self, target: Target, share: Share) -> Round:
        collection, ids = collection_of(target), itertools.count(share.client * IDS_PER_CLIENT)

        def write() -> list[float]:
            began = time.monotonic()
            for request in range(share.operations // PER_REQUEST):
                due = began + (request * WRITERS + share.client) * PER_REQUEST / CHANGES_PER_SECOND
                time.sleep(max(0, due - time.monotonic()))
                numbers, sent = itertools.islice(ids, PER_REQUEST), time.monotonic()
                documents = [{"_id": f"{it}", "sent": sent, "payload": _payload(it)} for it in numbers]
                collection.insert_many(documents, ordered=False)
            return []

        return write

    def _consumer(self, share: Share) -> Round:
        consumer = Consumer({"bootstrap.servers": self.bootstrap, "group.id": NAME, "enable.auto.commit": False})
        consumer.assign([TopicPartition(NAME, partition, OFFSET_BEGINNING) for partition in range(PARTITIONS)])
        seen: set[str] = set()

        def receive() -> float:
            message = consumer.poll(PATIENCE_SECONDS)
            now = time.monotonic()
            if message is None or message.error():
                raise WrongResultError(f"no change arrived: {message and message.error()}")
            document = json.loads(message.value() or "")["fullDocument"]
            expect("a repeated change", document["_id"] in seen, False)
            expect("a change's payload", document["payload"], _payload(int(document["_id"])))
            seen.add(document["_id"])
            return now - float(document["sent"])

        return lambda: [receive() for _ in range(WRITERS * share.operations)]


def _payload(number: int) -> str:
    return noise(number, PAYLOAD_BYTES).hex()


def _round(clients: Clients, servers: list[int], changes: int) -> Sample:
    clients.prepare_round()
    before, began = [usage.cpu_seconds(pids) for pids in (servers, clients.pids())], time.monotonic()
    latencies = clients.run_round()
    seconds = time.monotonic() - began
    return Sample(
        changes,
        seconds,
        usage.cpu_seconds(servers) - before[0],
        usage.cpu_seconds(clients.pids()) - before[1],
        latencies,
    )


def time_delivery(folder: Path, size: measure.Size) -> Findings:
    manifest = manifests.storage_cluster(NODES, shards=NODES, storage={"size": "100Gi"})
    manifest += manifests.topic(NAME, PARTITIONS) + manifests.collection(NAME, SHARD_KEY, changeTopic=NAME)
    changes = CHANGES_PER_SECOND * ROUND_SECONDS // size.divisor
    with DevCluster(folder, manifest) as cluster:
        cluster.wait_until_balanced()
        servers = [cluster.pid, *cluster.children()]
        target = Target(cluster.mongo_uri, NAME)
        with Clients(Pipe(cluster.bootstrap), target, WRITERS + 1, changes // WRITERS) as clients:
            _warm_up, *samples = (_round(clients, servers, changes) for _ in range(1 + size.rounds))

    rate = min(sample.operations / sample.seconds for sample in samples)
    p50, p99, worst = (percentile(samples, share) or 0 for share in (0.5, 0.99, 1))
    times = [report.number(seconds * 1000) for seconds in (p50, p99, worst)]
    is_met = p99 <= LIMIT_SECONDS and rate >= LEAST_PACE * CHANGES_PER_SECOND
    claim = f"`change-topic`: p99 at most {LIMIT_SECONDS * 1000:g} ms at {CHANGES_PER_SECOND:,} changes a second"
    return Findings(
        "From a write to a consumer of its change topic",
        ("changes", "p50 ms", "p99 ms", "worst ms", "server CPU"),
        [[f"{report.number(rate)}/s", *times, f"{report.number(server_cpu(samples) * 1e6)} µs"]],
        [Bar(claim, f"{times[1]} ms at {report.number(rate)}/s", "met" if is_met else "MISSED")],
    )
