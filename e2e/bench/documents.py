"""Workloads for the MongoDB protocol, all driven by pymongo."""

import itertools
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pymongo.collection
from pymongo import MongoClient
from pymongo.errors import ConnectionFailure, DuplicateKeyError

from bench.workload import Collection, Failover, Round, Share, Target, Workload, expect, noise
from harness.manifests import DATABASE

Document = dict[str, Any]

PAYLOAD_BYTES = 1000
IDS_PER_CLIENT = 1 << 40
PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Insert:
    per_request: int = 1
    ordered: bool = True

    def connect(self, target: Target, share: Share) -> Round:
        expect("documents left over after whole requests", share.operations % self.per_request, 0)
        collection, ids = collection_of(target), itertools.count(share.client * IDS_PER_CLIENT)

        def request() -> float:
            documents = [_document(next(ids)) for _ in range(self.per_request)]
            return timed(lambda: collection.insert_many(documents, ordered=self.ordered))

        return lambda: [request() for _ in range(share.operations // self.per_request)]

    def verify(self, target: Target, operations: int) -> None:
        collection = collection_of(target)
        with collection.database.client:
            found = 0
            for document in collection.find():
                expect("a stored document", document, _document(document["_id"]))
                found += 1
            expect("documents in the collection", found, operations)


@dataclass(frozen=True)
class PointRead:
    """Each client loads documents of its own, and reads them in random order."""

    documents_per_client: int

    def connect(self, target: Target, share: Share) -> Round:
        Insert(1000, ordered=False).connect(target, Share(share.client, self.documents_per_client))()
        collection, draw = collection_of(target), random.Random(share.client)

        def request() -> float:
            expected = _document(share.client * IDS_PER_CLIENT + draw.randrange(self.documents_per_client))
            return timed(lambda: expect("the document read", collection.find_one(expected["_id"]), expected))

        return lambda: [request() for _ in range(share.operations)]

    def verify(self, target: Target, operations: int) -> None:
        """Each read has been compared."""


class CollectionWriter:
    """Successive ids hash to every shard, so the writer soon waits for the one that lost its leader."""

    def __init__(self, target: Target) -> None:
        self._collection = collection_of(target)

    def write(self, number: int) -> None:
        deadline, repeated = time.monotonic() + PATIENCE_SECONDS, False
        while True:
            try:
                self._collection.insert_one({"_id": number})
                return
            except DuplicateKeyError:
                if repeated:
                    return
                raise
            except ConnectionFailure:
                # The driver retries only once.
                if time.monotonic() > deadline:
                    raise
                repeated = True

    def read_back(self) -> list[int]:
        return sorted(document["_id"] for document in self._collection.find())

    def close(self) -> None:
        self._collection.database.client.close()


def collection_of(target: Target) -> pymongo.collection.Collection[Document]:
    client: MongoClient[Document] = MongoClient(
        target.address, w="majority", journal=True, socketTimeoutMS=PATIENCE_SECONDS * 1000
    )
    return client[DATABASE][target.name]


def _document(number: int) -> Document:
    return {"_id": number, "payload": noise(number, PAYLOAD_BYTES)}


def timed(request: Callable[[], object]) -> float:
    began = time.perf_counter()
    request()
    return time.perf_counter() - began


HASHED = Collection()
WORKLOADS = [
    Workload("insert-single", "insert one, 1 client", HASHED, Insert(), 500),
    Workload("insert-concurrent", "insert one, 8 clients", HASHED, Insert(), 1600, clients=8),
    Workload(
        "insert-bulk", "insert 1,000 unordered, 2 clients", HASHED, Insert(1000, ordered=False), 40_000, clients=2
    ),
    Workload("insert-ordered", "insert 100 ordered, 2 clients", HASHED, Insert(100), 2000, clients=2),
    Workload("read-point", "read one of 20,000 by key, 4 clients", HASHED, PointRead(5000), 6000, clients=4),
]
FAILOVERS = [Failover("gap-collection", "pymongo, default retries", HASHED, CollectionWriter)]
