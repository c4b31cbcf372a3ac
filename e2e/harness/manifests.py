"""Ballast's resources as text. Each is one JSON document, which is YAML too, and they can be concatenated."""

import json
from typing import Any

CLUSTER = "demo"
DATABASE = "shop"


def resource(kind: str, name: str, spec: dict[str, Any]) -> str:
    document = {"apiVersion": "ballast.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}
    return f"---\n{json.dumps(document)}\n"


def storage_cluster(nodes: int = 3, **spec: Any) -> str:
    return resource("StorageCluster", CLUSTER, {"nodes": nodes, "storage": {"size": "1Gi"}, **spec})


def topic(name: str, /, partitions: int = 1, **spec: Any) -> str:
    return resource("Topic", name, {"cluster": CLUSTER, "partitions": partitions, **spec})


def collection(name: str, key: dict[str, Any] | None, /, **spec: Any) -> str:
    """`key` is written as for MongoDB's shardCollection, such as {"_id": "hashed"}; None is unsharded."""
    if key:
        spec["shardKey"] = [{"field": field, "hashed": how == "hashed"} for field, how in key.items()]
    return resource("Collection", name, {"cluster": CLUSTER, "database": DATABASE, **spec})


def shard_zone(name: str, pool: str, ranges: list[dict[str, Any]], **spec: Any) -> str:
    placement = {"shards": 1, "nodeSelector": {"ballast.dev/pool": pool}, "ranges": ranges}
    return resource("ShardZone", name, {"cluster": CLUSTER, **placement, **spec})


def user(name: str, *grants: dict[str, Any]) -> str:
    return resource("StorageUser", name, {"cluster": CLUSTER, "grants": grants})


def quickstart(**spec: Any) -> str:
    """What `ballast dev` runs by default, with `spec` added to the StorageCluster's."""
    return storage_cluster(**spec) + topic("orders", 12) + collection("customers", {"_id": "hashed"})
