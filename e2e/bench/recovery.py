"""A derived collection under each kind of recovery: the disk that it takes, and the time to get over a lost one."""

import json
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

from pymongo.collection import Collection
from pymongo.errors import PyMongoError

from bench import measure, report, usage
from bench.results import Findings
from bench.workload import NODES, expect, noise
from harness import manifests
from harness.clients import Document, mongo_client, produce
from harness.derived import KEPT, RECOVERIES, derived
from harness.dev import DevCluster
from harness.waiting import wait_for

RECORDS = 1_000_000
PAYLOAD_BYTES = 200
PARTITIONS = 6
# Within what the producer queues.
PRODUCED_AT_ONCE = 50_000
PATIENCE_SECONDS = 900
NAME = "recovery"


def compare(folder: Path, size: measure.Size) -> Findings:
    records = RECORDS // size.divisor
    return Findings(
        f"A derived collection of {records:,} documents, and the loss of one disk in {NODES}, from the node's restart",
        ("recovery", "topic, MB", "collection, MB", "first build, s", "readable again, s", "whole again, s"),
        [[recovery, *map(report.number, _run(folder / recovery, recovery, records, size))] for recovery in RECOVERIES],
    )


def _run(folder: Path, recovery: str, records: int, size: measure.Size) -> list[float]:
    manifest = manifests.storage_cluster(NODES, storage={"size": "100Gi"})
    manifest += manifests.topic(NAME, PARTITIONS, config=KEPT)
    with DevCluster(folder, manifest) as cluster, mongo_client(cluster.mongo_uri) as client:
        collection, empty = client[manifests.DATABASE][NAME], _settled_megabytes(cluster)
        for first in range(0, records, PRODUCED_AT_ONCE):
            produce(cluster.bootstrap, NAME, map(_record, range(first, min(records, first + PRODUCED_AT_ONCE))))
        with_topic, began = _settled_megabytes(cluster), time.monotonic()
        cluster.apply(derived(NAME, NAME, recovery=recovery))
        _await_read(collection, records)
        built, with_both = time.monotonic() - began, _settled_megabytes(cluster)
        readable, whole = zip(*(_lose_disk(cluster, collection, records, it) for it in range(size.rounds)), strict=True)
        for document in collection.find():
            expect("a document", document["payload"], _payload(int(document["_id"])))
    return [with_topic - empty, with_both - with_topic, built, median(readable), median(whole)]


def _lose_disk(cluster: DevCluster, collection: Collection[Document], records: int, turn: int) -> tuple[float, float]:
    node = turn % NODES
    cluster.wipe_node(node)
    wait_for(f"node {node} to go", lambda: not cluster.node(node)["up"], interval=0.01)
    wait_for(f"node {node} to return", lambda: cluster.node(node)["up"], interval=0.01)
    began = time.monotonic()
    _await_read(collection, records)
    readable = time.monotonic() - began
    cluster.wait_until_balanced(PATIENCE_SECONDS)
    return readable, time.monotonic() - began


def _await_read(collection: Collection[Document], records: int) -> None:
    count = wait_for("a read", collection.estimated_document_count, PATIENCE_SECONDS, ignore=(PyMongoError,))
    expect("the first count that is answered", count, records)


def _payload(number: int) -> str:
    return noise(number, PAYLOAD_BYTES // 2).hex()


def _record(number: int) -> Document:
    return {"key": str(number), "value": json.dumps({"n": number, "payload": _payload(number)})}


def _settled_megabytes(cluster: DevCluster) -> float:
    """Of all nodes. A journal's size is fixed, and it holds nothing for long."""
    cluster.wait_until_balanced(PATIENCE_SECONDS)
    usage.wait_until_quiet(cluster.children(), seconds=30)
    blocks = 0
    for file in (it for it in cluster.data.rglob("*") if "journal" not in str(it.relative_to(cluster.data))):
        with suppress(FileNotFoundError):
            blocks += file.stat().st_blocks
    return blocks * 512 / 1e6
