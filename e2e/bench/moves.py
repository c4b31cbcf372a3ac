"""Moving a chunk under writes, and planning for a very large cluster."""

import json
import os
import subprocess
import time
from contextlib import closing
from itertools import pairwise

from bson import MaxKey, MinKey

from bench import usage
from bench.documents import Insert, collection_of
from bench.measure import Size, SteadyWrites
from bench.results import Move, Planning
from bench.systems import Ballast, MongoDB
from bench.workload import Share, Target, expect
from harness.manifests import DATABASE
from harness.tools import REPOSITORY

DOCUMENTS = 60_000
NAME = "moving"


class _ChunkWriter:
    """Inserts into the moving chunk, below the loaded documents. Any error fails the run."""

    def __init__(self, target: Target) -> None:
        self._collection = collection_of(target)

    def write(self, number: int) -> None:
        self._collection.insert_one({"_id": -1 - number})

    def read_back(self) -> list[int]:
        return sorted(-1 - document["_id"] for document in self._collection.find({"_id": {"$lt": 0}}))

    def close(self) -> None:
        self._collection.database.client.close()


def move_chunks(system: Ballast | MongoDB, size: Size) -> list[Move]:
    """Each round loads a collection of one chunk, and moves that to a shard that has never held it."""
    return [
        _move(system, Target(system.uri, f"{NAME}-{number}"), DOCUMENTS // size.divisor)
        for number in range(size.rounds)
    ]


def _move(system: Ballast | MongoDB, target: Target, documents: int) -> Move:
    collection, namespace = collection_of(target), f"{DATABASE}.{target.name}"
    client = collection.database.client
    with client, closing(_ChunkWriter(target)) as writer:
        client.admin.command("balancerStop")
        client.admin.command("shardCollection", namespace, key={"_id": 1})
        Insert(1000, ordered=False).connect(target, Share(0, documents))()
        chunks = {"uuid": client.config.collections.find({"_id": namespace})[0]["uuid"]}
        (donor,) = (chunk["shard"] for chunk in client.config.chunks.find(chunks))
        recipient = next(shard["_id"] for shard in client.config.shards.find() if shard["_id"] != donor)
        size = collection.database.command("collStats", target.name)["size"]
        usage.wait_until_quiet(system.pids(), seconds=30)
        os.sync()
        with closing(SteadyWrites(writer, 0)) as writes:
            writes.wait_until_steady()
            steady, began = len(writes.acknowledged) - 1, time.monotonic()
            client.admin.command("moveChunk", namespace, bounds=[{"_id": MinKey()}, {"_id": MaxKey()}], to=recipient)
            seconds = time.monotonic() - began
            writes.wait_until_steady()
        expect("the chunk's shard", [chunk["shard"] for chunk in client.config.chunks.find(chunks)], [recipient])
        expect("the writes read back", writer.read_back(), list(range(len(writes.acknowledged))))
        collection.delete_many({"_id": {"$lt": 0}})
        Insert().verify(target, documents)
        collection.drop()
    return Move(size, seconds, max(after - before for before, after in pairwise(writes.acknowledged[steady:])))


def time_planning() -> Planning:
    command = ["cargo", "run", "--release", "--locked", "--quiet", "--package", "ballast-plan", "--example", "planning"]
    printed = json.loads(subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, check=True).stdout)
    return Planning(printed["seconds"], printed["pages_per_split"])
