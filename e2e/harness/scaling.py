"""A cluster that grows and shrinks while real clients write, update and scan."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Self

from pymongo.collection import Collection
from pymongo.errors import PyMongoError

from harness import manifests
from harness.clients import IMPATIENT_MONGO, Addresses, Document, consume, mongo_client, produce
from harness.processes import CommandError
from harness.waiting import wait_for
from harness.workload import Steps, Workload

DOCUMENTS = 36_000
RECORDS = 480
PARTITIONS = 24
# Every chunk has some of the documents that `updateMany` changes.
WATCHED = range(0, DOCUMENTS, 40)
TOLERANCE = 1.1

Status = dict[str, Any]


def cluster_of(nodes: int) -> str:
    return manifests.storage_cluster(nodes)


MANIFEST = (
    manifests.quickstart()
    + manifests.topic("archive", PARTITIONS)
    + manifests.collection("accounts", {"_id": 1}, chunkSize="2Mi")
)


def _account(number: int) -> Document:
    return {"_id": number, "watched": number in WATCHED, "payload": random.Random(number).randbytes(1000)}


def _record(number: int) -> bytes:
    return random.Random(number).randbytes(50_000)


class Accounts:
    """One client runs `updateMany` after `updateMany`, and another scans. Each `$inc` makes a field of its own."""

    def __init__(self, uri: str) -> None:
        self._client = mongo_client(uri, w="majority", **IMPATIENT_MONGO)
        self.collection: Collection[Document] = self._client[manifests.DATABASE]["accounts"]
        self.updates: list[str] = []
        self.scans = 0
        self.errors: list[str] = []
        self.wrong: list[str] = []

    def load(self) -> None:
        for start in range(0, DOCUMENTS, 2000):
            self.collection.insert_many(map(_account, range(start, start + 2000)))

    def update(self, steps: Steps) -> None:
        for number, _ in enumerate(steps(0.3)):
            try:
                result = self.collection.update_many({"watched": True}, {"$inc": {f"u{number}": 1}})
            except PyMongoError as error:
                self.errors.append(f"updateMany {number}: {error}")
                continue
            self.updates.append(f"u{number}")
            if (result.matched_count, result.modified_count) != (len(WATCHED), len(WATCHED)):
                self.wrong.append(f"updateMany {number} of {len(WATCHED)} documents answered {result.raw_result}")

    def scan(self, steps: Steps) -> None:
        for number, _ in enumerate(steps(0.3)):
            updates = list(self.updates)
            cursor = self.collection.find({}, {"payload": False}, batch_size=2000)
            is_sorted = number % 2 == 1
            try:
                found = list(cursor.sort("_id") if is_sorted else cursor)
            except PyMongoError as error:
                self.errors.append(f"scan {number}: {error}")
                continue
            self.scans += 1
            self.wrong += [f"scan {number}: {fault}" for fault in scan_faults(found, updates, is_sorted)]

    def final_faults(self) -> list[str]:
        found = list(self.collection.find())
        damaged = [it["_id"] for it in found if it.pop("payload") != _account(it["_id"])["payload"]]
        faults = scan_faults(found, self.updates, is_sorted=False)
        if (counted := self.collection.estimated_document_count()) != DOCUMENTS:
            faults.append(f"the count is {counted}")
        return faults + ([f"{len(damaged)} damaged: {damaged[:10]}"] if damaged else [])


def scan_faults(found: list[Document], updates: list[str], is_sorted: bool) -> list[str]:
    """What is wrong with a scan that began after `updates` were acknowledged."""
    ids = [document["_id"] for document in found]
    counts = Counter(ids)
    watched = [document for document in found if document["watched"]]
    faults = {
        "missed": [number for number in range(DOCUMENTS) if number not in counts],
        "repeated": [number for number, count in counts.items() if count > 1],
        "out of order": [a for a, b in zip(ids, sorted(ids), strict=True) if is_sorted and a != b],
        "lack an update": [it["_id"] for it in watched if any(update not in it for update in updates)],
        "updated twice": [it["_id"] for it in watched if any(it[name] != 1 for name in it if name.startswith("u"))],
    }
    return [f"{len(numbers)} {fault}: {numbers[:10]}" for fault, numbers in faults.items() if numbers]


class ScalingWorkload(Workload):
    """Adds filled data for the balancer to move, and the clients of `Accounts`."""

    def __init__(self, addresses: Addresses) -> None:
        super().__init__(addresses)
        self._servers = addresses.kafka
        self._accounts = Accounts(addresses.mongo_uri)

    def __enter__(self) -> Self:
        self._accounts.load()
        records = ({"value": _record(number), "partition": number % PARTITIONS} for number in range(RECORDS))
        produce(self._servers, "archive", records, enable_idempotence=True)
        return super().__enter__()

    def _clients(self) -> list[Callable[[Steps], None]]:
        return [*super()._clients(), self._accounts.update, self._accounts.scan]

    def wait_for_progress(self, seconds: float = 60) -> None:
        accounts = self._accounts
        updates, scans = len(accounts.updates), accounts.scans
        super().wait_for_progress(seconds)
        wait_for("an update and a scan", lambda: len(accounts.updates) > updates and accounts.scans > scans, seconds)

    def violations(self) -> list[str]:
        found = super().violations() + self._accounts.wrong[:10] + self._accounts.final_faults()
        archive = consume(self._servers, "archive", range(PARTITIONS), socket_connection_setup_timeout_ms=1000)
        for partition, messages in archive.items():
            if [it.value() for it in messages] != list(map(_record, range(partition, RECORDS, PARTITIONS))):
                found.append(f"partition {partition} of the archive has changed")
        return found

    def errors(self) -> list[str]:
        return super().errors() + self._accounts.errors

    def shard_bytes(self) -> dict[str, int]:
        """As the shards count them for a client, and not as the balancer estimates them."""
        sizes: Counter[str] = Counter()
        for name in ("accounts", "customers"):
            shards = self._accounts.collection.database.command("collStats", name)["shards"]
            sizes.update({shard: figures["size"] for shard, figures in shards.items()})
        return dict(sizes)


def is_even(sizes: Iterable[int]) -> bool:
    ordered = sorted(sizes)
    return 0 < ordered[-1] <= TOLERANCE * ordered[0]


def assert_spread(status: Status, shard_bytes: dict[str, int], nodes: int) -> None:
    assert [node["id"] for node in status["nodes"]] == list(range(nodes))
    assert sorted(shard_bytes) == [shard["name"] for shard in status["shards"]] == [f"shard-{n}" for n in range(nodes)]
    assert is_even(shard_bytes.values()), shard_bytes
    zones = defaultdict(list)
    for node in status["nodes"]:
        zones[node["zone"]].append(node["bytes"])
    assert all(map(is_even, zones.values())), dict(zones)
    zone_of = {node["id"]: node["zone"] for node in status["nodes"]}
    groups = status["shards"] + [partition for topic in status["topics"] for partition in topic["partitions"]]
    assert [group for group in groups if {zone_of[node] for node in group["replicas"]} != set(zones)] == []


def resize(
    workload: ScalingWorkload,
    apply: Callable[[int], object],
    status: Callable[[], Status],
    nodes: int,
    midway: Callable[[Status], None] | None = None,
) -> None:
    """Asks for `nodes`, calls `midway` while a chunk moves, and checks the cluster once it says that it is Balanced."""

    def moving() -> Status | None:
        now = status()
        return now if any(move["kind"] == "chunk" for move in now["moves"]) else None

    def settled() -> Status | None:
        now = status()
        return now if now["balanced"] and len(now["nodes"]) == nodes else None

    began = time.monotonic()
    apply(nodes)
    if midway:
        midway(wait_for("a chunk to move", moving, 180, interval=0.02, ignore=(CommandError,)))
    balanced = wait_for(f"{nodes} balanced nodes", settled, 300, interval=0.5, ignore=(CommandError,))
    print(f"balanced on {nodes} nodes after {time.monotonic() - began:.0f} s")
    assert_spread(balanced, workload.shard_bytes(), nodes)
    workload.wait_for_progress()
