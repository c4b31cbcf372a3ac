"""Moving a chunk under writes, and planning for a very large cluster."""

import json
import os
import subprocess
import time
from contextlib import closing
from itertools import pairwise
from operator import itemgetter

from bson import MaxKey, MinKey

from bench import usage
from bench.documents import PAYLOAD_BYTES, Document, collection_of
from bench.measure import Size, SteadyWrites
from bench.results import Move, Planning
from bench.systems import Ballast, MongoDB
from bench.workload import Target, expect, noise
from harness.manifests import DATABASE
from harness.tools import REPOSITORY

DOCUMENTS = 60_000
KEYS = ("_id", "customer")


def _document(number: int) -> Document:
    return {"_id": number, "customer": number * 2654435761 % 2**31, "payload": noise(number, PAYLOAD_BYTES)}


def move_chunks(system: Ballast | MongoDB, key: str, size: Size) -> list[Move]:
    targets = (Target(system.uri, f"by{key}-{number}", DOCUMENTS // size.divisor) for number in range(size.rounds))
    return [_move(system, target, key) for target in targets]


def _move(system: Ballast | MongoDB, target: Target, key: str) -> Move:
    """Loads a collection of one chunk, and moves that to a shard that has never held it."""
    collection, namespace = collection_of(target), f"{DATABASE}.{target.name}"
    client = collection.database.client
    with client:
        client.admin.command("balancerStop")
        client.admin.command("shardCollection", namespace, key={key: 1})
        collection.insert_many(map(_document, range(target.documents)), ordered=False)
        chunks = {"uuid": client.config.collections.find({"_id": namespace})[0]["uuid"]}
        (donor,) = (chunk["shard"] for chunk in client.config.chunks.find(chunks))
        recipient = next(shard["_id"] for shard in client.config.shards.find() if shard["_id"] != donor)
        size = collection.database.command("collStats", target.name)["size"]
        usage.wait_until_quiet(system.pids(), seconds=30)
        os.sync()
        with closing(SteadyWrites(lambda it: collection.insert_one(_document(it)), target.documents)) as writes:
            writes.wait_until_steady()
            steady, began = len(writes.acknowledged) - 1, time.monotonic()
            client.admin.command("moveChunk", namespace, bounds=[{key: MinKey()}, {key: MaxKey()}], to=recipient)
            seconds = time.monotonic() - began
            writes.wait_until_steady()
        expect("the chunk's shard", [chunk["shard"] for chunk in client.config.chunks.find(chunks)], [recipient])
        written = map(_document, range(target.documents + len(writes.acknowledged)))
        expect("the documents", sorted(collection.find(), key=itemgetter("_id")), list(written))
        collection.drop()
    return Move(size, seconds, max(after - before for before, after in pairwise(writes.acknowledged[steady:])))


def time_planning() -> Planning:
    command = ["cargo", "run", "--release", "--locked", "--quiet", "--package", "ballast-plan", "--example", "planning"]
    printed = json.loads(subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, check=True).stdout)
    return Planning(printed["seconds"], printed["pages_per_split"])
