"""How soon a change stream shows a write, and how fast one catches up."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import measure
from bench.documents import PAYLOAD_BYTES, Document, collection_of
from bench.results import Findings
from bench.systems import start_ballast
from bench.workload import Collection, expect, noise
from harness.watching import take

SINGLE_WRITES = 2000
BACKLOG = 100_000


def _document(number: int) -> Document:
    return {"_id": number, "payload": noise(number, PAYLOAD_BYTES)}


def follow(folder: Path, size: measure.Size) -> Findings:
    singles, backlog = SINGLE_WRITES // size.divisor, BACKLOG // size.divisor
    with start_ballast(folder) as system:
        collection = collection_of(system.create("watched", Collection()))
        with collection.database.client, collection.watch() as stream, ThreadPoolExecutor(1) as reader:
            delays = []
            for number in range(singles):
                heard = reader.submit(lambda: (take(stream, 1), time.perf_counter()))
                document, began = _document(number), time.perf_counter()
                collection.insert_one(document)
                (event,), ended = heard.result()
                expect("an event's document", event["fullDocument"], document)
                delays.append(1000 * (ended - began))

            collection.insert_many(map(_document, range(singles, singles + backlog)), ordered=False)
            began = time.perf_counter()
            ids = [take(stream, 1)[0]["documentKey"]["_id"] for _ in range(backlog)]
            rate = backlog / (time.perf_counter() - began)
            expect("the events' keys", sorted(ids), list(range(singles, singles + backlog)))
    header = ("insert to event, p50 ms", "p99 ms", "catching up, events/s")
    row = (f"{statistics.median(delays):.2f}", f"{statistics.quantiles(delays, n=100)[-1]:.2f}", f"{rate:,.0f}")
    return Findings("A change stream", header, [row])
