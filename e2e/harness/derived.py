"""Derived collections: their manifests, their status, and waiting for them."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from pymongo.collection import Collection
from pymongo.errors import PyMongoError

from harness import manifests
from harness.clients import Document
from harness.dev import DevCluster
from harness.waiting import wait_for

RECOVERIES = ("Replicas", "Replay")
HASHED = {"_id": "hashed"}
KEPT = {"retention.ms": "-1"}
#: Makes a collection's change events into its documents.
MIRROR: list[Document] = [{"$match": {"operationType": {"$ne": "delete"}}}, {"$replaceWith": "$fullDocument"}]


def derived(
    name: str,
    topic: str,
    pipeline: Sequence[Document] = (),
    recovery: str = "Replicas",
    key: dict[str, Any] | None = HASHED,
    **spec: Any,
) -> str:
    source = {"topic": topic, "pipeline": json.dumps(pipeline), "recovery": recovery}
    return manifests.collection(name, key, source=source, **spec)


def source_status(cluster: DevCluster, name: str) -> dict[str, Any]:
    (found,) = (it["source"] for it in cluster.status()["collections"] if it["name"] == f"{manifests.DATABASE}.{name}")
    return dict(found)


def conditions(cluster: DevCluster, name: str) -> dict[str, dict[str, Any]]:
    (report,) = (it for it in cluster.status()["resources"] if (it["kind"], it["name"]) == ("Collection", name))
    return {condition["type"]: condition for condition in report["conditions"]}


def by_id(documents: Iterable[Document]) -> dict[str, Document]:
    return {repr(document["_id"]): document for document in documents}


def wait_until_equal(collection: Collection[Document], documents: Iterable[Document], seconds: float = 90) -> None:
    expected = by_id(documents)
    try:
        wait_for(collection.name, lambda: by_id(collection.find()) == expected, seconds, ignore=(PyMongoError,))
    except TimeoutError:
        found = by_id(collection.find())
        wrong = [(found.get(key), expected.get(key)) for key in found | expected if found.get(key) != expected.get(key)]
        raise AssertionError(f"{len(wrong)} documents of {collection.name} differ, such as {wrong[:3]}") from None


def move_a_chunk(collection: Collection[Document], turn: int) -> None:
    """To the next of the shards of its kind."""
    client = collection.database.client
    uuid = client.config.collections.find({"_id": collection.full_name})[0]["uuid"]
    chunks = list(client.config.chunks.find({"uuid": uuid}).sort("min"))
    chunk = chunks[turn % len(chunks)]
    names = sorted(shard["_id"] for shard in client.config.shards.find())
    peers = [name for name in names if name.endswith("replay") == chunk["shard"].endswith("replay")]
    recipient = peers[(peers.index(chunk["shard"]) + 1) % len(peers)]
    client.admin.command("moveChunk", collection.full_name, bounds=[chunk["min"], chunk["max"]], to=recipient)
