"""The four consistency modes under the same writes and reads."""

import itertools
import random
from dataclasses import dataclass
from pathlib import Path

import pymongo.collection
from pymongo import ReadPreference, WriteConcern
from pymongo.read_concern import ReadConcern

from bench import measure, report
from bench.documents import IDS_PER_CLIENT, PAYLOAD_BYTES, Document, collection_of, timed
from bench.results import Findings
from bench.systems import start_ballast
from bench.workload import Collection, Round, Share, Target, Workload, Writes, expect, noise
from harness.waiting import wait_for

DOCUMENTS_PER_READER = 1000


@dataclass(frozen=True)
class Mode:
    writes: Writes
    is_eager: bool

    @property
    def title(self) -> str:
        return f"`{self.writes}`, {'eager' if self.is_eager else 'lazy'}"

    def collection(self, target: Target) -> pymongo.collection.Collection[Document]:
        if self.is_eager:
            return collection_of(target).with_options(write_concern=WriteConcern("majority"))
        return collection_of(target).with_options(
            write_concern=WriteConcern(1), read_concern=ReadConcern("local"), read_preference=ReadPreference.NEAREST
        )


@dataclass(frozen=True)
class Insert:
    mode: Mode

    def connect(self, target: Target, share: Share) -> Round:
        collection, ids = self.mode.collection(target), itertools.count(share.client * IDS_PER_CLIENT)

        def request() -> float:
            document = _document(next(ids))
            return timed(lambda: collection.insert_one(document))

        return lambda: [request() for _ in range(share.operations)]

    def verify(self, target: Target, operations: int) -> None:
        """A write that one copy has confirmed may still be on its way to the others."""
        collection = collection_of(target)
        with collection.database.client:
            wait_for(f"{operations} documents", lambda: collection.count_documents({}) == operations)
            for document in collection.find():
                expect("a stored document", document, _document(document["_id"]))


@dataclass(frozen=True)
class Read:
    mode: Mode

    def connect(self, target: Target, share: Share) -> Round:
        ids = range(share.client * IDS_PER_CLIENT, share.client * IDS_PER_CLIENT + DOCUMENTS_PER_READER)
        collection, draw = self.mode.collection(target), random.Random(share.client)
        collection.with_options(write_concern=WriteConcern(3)).insert_many(map(_document, ids), ordered=False)

        def request() -> float:
            expected = _document(draw.choice(ids))
            return timed(lambda: expect("the document read", collection.find_one(expected["_id"]), expected))

        return lambda: [request() for _ in range(share.operations)]

    def verify(self, target: Target, operations: int) -> None:
        """Each read has been compared."""


def _document(number: int) -> Document:
    return {"_id": number, "payload": noise(number, PAYLOAD_BYTES)}


MODES = [Mode("Leader", True), Mode("Leader", False), Mode("AnyReplica", True), Mode("AnyReplica", False)]
# A title, a driver, the operations of a round, and the clients.
REQUESTS: list[tuple[str, type[Insert | Read], int, int]] = [
    ("insert one, 1 client", Insert, 500, 1),
    ("insert one, 8 clients", Insert, 1600, 8),
    ("read one by key, 1 client", Read, 2000, 1),
    ("read one by key, 4 clients", Read, 6000, 4),
]


def compare(folder: Path, size: measure.Size) -> Findings:
    findings = Findings("The four modes", ("workload", "mode", *report.COLUMNS[2:]))
    with start_ballast(folder) as system:
        for number, ((title, driver, operations, clients), mode) in enumerate(itertools.product(REQUESTS, MODES)):
            data = Collection(writes=mode.writes)
            workload = Workload(f"mode-{number}", title, data, driver(mode), operations, clients)
            samples = measure.run_workload(system, workload, size)
            findings.rows.append([title if mode == MODES[0] else "", mode.title, *report.figures(workload, samples)])
            system.drop(workload.name, data)
    return findings
