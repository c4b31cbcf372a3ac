"""Reads and writes that name the replicas which serve them."""

from typing import Any

from pymongo import WriteConcern
from pymongo.collection import Collection
from pymongo.read_concern import ReadConcern
from pymongo.read_preferences import Secondary

from harness.clients import Document
from harness.dev import DevCluster


def on_followers(collection: Collection[Document], *nodes: int, **options: Any) -> Collection[Document]:
    """It reads from the first of these nodes that is a follower and can serve."""
    preference = Secondary([{"node": str(node)} for node in nodes], **options)
    return collection.with_options(read_preference=preference)


def writing(collection: Collection[Document], w: int | str, **options: Any) -> Collection[Document]:
    return collection.with_options(write_concern=WriteConcern(w, **options))


def reading(collection: Collection[Document], level: str) -> Collection[Document]:
    return collection.with_options(read_concern=ReadConcern(level))


def server_of(cluster: DevCluster, collection: Collection[Document]) -> int:
    """The node that serves an unsharded collection under its read preference, by `explain`."""
    explain = {"explain": {"find": collection.name}}
    reply = collection.database.command(explain, read_preference=collection.read_preference)
    (shard,) = reply["queryPlanner"]["winningPlan"]["shards"]
    return int(shard["serverInfo"]["port"]) - cluster.mongo_port
